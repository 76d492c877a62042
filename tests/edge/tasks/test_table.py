"""The table of tasks."""

import subprocess
import sys

import pytest

from wattveil_edge.tasks.table import TASKS, find_ranking, find_task, preset_for, task_named
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.toml_file import load_settings


@pytest.mark.parametrize("key", ["theft", "hvac", "load", "theft/paper-a"])
def test_a_rows_preset_leads_back_to_that_row(key):
    settings = load_settings(preset=preset_for(key))
    assert (settings.task_key, task_named(key).trainer.name) == (key, settings.task)


def test_a_variant_is_not_listed_and_ranks_no_worklist():
    assert "theft/paper-a" not in TASKS
    assert [key for key in ("theft", "hvac", "load", "theft/paper-a", "water") if find_ranking(key)] == [
        "theft"
    ]


def test_an_unknown_task_is_refused_with_the_choices():
    assert find_task("water") is None
    with pytest.raises(InputError, match="there is no task 'water': choose from theft, hvac, load"):
        task_named("water")


def test_using_one_task_imports_no_other_and_no_report():
    code = "import sys, wattveil_edge.tasks.table as table; table.task_named('load'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    parts = {part for name in loaded if name.startswith("wattveil_edge.") for part in name.split(".")}
    assert "load" in parts
    assert parts.isdisjoint({"theft", "hvac", "papers", "user_task", "report", "html"})
