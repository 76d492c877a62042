"""Our cost model of a device's bytes. It sizes blank messages, so it runs no round and needs no data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from wattveil_accounting.owner_budget import OwnerBudget
from wattveil_edge.learning.privacy_units import UNITS
from wattveil_edge.learning.task import TaskPlugin
from wattveil_protocol import RELEASE, codec, messages
from wattveil_protocol.fleet_messages import GatewayReport
from wattveil_protocol.machine import Topics, packet_bytes
from wattveil_protocol.mechanism import MECHANISMS, size_sum
from wattveil_protocol.messages import KINDS, MAX_HEARTBEAT_S, PROTOCOL_VERSION, Declaration, Message, Plan
from wattveil_protocol.secure_sum.custodian.masks import KEY_BYTES
from wattveil_protocol.secure_sum.pairwise import keys, shamir
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters
from wattveil_protocol.secure_sum.ring import MAX_BITS, packed_bytes
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.broker_address import DEFAULT_KEEPALIVE_S
from wattveil_protocol.transport.frames import frame_sizes
from wattveil_server.study.budget import EVALUATION_TRIES
from wattveil_server.study.budget_estimate import first_plans, training_turns
from wattveil_server.study.groups import assign_groups
from wattveil_server.study.rounds.queries import EvaluationRound
from wattveil_server.study.rounds.training import TrainingRound

# TLS 1.3 adds a header, a type and a tag to each record (RFC 8446, §5.2).
_RECORD_BYTES, _RECORD_OVERHEAD = 16_384, 22
# IPv4 and TCP with timestamps. A lone packet costs this twice: for its segment, and for the ACK.
_SEGMENT_OVERHEAD, _SEGMENT_BYTES = 52, 1448
# PINGREQ and PINGRESP have two bytes each, and follow three quarters of the keepalive in silence.
_PING_BYTES, _PING_GAP_S = 2, 0.75 * DEFAULT_KEEPALIVE_S
_TOPIC = Topics("wattveil").from_device("gw10")
_STAMP = messages.Stamp(1, bytes(64))
# The budget that a gateway reports after one study.
_BUDGET = OwnerBudget("household", 1e-5, 1.0, charges=(((738_000, 738_028), 0.3),))


@dataclass(frozen=True)
class Exchange:
    """What the server sends a device, and its answer: whole MQTT packets."""

    down: int
    up: int


@dataclass(frozen=True)
class Idle:
    """A connected device's bytes a second, both ways together, while the server waits for others.

    `messages` and `pings` are MQTT packets. `tls` and `tcp` are what those layers add to them.
    """

    messages: float
    pings: float
    tls: float
    tcp: float

    @property
    def mqtt(self) -> float:
        return self.messages + self.pings


@dataclass(frozen=True)
class Traffic:
    """Each kind of round's exchanges, and how often a device has each round."""

    plans: dict[str, Plan]
    rounds: dict[str, list[Exchange]]
    turns: dict[str, float]
    # Plans that reach a device although it is not in their cohort.
    overheard_bytes: float
    # Those with which a device shares a secure mask: none with a custodian.
    neighbours: int
    idle: Idle

    @property
    def charged_rounds(self) -> float:
        """The rounds of all kinds that a device answers in a study."""
        return sum(count for kind, count in self.turns.items() if kind in self.plans)

    @property
    def tcp_bytes(self) -> float:
        """What TCP and IP add to a whole study, both ways together, with an ACK for every second segment."""

        def added(size: float) -> int:
            return _SEGMENT_OVERHEAD * math.ceil(1.5 * math.ceil(size / _SEGMENT_BYTES))

        return added(self.overheard_bytes) + sum(
            count * (added(each.down) + added(each.up))
            for name, count in self.turns.items()
            for each in self.rounds[name]
        )

    def total(self, kind: str | None = None) -> Exchange:
        """Of one round of this kind, or of the whole study."""
        turns = {kind: 1.0} if kind else self.turns
        down = sum(count * each.down for name, count in turns.items() for each in self.rounds[name])
        up = sum(count * each.up for name, count in turns.items() for each in self.rounds[name])
        return Exchange(round(down + (0 if kind else self.overheard_bytes)), round(up))


