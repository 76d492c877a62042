"""The rules that spare a gateway's SD card, on a virtual clock."""

from collections import Counter

import pytest

from wattveil_edge.gateway.scores_file import ScoresFile
from wattveil_edge.readings.live.pace import Pace

DAY_S = 86_400


def stores(arrivals_s, series=1, refresh_s=900):
    """When each write is made, and how many readings it holds."""
    pace, waiting, made, arrivals = Pace(-DAY_S, refresh_s), 0, [], Counter(arrivals_s)
    for now in range(7200):
        waiting += arrivals[now]
        if waiting and pace.is_due(now, waiting, series):
            made.append((now, waiting))
            pace.stored(now, waiting)
            waiting = 0
    return made


@pytest.mark.parametrize(
    ("series", "refresh_s", "wait_s"),
    [(1, 900, 300), (50, 900, 900), (100, 900, 1800), (5000, DAY_S, 1800), (9, 90, 30)],
)
def test_a_trickle_is_gathered_but_its_first_reading_is_stored_at_once(series, refresh_s, wait_s):
    first, *rest = stores(range(0, 7200, 3), series, refresh_s)
    assert first == (0, 1) and {count for _, count in rest} == {wait_s // 3}


def test_a_burst_is_stored_to_its_end_without_a_wait():
    made = stores([0, *[1] * 1000, *[2] * 500, *[3] * 7, 4])
    assert made == [(0, 1), (1, 1000), (2, 500), (3, 7), (303, 1)]


@pytest.fixture
def refresh(tmp_path, monkeypatch):
    scores = ScoresFile(tmp_path / "scores.csv")

    def at(time_s, text):
        monkeypatch.setattr("time.monotonic", lambda: time_s)
        return scores.refresh(lambda file: file.write(text))

    return at


def test_new_rows_are_appended_and_the_same_scores_are_not_written_again(refresh, tmp_path):
    assert refresh(0, "é\r\n") and not refresh(1, "é\r\n")
    before = (path := tmp_path / "scores.csv").stat()
    assert refresh(2, "é\r\nb\r\n") and path.read_bytes().decode() == "é\r\nb\r\n"
    assert path.stat().st_ino == before.st_ino and before.st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("size", "least", "most"), [(3000, 96, 96), (1_000_000, 5, 7)])
def test_changed_scores_are_written_within_an_allowance_for_each_day(refresh, size, least, most):
    assert least <= sum(refresh(at_s, f"{at_s:<{size}}") for at_s in range(0, DAY_S, 900)) <= most
