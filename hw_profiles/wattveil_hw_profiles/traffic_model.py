"""Our cost model of a device's bytes. It sizes blank messages, so it runs no round and needs no data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from wattveil_edge.learning.privacy_units import UNITS
from wattveil_edge.learning.task import Task
from wattveil_protocol import RELEASE, codec, messages
from wattveil_protocol.machine import Topics, packet_bytes
from wattveil_protocol.mechanism import MECHANISMS, size_sum
from wattveil_protocol.messages import KINDS, Declaration, Message, Plan
from wattveil_protocol.secure_sum.pairwise import keys, shamir
from wattveil_protocol.secure_sum.pairwise.sizing import SumParameters
from wattveil_protocol.secure_sum.ring import MAX_BITS, packed_bytes
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.transport.frames import frame_sizes
from wattveil_server.engine.budget import EVALUATION_TRIES
from wattveil_server.engine.budget_estimate import first_plans
from wattveil_server.engine.groups import assign_groups
from wattveil_server.engine.rounds.queries import EvaluationRound
from wattveil_server.engine.rounds.training import TrainingRound

# TLS 1.3 adds a header, a type and a tag to each record (RFC 8446, §5.2).
_RECORD_BYTES, _RECORD_OVERHEAD = 16_384, 22
_TOPIC = Topics("wattveil").from_device("gw10")


@dataclass(frozen=True)
class Exchange:
    """What the server sends a device, and its answer: whole MQTT packets."""

    down: int
    up: int


@dataclass(frozen=True)
class Traffic:
    """Each kind of round's exchanges, and how often a device has each round."""

    plans: dict[str, Plan]
    rounds: dict[str, list[Exchange]]
    turns: dict[str, float]
    # Plans that reach a device although it is not in their cohort.
    overheard_bytes: float
    sizing: SumParameters
    heartbeat_bytes: int

    def total(self, kind: str | None = None) -> Exchange:
        """Of one round of this kind, or of the whole study."""
        turns = {kind: 1.0} if kind else self.turns
        down = sum(count * each.down for name, count in turns.items() for each in self.rounds[name])
        up = sum(count * each.up for name, count in turns.items() for each in self.rounds[name])
        return Exchange(round(down + (0 if kind else self.overheard_bytes)), round(up))


def model_traffic(
    settings: Settings, task: Task, declared: Declaration, devices: int, *, tls: bool = False
) -> Traffic:
    """A device's modelled traffic. With no dropout and nothing sent twice. TCP and IP add about 4% more."""

    def size(message: Message) -> int:
        frames = frame_sizes(
            len(codec.encode(message)), KINDS[type(message)].signed, settings.link.chunk_bytes
        )
        packets = [packet_bytes(_TOPIC, bytes(each)) for each in frames]
        return sum(each + tls * _RECORD_OVERHEAD * math.ceil(each / _RECORD_BYTES) for each in packets)

    def exchanges(pairs: Iterable[tuple[Message, Message | None]]) -> list[Exchange]:
        return [Exchange(size(asked), size(answer) if answer else 0) for asked, answer in pairs]

    plans = {
        str(kind): plan
        for kind, plan in first_plans(
            settings, task, devices, devices * declared.rows, declared.schema
        ).items()
    }
    rounds = {kind: exchanges(_blank_round(plan, settings, declared.rows)) for kind, plan in plans.items()}
    training, hello = plans[TrainingRound.kind], messages.Hello(bytes(8), bytes(8), 1, 1, RELEASE, declared)
    rounds["joining"] = [
        Exchange(size(messages.StudyConfig(bytes(8), bytes(8), 0, 0, settings)), 2 * size(hello))
    ]
    rounds["result"] = exchanges(
        [(messages.Result(training.model, plans[EvaluationRound.kind].cohort, 0.0), messages.Kept())]
    )
    turns = settings.training.rounds * len(training.cohort) / devices
    counts = {TrainingRound.kind: turns, EvaluationRound.kind: EVALUATION_TRIES if settings.is_capped else 1}
    return Traffic(
        plans,
        rounds,
        dict.fromkeys(rounds, 1.0) | counts,
        (settings.training.rounds - turns) * rounds[TrainingRound.kind][0].down,
        _sizing(training, settings),
        size(hello),
    )


def _sizing(plan: Plan, settings: Settings) -> SumParameters:
    return size_sum(len(assign_groups(plan.cohort, settings.groups.size)[-1]), settings)


def _blank_round(plan: Plan, settings: Settings, rows: int) -> list[tuple[Message, Message | None]]:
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
