import math
from xml.etree import ElementTree

import numpy as np
import pytest

from wattveil_edge.html.axis import LogAxis
from wattveil_edge.html.charts import Curve, Marks, by_row, figure, lines


def texts(chart):
    return [each.text for each in ElementTree.fromstring(figure([[chart]])).iter() if each.text]


def test_a_logarithmic_axis_gives_each_power_of_ten_the_same_room():
    axis = LogAxis(np.array([0.3, 40.0]), 0, 300)
    assert list(axis.ticks()) == [(0, "0.1"), (100, "1"), (200, "10"), (300, "100")]


def test_a_figure_is_well_formed_whatever_its_names():
    shown = texts(by_row(["<b>&\x00"], [Marks("a < b", [1.5], bars=True)], '"'))
    assert {"<b>&", "a < b", "1.5"} <= set(shown)


def test_an_infinite_value_is_named_and_a_missing_series_is_not_in_the_key():
    shown = texts(
        by_row(["a", "b"], [Marks("there", [2, math.inf], bars=True), Marks("not", [None] * 2)], "ε")
    )
    assert "∞: no guarantee" in shown and "there" in shown and "not" not in shown


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[], [None], [0.0], [1.0], [-1.0, 1e-9]])
def test_few_or_odd_values_still_give_a_figure(values, log):
    assert "nan" not in figure([[by_row(["row"] * len(values), [Marks("", values)], "title", log=log)]])
    assert "nan" not in figure([[lines([], "x", "y", y_reach=(), log_x=log)]])


def test_faint_curves_take_no_place_in_the_key():
    curves = [Curve(name, [1, 2], [1, 2], faint=name == "faint") for name in ("faint", "one", "two")]
    assert lines(curves, "x", "y").key == lines(curves[1:], "x", "y").key
