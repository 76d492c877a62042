"""The enrolled devices as the server sees them: a channel to each, and who is there."""

import os
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wattveil_edge.learning.privacy_units import UNITS
from wattveil_protocol.identity import Identity, PublicIdentity
from wattveil_protocol.machine import SERVER, Effect, LogMessage, Publish, Topics
from wattveil_protocol.messages import (
    HEARTBEAT_S,
    MAX_DECLARED_ROWS,
    REVISION,
    Call,
    Declaration,
    Hello,
    StudyConfig,
)
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.compatibility import too_new
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import Channel, Signer, cut, greeting_number
from wattveil_protocol.transport.reliable import ReliableChannel

# A device is invited until it has been silent in this many rounds in a row; a Hello brings it back.
_MAX_MISSED = 2
_MAX_QUIET_S = 3.5 * HEARTBEAT_S
_CONFIG_GAP_S = 0.5
# The test for an impossible sum trusts the declared sizes, so one far above the others is not believed.
_MAX_ROWS_OVER_MEDIAN, _ALWAYS_CREDIBLE_ROWS = 20, 30_000
# How much longer a device's own topic may be than the server's.
_LONGEST_NAME = 64 + len("from") - len("to") - len(SERVER)
_FIRST_CALL_GAP_S, _LONGEST_CALL_GAP_S = 1.0, 600.0


@dataclass(frozen=True)
class Study:
    """What stays the same while a coordinator runs. A simulation knows its devices, and `trusts_sizes`."""

    id: bytes
    settings: Settings
    identity: Identity
    topics: Topics
    trusts_sizes: bool = False

    def largest_packet(self) -> Publish:
        """For trying a broker's limit. Nobody reads it."""
        return Publish(self.topics.to_device(SERVER), bytes(self.settings.link.chunk_bytes + _LONGEST_NAME))


@dataclass
class Member:
    """An enrolled device. With an `objection` it has declined this study."""

    public: PublicIdentity
    channel: ReliableChannel
    declaration: Declaration | None = None
    version: str = ""
    beat: int = 0
    missed: int = 0
    heard_at: float = 0.0
    next_config_at: float = 0.0
    # It has been sent a StudyConfig, and has not yet answered it.
    rejoining: bool = False
    revision: int = 1
    serial: int = 0
    objection: str = ""
    # The latest starts of the device that it has heard from, each other than the one before.
    instances: tuple[bytes, ...] = ()
    has_twin: bool = False

    @property
    def online(self) -> bool:
        return self.declaration is not None and self.is_reachable

    @property
    def is_reachable(self) -> bool:
        return bool(self.declaration or self.objection) and self.missed < _MAX_MISSED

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
        self.call_at = 0.0
        self._study, self._call_gap_s = study, _FIRST_CALL_GAP_S
        # New at every start, so that no Hello from before it counts.
        self._session = os.urandom(8)

    def enrol(self, enrolled: Mapping[str, PublicIdentity]) -> list[LogMessage]:
        """These and no others are the members from now on."""
        study = self._study
        revoked = [name for name, member in self.members.items() if enrolled.get(name) != member.public]
        for name in revoked:
            del self.members[name]
        for name in sorted(enrolled.keys() - self.members.keys()):
            channel = Channel(study.identity, enrolled[name], name, at_server=True)
            reliable = ReliableChannel(channel, study.topics.to_device(name), study.settings.link.chunk_bytes)
            self.members[name] = Member(enrolled[name], reliable)
        return [LogMessage(f"{name} is revoked") for name in revoked]

    def online(self) -> dict[str, Declaration]:
        return {
            name: member.declaration
            for name, member in sorted(self.members.items())
            if member.online and member.declaration
        }

    def oversized(self) -> dict[str, str]:
        """The devices that declare more rows than is credible, each with the reason to leave it out."""
        settings, rows = self._study.settings, {name: each.rows for name, each in self.online().items()}
        if not rows or UNITS[settings.privacy.unit].whole_device:
            return {}
        usual = max(_MAX_ROWS_OVER_MEDIAN * statistics.median_low(rows.values()), _ALWAYS_CREDIBLE_ROWS)
        limit = settings.rounds.most_rows or (MAX_DECLARED_ROWS if self._study.trusts_sizes else usual)
        return {
            name: f"it declares {count:,} rows, and the limit is {limit:,} (see rounds.most_rows)"
            for name, count in rows.items()
            if count > limit
        }

    def objections(self) -> dict[str, str]:
        return {name: member.objection for name, member in self.members.items() if member.objection}

    def usual_schema(self) -> Schema | None:
        counts = Counter(declared.schema for declared in self.online().values())
        return max(counts, key=counts.__getitem__, default=None)

    def take_hello(self, member: Member, hello: Hello, now: float) -> bool:
        """Whether this is news that the device is there, and no repeat or request for a StudyConfig."""
        if hello.session != self._session or hello.beat <= member.beat:
            return False
        member.beat, member.declaration, member.missed = hello.beat, hello.declaration, 0
        member.version = "".join(filter(str.isprintable, hello.version[:40]))
        member.objection = "".join(filter(str.isprintable, hello.objection[:300]))
        member.revision, member.serial = hello.revision, hello.serial
        member.heard_at, member.rejoining = now, False
        return True

    def config_for(self, name: str, hello: Hello, last_round: int, now: float) -> Sequence[Effect]:
        member = self.members[name]
        if hello.session == self._session or now < member.next_config_at:
            return []
        member.next_config_at = now + _CONFIG_GAP_S
        if hello.revision < REVISION and (unknown := too_new(self._study.settings, hello.revision)):
            return self._turn_away(name, hello, unknown)
        member.rejoining = True
        config = StudyConfig(hello.challenge, self._session, member.beat, last_round, self._study.settings)
        return member.channel.post(config, self._study.id, greeting_number())

    def _turn_away(self, name: str, hello: Hello, unknown: Sequence[str]) -> list[LogMessage]:
        """A device that would not understand the study is named, once, and is not waited for."""
        member = self.members[name]
        if member.declaration or member.objection:  # Or a broker could replay a Hello from before an upgrade.
            return []
        member.version = "".join(filter(str.isprintable, hello.version[:40]))
        member.objection = f"its release, {member.version}, is too old for {', '.join(unknown)}: upgrade it"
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
        since = now - _MAX_QUIET_S - self._study.settings.rounds.deadline_s
        quiet = [name for name, member in self.members.items() if member.online and member.heard_at < since]
        for name in quiet:
            self.members[name].take_for_gone()
        return [LogMessage(f"{name} is offline") for name in quiet]

    def call_afresh(self) -> None:
        self.call_at, self._call_gap_s = 0.0, _FIRST_CALL_GAP_S

    def call(self, signer: Signer, now: float) -> list[Publish]:
        """Ask every device to say Hello, ever more rarely."""
        if now < self.call_at:
            return []
        self.call_at = now + self._call_gap_s
        self._call_gap_s = min(1.5 * self._call_gap_s, _LONGEST_CALL_GAP_S)
        frames = cut(Call(), self._study.id, 0, signer, self._study.settings.link.chunk_bytes)
        return [Publish(self._study.topics.to_all, frame) for frame in frames]
