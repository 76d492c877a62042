import contextlib
import json
import shutil
import sqlite3
from dataclasses import replace

import dp_accounting
import pytest
from click.testing import CliRunner
from dp_accounting.pld import PLDAccountant

import wattveil
from tests.rigs.buildings import building
from wattveil.cli import main
from wattveil_firmware_sim.synthetic_meters import synthetic_meters
from wattveil_protocol import codec
from wattveil_protocol.storage.model_file import load_model, save_model
from wattveil_server.record.store import Record

SMALL = {"model.hidden": [8, 4], "training.rounds": 3}

UNREADABLE = [
    "DELETE FROM rounds WHERE number = 3",
    "UPDATE releases SET deviation = 'x' WHERE round = 2",
    "UPDATE rounds SET cohort = '7' WHERE number = 2",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    synthetic_meters(600, 28, 0, thief_share=0.3).write(folder / "meters.csv")
    wattveil.run(folder / "meters.csv", folder / "study", devices=6, settings=SMALL, transport="memory")
    return folder


@pytest.fixture
def study(folder, tmp_path):
    return shutil.copytree(folder / "study", tmp_path / "study")


def test_the_export_gives_the_same_epsilon_in_dp_accounting(study, tmp_path):
    done = CliRunner().invoke(main, ["verify", str(study), "--export", str(tmp_path / "releases.json")])
    assert done.exit_code == 0 and "cannot prove" in done.output
    exported = json.loads((tmp_path / "releases.json").read_text())
    events = [dp_accounting.GaussianDpEvent(**each) for each in exported["gaussian_events"]]
    theirs = PLDAccountant().compose(dp_accounting.ComposedDpEvent(events)).get_epsilon(exported["delta"])
    assert wattveil.verify(study)["epsilon_spent"] == pytest.approx(theirs, abs=1e-3) == 2.31


def test_buildings_and_a_study_full_of_power_cuts_pass(tmp_path):
    (data := tmp_path / "buildings").mkdir()
    for number in range(6):
        building(16, number).write(data / f"b{number}.csv")
    faults = {
        "faults.power_cut_rate": 0.03,
        "site.steps": 5,
        "training.rounds": 8,
        "simulation.seed_noise": True,
    }
    wattveil.run(data, tmp_path / "out", task="hvac", settings=SMALL | faults, transport="memory")
    result = wattveil.verify(tmp_path / "out")
    assert result["passed"] and result["rounds"].keys() - {"completed"}


def test_a_study_that_was_stopped_passes_as_unfinished(folder, tmp_path):
    def interrupt(text):
        if text.startswith("round 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wattveil.run(
            folder / "meters.csv", tmp_path / "out", settings=SMALL, transport="memory", progress=interrupt
        )
    result = wattveil.verify(tmp_path / "out")
    assert result["passed"] and not result["finished"] and 0 < result["epsilon_spent"] < 2


def unsigned(number):
    return {"signatures": f"round {number}, or the study's privacy settings, changed after being signed"}


def verify_after(change, study):
    with contextlib.closing(sqlite3.connect(study / "record.sqlite")) as sql:
        sql.executescript(change)
    return CliRunner().invoke(main, ["verify", str(study), "--json"])


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        (
            "UPDATE releases SET deviation = deviation * 1.0000001 WHERE round = 2 AND channel = 'update'",
            unsigned(2),
        ),
        (
            "UPDATE releases SET sensitivity = sensitivity / 2 WHERE round = 3 AND channel = 'health'",
            unsigned(3),
        ),
        ("DELETE FROM releases WHERE round = 2 AND channel = 'health'", unsigned(2)),
        ("INSERT INTO releases VALUES (99, 'update', 1, 1)", {"signatures": "1 releases belong to no round"}),
        (
            "DELETE FROM releases WHERE round = 3; DELETE FROM rounds WHERE number = 3; "
            "DELETE FROM seals WHERE round = 3",
            unsigned(4),
        ),
        (
            "DELETE FROM seals WHERE event = 'ended'",
            {"model file": "the record has no end", "summary": "the record has no end"},
        ),
        ("UPDATE rounds SET cohort = '[]' WHERE number = 2", unsigned(2)),
        ("UPDATE rounds SET kind = 'rehearsal' WHERE number = 2", unsigned(2)),
        ("UPDATE study SET settings = replace(settings, '\"distributed\"', '\"local\"')", unsigned(1)),
        ("UPDATE releases SET deviation = 0 WHERE round = 2", unsigned(2)),
        ("UPDATE study SET settings = json_set(settings, '$.secure_sum.collusion_rate', 0.3)", unsigned(1)),
        ("UPDATE rounds SET health = json_set(health, '$.clip_bound', 1) WHERE number = 2", unsigned(2)),
        ("DELETE FROM survivors", unsigned(1)),
        ("UPDATE study SET id = 'abc'", unsigned(1)),
        ("UPDATE rounds SET kind = x'00'", unsigned(1)),
        ("UPDATE seals SET model = x'00'", unsigned(1)),
        ("UPDATE seals SET signature = 'x' WHERE serial = 2", unsigned(1)),
    ],
)
def test_a_changed_record_fails(study, change, faults):
    done = verify_after(change, study)
    assert done.exit_code == 1
    assert json.loads(done.output)["checks"].items() >= faults.items()


