"""A study's pictures: its measures arm by arm, its curves by round, and one measure against ε."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from wattveil_protocol.storage.files import replacing
from wattveil_studies.results import Measures

_MAX_CURVES = 10
_BESIDE = {"quoted_": ("the paper's, quoted", "x", "#c0392b"), "majority_": ("majority class", "|", "black")}
_EPSILONS = {"epsilon": "true ε", "epsilon_paper_estimate": "the paper's estimate of ε, not a guarantee"}


def plot_measures(table: Mapping[str, Measures], measures: Sequence[str], path: Path) -> None:
    """Plots these measures for each arm."""
    figure = Figure(figsize=(4 + 2.6 * len(measures), 1.2 + 0.26 * len(table)), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    marks = {}
    for panel, name in zip(panels, measures, strict=True):
        known = _column(table, name)
        for row in [row for row, value in known.items() if math.isinf(value)]:
            del known[row]
            panel.text(
                0.02, row, "∞: no guarantee", size=8, va="center", transform=panel.get_yaxis_transform()
            )
        if not known:
            panel.set_xticks([])
        panel.bar_label(
            panel.barh(list(known), list(known.values()), color="#3b6ea5"), fmt="%.3g", padding=2, size=8
        )
        for prefix, (label, marker, colour) in _BESIDE.items():
            if beside := _column(table, prefix + name):
                marks[label] = panel.scatter(list(beside.values()), list(beside), 40, colour, marker=marker)
        panel.set_title(name.replace("_", " "), size=10)
        panel.margins(x=0.25, y=0.01)
        if name.endswith(("skill", "over_alone")):
            panel.axvline(1, color="grey", linestyle=":")
    panels[0].set_yticks(range(len(table)), list(table), size=8, parse_math=False)
    panels[0].invert_yaxis()
    if marks:
        figure.legend(marks.values(), marks, loc="outside upper right", ncols=2, title="bars: measured")
    _save(figure, path)


def plot_curves(curves: Mapping[str, Sequence[float]], measure: str, path: Path) -> None:
    """Plots a value by round for each arm. More than a few could not be told apart, so the rest are grey."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    panel = figure.subplots()
    for at, (name, curve) in enumerate(curves.items()):
        named = at < _MAX_CURVES
        label, colour = (name.replace("$", r"\$"), None) if named else (None, "lightgrey")
        panel.plot(range(1, len(curve) + 1), curve, label=label, color=colour, zorder=1 + named)
    panel.set(xlabel="training round", ylabel=measure.replace("_", " "))
    if measure == "skill":
        panel.axhline(1, color="grey", linestyle=":", label="persistence")
        panel.set(ylabel="shared model's median skill (lower is better)")
        panel.set_ylim(top=min(panel.get_ylim()[1], 2))
    if curves:
        figure.legend(loc="outside right upper", fontsize=8)
    _save(figure, path)


def plot_frontier(table: Mapping[str, Measures], measure: str, path: Path) -> None:
    """Plots the trade-off between privacy and one measure."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    for panel, (epsilon, label) in zip(figure.subplots(1, 2, sharey=True), _EPSILONS.items(), strict=True):
        lines: dict[str, list[tuple[float, float]]] = {}
        for name, each in table.items():
            if (x := each.get(epsilon)) and (y := each.get(measure)) is not None:
                lines.setdefault(name.split(" / ")[0].replace("$", r"\$"), []).append((x, y))
        for name, points in lines.items():
            panel.semilogx(*zip(*sorted(points), strict=True), marker="o", label=name)
        for majority in list(_column(table, f"majority_{measure}").values())[:1]:
            panel.axhline(majority, color="grey", linestyle=":", label="majority class")
        panel.set(xlabel=label, ylabel=measure.replace("_", " "))
        if lines:
            panel.legend()
    _save(figure, path)


def _column(table: Mapping[str, Measures], name: str) -> dict[int, float]:
    return {row: value for row, each in enumerate(table.values()) if (value := each.get(name)) is not None}


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)
