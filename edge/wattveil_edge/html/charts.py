"""Line and bar charts as inline SVG."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from wattveil_edge.html.page import Html
from wattveil_protocol.arrays import Doubles

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 220, 48, 330, 26, 182
# Okabe and Ito's, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_SHADE = "#f8e2b3"
_MAX_POINTS, _MAX_BARS = 700, 100


@dataclass(frozen=True, eq=False)
class Curve:
    """One line of a chart. A `dashed` one is a baseline or a model. A `wide` one shows beneath another."""

    name: str
    x: ArrayLike
    y: ArrayLike
    dashed: bool = False
    wide: bool = False


@dataclass(frozen=True, eq=False)
class Band:
    """A shaded range behind a chart's lines."""

    name: str
    x: ArrayLike
    low: ArrayLike
    high: ArrayLike


def lines(
    series: Sequence[Curve], x_label: str, y_label: str, *, from_zero: bool = True, band: Band | None = None
) -> Html:
    """A line chart."""
    points = [np.column_stack([np.asarray(each.x, float), np.asarray(each.y, float)]) for each in series]
    points = [each[np.isfinite(each).all(axis=1)] for each in points]
    outline = _outline(band) if band else np.zeros((0, 2))
    every = np.vstack([*points, outline])
    x, y = _Axis(every[:, 0], _LEFT, _RIGHT), _Axis(np.append(every[:, 1], [0] * from_zero), _BOTTOM, _TOP)

    def placed(rows: Doubles) -> str:
        pairs = zip(x.place(rows[:, 0]), y.place(rows[:, 1]), strict=True)
        return " ".join(f"{a:.1f},{b:.1f}" for a, b in pairs)

    marks = [f'<polygon points="{placed(outline)}" fill="{_SHADE}"/>'] * bool(band)
    for at, (line, each) in enumerate(zip(series, points, strict=True)):
        kept = each[:: len(each) // _MAX_POINTS + 1]
        path = placed(kept)
        width = 6 if len(kept) == 1 else 2.5 if line.wide else 2 if len(kept) < 120 else 1
        dashes = ' stroke-dasharray="5 4"' * line.dashed
        marks.append(
            f'<polyline points="{path} {path * (len(kept) == 1)}" fill="none" stroke="{_colour(at)}" '
            f'stroke-width="{width}" stroke-linecap="round" stroke-linejoin="round"{dashes}/>'
        )
    key = _key(each.name for each in series) + ([(band.name, _SHADE)] if band else [])
    return _framed(marks, x, y, x_label, y_label, key)


def _outline(band: Band) -> Doubles:
    """The points along a band's lower edge, and back along its upper one."""
    rows = np.column_stack([np.asarray(each, float) for each in (band.x, band.low, band.high)])
    rows = rows[np.isfinite(rows).all(axis=1)]
    rows = rows[:: len(rows) // _MAX_POINTS + 1]
    return np.vstack([rows[:, [0, 1]], rows[::-1, [0, 2]]])


def stacked(parts: Mapping[str, Sequence[float]], x_label: str, y_label: str) -> Html:
    """A chart of stacked bars.

    A bar for each of 1, 2, 3 and so on. With many, a bar is the mean of several.
    """
    values = np.nan_to_num(np.array(list(parts.values()), float), posinf=0)
    starts = np.arange(0, values.shape[1], -(-values.shape[1] // _MAX_BARS))
    sizes = np.diff(starts, append=values.shape[1])
    tops = np.cumsum(np.vstack([0 * sizes, np.add.reduceat(values, starts, axis=1) / sizes]), axis=0)
    x, y = (
        _Axis(np.array([0.4, values.shape[1] + 0.6]), _LEFT, _RIGHT, whole=True),
        _Axis(tops.ravel(), _BOTTOM, _TOP),
    )
    lefts, rights, levels = x.place(starts + 0.6), x.place(starts + sizes + 0.4), y.place(tops)
    marks = [
        f'<rect x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}" '
        f'fill="{_colour(at)}"/>'
        for at in range(len(parts))
        for left, right, bottom, top in zip(lefts, rights, levels[at], levels[at + 1], strict=True)
        if bottom > top
    ]
    return _framed(marks, x, y, x_label, y_label, _key(parts))


class _Axis:
    def __init__(self, values: Doubles, start: int, end: int, *, whole: bool = False) -> None:
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
        self._low, self._high = (
            low,
            high if high - low > 1e-6 * max(abs(low), 1e-6) else low + max(abs(low), 1),
        )
        self._start, self._end, self._whole = (
            start,
            end,
            whole or bool((values == values.round()).all() and high - low > 1),
        )

    def place(self, values: ArrayLike) -> Doubles:
        shares = (np.asarray(values, float) - self._low) / (self._high - self._low)
        return np.asarray(self._start + shares * (self._end - self._start))

    def ticks(self) -> Iterator[tuple[float, str]]:
        power = 10 ** math.floor(math.log10((self._high - self._low) / 6))
        step = next(power * each for each in (1, 2, 5, 10) if (self._high - self._low) / (power * each) <= 6)
        step = max(step, 1) if self._whole else step
        for count in range(math.ceil(self._low / step - 1e-9), math.floor(self._high / step + 1e-9) + 1):
            yield float(self.place(count * step)), f"{count * step:,.6g}"


def _framed(
    marks: list[str], x: _Axis, y: _Axis, x_label: str, y_label: str, key: list[tuple[str, str]]
) -> Html:
    grid = [
        f'<path d="M{_LEFT} {at:.1f}H{_RIGHT}" stroke="#e3e8ed"/>'
        f'<text x="{_LEFT - 5}" y="{at + 4:.1f}" text-anchor="end">{text}</text>'
        for at, text in y.ticks()
    ]
    grid += [
        f'<text x="{at:.1f}" y="{_BOTTOM + 16}" text-anchor="middle">{text}</text>' for at, text in x.ticks()
    ]
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(name)}</span>' for name, colour in key
    )
    return Html(
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(f"{y_label} by {x_label}")}">'
        f'{"".join(grid + marks)}<text x="0" y="11">{escape(y_label)}</text>'
        f'<text x="{(_LEFT + _RIGHT) // 2}" y="{_HEIGHT - 4}" text-anchor="middle">'
        f"{escape(x_label)}</text></svg>" + f'<p class="legend">{legend}</p>' * (len(key) > 1)
    )


def _key(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, _colour(at)) for at, name in enumerate(names)]


def _colour(at: int) -> str:
    return _COLOURS[at % len(_COLOURS)]
