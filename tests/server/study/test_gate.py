from dataclasses import replace

import numpy as np
import pytest

from tests.rigs.small_studies import OpenStudy, Scripted, some_examples
from wattveil_edge.engine import privatize
from wattveil_edge.engine.budget import Charged
from wattveil_edge.learning import diagnostics
from wattveil_edge.learning.queries import BoundedValues
from wattveil_protocol.messages import GatePlan, Offer, Upload
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.rounds import Gate
from wattveil_server.study.gate import by_majority, choose_anchors
from wattveil_server.study.state import RoundClosed

GATE = Gate(
    rule="majority", warmup_rounds=1, norm_limit=2, least_agreement=0.5, ratio_limit=2, least_spread=0.25
)
GROUPS = {"representation": slice(0, 3), "head": slice(3, 5)}


def admit(*reports, training_round=2):
    return sorted(by_majority(dict(zip("abcdef", reports, strict=False)), GATE, training_round))


def test_two_of_three_tests_admit_with_the_median_of_an_even_sample():
    # z1: median 2.5, distances 2.5 1.5 .5 .5 1.5 6.5, MAD 1.5, so only f is past 2 MADs.
    # z3: median 1, MAD 0, so the floor of 0.25 applies and d and e are past it.
    reports = [(0, 0.9, 1), (1, 0.1, 1), (2, 0.9, 1), (3, 0.9, 9), (4, 0.1, 9), (9, 0.1, 1)]
    assert admit(*reports) == ["a", "b", "c", "d"]


def test_a_tie_at_any_threshold_passes():
    usual = [(0, 0.9, 0)] * 4
    assert "e" in admit(*usual, (0.5, 0.5, 9))
    assert "e" in admit(*usual, (9, 0.5, 0.5))
    assert "e" not in admit(*usual, (0.5001, 0.5, 9))
    assert "e" not in admit(*usual, (0.5, 0.4999, 9))
    assert "e" not in admit(*usual, (9, 0.5, 0.5001))


def test_all_are_admitted_in_warm_up_or_when_fewer_than_four_report():
    usual, odd = (0, 0.9, 0), (9, 0.0, 9)
    assert admit(usual, usual, odd) == ["a", "b", "c"]
    assert admit(usual, usual, usual, odd) == ["a", "b", "c"]
    assert admit(usual, usual, usual, odd, training_round=1) == ["a", "b", "c", "d"]


def test_anchors_are_the_largest_with_ties_by_index_inside_the_sparsity_mask():
    update = np.float32([1, -3, 2, -2, 2, 0])
    assert choose_anchors(update, None, 3) == [1, 2, 3]
    assert choose_anchors(update, np.array([1, 0, 0, 1, 1, 1], bool), 3) == [0, 3, 4]


def test_the_papers_diagnostics_by_hand():
    gate = GatePlan(1.0, (0, 1, 2, 4), np.float32([1, 1, -5, 2]))
    found = diagnostics.of_update(np.array([0.3, -0.4, 0.0, 0.0, 1.2]), GROUPS, gate, GATE)
    assert found.values.tolist() == pytest.approx([np.log(1.3), 2 / 4, 0.5 / 1.2])
    assert found.sensitivities.tolist() == [8, 1, 40]
    assert diagnostics.of_update(np.zeros(5), GROUPS, gate, GATE).values.tolist() == [-6, 0, 0]
    assert diagnostics.of_update(np.array([99.0, 0, 0, 0, 0]), GROUPS, gate, GATE).values.tolist() == [
        2,
        0.25,
        40,
    ]


def test_the_household_diagnostics_by_hand():
    gate = GatePlan(1.0, (0, 1), np.float32([6, 8]))
    found = diagnostics.of_mean_gradient(np.array([30.0, -40, 0, 0, 120]), GROUPS, gate, 2.0, 100)
    assert found.values.tolist() == pytest.approx([0.65, (1 + 0.15 * 0.6 - 0.2 * 0.8) / 2, 0.6])
    assert found.sensitivities.tolist() == [0.01, 0.005, 0.01]


