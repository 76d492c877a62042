"""What `wattveil inspect` shows of a task that has no facts of its own."""

import math

from wattveil_edge.tasks.user_task import Task, UserReader
from wattveil_protocol.as_json import to_json
from wattveil_protocol.settings.toml_file import load_settings


def test_a_users_task_shows_only_its_counts_of_rows(tmp_path):
    rows = ["a", "b", "c"], [[0], [1], [0]], [1, math.nan, 0]
    task = Task("solar", ["noon_kw"], ["solar_logit"], read=lambda path: rows, loss=None)
    found = UserReader(task).inspect(tmp_path / "rows.csv", load_settings("theft"))
    assert list(found.rows()) == [("rows", 3), ("unlabelled", 1)]
    assert to_json(found) == {"rows": 3, "unlabelled": 1}
