"""What a running device does with its owner's policy, its files and the model."""

import csv
import json
import os

import numpy as np
import pytest

import wattveil
from tests.rigs.brokers import wait_for
from tests.rigs.trials import replace_in
from wattveil_edge.readings.source import Source
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_firmware_sim.synthetic_meters import synthetic_meters
from wattveil_protocol.settings.study import Settings
from wattveil_protocol.storage.model_file import load_model


def scores_of(trial, name):
    path = trial.device(name) / "scores.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def flag_messages(trial):
    return [each for each in trial.broker.carried if "/flags/" in each.topic]


def test_a_rehearsal_reports_each_device_and_costs_nothing(trial):
    trial.create(7, {"rounds.deadline_s": 6})
    replace_in(trial.device("gw5") / "policy.toml", "least_cohort = 5", "least_cohort = 9")
    report = trial.edges(*trial.names[:6]).serve(rehearse=True).result(60)
    outcomes = [device["outcome"] for device in report["devices"].values()]
    assert outcomes == ["ok"] * 5 + [
        "refused, as its policy needs a cohort of 9, and this one has 6. "
        "In policy.toml, its owner could set least_cohort = 6",
        "not reached: see its log, and the broker's ACLs",
    ]
    assert (report["succeeded"], report["devices"]["gw0"]["version"]) == (True, wattveil.__version__)
    assert wattveil.status(trial.study)["state"] == "not started"
    assert wattveil.status(trial.device("gw0"))["privacy"]["theft"]["epsilon_spent"] == 0


def test_refusals_show_at_both_ends_and_the_study_goes_on_once_the_owner_allows_it(trial):
    trial.create()
    replace_in(policy := trial.device("gw0") / "policy.toml", "5.1025", "0.05")
    served = trial.edges().serve()
    trial.await_log("server", "4 of 5 gateways can afford this study, at ε = 2.31")
    refusals = wait_for(lambda: wattveil.status(trial.study)["refusals"])
    of_device = wattveil.status(trial.device("gw0"))
    assert (
        "leaves ε = 0.05" in refusals[0]["reason"] and "leaves ε = 0.05" in of_device["refusals"][0]["reason"]
    )
    assert (of_device["rounds_answered"], trial.rounds()) == (0, [])
    trial.stop("gw0")
    replace_in(policy, "0.05", "5")
    trial.edges("gw0")
    assert (served.result(60)["rounds_completed"], served.result()["rounds_aborted"]) == (5, 0)
    assert wattveil.status(trial.study)["refusals"] == []


def test_a_device_scores_with_the_model_rereads_its_data_and_flags_only_if_asked(trial):
    trial.create(settings={"privacy.epsilon": 5, "theft.alarm_share": 0.5})
    replace_in(trial.device("gw0") / "policy.toml", "publish_flags = false", "publish_flags = true")
    trial.edges().serve().result(60)
    flags = wait_for(lambda: [each.payload for each in flag_messages(trial)])
    expected = wattveil.predict(trial.study / "model.npz", trial.data("gw0"))
    np.testing.assert_allclose(
        [float(row["score"]) for row in scores_of(trial, "gw0")], expected.scores, atol=1e-6
    )
    assert {flag["id"]: flag["score"] for flag in json.loads(flags[0])["flags"]} == expected.alarms()
    synthetic_meters(90, 35, 9).write(trial.data("gw1"))
    wait_for(lambda: len(scores_of(trial, "gw1")) == 90)
    trial.data("gw2").write_text("id,2024-01-01\na,what\nb,1\n")
    os.utime(trial.data("gw2"), (0, 0))  # A file that has just shrunk may be half written.
    wait_for(lambda: [row["id"] for row in scores_of(trial, "gw2")] == ["a", "b"])
    trial.data("gw1").write_text("id,2024-01-01\na,what\n")
    trial.await_log("gw1", "the scores are not renewed")
    assert len(scores_of(trial, "gw1")) == 90
    assert {each.topic for each in flag_messages(trial)} == {"wattveil/flags/gw0"}


def test_a_device_that_misses_the_end_has_an_unfinished_model_and_gets_the_finished_one_later(trial):
    trial.create(6, {"training.rounds": 4, "rounds.interval_s": 0.5, "rounds.deadline_s": 4})
    served = trial.edges().serve()
    wait_for((trial.device("gw0") / "model.npz").exists)
    trial.stop("gw0")
    served.result(60)
    assert not wattveil.status(trial.device("gw0"))["model_finished"]
    assert 1 <= load_model(trial.device("gw0") / "model.npz").trained_rounds < 4
    assert wattveil.status(trial.study)["lack_the_model"] == ["gw0"]
    assert trial.edges("gw0").serve().result(60)["rounds_completed"] == 7
    assert wattveil.status(trial.device("gw0"))["model_finished"]


def test_a_study_resumes_with_a_new_timetable_and_refuses_a_new_epsilon(trial):
    trial.create(settings={"rounds.interval_s": 3600, "rounds.deadline_s": 20}).edges().serve()
    wait_for(lambda: wattveil.status(trial.study)["rounds_completed"] == 1)
    assert wattveil.status(trial.study)["seconds_left"] == pytest.approx(4 * 3600, abs=60)
    assert trial.stop("server") is None
    with pytest.raises(wattveil.InputError, match=r"privacy\.epsilon cannot change"):
        wattveil.serve(trial.study, settings={"privacy.epsilon": 5})
    assert trial.serve(settings={"rounds.interval_s": 0}).result(60)["rounds_aborted"] == 0


@pytest.mark.parametrize(
    "text",
    ["id,label\nb,1\nc,0\nz,1\n", "Inspections\n\nResult;Meter ID\nyes;b\n;a\nNO;c\nyes;b\n"],
)
def test_labels_come_apart_from_readings_and_the_unlabelled_are_not_trained_on(tmp_path, text):
    (readings := tmp_path / "readings.csv").write_text("id,2024-01-01,2024-01-02\na,1,2\nb,3,4\nc,5,6\n")
    (labels := tmp_path / "labels.csv").write_text(text)
    np.testing.assert_array_equal(
        THEFT.reader.read(Source(readings), Settings(), labels).targets, [np.nan, 1, 0]
    )


def test_contradicting_labels_stop_a_device_at_its_start(trial):
    (labels := trial.create(1).folder / "labels.csv").write_text(
        "id,label,date\nb,1,2026-03-01\nb,0,2026-03-01\n"
    )
    with pytest.raises(wattveil.InputError, match="line 3: 'b' has the other label"):
        wattveil.edge(trial.device("gw0"), trial.data("gw0"), labels=labels)


@pytest.mark.parametrize("text", ["id,label,2024-01-01\na,1,oops\nb,0,2\n", ""], ids=["bad cell", "empty"])
def test_a_device_that_restarts_in_a_study_goes_on_whatever_its_file_holds(trial, text):
    trial.create(6, {"rounds.interval_s": 3600, "rounds.deadline_s": 20}).edges().serve()
    trial.await_log("server", "round 1 (statistics) is done: 6")
    trial.stop("server"), trial.stop("gw0")
    trial.data("gw0").write_text(text)
    trial.edges("gw0").await_log("gw0", "the data has a fault")
    trial.serve(settings={"rounds.interval_s": 0}).result(60)
    assert "gw0" in trial.rounds()[-1].cohort


def test_the_scores_cannot_take_the_place_of_the_ledger(trial):
    with pytest.raises(wattveil.InputError, match=r"scoring\.file must end in \.csv"):
        wattveil.edge(
            trial.create(1).device("gw0"), trial.data("gw0"), settings={"scoring.file": "ledger.sqlite"}
        )
