"""The round of §5 and 6 of the PortfolioFL-B paper. Its gate is in test_gate.py."""

import math
from collections import Counter
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest

from tests.rigs.buildings import BuildingStudy, hvac_settings
from wattveil_accounting.gaussian import RENYI_ORDERS
from wattveil_edge.engine import privatize
from wattveil_edge.engine.budget import Charged
from wattveil_edge.tasks.table import task_named
from wattveil_protocol.mechanism import MECHANISMS, Block
from wattveil_protocol.randomness import Stream
from wattveil_protocol.sums.pairwise import size_sum
from wattveil_server.record.privacy import describe_privacy
from wattveil_server.study.budget import BudgetSchedule
from wattveil_server.study.planner import Planner
from wattveil_server.study.rounds.base import RoundContext, no_step

UNGATED = {"gate.rule": "off"}
EXACT = UNGATED | {"privacy.noise": "none"}


def paper(overrides=None, **arguments):
    return BuildingStudy(overrides, preset="paper-b", **arguments).run()


def test_the_whole_update_is_clipped_first_and_sparsity_comes_after():
    whole = (
        paper(EXACT | {"clip.bound": 1e-4, "sparsity.group_keep.representation": 1})
        .given["b0"][1][1]
        .blocks[0]
    )
    plan, sparse = paper(EXACT | {"clip.bound": 1e-4}).given["b0"][1]
    assert (np.linalg.norm(whole), plan.blocks[0].bound) == pytest.approx((1e-4, 1e-4))
    np.testing.assert_array_equal(sparse.blocks[0], whole[plan.kept()])


def test_the_server_adds_the_plain_mean_of_the_admitted_updates():
    study = paper(EXACT)
    (first, _), (second, _) = study.rounds("training")[:2]
    mean = np.mean([given[1][1].blocks[0] for given in study.given.values()], axis=0)
    moved = second.model.weights - first.model.weights
    np.testing.assert_allclose(moved[first.kept()], mean, atol=2e-4)
    assert not moved[~first.kept()].any()


def test_anchors_come_from_the_last_aggregate_wherever_it_lay():
    study = paper({"privacy.noise": "none", "gate.anchors": 20, "gate.warmup_rounds": 9})
    (before, released), (plan, _) = study.rounds("training")[1:3]
    aggregate = np.zeros(plan.model.weights.size, dtype=np.float32)
    aggregate[before.kept()] = released.totals["update"].values / 6
    assert set(plan.gate.anchors) == set(
        sorted(range(aggregate.size), key=lambda at: (-abs(aggregate[at]), at))[:20]
    )


def test_each_group_follows_its_schedules_and_the_budget_is_spent_exactly():
    schedules = {
        "privacy.group_noise": {"representation": [6, 3], "head": [2, 1]},
        "sparsity.group_keep": {"representation": [1, 0.25], "head": 0.4},
        "training.rounds": 3,
    }
    study = paper(UNGATED | schedules)
    blocks = [plan.blocks[0] for plan, _ in study.rounds("training")]
    # The representation has 72·8 + 8 + 8·4 + 4 = 620 values, and the head 5.
    assert [block.runs for block in blocks] == [((count, 3), (2, 1)) for count in (620, 388, 155)]
    assert [block.deviation / blocks[-1].deviation for block in blocks] == pytest.approx([2, 1.5, 1])
    privacy = describe_privacy(study.state.model.guarantee, study.settings, study.record.rounds())
    assert privacy.estimate.epsilon == pytest.approx(8, rel=1e-6)


def test_each_device_adds_each_groups_whole_noise_and_only_the_least_is_credited():
    block, local = Block("update", 40_000, 0.5, 1.0, ((30_000, 3.0), (10_000, 1.0))), MECHANISMS["local"]
    sizing = size_sum(6, 6, hvac_settings())
    sent = privatize.for_secure_sum(
        [np.zeros(40_000)], [block], local, sizing, Stream(bytes(32))
    ) * local.step(block, sizing)
    assert [sent[:30_000].std(), sent[30_000:].std()] == pytest.approx([3, 1], rel=0.03)
    assert local.release(block).mu_squared == 0.25
    with pytest.raises(ValueError, match="impossible"):
        Block("update", 2, 1.0, 1.0, ((1, 0.5), (1, 1.0)))


def test_one_renyi_ledger_holds_both_channels_and_is_converted_once():
    study = paper({"gate.warmup_rounds": 9})
    privacy = describe_privacy(study.state.model.guarantee, study.settings, study.record.rounds())
    accountant = dp_accounting.rdp.RdpAccountant(RENYI_ORDERS)
    for release in (each for charge in study.entries(Charged, "b0") for each in charge.releases):
        accountant.compose(dp_accounting.GaussianDpEvent(release.deviation / release.sensitivity))
    np.testing.assert_allclose(accountant._rdp, np.multiply(RENYI_ORDERS, sum(privacy.renyi_ledger.values())))
    epsilon = min(
        cost + math.log(1e5) / (order - 1) for cost, order in zip(accountant._rdp, RENYI_ORDERS, strict=True)
    )
    assert 7.999 < epsilon <= 8 and privacy.estimate.epsilon == pytest.approx(epsilon)
    multiplier = study.rounds("training")[0][0].gate.multiplier
    assert privacy.renyi_ledger["diagnostics"] == pytest.approx(4 * 3 / (2 * multiplier**2))
    assert privacy.epsilon is None and "in clear" in privacy.statement


def test_a_device_that_does_not_report_is_neither_counted_nor_admitted():
    from wattveil_firmware_sim.dropouts import DroppingDevice
    from wattveil_protocol.machine import Node
    from wattveil_protocol.messages import Plan

    study = BuildingStudy({"privacy.noise": "none", "gate.warmup_rounds": 9}, preset="paper-b")
    node = study.fleet.nodes[1]
    away = DroppingDevice(node.name, node.machine, lambda name, number: Plan if number == 3 else None)
    study.fleet.nodes[1] = Node(node.name, away, node.keep)
    attendance, (_, released) = study.run().trained()[1].attendance, study.rounds("training")[1]
    assert (attendance.silent, len(attendance.diagnostics), released.survivors) == (["b0"], 5, 5)


def test_a_cohort_draws_on_each_stratum_in_proportion():
    names = [
        f"{climate}{at}" for climate, count in (("hot", 12), ("cold", 6), ("mild", 6)) for at in range(count)
    ]
    settings = hvac_settings({"rounds.cohort": 8, "rounds.strata": ["hot*", "cold*"], "training.rounds": 3})
    budget = BudgetSchedule(settings.privacy, {}, settings.rounds.least_cohort, noised=settings.is_capped)
    seen = []
    planner = Planner(settings, task := task_named("hvac").trainer, no_step)
    state = planner.first_state(task.usual_schema(settings))
    for trained in range(3):
        state = replace(state, model=replace(state.model, trained_rounds=trained))
        grant = planner.rounds["training"].allocate(RoundContext(state, budget, names, {}, None))
        budget.charge(grant.cohort, grant.mu_squared)
        assert Counter(name[:3] for name in grant.cohort) == {"hot": 4, "col": 2, "mil": 2}
        seen += grant.cohort
    assert sorted(seen) == sorted(names)
