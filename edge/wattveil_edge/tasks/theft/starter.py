"""The starter: three plain rules that rank households before there are any labels or any model.

Each rule estimates the kWh a day that a household's meter has stopped showing. Use also drops for honest
reasons, such as a move or new solar panels, so a high rank is only grounds for an inspection.
"""

import numpy as np

from wattveil_edge.readings.meters.batches import MeterBatch
from wattveil_edge.tasks.theft.features import MAX_KWH, SAME_KWH
from wattveil_protocol.arrays import Doubles, Flags, Floats
from wattveil_protocol.model import Schema

# Each rule's weight, and its reason. The later two rest on fewer days, and so count for half.
_RULES = (
    (1.0, "use fell from {:.1f} to {:.1f} kWh a day between the halves of its record"),
    (0.5, "use fell from {:.1f} to {:.1f} kWh a day in its last week"),
    (0.5, "it used {:.1f} kWh a day, and has shown none for three days or more"),
)
_WEIGHTS = np.array([weight for weight, _ in _RULES])
_MIN_DAYS = 3
# A drop of this size has a score of one half.
_HALF_SCORE_KWH = 10.0
# A household is flagged if a drop takes at least this share of its use, and this much.
_FLAGGED_SHARE, _FLAGGED_KWH = 0.4, 2.0


class Starter:
    """The `Ranker` that needs no model. A row's inputs are each rule's use before, and then its use after."""

    schema = Schema("readings")

    def inputs(self, batch: MeterBatch) -> Floats:
        kwh = np.clip(batch.values, 0, MAX_KWH)
        read, day = ~np.isnan(kwh), np.arange(kwh.shape[1])
        first = read.argmax(axis=1)[:, None]
        last, last_used = (np.where(each, day, -1).max(axis=1)[:, None] for each in (read, kwh >= SAME_KWH))
        later = (2 * day > first + last, day > last - 7, day > last_used)
        means = [[_mean(kwh, read & (each == side)) for each in later] for side in (False, True)]
        return np.concatenate(means).T.astype(np.float32)

    def score(self, inputs: Floats) -> Doubles:
        lost_kwh = _lost_kwh(inputs).max(axis=1)
        return np.asarray(lost_kwh / (lost_kwh + _HALF_SCORE_KWH))

    def flags(self, inputs: Floats, scores: Doubles) -> Flags:
        least_kwh = np.maximum(_FLAGGED_SHARE * inputs[:, : len(_RULES)], _FLAGGED_KWH)
        return np.asarray((_lost_kwh(inputs) >= least_kwh).any(axis=1))

    def reasons(self, inputs: Floats) -> list[list[str]]:
        return [
            [
                _RULES[at][1].format(row[at], row[at + len(_RULES)])
                for at in np.argsort(-lost_kwh, kind="stable")
                if lost_kwh[at] >= max(0.05, lost_kwh.max() / 4)
            ]
            for row, lost_kwh in zip(inputs, _lost_kwh(inputs), strict=True)
        ]


def _lost_kwh(inputs: Floats) -> Doubles:
    before, after = np.hsplit(inputs.astype(np.float64), 2)
    return np.asarray(np.fmax(before - after, 0) * _WEIGHTS)


def _mean(kwh: Doubles, days: Flags) -> Doubles:
    """NaN where too few days were read."""
    counts = days.sum(axis=1)
    return np.asarray(np.where(days, kwh, 0).sum(axis=1) / np.where(counts >= _MIN_DAYS, counts, np.nan))
