"""The server's part in the guarantee: the graph, central noise, and the test for an impossible sum."""

import numpy as np
import pytest

from tests.studies import OpenStudy, Scripted
from wattveil_edge.engine import device, privatize
from wattveil_protocol import codec
from wattveil_protocol.machine import LogMessage, device_of
from wattveil_protocol.messages import Roster
from wattveil_protocol.transport.frames import read_label
from wattveil_server.engine import fleet
from wattveil_server.engine.state import RoundClosed
from wattveil_server.record.privacy import graph_warning


def zeros(block):
    return np.zeros(block.values)


def first_round(study):
    return study.run(until=lambda: study.entries(RoundClosed))


def first_roster(study):
    channel = study.channel("gw0", at_server=False)
    frames = [channel.open(payload) for topic, payload in study.published if topic.endswith("/to/gw0")]
    return next(codec.decode(frame.chunk, Roster) for frame in frames if frame.label.kind is Roster)


def test_rosters_go_out_in_an_order_that_says_nothing_of_the_seats():
    study = first_round(OpenStudy(devices=[Scripted(zeros) for _ in range(12)]))
    names = [device_of(topic) for topic, payload in study.published if read_label(payload).kind is Roster]
    assert names == sorted(study.contributors)


@pytest.mark.parametrize(("has_old_device", "degree"), [(False, 18), (True, 16)])
def test_one_old_device_keeps_the_sparse_graph_and_the_study_says_so(has_old_device, degree, monkeypatch):
    """A hundred devices tolerate 11 dropouts and 5 colluders."""
    hello = device.Device._hello

    def greet(self, now):
        with monkeypatch.context() as patch:
            if has_old_device and self._name == "gw7":
                patch.setattr(device, "REVISION", 1)
            return hello(self, now)

    monkeypatch.setattr(device.Device, "_hello", greet)
    study = first_round(OpenStudy(devices=[Scripted(zeros) for _ in range(100)]))
    assert study.entries(RoundClosed)[0].failure is None
    assert len(first_roster(study).neighbours) == degree
    assert (
        "assumes that the broker" in (graph_warning(study.record, study.settings) or "")
    ) is has_old_device


@pytest.mark.parametrize("limit", ["norm", "ring"])
def test_under_central_noise_an_abort_does_not_show_the_exact_sum(limit, monkeypatch):
    """A liar moves the class counts to a limit. One more household must not decide whether it is passed."""
    honest, outcomes = privatize.for_secure_sum, set()
    for seed in range(12):
        study = OpenStudy({"privacy.noise": "central", "seed": seed}, [Scripted(zeros) for _ in range(5)])
        lies = []

        def lying(clipped, blocks, mechanism, sizing, stream, study=study, lies=lies):
            steps, counts = honest(clipped, blocks, mechanism, sizing, stream), blocks[-1]
            if not lies:
                largest = 500 * counts.bound + 1.01 * counts.deviation * (2**0.5 + 8)
                edge = 2 ** (first_roster(study).ring_bits - 1)
                lies.append(edge if limit == "ring" else round(largest / mechanism.step(counts, sizing)))
                steps[-1] = lies[0]
            return steps

        monkeypatch.setattr(privatize, "for_secure_sum", lying)
        outcomes.add((first_round(study).entries(RoundClosed)[0].failure or "").partition(":")[0])
    assert len(outcomes) == 2


def with_a_giant(overrides=None):
    giant = Scripted(lambda block: np.full(block.values, 1e6 * block.bound / block.values**0.5), 5_000_000)
    return first_round(OpenStudy(overrides, [*(Scripted(zeros) for _ in range(5)), giant]))


def test_a_device_that_declares_millions_cannot_switch_off_the_test_of_the_sum():
    study = with_a_giant()
    ((plan, released),) = study.planner.absorbed
    assert "gw5" not in plan.cohort
    assert all(np.abs(total.values).max() < 10 * total.deviation for total in released.totals.values())
    assert [note.text for note in study.entries(LogMessage) if note.warning] == [
        "gw5 is left out, as it declares 5,000,000 rows, and the limit is 30,000 (see rounds.most_rows)"
    ]


def test_a_study_that_needs_a_newer_device_names_those_that_are_too_old(monkeypatch):
    hello = device.Device._hello

    def greet(self, now):
        with monkeypatch.context() as patch:
            patch.setattr(device, "REVISION", 1 if self._name == "gw5" else device.REVISION)
            return hello(self, now)

    monkeypatch.setattr(device.Device, "_hello", greet)
    monkeypatch.setattr(fleet, "too_new", lambda settings, revision: ["a.setting"])
    study = first_round(OpenStudy())
    (warning,) = [note.text for note in study.entries(LogMessage) if note.warning]
    assert warning.startswith("gw5 is left out") and "too old for a.setting" in warning
    assert study.link.now < 1 and "gw5" not in study.planner.absorbed[0][0].cohort


def test_an_operator_may_vouch_for_a_large_device():
    assert "gw5" in with_a_giant({"rounds.most_rows": 5_000_000}).planner.absorbed[0][0].cohort