def model_traffic(
    settings: Settings, task: TaskPlugin, declared: Declaration, devices: int, *, tls: bool = False
) -> Traffic:
    """A device's modelled traffic. With no dropout and nothing sent twice."""

    def size(message: Message) -> int:
        packets = _packets(message, settings)
        return sum(each + tls * _RECORD_OVERHEAD * math.ceil(each / _RECORD_BYTES) for each in packets)

    def exchanges(pairs: Iterable[tuple[Message, Message | None]]) -> list[Exchange]:
        return [Exchange(size(asked), size(answer) if answer else 0) for asked, answer in pairs]

    plans = {
        str(kind): replace(plan, stamp=_STAMP)
        for kind, plan in first_plans(
            settings, task, devices, devices * declared.rows, declared.schema
        ).items()
    }
    rounds = {kind: exchanges(_blank_round(plan, settings, declared.rows)) for kind, plan in plans.items()}
    training, token = plans[TrainingRound.kind], bytes(8)
    report = GatewayReport("", True, settings.task, _BUDGET)
    hello = messages.Hello(token, token, 1, 1, RELEASE, declared, PROTOCOL_VERSION, token, report=report)
    first_hello = messages.Hello(token, b"", 0, 0, RELEASE, None, PROTOCOL_VERSION, report=GatewayReport())
    config = messages.StudyConfig(token, token, 0, 0, settings, PROTOCOL_VERSION)
    rounds["joining"] = [Exchange(size(config), size(first_hello) + size(hello))]
    result = messages.Result(training.model, 0.0)
    # With a custodian, the server acknowledges whatever a device sends.
    acknowledged: list[Message] = [messages.Acknowledgement()] * settings.has_custodian
    rounds["result"] = exchanges([(result, messages.Kept(1, report)), (messages.Acknowledgement(), None)])
    turns = training_turns(training, settings, devices)
    counts = {TrainingRound.kind: turns, EvaluationRound.kind: EVALUATION_TRIES if settings.is_capped else 1}
    return Traffic(
        plans,
        rounds,
        dict.fromkeys(rounds, 1.0) | counts,
        (settings.training.rounds - turns) * rounds[TrainingRound.kind][0].down,
        0 if training.custodian else _sizing(training, settings).degree,
        _idle([messages.Call(), hello, hello, *acknowledged, *acknowledged], settings),
    )


def _packets(message: Message, settings: Settings) -> list[int]:
    frames = frame_sizes(len(codec.encode(message)), KINDS[type(message)].signed, settings.link.chunk_bytes)
    return [packet_bytes(_TOPIC, bytes(each)) for each in frames]


def _idle(hourly: list[Message], settings: Settings) -> Idle:
    """The most, once the gaps have grown to an hour: the device's own Hello, a Call, and a Hello for that."""
    sizes = [size for message in hourly for size in _packets(message, settings)]
    pings = 2 / _PING_GAP_S
    packets = len(sizes) / MAX_HEARTBEAT_S + pings
    return Idle(
        sum(sizes) / MAX_HEARTBEAT_S,
        pings * _PING_BYTES,
        packets * _RECORD_OVERHEAD,
        packets * 2 * _SEGMENT_OVERHEAD,
    )


def _sizing(plan: Plan, settings: Settings) -> SumParameters:
    return size_sum(len(assign_groups(plan.cohort, settings.groups.size)[-1]), plan.enrolled, settings)


def _blank_round(plan: Plan, settings: Settings, rows: int) -> list[tuple[Message, Message | None]]:
    if plan.custodian:
        packed = bytes(packed_bytes(plan.values, plan.custodian.ring_bits))
        return [(plan, messages.MaskedUpload(bytes(KEY_BYTES), packed)), (messages.Acknowledgement(), None)]
    round_keys = keys.RoundKeys(bytes(32), bytes(32))
    offer = messages.Offer(round_keys, (0.0,) * plan.offered_values)
    if not plan.blocks:
        return [(plan, offer), (messages.Deferral(), None)]
    sizing = _sizing(plan, settings)
    units = sizing.devices * (1 if UNITS[settings.privacy.unit].whole_device else rows)
    enough = MECHANISMS[settings.privacy.noise].ring_bits(plan.blocks, sizing, units)
    bits, sealed = settings.secure_sum.ring_bits or min(enough, MAX_BITS), (bytes(keys.SEALED_SHARES_BYTES),)
    return [
        (plan, offer),
        (
            messages.Roster(0, sizing.devices, bits, (round_keys,) * sizing.degree),
            messages.Dealt(sealed * sizing.degree),
        ),
        (messages.Shares(sealed * sizing.degree), messages.Upload(bytes(packed_bytes(plan.values, bits)))),
        (messages.Survivors(()), messages.Revealed((bytes(shamir.SHARE_BYTES),) * sizing.degree)),
    ]
