"""Readings to series, with the expected steps worked out by hand."""

from collections import Counter

import numpy as np

from wattveil_edge.readings.series import Readings, SiteClock, resample

NAN = np.nan


def readings(*rows, offset=0, are_levels=False):
    starts, ends, values = np.array(rows, float).T
    return Readings(starts, ends, values, SiteClock(starts[:1], np.array([offset])), are_levels)


def test_an_amount_is_shared_out_by_time():
    series = resample(readings((0, 30, 1), (30, 120, 6)), 60)
    assert (series.start, series.values.tolist()) == (0, [3, 4])


def test_a_step_that_is_nearly_covered_is_scaled_up_and_one_with_less_is_a_gap():
    counts = Counter()
    series = resample(readings((0, 45, 3), (60, 75, 1), (120, 180, 2)), 60, 0.75, counts)
    np.testing.assert_array_equal(series.values, [4, NAN, 2])
    assert counts == {"scaled_days": 1, "partial_days": 1}


def test_a_level_is_averaged_by_time_and_is_not_rounded():
    rows = [(0, 30, 21.1), (30, 35, 3), (35, 45, 6), (45, 55, 1), (60, 75, NAN)]
    series = resample(readings(*rows, are_levels=True), 15)
    np.testing.assert_array_equal(series.values, [21.1, 21.1, 5, NAN, NAN])


def test_days_run_between_local_midnights():
    series = resample(readings((-60, 2820, 48), offset=60), 1440)
    assert (series.start, series.values.tolist()) == (0, [24, 24])
