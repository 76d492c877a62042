"""The enrolled devices as the server sees them: a channel to each, and who is there."""

import math
import os
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wattveil_edge.learning.privacy_units import UNITS
from wattveil_protocol.errors import InputError, PeerError
from wattveil_protocol.fleet_messages import Farewell, GatewayReport
from wattveil_protocol.identity import Identity, PublicIdentity
from wattveil_protocol.machine import SERVER, Effect, LogMessage, Publish, Topics
from wattveil_protocol.messages import (
    HEARTBEAT_S,
    MAX_DECLARED_ROWS,
    MAX_HEARTBEAT_S,
    PROTOCOL_VERSION,
    Call,
    Declaration,
    Hello,
    Kept,
    Message,
    StudyConfig,
)
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import Channel, Signer, cut, greeting_number
from wattveil_protocol.transport.reliable import ReliableChannel
from wattveil_server.fleet.flood import FloodGuard

# A device is invited until it has been silent in this many rounds in a row; a Hello brings it back.
_MAX_MISSED = 2
# A device is offline once this many of the gaps that it announced have passed with no Hello.
_MAX_QUIET_GAPS = 3.5
_MAX_LISTED = 10
_MAX_REASON_CHARACTERS = 600
_CONFIG_GAP_S = 0.5
# The test for an impossible sum trusts the declared sizes, so one far above the others is not believed.
_MAX_ROWS_OVER_MEDIAN, _ALWAYS_CREDIBLE_ROWS = 20, 30_000
# How much longer a device's own topic may be than the server's.
_LONGEST_NAME = 64 + len("from") - len("to") - len(SERVER)
_FIRST_CALL_GAP_S, _LONGEST_CALL_GAP_S = 1.0, MAX_HEARTBEAT_S


def holder(name: str, public: PublicIdentity) -> str:
    """A gateway that replaces another takes over its name, but not its key or its model."""
    return f"{name} {public.hex()[:16]}"


def printable(text: str) -> str:
    """A peer's text, made fit for one line of a log."""
    return "".join(filter(str.isprintable, text[:_MAX_REASON_CHARACTERS]))


@dataclass(frozen=True)
class EnrolledCustodian:
    """A fleet's custodian. It is `independent` if its own operator made its keys."""

    name: str
    public: PublicIdentity
    independent: bool


@dataclass(frozen=True)
class CustodianMember:
    """The custodian, with the server's channel to it."""

    name: str
    public: PublicIdentity
    channel: ReliableChannel


@dataclass(frozen=True)
class Study:
    """What stays the same while a coordinator runs. A simulation knows its devices, and `trusts_sizes`.

    One that `is_watch` has no rounds.
    """

    id: bytes
    settings: Settings
    identity: Identity
    topics: Topics
    trusts_sizes: bool = False
    custodian: EnrolledCustodian | None = None
    is_watch: bool = False

    def largest_packet(self) -> Publish:
        """For trying a broker's limit. Nobody reads it."""
        return Publish(self.topics.to_device(SERVER), bytes(self.settings.link.chunk_bytes + _LONGEST_NAME))


@dataclass(slots=True)
class Member:
    """An enrolled device. With an `objection` it has declined this study."""

    public: PublicIdentity
    channel: ReliableChannel
    declaration: Declaration | None = None
    version: str = ""
    beat: int = 0
    missed: int = 0
    heard_at: float = 0.0
    joined_at: float = 0.0
    next_hello_s: float = HEARTBEAT_S
    next_config_at: float = 0.0
    # It has been sent a StudyConfig, and has not yet answered it.
    rejoining: bool = False
    serial: int = 0
    objection: str = ""
    # The latest starts of the device that it has heard from, each other than the one before.
    instances: tuple[bytes, ...] = ()
    has_twin: bool = False
    report: GatewayReport | None = None
    has_left: bool = False

    @property
    def online(self) -> bool:
        return self.declaration is not None and self.is_reachable

    @property
    def is_reachable(self) -> bool:
        return self.has_joined and self.missed < _MAX_MISSED

    @property
    def has_joined(self) -> bool:
        """Whether it has answered this server's StudyConfig, if only to decline."""
        return bool(self.beat or self.objection)

    @property
    def due_at(self) -> float:
        """When it counts as gone, unless it is heard from again."""
        return 0.0 if self.has_left else self.heard_at + _MAX_QUIET_GAPS * self.next_hello_s

    def shows_twin(self, instance: bytes) -> bool:
        """True the first time that an earlier start of the device speaks again after a later one."""
        if not instance or self.instances[-1:] == (instance,):
            return False
        is_news = instance in self.instances and not self.has_twin
        self.instances, self.has_twin = (*self.instances[-3:], instance), self.has_twin or is_news
        return is_news

    def take_for_gone(self) -> None:
        self.missed = _MAX_MISSED


