from dataclasses import replace

import numpy as np
import pytest

from tests.rigs.small_studies import OpenStudy, Scripted, small_settings, some_examples
from wattveil_accounting.ledger import Release
from wattveil_edge.engine.budget import Charged, DeviceBudget
from wattveil_edge.engine.policy import Cap, Policy
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import LogMessage, Node, Publish
from wattveil_protocol.messages import Hello, Offer, Upload
from wattveil_protocol.transport.frames import read_label


@pytest.mark.parametrize("unit", ["household", "device"])
def test_a_device_sends_the_same_messages_whatever_its_data(unit):
    usual = some_examples(60)
    poisoned = replace(
        usual, features=np.where(np.arange(60)[:, None] % 7, usual.features, np.float32("nan"))
    )
    one_class = replace(usual, targets=np.zeros(60, np.float32))
    devices = [usual, usual.take(np.arange(0)), poisoned, one_class, usual]
    study = OpenStudy({"privacy.unit": unit, "gate.rule": "majority"}, devices).run()

    def traffic(name):
        frames = [payload for topic, payload in study.published if topic.endswith(f"/from/{name}")]
        return [(read_label(frame), len(frame)) for frame in frames if read_label(frame).kind is not Hello]

    assert len(traffic("gw0")) == 5 * 4
    assert all(traffic(f"gw{number}") == traffic("gw0") for number in range(5))
    assert np.isfinite(study.weights).all()
    logs = [" ".join(note.text for note in study.entries(LogMessage, f"gw{number}")) for number in range(4)]
    assert "zero" not in logs[0]
    assert "no labelled rows" in logs[1]
    assert "not finite" in logs[2]
    assert ("one class" in logs[3]) == (unit == "device")


def test_changed_data_brings_a_greeting_only_from_a_device_that_could_not_join():
    """A logger may write only while energy is used, so any other greeting would show who is at home."""

    class Unreadable(Scripted):
        def join(self, study, settings):
            raise InputError("the file is empty")

    study = OpenStudy(devices=[Unreadable(None), *(some_examples(60, seed) for seed in range(5))])
    unreadable, idle = (node.machine for node in study.fleet.nodes[1:3])
    idle.wake(1.0)
    usual = idle.next_wake()
    idle.try_again()
    assert idle.next_wake() == usual > 1.0
    study.run(until=lambda: any(note.warning for note in study.entries(LogMessage, "gw0")))
    assert unreadable.next_wake() > 0
    unreadable.try_again()
    assert unreadable.next_wake() == 0


def test_each_charge_is_stored_before_what_it_pays_for_is_published():
    study, order = OpenStudy({"gate.rule": "majority", "training.rounds": 1}), []

    class Watched(Node):
        def carry_out(self, effects):
            for effect in effects:
                if isinstance(effect, Charged):
                    order.append(effect.releases[0].channel)
                elif isinstance(effect, Publish) and read_label(effect.payload).kind in (Offer, Upload):
                    order.append(read_label(effect.payload).kind)
            return super().carry_out(effects)

    study.fleet.nodes[1] = Watched(**vars(study.fleet.nodes[1]))
    study.run()
    assert order == [
        *(Offer, "feature sums", Upload),
        *("diagnostics", Offer, "update", Upload),
        *(Offer, "score histograms", Upload) * 2,
    ]


def charge(unit, mu_squared, noise="distributed", task="theft"):
    return Charged(b"", 1, task, unit, noise, (Release("update", mu_squared**0.5, 1.0),))


def objection(budget, overrides, mu_squared=0.01, cohort=5):
    settings = small_settings({"privacy.epsilon": 100} | overrides)
    of_sum = budget.policy.objection_to_sum(cohort, cohort, settings)
    return of_sum or budget.objection(b"new", settings, charge("", mu_squared).releases)


def test_the_policy_refuses_modes_cohorts_and_costs():
    budget = DeviceBudget(Policy({"theft": Cap("household", 1.0)}), [charge("household", 0.5)])
    assert objection(budget, {}, 0.49) is None
    assert "too little noise" in objection(budget, {}, 0.51)
    assert "cohort of 5" in objection(budget, {}, cohort=4)
    assert "noise mode none" in objection(budget, {"privacy.noise": "none"})
    assert "noise mode central" in objection(budget, {"privacy.noise": "central"})
    assert objection(budget, {"privacy.unit": "device"}, 0.12) is None
    assert "too little noise" in objection(budget, {"privacy.unit": "device"}, 0.13)


def test_each_cap_counts_every_task_in_its_own_unit():
    charges = [charge("device", 0.25), charge("household", 4.0, task="other")]

    def spent(task, unit):
        return DeviceBudget(Policy({task: Cap(unit, 9.0)}), charges).by_task()[task].spent

    assert (spent("theft", "device"), spent("theft", "household"), spent("other", "device")) == (
        0.25,
        5.0,
        np.inf,
    )
    budget = DeviceBudget(Policy({"theft": Cap("device", 9.0)}), charges)
    assert "too little noise" in objection(budget, {"privacy.unit": "household"})
