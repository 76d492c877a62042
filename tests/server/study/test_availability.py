"""Fleets that are not all there: what a failed round costs, the quorum, the roll call, and floods."""

import contextlib
import json

import numpy as np
import pytest

import wattveil
from tests.rigs.small_studies import OpenStudy, Scripted
from wattveil_accounting.ledger import cost
from wattveil_edge.engine.budget import Charged
from wattveil_protocol.as_json import to_json
from wattveil_protocol.machine import SERVER, LogMessage, Publish
from wattveil_protocol.messages import Plan, Roster, Shares
from wattveil_server.finishing import finish_study
from wattveil_server.record.rounds import spent_by_device
from wattveil_server.record.store import Record
from wattveil_server.study.state import RoundClosed, RoundOpened, SumCharged
from wattveil_server.views.summary import StudyRun

DEFAULT, CUSTODIAN = {"gate.rule": "off"}, {"privacy.noise": "custodian"}


def quiet_fleet(count):
    return [Scripted(lambda block: np.zeros(block.values)) for _ in range(count)]


def without(*names, until=np.inf):
    return lambda sender, receiver, _, now: [] if {sender, receiver} & {*names} and now < until else [0.0]


def losing_half(number, step):
    return OpenStudy(
        DEFAULT, quiet_fleet(6), lambda name, at: step if at == number and name < "gw3" else None
    ).run()


def written(study, folder, keep=lambda entry: True):
    """Stores a finished study in a folder, and returns its summary."""
    with contextlib.closing(Record(folder)) as record:
        record.begin(study.fleet.study.id, study.settings, study.fleet.study.identity)
        for entry in filter(keep, study.entries(object)):
            record.keep(entry)
        state = study.fleet.coordinator.state
        return to_json(
            finish_study(folder, record, study.settings, state, lambda: StudyRun(folder=str(folder)))
        )


@pytest.mark.parametrize("step", [Plan, Roster])
@pytest.mark.parametrize(("number", "kind"), [(2, "training"), (4, "evaluation")])
def test_a_round_that_fails_before_its_uploads_costs_nothing(number, kind, step):
    study, usual = losing_half(number, step), OpenStudy(DEFAULT, quiet_fleet(6)).run()
    rounds = study.record.rounds()
    failed = rounds.pop(number - 1)
    assert (failed.kind, failed.completed, failed.paid_by("gw5")) == (kind, False, [])
    assert number not in [each.number for each in study.entries(Charged, "gw5")]
    assert [(row.kind, row.completed, cost(row.releases)) for row in rounds] == [
        (row.kind, True, pytest.approx(cost(row.releases))) for row in usual.record.rounds()
    ]
    assert spent_by_device(study.record.rounds()) == pytest.approx(spent_by_device(usual.record.rounds()))
    assert study.record.history().opened["evaluation"] == 2


def test_a_round_that_fails_once_uploads_are_asked_for_is_paid_for_and_uses_its_try():
    rounds = losing_half(4, Shares).record.rounds()
    assert [row.completed for row in rounds if row.kind == "evaluation"] == [False, True]
    assert rounds[3].paid_by("gw0") == rounds[3].paid_by("gw5") == rounds[3].releases != []


def test_verify_rejects_a_signed_record_whose_sum_was_not_charged(tmp_path):
    study = OpenStudy(DEFAULT, quiet_fleet(6)).run()
    for name, skipped in {"honest": None, "free": 2}.items():
        (tmp_path / name).mkdir()
        written(
            study,
            tmp_path / name,
            lambda each, at=skipped: not (type(each) is SumCharged and each.number == at),
        )
    assert wattveil.verify(tmp_path / "honest")["passed"]
    faults = [*filter(None, wattveil.verify(tmp_path / "free")["checks"].values())]
    assert faults == ["round 2 has a sum that not all of its gateways were charged for"]


@pytest.mark.parametrize("way", [DEFAULT, CUSTODIAN], ids=["default", "custodian"])
def test_a_round_waits_for_its_quorum(way):
    study = OpenStudy(way | {"rounds.quorum": 0.9}, quiet_fleet(10))
    late = without("gw8", until=2000)
    study.run(lambda *route: without("gw9")(*route) and late(*route))
    rounds = study.record.rounds()
    assert [len(row.payers) for row in rounds] == [9] * 5 and rounds[0].closed > 2000


@pytest.mark.parametrize(("way", "absent"), [(DEFAULT, 5), (CUSTODIAN, 2)], ids=["default", "custodian"])
def test_with_no_quorum_set_a_study_needs_five_devices_or_with_a_custodian_four_in_five(way, absent):
    def run(count):
        study = OpenStudy(way, quiet_fleet(10))
        return study.run(without(*(f"gw{at}" for at in range(count))), lambda: study.link.now > 3000)

    assert run(absent).fleet.coordinator.concluded
    assert not run(absent + 1).entries(RoundClosed)


@pytest.mark.parametrize(("present", "is_low"), [(5, True), (8, False)])
def test_the_summary_and_status_give_the_share_that_took_part(tmp_path, present, is_low):
    study = OpenStudy(DEFAULT, quiet_fleet(10)).run(without(*(f"gw{at}" for at in range(present, 10))))
    written(study, tmp_path)
    share = pytest.approx(present / 10)
    for shown in (json.loads((tmp_path / "summary.json").read_text()), wattveil.status(tmp_path)):
        assert shown["participation"] == {
            "enrolled": 10,
            "took_part": present,
            "share": share,
            "share_in_a_round": share,
        }
        assert any(f"only {present} of 10 enrolled" in each for each in shown["warnings"]) == is_low


def test_a_device_that_left_during_a_long_idle_is_not_invited():
    study = OpenStudy(DEFAULT | {"rounds.interval_s": 86_400}, quiet_fleet(6))
    # It leaves too late to have missed any of its hourly Hellos.
    study.run(
        lambda sender, receiver, _, now: [] if "gw5" in (sender, receiver) and now > 85_000 else [0.0],
        lambda: any(entry.time > 86_000 for entry in study.entries(RoundClosed)),
    )
    before, after = study.entries(RoundOpened)[-2:]
    assert (len(before.cohort), after.cohort) == (6, ("gw0", "gw1", "gw2", "gw3", "gw4"))
    assert study.entries(RoundClosed)[-1].attendance.silent == []


@pytest.mark.parametrize(("way", "devices"), [(DEFAULT, 55), (CUSTODIAN, 55), (CUSTODIAN, 47)])
@pytest.mark.parametrize("sender", ["gw0", "stranger"])
def test_a_flood_takes_at_most_50_subscriptions_and_the_study_finishes(way, devices, sender):
    cohort = {} if way is CUSTODIAN else {"rounds.cohort": 10}
    study, counts = (
        OpenStudy(way | cohort | {"training.rounds": 1, "model.hidden": [4]}, quiet_fleet(devices)),
        [],
    )
    junk = Publish(study.fleet.study.topics.from_device(sender), bytes(40))

    def route(origin, receiver, message, now):
        if origin == SERVER and not counts:
            counts.append(0)
            for _ in range(6000):
                study.link.publish("flood", junk)
        if counts:
            counts.append(len(study.fleet.coordinator.machine.subscriptions))
        return [0.001]

    study.run(route)
    assert any("floods the server" in each.text for each in study.entries(LogMessage))
    # While it changes over, the server holds the wildcard too.
    assert max(counts) + 1 <= 50 and (max(counts) > 1) == (devices < 50)
    assert study.fleet.coordinator.concluded and all(row.completed for row in study.record.rounds())