@pytest.mark.parametrize("change", UNREADABLE)
def test_a_changed_record_that_cannot_be_read_is_refused(study, change):
    done = verify_after(change, study)
    assert done.exit_code == 2 and done.output.startswith(f"Error: {study / 'record.sqlite'} is damaged (")


def test_one_changed_weight_or_a_changed_claim_fails(study):
    model = load_model(study / "model.npz")
    weights = model.weights.copy()
    weights[5] += 1e-6
    save_model(replace(model, weights=weights), study / "model.npz")
    summary = study / "summary.json"
    summary.write_text(summary.read_text().replace('"epsilon": 2.31', '"epsilon": 1.0'))
    assert [name for name, fault in wattveil.verify(study)["checks"].items() if fault] == [
        "model file",
        "summary",
    ]


@pytest.mark.parametrize(("name", "value"), [("delta", 1e-12), ("unit", "device"), ("statement", "Perfect.")])
def test_any_false_claim_of_privacy_in_the_summary_fails(study, name, value):
    summary = json.loads((study / "summary.json").read_text())
    summary["privacy"][name] = value
    (study / "summary.json").write_text(json.dumps(summary))
    assert f"privacy.{name}" in wattveil.verify(study)["checks"]["summary"]


def test_a_record_cut_short_beside_its_finished_model_fails(study):
    (study / "summary.json").unlink()
    with contextlib.closing(sqlite3.connect(study / "record.sqlite")) as sql:
        sql.executescript(
            "DELETE FROM seals WHERE round IN (0, 6); DELETE FROM rounds WHERE number = 6; "
            "DELETE FROM releases WHERE round = 6"
        )
    result = wattveil.verify(study)
    assert not result["passed"] and any("cut off" in each for each in result["cannot_prove"])


def test_only_a_key_from_elsewhere_shows_who_signed(study):
    key = json.loads((study / "summary.json").read_text())["signing_key"]
    assert wattveil.verify(study)["cannot_prove"][0].startswith("Who signed")
    assert wattveil.verify(study, key=key.upper())["passed"]
    assert not wattveil.verify(study, key="00" * 32)["passed"]


def test_a_devices_ledger_is_a_witness(trial, study):
    trial.create().edges().serve().result(120)
    assert wattveil.verify(trial.study, devices=[trial.device("gw0")])["passed"]
    assert not wattveil.verify(study, devices=[trial.device("gw0")])["passed"]


def test_warnings_about_the_data_reach_the_caller_and_no_file(tmp_path):
    (data := tmp_path / "buildings").mkdir()
    for number in range(5):
        building(16, number).write(data / f"b{number}.csv")
    lines = (data / "b0.csv").read_text().splitlines(keepends=True)
    (data / "b0.csv").write_text("".join(lines[:100] + lines[150:]))
    settings = SMALL | {"site.steps": 5}
    summary = wattveil.run(data, out := tmp_path / "out", task="hvac", settings=settings, transport="memory")
    assert any("steps are gaps" in warning for warning in summary["warnings"])
    assert not any("steps are gaps" in (out / name).read_text() for name in ("summary.json", "report.html"))


def test_forged_metrics_fail(tmp_path):
    synthetic_meters(600, 28, 0, thief_share=0.3).write(data := tmp_path / "meters.csv")
    settings = SMALL | {"privacy.epsilon": 100}
    summary = wattveil.run(
        data, study := tmp_path / "study", devices=6, settings=settings, transport="memory"
    )
    assert wattveil.verify(study)["passed"]
    (study / "summary.json").write_text(
        json.dumps(summary | {"metrics": summary["metrics"] | {"auc": 0.999}})
    )
    assert "metrics" in wattveil.verify(study)["checks"]["summary"]
    with contextlib.closing(Record(study)) as record:
        state = record.state()
    state.metrics.values["auc"] = 0.999
    with contextlib.closing(sqlite3.connect(study / "record.sqlite")) as sql, sql:
        sql.execute("UPDATE study SET state = ?", (codec.encode(state),))
    assert "changed after being signed" in wattveil.verify(study)["checks"]["signatures"]
