"""Who is admitted to a round's sum: by a majority of three tests, or by the weight of evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from wattveil_protocol.arrays import Flags, Floats
from wattveil_protocol.mechanism import Block
from wattveil_protocol.messages import Terms
from wattveil_protocol.settings.privacy import Unit
from wattveil_protocol.settings.rounds import Gate

Reports: TypeAlias = Mapping[str, tuple[float, ...]]
_MIN_REPORTS = 4
_MAD_TO_DEVIATION = 1.4826
_MIN_SPREAD_IN_LEANS = 0.25
# The log odds of a sign flip at which the strict rule defers a device.
_ENOUGH_EVIDENCE = 3.0
# An honest past buys little, and a device that has been mended is let back in within a few rounds.
_MAX_CREDIT, _MAX_SUSPICION = 2.0, 25.0
# How far above a half an honest agreement is taken to lie. One gradient leans less than a local run.
_USUAL_LEAN = {"device": 0.1, "household": 0.005}
_MAX_ROUNDS_TO_DETECT = 5


@dataclass(frozen=True)
class GateDecision:
    """The devices that the gate admits to a sum.

    Only a study with no guarantee sets each device's `terms`, and `blocks` in the place of the plan's.
    """

    admitted: set[str]
    suspicion: dict[str, float] = field(default_factory=dict)
    terms: dict[str, Terms] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()


def choose_anchors(last_update: Floats, kept: Flags | None, count: int) -> list[int]:
    """The largest coordinates of the last update inside the sparsity mask; ties go to the lower index."""
    order = np.argsort(-np.abs(last_update), kind="stable")
    return sorted((order if kept is None else order[kept[order]])[:count].tolist())


def by_majority(reports: Reports, gate: Gate, training_round: int) -> set[str]:
    """The devices that pass two of the three tests, a tie passing. `training_round` counts from 1."""
    if training_round <= gate.warmup_rounds or len(reports) < _MIN_REPORTS:
        return set(reports)
    values = np.array(list(reports.values()), dtype=np.float64)
    distances = np.abs(values - np.median(values, axis=0))
    spreads = distances / np.maximum(np.median(distances, axis=0), gate.least_spread)
    tests = [
        spreads[:, 0] <= gate.norm_limit,
        values[:, 1] >= gate.least_agreement,
        spreads[:, 2] <= gate.ratio_limit,
    ]
    return {name for name, passed in zip(reports, np.sum(tests, axis=0), strict=True) if passed >= 2}


def weigh_evidence(
    reports: Reports,
    noise: Mapping[str, float],
    suspicion: Mapping[str, float],
    gate: Gate,
    training_round: int,
    least: int,
) -> GateDecision:
    """The strict gate. `noise` is the deviation on each device's agreement, and `least` are always admitted.

    A device's lean is its agreement less a half. If honest leans lie about m with spread s, a flipped one
    lies about −m, and −2·m·lean/s² is the log of the odds that it is flipped. Those add up over rounds
    (Page 1954).
    """
    if len(reports) < _MIN_REPORTS:
        return GateDecision(set(reports))
    names, values = list(reports), np.array(list(reports.values()), dtype=np.float64)
    centres = np.median(values, axis=0)
    spreads = _MAD_TO_DEVIATION * np.median(np.abs(values - centres), axis=0)
    usual_lean = centres[1] - 0.5
    floor = max(spreads[1], _MIN_SPREAD_IN_LEANS * abs(usual_lean), 1e-12)
    evidence = (
        -2 * usual_lean * (values[:, 1] - 0.5) / np.square(np.maximum([noise[name] for name in names], floor))
    )
    totals = np.clip([suspicion.get(name, 0.0) for name in names] + evidence, -_MAX_CREDIT, _MAX_SUSPICION)
    # The other two tests defer only together. A small update does no harm.
    away = (values - centres) / np.maximum(spreads, gate.least_spread)
    odd = (away[:, 0] > gate.norm_limit) & (np.abs(away[:, 2]) > gate.ratio_limit)
    deferred = ((totals > _ENOUGH_EVIDENCE) | odd) & (training_round > gate.warmup_rounds)
    deferred[np.lexsort((totals, deferred))[:least]] = False
    passed = {name for name, out in zip(names, deferred, strict=True) if not out}
    return GateDecision(passed, dict(zip(names, totals.tolist(), strict=True)))


def rounds_to_detect(noise: float, unit: Unit) -> float:
    """How long the strict gate takes, on average, over a device that turns from honest to flipping."""
    lean = _USUAL_LEAN[unit]
    return (_ENOUGH_EVIDENCE + _MAX_CREDIT) * (noise**2 + (lean / 2) ** 2) / (2 * lean**2)


def is_worth_its_share(noise: float, unit: Unit) -> bool:
    """Whether the gate could detect a sign flip soon enough to be worth its budget."""
    return rounds_to_detect(noise, unit) <= _MAX_ROUNDS_TO_DETECT