class Fleet:
    """The enrolled devices, and which of them are online."""

    def __init__(self, study: Study) -> None:
        self.members: dict[str, Member] = {}
        # Those that have been heard from since this set was last emptied.
        self.news: set[str] = set()
        self.call_at = 0.0
        self._study, self._call_gap_s = study, _FIRST_CALL_GAP_S
        # New at every start, so that no Hello from before it counts.
        self._session = os.urandom(8)
        self.signer, self.guard = Signer(study.identity), FloodGuard(study.topics)
        self.is_one_unit_each = UNITS[study.settings.privacy.unit].whole_device
        keeper = study.custodian
        self.custodian = (
            CustodianMember(keeper.name, keeper.public, self._channel_to(keeper.name, keeper.public))
            if keeper
            else None
        )

    def enrol(self, enrolled: Mapping[str, PublicIdentity]) -> list[LogMessage]:
        """These and no others are the members from now on."""
        self.guard.listen_to([*enrolled, *([self.custodian.name] if self.custodian else [])])
        revoked = [name for name, member in self.members.items() if enrolled.get(name) != member.public]
        for name in revoked:
            del self.members[name]
        for name in sorted(enrolled.keys() - self.members.keys()):
            self.members[name] = Member(enrolled[name], self._channel_to(name, enrolled[name]))
        return [LogMessage(f"{name} is revoked") for name in revoked]

    def _channel_to(self, name: str, public: PublicIdentity) -> ReliableChannel:
        study = self._study
        try:
            channel = Channel(study.identity, public, name, at_server=True)
        except PeerError:
            raise InputError(f"{name} was enrolled with a key that cannot be used: revoke it") from None
        return ReliableChannel(channel, study.topics.to_device(name), study.settings.link.chunk_bytes)

    def channel_of(self, name: str) -> ReliableChannel | None:
        party = self.custodian if self.custodian and name == self.custodian.name else self.members.get(name)
        return party.channel if party else None

    def holders(self) -> dict[str, str]:
        return {name: holder(name, member.public) for name, member in self.members.items()}

    def units(self, name: str) -> int:
        """The most terms that this device can add to a sum."""
        declared = self.members[name].declaration
        return declared.rows if declared and not self.is_one_unit_each else 1

    def quorum(self, share: float) -> int:
        """This share of the enrolled devices, leaving out those that have declined the study."""
        return math.ceil(share * (len(self.members) - len(self.objections())) - 1e-9)

    def online(self) -> dict[str, Declaration]:
        return {
            name: member.declaration
            for name, member in sorted(self.members.items())
            if member.online and member.declaration
        }

    def count_online(self) -> int:
        return sum(member.online for member in self.members.values())

    def max_rows(self, declared: Mapping[str, Declaration]) -> int:
        """The largest size that is credible beside these."""
        if self.is_one_unit_each or not declared:
            return MAX_DECLARED_ROWS
        usual = _MAX_ROWS_OVER_MEDIAN * statistics.median_low(each.rows for each in declared.values())
        credible = MAX_DECLARED_ROWS if self._study.trusts_sizes else max(usual, _ALWAYS_CREDIBLE_ROWS)
        return self._study.settings.rounds.most_rows or credible

    def oversized(self, declared: Mapping[str, Declaration]) -> dict[str, str]:
        """The devices that declare more rows than is credible, each with the reason to leave it out."""
        limit = self.max_rows(declared)
        return {
            name: f"it declares {each.rows:,} rows, and the limit is {limit:,} (see rounds.most_rows)"
            for name, each in declared.items()
            if each.rows > limit
        }

    def objections(self) -> dict[str, str]:
        return {name: member.objection for name, member in self.members.items() if member.objection}

    def too_few_accept(self, needed: int) -> str | None:
        """The devices' reasons, the commonest first, if so many decline that no round can run."""
        objections, names = self.objections(), defaultdict[str, list[str]](list)
        if not objections or len(self.members) - len(objections) >= needed:
            return None
        for name, reason in objections.items():
            names[reason].append(name)
        lines = [
            f"too few gateways accept it: {len(objections):,} of {len(self.members):,} decline, "
            f"and a round needs {needed}"
        ]
        for reason in sorted(names, key=lambda reason: -len(names[reason]))[:_MAX_LISTED]:
            unlisted = len(names[reason]) - _MAX_LISTED
            more = f" and {unlisted:,} more" if unlisted > 0 else ""
            lines.append(f"{', '.join(names[reason][:_MAX_LISTED])}{more}: {reason}")
        return "\n  ".join(lines)

    def take_news(self, name: str, message: Message, now: float) -> None:
        """Takes what any message but a Hello says of its sender."""
        member = self.members[name]
        member.has_left = isinstance(message, Farewell)
        if not member.has_left:
            member.heard_at = now
        if isinstance(message, Kept):
            member.serial, member.report = message.serial, message.report
        self.news.add(name)

    def take_hello(self, name: str, hello: Hello, now: float) -> bool:
        """Whether this is news that the device is there, and no repeat or request for a StudyConfig."""
        member = self.members[name]
        is_own = hello.session == self._session and hello.revision == PROTOCOL_VERSION
        is_news = is_own and hello.beat > member.beat
        if is_news or not member.beat:  # One that cannot join may still tell of its fault.
            member.version = printable(hello.version[:40])
            member.report, member.heard_at, member.has_left = hello.report, now, False
            member.serial = hello.serial
            self.news.add(name)
        if not is_news:
            return False
        member.beat, member.declaration, member.missed = hello.beat, hello.declaration, 0
        member.objection = printable(hello.objection)
        member.next_hello_s = (
            min(hello.next_hello_s, MAX_HEARTBEAT_S) if hello.next_hello_s > HEARTBEAT_S else HEARTBEAT_S
        )
        member.joined_at = now if member.rejoining else member.joined_at
        member.rejoining = False
        return True

    def config_for(self, name: str, hello: Hello, last_round: int, now: float) -> Sequence[Effect]:
        member = self.members[name]
        if hello.session == self._session or now < member.next_config_at:
            return []
        member.next_config_at = now + _CONFIG_GAP_S
        if hello.revision != PROTOCOL_VERSION:
            return self._turn_away(name, hello)
        member.rejoining = True
        config = StudyConfig(
            hello.challenge,
            self._session,
            member.beat,
            last_round,
            self._study.settings,
            PROTOCOL_VERSION,
            self.custodian.public.exchange if self.custodian else b"",
            self._study.is_watch,
        )
        return member.channel.post(config, self._study.id, greeting_number())

    def _turn_away(self, name: str, hello: Hello) -> list[LogMessage]:
        """A device of another protocol is named, once, and is not waited for."""
        member = self.members[name]
        if member.has_joined:  # Or a broker could replay a Hello from before an upgrade.
            return []
        age, remedy = ("old", "it") if hello.revision < PROTOCOL_VERSION else ("new", "the server")
        member.objection = f"its release, {member.version}, is too {age} for this server: upgrade {remedy}"
        member.take_for_gone()
        return [LogMessage(f"{name} is left out, as {member.objection}", warning=True)]

    def take_attendance(self, cohort: Sequence[str], silent: Sequence[str], *, aborted: bool) -> None:
        """After an abort the silent must speak up first, so that no second round is lost to them."""
        gone = set(silent)
        for name in cohort:
            member = self.members[name]
            if name not in gone:
                member.missed = 0
            elif aborted:
                member.take_for_gone()
            else:
                member.missed += 1

    def drop_the_quiet(self, now: float) -> list[LogMessage]:
        """Takes for gone those that have missed several of the Hellos that they announced."""
        return [LogMessage(f"{name} is offline") for name in self._drop(now, MAX_HEARTBEAT_S)]

    def doubt_the_quiet(self, now: float) -> bool:
        """Takes for gone, and calls, all that have not been heard lately. It tells whether there were any."""
        if quiet := self._drop(now, HEARTBEAT_S):
            self.call_afresh()
        return bool(quiet)

    def _drop(self, now: float, max_gap_s: float) -> list[str]:
        since = now - self._study.settings.rounds.deadline_s
        quiet = [
            name
            for name, member in self.members.items()
            if member.online
            and member.heard_at < since - _MAX_QUIET_GAPS * min(member.next_hello_s, max_gap_s)
        ]
        for name in quiet:
            self.members[name].take_for_gone()
        return quiet

    def call_afresh(self, at: float = 0.0) -> None:
        self.call_at, self._call_gap_s = at, _FIRST_CALL_GAP_S

    def call(self, now: float, unanswered: int = 0) -> list[Publish]:
        """Asks devices to say Hello, ever more rarely: all, or those that owe an answer to this round."""
        if now < self.call_at:
            return []
        self.call_at = now + self._call_gap_s
        self._call_gap_s = min(1.5 * self._call_gap_s, _LONGEST_CALL_GAP_S)
        call = Call(self._session if unanswered else b"")
        frames = cut(call, self._study.id, unanswered, self.signer, self._study.settings.link.chunk_bytes)
        return [Publish(self._study.topics.to_all, frame) for frame in frames]
