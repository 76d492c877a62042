import math
from datetime import date

import numpy as np
import pytest
from numpy.typing import NDArray

from wattveil_edge.tasks.theft import features, table_features

# The garbage collector may close another test's file while one of these runs.
pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")

MONDAY = date(2024, 1, 1).toordinal()
GAP = math.nan
EXTREMES = [GAP, 0.0, -5.0, math.inf, -math.inf, 1e300, -1e300, 5e-324, 3.2]


def inputs_of(readings_kwh: list[float], first_day: int = MONDAY) -> dict[str, float]:
    row = features.from_readings(np.array([readings_kwh], dtype=np.float64), first_day)[0]
    return dict(zip(features.NAMES, row.tolist(), strict=True))


def logarithmic(value: float, knee: float, high: float) -> float:
    return 2 * math.log(1 + value / knee) / math.log(1 + high / knee) - 1


def households(days: int) -> NDArray[np.float64]:
    """Readings in 0.01 kWh steps, with zeros, gaps, repeats, whole numbers and spans that differ."""
    rng = np.random.default_rng(0)
    kwh = rng.gamma(2.0, 3.0, (12, days)).round(2)
    kwh[0], kwh[1], kwh[2] = kwh[0].round(), 0.5, 0.0
    kwh[3:6][rng.random((3, days)) < 0.2] = 0.0
    kwh[rng.random(kwh.shape) < 0.25] = GAP
    kwh[6, : days // 2] = kwh[7, days // 3 :] = kwh[8] = GAP
    return kwh


def assert_bounded(inputs: NDArray[np.float32], shape: tuple[int, int]) -> None:
    assert inputs.shape == shape
    assert inputs.dtype == np.float32
    assert (np.abs(inputs) <= 1).all()


def test_there_are_137_distinct_snake_case_names() -> None:
    assert len(features.NAMES) == len(set(features.NAMES)) == 137
    assert all(name.isidentifier() and name.islower() for name in features.NAMES)


@pytest.mark.parametrize("days", [0, 1, 2, 28, 29, 365, 1100])
def test_any_readings_give_bounded_inputs(days: int) -> None:
    constant = np.repeat(np.array(EXTREMES)[:, None], days, axis=1)
    kwh = np.concatenate([constant, np.random.default_rng(1).choice(EXTREMES, (20, days))])
    assert_bounded(features.from_readings(kwh, MONDAY), (29, 137))
    assert_bounded(features.from_readings(kwh[:0], MONDAY), (0, 137))


@pytest.mark.parametrize("days", [26, 800])
def test_a_household_is_unaffected_by_the_others(days: int) -> None:
    kwh = households(days)
    alone = np.concatenate([features.from_readings(row[None], MONDAY) for row in kwh])
    np.testing.assert_array_equal(features.from_readings(kwh, MONDAY), alone)


@pytest.mark.parametrize("days", [1, 26, 800])
@pytest.mark.parametrize(("before", "after"), [(3, 0), (0, 5), (400, 400)])
def test_empty_days_around_the_span_change_nothing(days: int, before: int, after: int) -> None:
    kwh = households(days)
    padded = np.pad(kwh, ((0, 0), (before, after)), constant_values=GAP)
    expected = features.from_readings(kwh, MONDAY)
    np.testing.assert_array_equal(features.from_readings(padded, MONDAY - before), expected)


def test_moving_the_dates_by_whole_weeks_changes_nothing() -> None:
    kwh = households(400)
    expected = features.from_readings(kwh, MONDAY)
    np.testing.assert_array_equal(features.from_readings(kwh, MONDAY + 7 * 123), expected)


def test_rounding_error_in_the_readings_flips_no_input() -> None:
    kwh = households(400)
    nudged = kwh * (1 + np.random.default_rng(2).uniform(-1e-9, 1e-9, kwh.shape))
    expected = features.from_readings(kwh, MONDAY)
    np.testing.assert_allclose(features.from_readings(nudged, MONDAY), expected, rtol=0, atol=1e-6)


def test_the_readings_are_left_as_they_were() -> None:
    kwh = households(28) - 1.0
    features.from_readings(kwh, MONDAY)
    np.testing.assert_array_equal(kwh, households(28) - 1.0)


def test_infinity_is_a_gap_and_a_negative_reading_is_zero() -> None:
    assert inputs_of([1.0, math.inf, -3.0, 2.0]) == inputs_of([1.0, GAP, 0.0, 2.0])


def test_a_short_history_gives_the_values_worked_out_on_paper() -> None:
    inputs = inputs_of([4.0, 4.0, 0.0, GAP, GAP, 0.0, 2.5, 1.5])
    expected = {
        "mean_level": logarithmic(2, knee=1, high=300),
        "peak_level": logarithmic(4, knee=1, high=300),
        "lowest_level": -1.0,
        "lowest_active_level": logarithmic(1.5, knee=0.1, high=100),
        "deviation": logarithmic(math.sqrt(16.5 / 6), knee=0.3, high=100),
        "daily_change": logarithmic((0 + 4 + 2.5 + 1) / 4, knee=0.3, high=100),
        "lasting_drop": logarithmic((2 + 2) / 6, knee=3, high=5),
        "zero_share": logarithmic(2 / 6, knee=0.1, high=1),
        "longest_zero_run_share": logarithmic(2 / 6, knee=0.1, high=1),
        "flat_share": logarithmic(1 / 2, knee=0.1, high=1),
        "whole_number_share": 0.0,
        "repeated_value_share": -0.5,
        "gap_share": logarithmic(2 / 8, knee=0.01, high=1),
        "longest_gap_days": logarithmic(2, knee=1, high=365),
    }
    assert {name: inputs[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_bin_peaks_at_its_centre_and_overlaps_its_neighbours() -> None:
    inputs = inputs_of([5.0] * 14)
    bins = [inputs[f"late_contrast_bin_{i}"] for i in range(1, 6)]
    assert bins == pytest.approx([0, 1 / 3, 1, 1 / 3, 0])


def test_the_weekend_follows_the_calendar() -> None:
    week = [4.0] * 5 + [6.0] * 2
    assert inputs_of(week)["weekend_contrast"] == pytest.approx(2 * (6 - 4) / 10.1)
    assert inputs_of(week, MONDAY + 2)["weekend_contrast"] == pytest.approx(2 * (4 - 4.8) / 8.9)


def test_a_drop_behind_a_long_gap_is_seen() -> None:
    inputs = inputs_of([10.0] * 56 + [GAP] * 308 + [2.0] * 56)
    assert inputs["largest_monthly_drop"] == pytest.approx(2 * 8 / 12.1 - 1)
    assert inputs["largest_monthly_rise"] == -1
    assert inputs["yearly_contrast"] == pytest.approx(-8 / 12.1)
    assert inputs["late_contrast"] == pytest.approx(-8 / 12.1)


@pytest.mark.parametrize("columns", [1, 7, 100, 137, 300])
def test_any_table_gives_named_bounded_inputs_row_by_row(columns: int) -> None:
    values = np.random.default_rng(3).choice(EXTREMES, (30, columns))
    width = max(137, columns)
    inputs = table_features.from_table(values)
    assert_bounded(inputs, (30, width))
    assert_bounded(table_features.from_table(values[:0]), (0, width))
    assert len(set(table_features.names([f"column_{i}" for i in range(columns)]))) == width
    np.testing.assert_array_equal(table_features.from_table(values[4:5]), inputs[4:5])


@pytest.mark.parametrize("pair", [(0.1, 0.4), (-2.0, -1.0), (-1.0, 1.0), (3.0, 6.0), (2000.0, 5000.0)])
def test_table_values_of_any_usual_size_are_told_apart(pair: tuple[float, float]) -> None:
    smaller, larger = table_features.from_table(np.repeat(np.array(pair)[:, None], 7, axis=1))
    assert smaller[0] < larger[0]
    assert np.abs(larger - smaller).max() > 0.3


def test_a_missing_table_value_empties_its_own_inputs_only() -> None:
    names = table_features.names(["mean", "peak"])
    missing, zero = table_features.from_table(np.array([[GAP, 1.0], [0.0, 1.0]]))
    of_mean = np.array([name.startswith("mean") for name in names])
    assert not missing[of_mean].any()
    assert zero[of_mean].any()
    np.testing.assert_array_equal(missing[~of_mean], zero[~of_mean])


def test_a_table_without_columns_is_refused() -> None:
    with pytest.raises(ValueError, match="at least one column"):
        table_features.from_table(np.empty((3, 0)))
