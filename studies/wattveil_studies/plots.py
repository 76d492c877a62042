"""A study's figures, as SVG: its measures arm by arm, its curves by round, and one measure against ε."""

from collections.abc import Mapping, Sequence

import numpy as np

from wattveil_edge.html.charts import COLOURS, Chart, Curve, Marks, by_row, figure, lines
from wattveil_server.study.papers import wording
from wattveil_studies.results import Measures

_SERIES = {"": "measured", "quoted_": wording.QUOTED_KEY, "majority_": "majority class"}
_EPSILONS = {"epsilon": "true ε", "epsilon_paper_estimate": wording.ESTIMATE_AXIS}
_WORST_SKILL, _CHARTS_ACROSS = 2, 3


def plot_measures(table: Mapping[str, Measures], measures: Sequence[str]) -> str:
    """A chart of each measure, with a row for each arm. The charts on the left name the arms."""

    def chart(at: int, measure: str) -> Chart:
        series = [
            Marks(name, [each.get(prefix + measure) for each in table.values()], bars=not prefix)
            for prefix, name in _SERIES.items()
        ]
        arms = [""] * len(table) if at % _CHARTS_ACROSS else list(table)
        is_ratio = measure.endswith(("skill", "over_alone"))
        return by_row(arms, series, measure.replace("_", " "), reference=1 if is_ratio else None)

    charts = [chart(at, measure) for at, measure in enumerate(measures)]
    return figure([charts[at : at + _CHARTS_ACROSS] for at in range(0, len(charts), _CHARTS_ACROSS)])


def plot_curves(by_arm: Mapping[str, Sequence[float]], measure: str) -> str:
    """A value by round for each arm. More than a few could not be told apart, so the rest are grey."""
    label, curves = measure.replace("_", " "), []
    if measure == "skill":
        label = f"shared model's median skill, up to {_WORST_SKILL} (lower is better)"
        by_arm = {name: np.minimum(values, _WORST_SKILL).tolist() for name, values in by_arm.items()}
        rounds = max(map(len, by_arm.values()), default=1)
        curves.append(Curve("persistence", [1, rounds], [1, 1], dashed=True))
    for name, values in by_arm.items():
        curves.append(Curve(name, range(1, len(values) + 1), values, faint=len(curves) >= len(COLOURS)))
    curves.sort(key=lambda each: not each.faint)  # The grey ones lie beneath.
    return figure([[lines(curves, "training round", label, y_reach=())]])


def plot_frontier(table: Mapping[str, Measures], measure: str) -> str:
    """The trade-off between privacy and one measure, by each kind of ε, on one scale."""
    values, majorities = _column(table, measure), _column(table, f"majority_{measure}")
    charts = []
    for epsilon, label in _EPSILONS.items():
        families: dict[str, list[tuple[float, float]]] = {}
        for arm, measures in table.items():
            if (x := measures.get(epsilon)) and (y := measures.get(measure)) is not None:
                families.setdefault(arm.split(" / ")[0], []).append((x, y))
        curves = []
        for name, points in families.items():
            xs, ys = zip(*sorted(points), strict=True)
            curves.append(Curve(name, xs, ys, dotted=True))
        if majorities and (all_x := [x for points in families.values() for x, _ in points]):
            curves.append(Curve("majority class", [min(all_x), max(all_x)], [majorities[0]] * 2, dashed=True))
        charts.append(
            lines(curves, label, measure.replace("_", " "), y_reach=[*values, *majorities], log_x=True)
        )
    return figure([charts])


def _column(table: Mapping[str, Measures], measure: str) -> list[float]:
    return [value for each in table.values() if (value := each.get(measure)) is not None]
