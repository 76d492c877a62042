import contextlib
import json
import math
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, fields
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
import tomli_w
from hypothesis import example, given
from hypothesis import strategies as st

from wattveil.cli.options import parse_assignments
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_protocol import codec
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.learning import Training
from wattveil_protocol.settings.removed import REMOVED
from wattveil_protocol.settings.stored import from_stored
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import About, flattened, from_table, nested, to_table
from wattveil_protocol.settings.toml_file import add_preset, load_settings
from wattveil_protocol.settings.writing import commented_toml, study_toml
from wattveil_server.fleet.register import Register
from wattveil_server.record.store import Record

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def load(*assignments, **arguments):
    return load_settings(overrides=parse_assignments(assignments), **arguments)


def test_an_assignment_beats_the_file_which_beats_the_preset(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text('\ufeffpreset = "theft"\n[privacy]\nunit = "device"\nepsilon = 4\n[clip]\nrate = 1\n')
    settings = load("privacy.epsilon=8", "window.last_day=2024-02-01", "model.hidden=[4, 2]", path=path)
    assert (settings.privacy.epsilon, settings.clip.rate, settings.clip.bound) == (8.0, 1.0, 0.06)
    assert (settings.window.last_day, settings.model.hidden) == (date(2024, 2, 1), (4, 2))
    assert from_table(Settings, json.loads(json.dumps(to_table(settings)))) == settings


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("privacy.epsilom=1", "did you mean privacy.epsilon"),
        ("privcy.epsilon=1", "did you mean privacy"),
        ("epsilon=1", "did you mean privacy.epsilon"),
        ("privacy.epsilon=0", "privacy.epsilon must lie between 0.01 and 1000"),
        ("privacy.epsilon=nan", "must lie between"),
        ("privacy.epsilon=much", "must be a number"),
        ("training.rounds=2.5", "must be a whole number"),
        ("training.rounds=true", "must be a whole number"),
        ("privacy.noise=loud", "one of distributed, local, custodian, central, none"),
        ("privacy=3", "is a section"),
        ("privacy.epsilon", "section.key=value"),
        ("sparsity.group_keep.head=2", "sparsity.group_keep.head must lie between"),
        ("sparsity.group_keep=0.5", "is a table: set sparsity.group_keep.NAME"),
        ("sparsity.group_keep.head=half", "each value is a number, or a list of those"),
        ("model.hidden=[8, 0]", "model.hidden must lie between 1 and 4096, not 0"),
        ("model.hidden=[8, 0.5]", "must be a whole number, or a list"),
        ("window.last_day=20240201", "must be a date"),
        ("window.last_day=2024-02-01T10:00:00", "must be a date"),
        (f"privacy.epsilon={10**400}", "must be a number"),
        (f"training.rounds={10**400}", "must lie between"),
        ("sparsity.group_keep.tail=0.5", "group_keep.tail names no parameter group"),
        ("privacy.group_noise.head=[]", "group_noise.head needs a number"),
        ("gate.evidence=2", "gate.evidence is no longer a setting"),
        ("window.last_day=soon", "must be a date"),
        ("training.local_epochs=2", "needs privacy.unit=device"),
        ("task=cooking", "no task or preset 'cooking'"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load(assignment)


@pytest.mark.parametrize("name", REMOVED)
def test_a_study_that_was_stored_with_a_removed_setting_opens_with_its_others(name, tmp_path, caplog):
    table = nested({name: 1, "gate.anchors": 9})
    assert from_stored(Settings, table) == from_stored(Settings, {"gate": {"anchors": 9}})
    (path := tmp_path / "study.toml").write_text(tomli_w.dumps(table))
    assert load(path=path) == load("gate.anchors=9")
    assert f"{name} is no longer a setting" in caplog.text
    assert f"`{name}`" in (RELEASED.parents[2] / "CHANGELOG.md").read_text()


def test_a_bad_file_is_named(tmp_path):
    path = tmp_path / "study.toml"
    with pytest.raises(InputError, match=r"cannot read .*study.toml"):
        load(path=path)
    path.write_text("[privacy\n")
    with pytest.raises(InputError, match=r"study.toml is not valid TOML.*line 1"):
        load(path=path)


@pytest.mark.parametrize("preset", [None, "lean", "hvac", "paper-a", "paper-b"])
def test_a_written_study_file_loads_as_its_settings(tmp_path, preset):
    """These rounds and this bound are the household unit's defaults, and not the device unit's."""
    usual = load_settings()
    chosen = {
        "privacy.unit": "device",
        "training.rounds": usual.training.rounds,
        "clip.bound": usual.clip.bound,
    }
    settings = load_settings(preset=preset, overrides=chosen)
    (tmp_path / "study.toml").write_text(study_toml(settings, preset))
    assert load_settings(path=tmp_path / "study.toml") == settings


def test_a_written_study_file_has_the_main_settings_of_its_task_and_those_that_were_set():
    text = study_toml(load("gate.anchors=9"), None)
    written = tomllib.loads(text)
    assert list(written) == ["task", "window", "training", "theft", "privacy", "gate", "secure_sum", "rounds"]
    assert written["gate"] == {"anchors": 9} and "# epsilon = 2.31" in text
    assert len(text.splitlines()) < 60


@dataclass(frozen=True)
class Anything:
    number: Annotated[float, About("")]
    day: Annotated[date, About("")]
    texts: Annotated[dict[str, tuple[str, ...]], About("")]


@given(st.floats(allow_nan=False), st.dates(), st.dictionaries(st.text(), st.tuples(st.text(), st.text())))
@example(math.inf, date(2024, 1, 31), {"\x7f\n": ("\x00\x1b\x7f", '"\\\t\r\n')})
def test_any_value_is_written_as_valid_toml(number, day, texts):
    written = Anything(number, day, texts)
    assert from_table(Anything, tomllib.loads(commented_toml(written, active=vars(written)))) == written
    assert tomllib.loads(commented_toml(written)) == {}


def test_the_baseline_holds_the_defaults_of_the_first_release():
    table = json.loads((RELEASED / "study/summary.json").read_text())["settings"]
    # That study set these four, and left the rest at their defaults.
    del table["window"]["last_day"]
    table["model"]["hidden"], table["training"]["rounds"], table["rounds"]["deadline_s"] = (
        [256, 128],
        15,
        30.0,
    )
    lines = (RELEASED / "interface.txt").read_text().splitlines()
    released = {line.split()[-1] for line in lines if line.startswith("setting Settings ")}
    baseline = json.loads(json.dumps(flattened(from_stored(Settings, {}))))
    assert len(released) > 100
    for name in released - set(REMOVED):
        section, _, key = name.rpartition(".")
        assert baseline[name] == (table[section] if section else table).get(key), name


@pytest.mark.parametrize("preset", ["theft", "lean", "hvac", "hvac-large", "load", "paper-a", "paper-b"])
def test_settings_reach_a_device_whole_and_in_few_bytes(preset):
    settings = load("rounds.most_rows=900", "window.last_day=2024-02-01", preset=preset)
    assert codec.decode(codec.encode(settings), Settings) == settings
    assert len(codec.encode(settings)) < 1000


def change_defaults(monkeypatch):
    """As a later release might: a number, and a setting that was unset."""
    names = [each.name for each in fields(Training)]
    defaults = dict(zip(names, Training.__init__.__defaults__, strict=True))
    monkeypatch.setattr(
        Training.__init__, "__defaults__", tuple((defaults | {"momentum": 0.5, "most_batches": 3}).values())
    )
    assert load("training.rounds=2").training.momentum == 0.5


def test_sent_settings_mean_the_same_under_other_defaults(monkeypatch):
    sent = codec.encode(settings := load("training.rounds=2"))
    change_defaults(monkeypatch)
    assert codec.decode(sent, Settings) == settings


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_what_a_release_stored_means_the_same_under_other_defaults(release, monkeypatch, tmp_path):
    folder = shutil.copytree(RELEASED.with_name(release), tmp_path / "released")
    change_defaults(monkeypatch)
    with (
        contextlib.closing(Record(folder / "study")) as record,
        contextlib.closing(DeviceLedger(folder / "device/ledger.sqlite")) as ledger,
        contextlib.closing(Register(folder / "study/fleet")) as register,
    ):
        stored = [
            record.study()[1],
            ledger.latest_end().settings,
            *(each.settings for each in ledger.joined()),
        ]
        stored += [register.handout().settings] if release == "0.2.0" else []
    assert {(each.training.momentum, each.training.most_batches) for each in stored} == {(0.8, None)}


def test_a_task_has_its_own_section_preset_and_rules(tmp_path):
    settings = load("load.history_days=20", task="load")
    assert (settings.load.history_days, settings.model.hidden) == (20, ())
    (path := tmp_path / "study").write_text(study_toml(settings, None))
    assert load(path=path) == from_table(Settings, to_table(settings)) == settings
    with pytest.raises(InputError, match="the task load has no staged entry"):
        load("cold_start.least_days=7", task="load")


@pytest.mark.parametrize("name", ["lean", "load"])
def test_a_users_task_cannot_take_a_built_in_name(name):
    with pytest.raises(InputError, match=f"{name} is built in"):
        add_preset(name, {})


def test_a_tasks_settings_load_none_of_its_code():
    code = (
        "import sys, wattveil_protocol.settings.toml_file as t; t.load_settings('hvac'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "wattveil_edge" not in loaded
    assert "numpy" not in loaded