def test_each_diagnostic_carries_its_full_noise():
    gate, stream = GatePlan(2.0, (), np.float32([])), Stream(bytes(32))
    exact = BoundedValues(np.array([1.0, 0.5, 7.0]), np.array([8.0, 1.0, 40.0]))
    noised = np.array([privatize.for_offer(exact, gate.multiplier, stream) for _ in range(5000)])
    np.testing.assert_allclose(noised.std(axis=0), [16, 2, 80], rtol=0.03)
    assert gate.release().mu_squared == pytest.approx(3 / 2**2)


class Steady(Scripted):
    """Sends fixed updates, and works out their diagnostics as any device does."""

    def __init__(self, representation, head):
        super().__init__(lambda b: np.zeros(b.values))
        self.update = np.concatenate([np.full(1140, representation), np.full(10, head)])

    def contribute(self, plan, stream):
        contribution = super().contribute(plan, stream)
        if not plan.gate:
            return contribution
        groups = {"representation": slice(0, 1140), "head": slice(1140, None)}
        found = diagnostics.of_update(self.update, groups, plan.gate, GATE)
        return replace(contribution, blocks=[self.update, np.zeros(3)], diagnostics=found)


def test_over_mqtt_diagnostics_arrive_are_charged_and_a_deferred_device_uploads_nothing(mosquitto):
    from tests.rigs.brokers import capturing

    overrides = {
        "privacy.unit": "device",
        "privacy.epsilon": 1000,
        "gate.rule": "majority",
        "gate.share": 0.5,
    }
    overrides |= {
        "gate.warmup_rounds": 1,
        "gate.least_spread": 0.4,
        "gate.ratio_limit": 4,
        "training.rounds": 3,
    }
    study = OpenStudy(overrides, [Steady(-1e-5, -1e-7)] + [Steady(1e-3, 2e-3)] * 9)
    with capturing(mosquitto) as captured:
        study.fleet.run(mosquitto)
    closed, rows = study.entries(RoundClosed)[1:4], study.record.rounds()[1:4]
    multiplier = rows[1].releases[0].deviation
    honest = [np.log(np.sqrt(1140e-6 + 40e-6)), 1.0, np.sqrt(1140e-6 / 40e-6)]
    flipped = [-6.0, 0.0, 40.0]
    for name, reported in closed[1].attendance.diagnostics.items():
        distance = np.subtract(reported, flipped if name == "gw0" else honest) / (
            multiplier * np.array([8, 1, 40])
        )
        assert 0 < np.abs(distance).max() < 4
    assert multiplier < 0.15
    assert closed[0].attendance.deferred == []
    assert all("gw0" in entry.attendance.deferred for entry in closed[1:])
    sent = [(number, type(message)) for number, message in study.sent_by("gw0", captured)]
    assert [number for number, kind in sent if kind is Offer] == [1, 2, 3, 4, 5, 6]
    assert [number for number, kind in sent if kind is Upload] == [1, 2, 5, 6]
    assert [entry.releases for entry in study.entries(Charged, "gw0") if entry.number == 3] == [
        (rows[1].releases[0],)
    ]


def test_real_training_reports_the_diagnostics_of_the_update_that_it_uploads():
    overrides = {
        "privacy.unit": "device",
        "privacy.noise": "none",
        "gate.rule": "majority",
        "gate.anchors": 16,
    }
    study = OpenStudy(overrides, [some_examples(60)] * 5).run()
    # Equal devices, each with one batch: the mean update is every device's own.
    first, second = (released.totals["update"].values / 5 for _, released in study.planner.absorbed[1:3])
    anchors = np.argsort(-np.abs(first), kind="stable")[:16]
    expected = [
        np.log(np.linalg.norm(second)),
        np.mean(np.sign(second[anchors]) == np.sign(first[anchors])),
        np.linalg.norm(second[:-10]) / np.linalg.norm(second[-10:]),
    ]
    assert study.entries(RoundClosed)[2].attendance.diagnostics["gw2"] == pytest.approx(expected, rel=0.05)
