import json
from datetime import date

import pytest

from wattveil.cli.options import parse_assignments
from wattveil_protocol.errors import InputError
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.settings.table import from_table, to_table
from wattveil_protocol.settings.toml_file import load_settings, study_toml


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
        ("privacy.noise=loud", "one of distributed, local, central, none"),
        ("privacy=3", "is a section"),
        ("privacy.epsilon", "section.key=value"),
        ("sparsity.group_keep.head=2", "sparsity.group_keep.head must lie between"),
        ("window.last_day=soon", "must be a date"),
        ("training.local_epochs=2", "needs privacy.unit=device"),
        ("task=cooking", "no task or preset 'cooking'"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        load(assignment)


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
