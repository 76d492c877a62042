"""A newcomer's staged entry: it trains a temporary head of its own until its error is steady."""

import math
from dataclasses import replace

import numpy as np

from wattveil_edge.learning.local_state import Newcomer
from wattveil_edge.learning.local_training import Objective
from wattveil_protocol.arrays import Floats, Integers
from wattveil_protocol.settings.learning import ColdStart


def fix_validation(times: Integers, rules: ColdStart) -> tuple[int, int] | None:
    """The time span of a newcomer's validation windows: its latest, if they are enough."""
    count = math.floor(rules.validation * times.size)
    if count < rules.least_windows:
        return None
    return int(np.sort(times)[-count]), int(times.max())


def is_frozen(newcomer: Newcomer, rules: ColdStart) -> bool:
    """Whether a newcomer's representation is frozen in the round to come."""
    return rules.frozen_rounds is None or newcomer.rounds < rules.frozen_rounds


def cold_objective(
    usual: Objective, head: slice, newcomer: Newcomer, guide: Floats | None, rules: ColdStart
) -> Objective:
    """A newcomer's training objective.

    The temporary head stands in for the global one, and is pulled toward the `guide`, if any.
    """
    start, centre = usual.start.copy(), usual.start.copy()
    pull = np.full(start.size, usual.pull, dtype=np.float32)
    if newcomer.head.size:
        start[head] = newcomer.head
    pull[head] = 0.0 if guide is None else rules.anchor_penalty
    centre[head] += 0.0 if guide is None else guide
    frozen = slice(head.start if is_frozen(newcomer, rules) else 0)
    return replace(usual, start=start, centre=centre, pull=pull, frozen=frozen)


def after_round(
    newcomer: Newcomer, head: Floats, error_w: float, days: int, validation_windows: int, rules: ColdStart
) -> Newcomer:
    """A newcomer's state after one more round.

    It leaves once it has the history, a steady error and a whole split. The temporary head then goes.
    """
    block = rules.block_rounds
    errors_w = (*newcomer.errors_w, error_w)[-2 * block :]
    steady = False
    if len(errors_w) == 2 * block:
        earlier, later = math.fsum(errors_w[:block]) / block, math.fsum(errors_w[block:]) / block
        steady = abs(later - earlier) <= rules.tolerance_w + rules.tolerance_share * later
    leaves = days >= rules.least_days and steady and validation_windows >= rules.least_windows
    return Newcomer(
        newcomer.validation, head[:0] if leaves else head, newcomer.rounds + 1, errors_w, not leaves
    )
