"""An owner's policy: which tasks it names, what counts toward its caps, and how an earlier one is read."""

import contextlib
import shutil
import tomllib
from pathlib import Path

import pytest

import wattveil
from tests.rigs.trials import replace_in
from wattveil_accounting.gaussian import mu_for
from wattveil_accounting.ledger import Release
from wattveil_edge.engine.budget import Charged, DeviceBudget, Joined
from wattveil_edge.gateway.folder import open_device_folder, store_policy
from wattveil_edge.gateway.ledger import DeviceLedger
from wattveil_edge.gateway.settings import OwnersPolicy
from wattveil_protocol.settings.table import from_table
from wattveil_protocol.settings.toml_file import load_settings

RELEASED = Path(__file__).parents[2] / "released"


def whole_study(task):
    privacy = load_settings(task).privacy
    release = Release("update", mu_for(privacy.epsilon, privacy.delta), 1.0)
    return Charged(task.encode(), 1, task, privacy.unit, "distributed", (release,))


def objection(policy, task, spent=(), **overrides):
    budget = DeviceBudget(from_table(OwnersPolicy, policy).binding(), map(whole_study, spent))
    return budget.objection_to_study(b"new", load_settings(task, overrides=overrides))


@pytest.mark.parametrize("noise", ["distributed", "none"])
def test_a_task_that_the_policy_does_not_name_is_refused(noise):
    policy = {"epsilon": {"theft": 0, "hvac": 0}, "unit": {"load": "device"}, "noise": [noise]}
    assert "does not name the task load" in objection(policy, "load", **{"privacy.noise": noise})


def test_a_study_of_another_task_counts_toward_the_cap_for_a_household():
    """By dp-accounting, a load study at ε = 8 is ε = 19.12 for a household, and 19.52 with one of theft."""
    assert "cap for a household" in objection({"epsilon": {"theft": 19.1, "load": 100}}, "load")
    policy = {"epsilon": {"theft": 19.2, "load": 100}}
    assert objection(policy, "load") is None
    assert "cap for a household" in objection(policy, "theft", spent=["load"])
    assert "cap for a household" in objection(policy, "load", spent=["theft"])
    assert objection({"epsilon": {"theft": 19.6, "load": 8.01}}, "load", spent=["theft"]) is None


def test_tasks_that_protect_the_device_share_each_cap_too():
    assert "cap for a device" in objection({"epsilon": {"hvac": 100, "load": 9}}, "hvac", spent=["load"])


def test_each_plan_is_held_to_the_other_tasks_cap_too():
    budget = DeviceBudget(OwnersPolicy(epsilon={"theft": 0.0, "load": 100.0}).binding())
    releases = (Release("update", 0.01, 1.0),)
    assert "cap for a household" in budget.objection(b"", load_settings("load"), releases)


@pytest.mark.parametrize(
    ("policy", "task", "spent", "overrides"),
    [
        ({}, "theft", [], {}),
        ({"epsilon": {"theft": 5.1025}}, "load", ["theft"], {}),
        ({"epsilon": {"theft": 5.1025}}, "hvac", [], {}),
        ({"epsilon": {"load": 19.1212}, "delta": 1e-7}, "theft", ["load"], {}),
        ({"epsilon": {"theft": 2.0}, "epsilon_per_day": {"theft": 1.0}}, "theft", ["theft"], {}),
        ({"epsilon_per_day": {"theft": 2.31}}, "load", [], {}),
        ({"epsilon": {"theft": 9}, "unit": {"theft": "device"}}, "theft", [], {}),
        ({"epsilon": {"theft": 9}}, "theft", [], {"privacy.noise": "central"}),
    ],
)
def test_the_lines_that_a_refusal_gives_are_enough(policy, task, spent, overrides):
    lines = objection(policy, task, spent, **overrides).partition("its owner could set ")[2]
    mended = policy | tomllib.loads(lines.replace(" and ", "\n"))
    assert mended != policy and objection(mended, task, spent, **overrides) is None


@pytest.mark.parametrize("task", ["theft", "hvac", "load"])
def test_enrol_names_only_the_fleets_task(task, tmp_path):
    wattveil.init(tmp_path / "trial", task=task, host="127.0.0.1")
    wattveil.enrol(tmp_path / "trial", ["gw0"])
    policy = tomllib.loads((tmp_path / "trial/devices/gw0/policy.toml").read_text())
    assert policy["epsilon"] == {task: 5.1025 if task == "theft" else 19.1212}
    assert list(wattveil.status(tmp_path / "trial/devices/gw0")["privacy"]) == [task]


@pytest.fixture(params=["0.1.0", "0.2.0"])
def released(request, tmp_path):
    return shutil.copytree(RELEASED / request.param / "device", tmp_path / "device")


def with_ledger(device, tasks):
    (device / "ledger.sqlite").unlink()
    with contextlib.closing(DeviceLedger(device / "ledger.sqlite")) as ledger:
        for task in tasks:
            ledger.keep(whole_study(task))


@pytest.mark.parametrize(
    ("tasks", "caps"),
    [
        ([], {"theft": 5.1025}),
        (["theft"], {"theft": 5.1025}),
        (["hvac"], {"hvac": 19.1212}),
        (["load"], {"load": 19.1212}),
    ],
)
def test_an_unedited_policy_of_an_earlier_release_names_the_tasks_in_its_ledger(released, tasks, caps):
    with_ledger(released, tasks)
    path = released / "policy.toml"
    path.write_text(path.read_text().replace("epsilon_per_day = { theft = 4.0 }", ""))
    before = path.read_text()
    assert open_device_folder(released).policy.epsilon == caps and path.read_text() == before
    store_policy(open_device_folder(released))
    assert tomllib.loads(path.read_text())["epsilon"] == caps == open_device_folder(released).policy.epsilon
    changed = set(before.splitlines()) - set(path.read_text().splitlines())
    assert {line.split()[0] for line in changed} == {"epsilon", "unit"}


def test_caps_that_the_owner_has_edited_stay(released):
    replace_in(released / "policy.toml", "5.1025", "3")
    store_policy(open_device_folder(released))
    assert open_device_folder(released).policy.epsilon == {"theft": 3.0, "hvac": 19.1212}


def test_a_cap_for_each_day_keeps_its_lifetime_cap(tmp_path):
    device = shutil.copytree(RELEASED / "0.2.0/device", tmp_path / "device")
    with_ledger(device, ["load"])
    assert open_device_folder(device).policy.epsilon == {"load": 19.1212, "theft": 5.1025}


def test_data_settings_that_an_earlier_server_kept_to_itself_are_no_broken_promise():
    pinned = Joined(b"new", load_settings("load"))
    budget = DeviceBudget(OwnersPolicy().naming(["load"]).binding(), joined=[pinned])
    assert (
        budget.objection_to_study(b"new", load_settings("load", overrides={"data.weather": "w.csv"})) is None
    )


def test_serve_exits_with_the_reasons_of_gateways_that_are_for_another_task(trial):
    trial.create().edges()
    wattveil.init(second := trial.folder / "second", task="load", fleet=trial.study)
    with pytest.raises(wattveil.InputError) as raised:
        trial.serve(second).result(60)
    assert "5 of 5 decline" in str(raised.value) and "does not name the task load" in str(raised.value)
    assert "epsilon = {theft = 19.13, load = 8}" in str(raised.value)
    assert wattveil.status(trial.device("gw0"))["rounds_answered"] == 0
