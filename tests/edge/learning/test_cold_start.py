"""The staged entry of §5 of the PortfolioFL-B paper. Expected values are worked out from its text."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.rigs.buildings import BuildingStudy, hvac_settings, series_of, windows_of
from wattveil_accounting.gaussian import mu_for
from wattveil_edge.engine.budget import Charged
from wattveil_edge.engine.policy import Policy
from wattveil_edge.learning import cold_start
from wattveil_edge.learning.learner import Learner
from wattveil_edge.learning.local_state import LocalStateChanged, Newcomer
from wattveil_edge.learning.local_training import Objective
from wattveil_edge.tasks.hvac.newcomers import BuildingNewcomers
from wattveil_edge.tasks.hvac.task import HVAC
from wattveil_edge.tasks.hvac.windows import make_examples
from wattveil_protocol.settings.learning import ColdStart
from wattveil_server.study.papers.portfolio_rounds import have_neighbours
from wattveil_server.study.rounds.cold_start import distance, established, nearest
from wattveil_server.study.state import RoundClosed, StudyState

RULES = ColdStart(least_days=14, least_windows=10, block_rounds=2, tolerance_w=1.0, tolerance_share=0)
NAN = math.nan
WITH_A_NEWCOMER = (8,) * 6 + (3,)
EXACT = {"privacy.noise": "none"}


def state_with(descriptors, cold=()):
    return StudyState(None, 1.0, None, None, descriptors=descriptors, cold=cold)


def test_the_five_descriptors():
    values = np.tile([22.0, 0, 60, 3, 0, 0, 16, 29, 0], (6, 1))
    values[1:5, 1], values[1:5, 8], values[1, 6], values[1:4, 7] = [0, 0, 10, 10], [1, 2, 3, 4], 21, 24
    settings = hvac_settings({"hvac.window_steps": 2})
    examples = make_examples(series_of(values), "", settings)
    # Power less its mean is −1.5, −0.5, 0.5, 1.5: the products of neighbours add to 1.25, the squares to 5.
    assert BuildingNewcomers().descriptors(examples, settings).values.tolist() == [5, 5, 0.25, 0.75, 0.25]
    lacking = BuildingNewcomers().descriptors(replace(examples, absent=("outdoor_temp_c",)), settings)
    assert np.isnan(lacking.values).tolist() == [True, True, False, False, False]


def test_the_distance_uses_shared_components_with_their_weights_scaled_to_one():
    weights = (0.1, 0.3, 0.6, 0, 0)
    assert distance((0, 0, NAN, 0, 0), (2, 4, 7, 9, 9), weights) == pytest.approx(
        math.sqrt(0.25 * 4 + 0.75 * 16)
    )
    assert distance((1, NAN, NAN, NAN, NAN), (NAN, 1, 1, 1, 1), weights) is None
    assert distance((NAN, NAN, NAN, 1, 1), (1, 1, 1, 1, 1), weights) is None


def test_neighbours_are_the_nearest_with_enough_history_or_all_of_them_or_none():
    places = {"new": 0, "a": 3, "b": 1, "c": 2, "young": 0}
    new = ("new", "young")
    state = state_with(
        {name: (*(place,) * 5, name in new) for name, place in places.items()} | {"blank": (NAN,) * 5}, new
    )
    online = [*places, "blank", "undescribed"]
    assert nearest("new", state, established(state, online), RULES.descriptor_weights) == ["b", "c", "a"]
    assert have_neighbours(state, ["new", "a"], online, RULES) == ["new"]
    assert have_neighbours(state, ["new"], new, RULES) == []


def test_the_temporary_head_starts_global_and_is_pulled_to_the_neighbours():
    usual, head = Objective(None, np.float32([1, 2, 3, 4]), pull=0.5), slice(2, 4)
    rules = replace(RULES, frozen_rounds=2, anchor_penalty=7)
    first = cold_start.cold_objective(usual, head, Newcomer(), np.float32([10, 20]), rules)
    assert (first.start.tolist(), first.centre.tolist()) == ([1, 2, 3, 4], [1, 2, 13, 24])
    assert (first.pull.tolist(), first.frozen) == ([0.5, 0.5, 7, 7], slice(2))
    third = cold_start.cold_objective(usual, head, Newcomer(head=np.float32([8, 9]), rounds=2), None, rules)
    assert (third.start.tolist(), third.pull.tolist(), third.frozen) == (
        [1, 2, 8, 9],
        [0.5, 0.5, 0, 0],
        slice(0),
    )


@pytest.mark.parametrize(
    ("errors_w", "days", "windows", "leaves_at"),
    [
        ([5, 5, 5, 5, 5], 14, 10, 4),  # Not before 2·B_cs rounds.
        ([9, 7, 6, 6, 5, 5], 14, 10, 5),  # |6 − 8| = 2, then |5.5 − 6.5| = ρ.
        ([1, 1, 5, 5, 5, 5], 14, 10, 6),  # A rise is no steadier than a fall.
        ([5] * 6, 13, 10, None),
        ([5] * 6, 14, 9, None),
    ],
)
def test_a_newcomer_leaves_when_all_three_conditions_hold(errors_w, days, windows, leaves_at):
    newcomer = Newcomer((0, 1))
    for error_w in errors_w:
        if newcomer.cold:
            newcomer = cold_start.after_round(newcomer, np.float32([1]), error_w, days, windows, RULES)
    assert (None if newcomer.cold else newcomer.rounds) == leaves_at
    assert newcomer.head.size == newcomer.cold


def test_the_validation_split_and_descriptors_are_fixed_at_enrolment():
    settings = hvac_settings({"cold_start.validation": 0.25})
    year = windows_of(9, 0, settings)
    too_short = Learner(HVAC.trainer, settings, year.take(np.arange(191)), None)
    assert too_short.memory.stage == "local only"
    enrolled = Learner(HVAC.trainer, settings, year.take(np.arange(192)), too_short.memory)
    later = Learner(HVAC.trainer, settings, year, enrolled.memory)
    assert enrolled.memory.stage == later.memory.stage == "cold start"
    assert later.split.validation.times.tolist() == year.times[144:192].tolist()
    assert later.split.training.times.tolist() == [*year.times[:144], *year.times[192:]]
    assert (later.days, later.memory.descriptors) == (9, too_short.memory.descriptors)
    assert Learner(HVAC.trainer, settings, windows_of(5, 0, settings), None).memory.stage == "full"


def test_by_default_a_cold_or_local_device_answers_every_round_with_zeros():
    study = BuildingStudy(days=(*WITH_A_NEWCOMER, 1)).run()
    for name in ("b6", "b7"):
        assert not any(
            block.any()
            for plan, given in study.given[name]
            if plan.kind == "training"
            for block in given.blocks
        )
        assert [each.releases for each in study.entries(Charged, name)] == [
            each.releases for each in study.entries(Charged, "b0")
        ]
    assert (study.memory("b6").newcomer.rounds, study.memory("b6").head.any()) == (4, True)
    assert (study.state.cold, study.state.descriptors, study.state.guides) == ((), {}, {})


def test_by_the_letter_it_shares_its_representation_after_m_rounds_and_never_its_head():
    study = BuildingStudy(
        EXACT | {"cold_start.frozen_rounds": 2, "sparsity.group_keep.representation": 1, "gate.rule": "off"},
        (*WITH_A_NEWCOMER, 1),
        "paper-b",
    ).run()
    updates = [given.blocks[0] for plan, given in study.given["b6"] if plan.kind == "training"]
    assert [(each[:-5].any(), each[-5:].any()) for each in updates] == [(False, False)] * 2 + [
        (True, False)
    ] * 2
    assert study.state.cold == ("b6", "b7") and study.state.descriptors["b6"] == (
        *study.memory("b6").descriptors,
        1,
    )
    assert all("stays local" in entry.attendance.refused["b7"] for entry in study.trained())


def test_a_newcomer_whose_history_has_grown_takes_part_in_full():
    study = BuildingStudy(
        EXACT | {"cold_start.block_rounds": 1, "cold_start.tolerance_w": 1e6}, WITH_A_NEWCOMER
    )
    study.simulation.learner("b6")
    study.datasets["b6"] = windows_of(6, 6, study.settings)
    study.run()
    shared = [given.blocks[0][-5:].any() for plan, given in study.given["b6"] if plan.kind == "training"]
    assert shared == [False, False, True, True]
    assert study.memory("b6").newcomer.head.size == 0


def test_neighbours_give_their_clipped_heads_once_in_a_secure_sum(monkeypatch):
    monkeypatch.setattr("wattveil_server.study.rounds.cold_start.HEAD_BOUND", 0.005)
    study = BuildingStudy(EXACT, WITH_A_NEWCOMER).run()
    ((plan, _),) = study.rounds("neighbours")
    described, weights = study.state.descriptors, np.array([0.01, 0.04, 16, 16, 16, 0])
    apart = {name: weights @ np.subtract(described[name], described["b6"]) ** 2 for name in described}
    assert set(plan.cohort) == set(sorted(apart, key=apart.get)[1:6])
    heads = [study.entries(LocalStateChanged, name)[1].memory.head for name in plan.cohort]
    expected = np.mean([head * min(1, 0.005 / np.linalg.norm(head)) for head in heads], axis=0)
    np.testing.assert_allclose(study.rounds("training")[-1][0].guides["b6"], expected, atol=2e-5)


def test_descriptors_and_heads_are_noised_and_charged_within_the_cap(monkeypatch):
    monkeypatch.setattr("wattveil_server.study.rounds.cold_start.BUDGET_SHARE", 0.1)
    study = BuildingStudy({"privacy.epsilon": 1000}, WITH_A_NEWCOMER).run()
    (_, released), ((plan, _),) = study.rounds("descriptors")[0], study.rounds("neighbours")
    cap, charges = (
        mu_for(1000, 1e-5) ** 2,
        [each for charge in study.entries(Charged, plan.cohort[0]) for each in charge.releases],
    )
    costs = {each.channel: each.mu_squared for each in charges}
    assert [costs["descriptors"], costs["heads"]] == pytest.approx([0.1 * cap] * 2, rel=0.01)
    assert sum(each.mu_squared for each in charges) == pytest.approx(cap, rel=0.01)
    errors = [
        np.subtract(sent, (*study.memory(name).descriptors, name == "b6")) / [60, 20, 1, 1, 2, 1]
        for name, sent in released.reports.items()
    ]
    assert np.std(errors) == pytest.approx(math.sqrt(6 / costs["descriptors"]), rel=0.3)
    assert not any(entry.failure for entry in study.entries(RoundClosed))


def test_too_few_neighbours_leave_a_newcomer_the_global_head():
    study = BuildingStudy(EXACT, (8, 8, 8, 8, 3, 3)).run()
    assert (study.rounds("neighbours"), study.state.guides) == ([], {})


def test_a_real_device_must_opt_in_to_the_papers_preset():
    refusal = Policy({}).objection(hvac_settings(preset="paper-b"))
    assert "leave in clear" in refusal
