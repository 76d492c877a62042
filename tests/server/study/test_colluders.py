"""Nobody can lower the number of colluders that a sum tolerates, or thin out its graph."""

import numpy as np
import pytest

import wattveil
from tests.rigs.small_studies import OpenStudy, Scripted, zeros
from wattveil_edge.engine.budget import Charged
from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import SERVER
from wattveil_protocol.messages import Plan
from wattveil_protocol.transport.frames import read_label
from wattveil_protocol.transport.memory_link import at_once
from wattveil_server.study.state import RoundOpened

WIDE = {"model.hidden": [128, 64], "training.rounds": 1, "rounds.deadline_s": 1}


def fleet_of(count, overrides=None):
    return OpenStudy(WIDE | (overrides or {}), [Scripted(zeros) for _ in range(count)])


def only(count, kind=None):
    """A broker that lets the first `count` gateways through, and keeps the rest from this kind of message."""

    def route(sender, receiver, message, now):
        is_cut_off = any(name.startswith("gw") and int(name[2:]) >= count for name in (sender, receiver))
        return (
            []
            if is_cut_off and kind in (None, read_label(message.payload).kind)
            else at_once(sender, receiver, message, now)
        )

    return route


def share_of_each_gateway(study, gateways):
    """The part of the charged variance that each gateway added to the last update, which is all noise."""
    plan, released = [each for each in study.planner.absorbed if each[0].kind == "training"][-1]
    return np.var(released.totals["update"].values / plan.blocks[0].deviation) / gateways


# A fleet of 100 has 5 colluders. A roster of 20 tolerates 4 dropouts, one of 10 has 3, and one of 5 has 2.
@pytest.mark.parametrize(("let_through", "honest_survivors"), [(20, 11), (10, 2), (5, 1)])
@pytest.mark.parametrize("kind", [None, Plan], ids=["from the start", "from each plan"])
def test_a_broker_that_shrinks_a_round_cannot_lower_the_colluders(let_through, honest_survivors, kind):
    study = fleet_of(100).run(only(let_through, kind))
    assert share_of_each_gateway(study, let_through) == pytest.approx(1 / honest_survivors, rel=0.04)


def test_a_small_cohort_carries_the_full_noise_on_each_gateway():
    study = fleet_of(60, {"rounds.cohort": 5}).run()
    assert share_of_each_gateway(study, 5) == pytest.approx(1, rel=0.04)


def test_revoking_gateways_and_restarting_does_not_lower_the_colluders():
    study = fleet_of(100)
    study.run(only(10), until=lambda: study.planner.absorbed)
    for name in list(study.fleet.stores)[10:]:
        del study.fleet.stores[name]
    study.link.attach(study.fleet.start(SERVER))
    study.link.run(lambda: study.fleet.coordinator.concluded)
    assert len(study.fleet.coordinator.fleet.members) == 10
    assert share_of_each_gateway(study, 10) == pytest.approx(1 / 2, rel=0.04)


def test_a_pairwise_fleet_of_over_1000_is_refused_before_anything_is_charged():
    study = fleet_of(6, {"model.hidden": [2]})
    key = study.fleet.identities["gw0"].public
    study.fleet.coordinator.machine.enrol({f"gw{number}": key for number in range(1001)})
    study.run(until=lambda: study.link.now > 10)
    assert "1,001 gateways" in study.fleet.coordinator.stopped
    assert "privacy.noise=custodian" in study.fleet.coordinator.stopped
    assert study.entries(RoundOpened) == study.entries(Charged, "gw0") == []


def test_a_budget_for_such_a_fleet_points_to_a_custodian():
    with pytest.raises(InputError, match=r"privacy\.noise=custodian"):
        wattveil.budget(devices=1001, households=100_000)
    assert wattveil.budget(devices=1001, households=100_000, settings={"privacy.noise": "custodian"})["fleet"]
