"""The tutorial's commands, taken from its page and run by a shell.

The blocks marked `sh` are run. The one that installs Wattveil is marked `bash`.
"""

import csv
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
# The demos train for fewer rounds, to save time. Every other command runs as it is written.
PRELUDE = f"""
wattveil() {{
  if [ "$1" = demo ]; then set -- "$@" --set training.rounds=2 --set site.steps=20; fi
  {shlex.quote(sys.executable)} -m wattveil "$@"
}}
"""


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_tutorial_leads_from_the_demo_to_a_worklist_and_a_forecast(tmp_path):
    def rows(name):
        return list(csv.DictReader((tmp_path / name).read_text().splitlines()))

    script = PRELUDE + "".join(blocks("sh"))
    ran = subprocess.run(["bash", "-euc", script], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    assert "synthetic" in ran.stdout.splitlines()[0]
    assert json.loads((tmp_path / "theft-study/summary.json").read_text())["synthetic_data"] is True
    for line in "".join(blocks("text")).splitlines():
        assert f"\n{line.partition('  ')[0]}  " in ran.stdout
    assert all(block.splitlines()[0] in ran.stdout.splitlines() for block in blocks("csv"))
    assert all((tmp_path / path).exists() for path in re.findall(r"`([\w-]+/report\.html)`", PAGE))

    visits, later = rows("visits.csv"), rows("next-visits.csv")
    assert [row["pick"] for row in visits] == ["score"] * 8 + ["random"] * 2
    assert len({row["id"] for row in visits + later}) == 20
    assert len(rows("district.csv")) == len(rows("first-month.csv")) == 1000
    assert len(rows("forecast.csv")) == 48
