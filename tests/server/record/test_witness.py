"""`verify --device` against a server that signs a false record, and a ledger that was rolled back."""

import contextlib
import json
import shutil
from dataclasses import replace

import pytest

import wattveil
from tests.rigs.trials import VirtualTrial
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_protocol.as_json import to_json
from wattveil_server.finishing import finish_study
from wattveil_server.fleet.folder import StudyFolder
from wattveil_server.record.privacy import describe_privacy
from wattveil_server.record.signatures import SignedEvent
from wattveil_server.record.store import Record
from wattveil_server.study.state import RoundOpened, SurvivorsFixed
from wattveil_server.views.summary import StudyRun


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A finished trial, with every entry that its server stored."""
    entries, keep = [], Record.keep
    with VirtualTrial(tmp_path_factory.mktemp("witness")) as trial, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Record, "keep", lambda self, entry: (entries.append(entry), keep(self, entry)))
        trial.create().edges().serve().result(120)
    return trial, entries


def forged(finished, folder, change_entry=lambda entry: entry, change_settings=lambda settings: settings):
    trial, entries = finished
    with contextlib.closing(Record(trial.study)) as true, contextlib.closing(Record(folder)) as false:
        study, settings = true.study()
        false.begin(study, change_settings(settings), StudyFolder(trial.study).identity())
        for entry in entries:
            false.keep(change_entry(entry))
    return wattveil.verify(folder, devices=[trial.device("gw0")])


def rewritten(finished, folder, change_charges):
    trial, _ = finished
    shutil.copytree(trial.device("gw0"), device := folder / "gw0")
    (device / "ledger.sqlite").unlink()
    with (
        contextlib.closing(DeviceLedger(trial.device("gw0") / "ledger.sqlite")) as true,
        contextlib.closing(DeviceLedger(device / "ledger.sqlite")) as other,
    ):
        for charge in change_charges(list(true.charges())):
            other.keep(charge)
    return wattveil.verify(trial.study, devices=[device])


def fault_in_ledger(result):
    return next(fault for name, fault in result["checks"].items() if name.startswith("ledger")) or ""


def test_true_copies_pass(finished, tmp_path):
    assert forged(finished, tmp_path)["passed"] and rewritten(finished, tmp_path, list)["passed"]


def test_a_real_round_labelled_as_a_rehearsal_fails(finished, tmp_path):
    def relabel(entry):
        return replace(entry, kind="rehearsal") if type(entry) is RoundOpened and entry.number == 2 else entry

    result = forged(finished, tmp_path, relabel)
    assert "in round 2 that the record lacks" in fault_in_ledger(result)
    assert "recorded as a rehearsal" in result["checks"]["free rounds"]


def test_a_record_with_other_settings_than_the_device_joined_fails(finished, tmp_path):
    def tolerate_more(settings):
        return replace(settings, secure_sum=replace(settings.secure_sum, collusion_rate=0.3))

    assert "secure_sum.collusion_rate" in fault_in_ledger(
        forged(finished, tmp_path, change_settings=tolerate_more)
    )


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda charges: charges * 4, "that the record lacks"),
        (
            lambda charges: [replace(each, releases=each.releases * 4) for each in charges],
            "that the record lacks",
        ),
        (lambda charges: [replace(each, in_clear=True) for each in charges], "in clear"),
        (lambda charges: charges[: len(charges) // 2], "rolled back"),
    ],
    ids=["four charges", "four releases", "in clear", "rolled back"],
)
def test_a_ledger_that_disagrees_with_the_record_fails(finished, tmp_path, change, fault):
    result = rewritten(finished, tmp_path, change)
    assert fault in fault_in_ledger(result) and not result["passed"]


@pytest.fixture(scope="module")
def with_custodian(tmp_path_factory):
    entries, keep = [], Record.keep
    with VirtualTrial(tmp_path_factory.mktemp("custodian")) as trial, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Record, "keep", lambda self, entry: (entries.append(entry), keep(self, entry)))
        trial.create(settings={"privacy.noise": "custodian"}).edges()
        trial.thread("custodian", wattveil.custodian, trial.custodian)
        trial.serve().result(120)
    return trial, entries


def under_other_names(entry):
    if type(entry) is not SurvivorsFixed:
        return entry
    return replace(entry, survivors=tuple(f"{name}-in-{entry.number}" for name in entry.survivors))


def test_other_names_on_a_custodians_lists_do_not_lower_the_total(with_custodian, tmp_path):
    assert forged(with_custodian, tmp_path, under_other_names)["epsilon_spent"] == pytest.approx(2.31)


def test_a_custodians_rounds_recorded_as_other_gateways_cohorts_fail(with_custodian, tmp_path):
    def invite(entry):
        is_opening = type(entry) is RoundOpened and entry.releases
        return replace(entry, cohort=(f"other-{entry.number}",)) if is_opening else under_other_names(entry)

    assert "that the record lacks" in fault_in_ledger(forged(with_custodian, tmp_path, invite))


@pytest.mark.parametrize("as_release_0_2_0", [False, True])
def test_a_summary_with_less_than_the_witness_paid_fails(with_custodian, tmp_path, as_release_0_2_0):
    trial, _ = with_custodian
    forged(with_custodian, tmp_path, under_other_names)
    with contextlib.closing(Record(tmp_path)) as false:
        study, settings = false.study()
        false.resume(study, settings, StudyFolder(trial.study).identity())
        if as_release_0_2_0:  # It signed no metrics.
            false._sign(
                sql := false._database._connection, SignedEvent(0, "ended", false.signed_model(), b""), None
            )
            sql.commit()
        summary = to_json(
            finish_study(tmp_path, false, settings, false.state(), lambda: StudyRun(folder=str(tmp_path)))
        )
        # The most that any one name on those lists was charged.
        named = [replace(row, invited=row.payers) for row in false.rounds() if row.payers]
        summary["privacy"] = to_json(describe_privacy(false.state().model.guarantee, settings, named))
    assert summary["privacy"]["epsilon_spent"] < 1.5
    (tmp_path / "summary.json").write_text(json.dumps(summary | {"format": 2}))
    assert "epsilon_spent" in wattveil.verify(tmp_path, devices=[trial.device("gw0")])["checks"]["summary"]
    # That release counted in this way, so only a witness can show that its lists are false.
    assert wattveil.verify(tmp_path)["passed"] is as_release_0_2_0
