"""Seeded faults of every kind together. `--schedules 1000` runs the full set."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tests.schedules import Scheduled
from tests.studies import OpenStudy
from wattveil_edge.engine.device import Device
from wattveil_edge.engine.sums.pairwise import PairwiseExchange
from wattveil_firmware_sim import fleet
from wattveil_protocol.machine import Publish, device_of
from wattveil_protocol.messages import Probe, Receipt, Survivors
from wattveil_protocol.secure_sum import ring
from wattveil_protocol.secure_sum.pairwise.device_half import DeviceHalf
from wattveil_protocol.secure_sum.pairwise.server_half import ServerHalf
from wattveil_server.engine.fleet import Fleet
from wattveil_server.engine.state import RoundClosed, RoundOpened
from wattveil_server.engine.sums.pairwise_round import Round
from wattveil_server.record.store import Record


@pytest.mark.timeout(7200)
def test_no_schedule_breaks_a_promise(request):
    count, seen = request.config.getoption("--schedules"), Counter()
    for seed in range(count):
        run = Scheduled(seed)
        assert run.faults() == [], f"schedule {seed}"
        assert run.study.fleet.is_over(), f"schedule {seed} never ended"
        server, *devices = (getattr(node.machine, "cuts", 0) for node in run.study.fleet.nodes)
        seen.update(
            concluded=run.study.fleet.coordinator.concluded,
            server_cuts=server,
            device_cuts=sum(devices),
            cut_off=len(run.cut_off),
            completed=sum(row.completed for row in run.rounds.values()),
            aborted=sum(bool(row.failure) for row in run.rounds.values()),
            interrupted=sum(row.closed is None for row in run.rounds.values()),
        )
    print(f"{count} schedules: {dict(seen)}")
    assert seen["concluded"] > 0.9 * count
    assert min(seen.values()) > count / 10


def test_a_schedule_repeats_exactly():
    one, other = Scheduled(2), Scheduled(2)
    assert one.rounds == other.rounds
    assert not all(row.completed for row in one.rounds.values())


def after(patch, cls, method, change):
    real = getattr(cls, method)
    patch.setattr(cls, method, lambda self, *args, **more: change(self, real(self, *args, **more)))


def forget_the_state_at_a_restart(patch):
    after(patch, Record, "history", lambda _, history: replace(history, state=None))


def store_the_state_apart_from_the_rounds_end(patch):
    real = Record.keep

    def keep(self, entry):
        real(self, entry)
        if isinstance(entry, RoundClosed) and entry.number == 2:  # As if the power went between the two.
            with self._database.transaction() as sql:
                sql.execute("UPDATE rounds SET closed = NULL WHERE number = 2")

    patch.setattr(Record, "keep", keep)


def leave_a_dropouts_masks_on_unchecked(patch):
    real = ServerHalf.unmask

    def unmask(self):
        self._dealt = {seat: dealt for seat, dealt in self._dealt.items() if seat in self._survivors}
        self._total._check = 0
        return real(self)

    patch.setattr(ring, "checksum", lambda values: 0)
    patch.setattr(ServerHalf, "unmask", unmask)


def publish_first(_, effects):
    return sorted(effects, key=lambda effect: not isinstance(effect, Publish))


def let_a_device_publish_before_it_stores(patch):
    after(patch, Device, "receive", publish_first)


def let_the_server_record_only_part_of_a_plan(patch):
    real = Record.keep

    def keep(self, entry):
        real(self, replace(entry, releases=entry.releases[:1]) if isinstance(entry, RoundOpened) else entry)

    patch.setattr(Record, "keep", keep)


def let_a_restarted_device_enter_its_round_again(patch):
    real = Fleet.config_for
    patch.setattr(
        Fleet, "charter_for", lambda self, m, hello, last, now: real(self, m, hello, max(last - 1, 0), now)
    )


def draw_the_same_noise_every_round(patch):
    real = fleet.seeded_randomness

    def seeded(seed, owner):
        return lambda purpose: real(seed, owner)("noise" if purpose.startswith("noise") else purpose)

    patch.setattr(fleet, "seeded_randomness", seeded)


def answer_a_second_list_of_survivors(patch):
    real = DeviceHalf.reveal

    def reveal(self, dropped):
        held = self._held
        shares, self._held = real(self, dropped), held
        return shares

    def stay(self, answer):
        self.steps = {Survivors: self._reveal}
        return answer

    patch.setattr(DeviceHalf, "reveal", reveal)
    after(patch, PairwiseExchange, "_reveal", stay)


@pytest.mark.parametrize(
    ("sabotage", "fault"),
    [
        (forget_the_state_at_a_restart, "a round was lost or applied twice"),
        (store_the_state_apart_from_the_rounds_end, "a round was lost or applied twice"),
        (leave_a_dropouts_masks_on_unchecked, "a sum is wrong"),
        (let_a_device_publish_before_it_stores, "a release is missing from a ledger"),
        (let_the_server_record_only_part_of_a_plan, "a release is missing from a ledger"),
        (let_a_restarted_device_enter_its_round_again, "noise or a key was used twice"),
        (draw_the_same_noise_every_round, "noise or a key was used twice"),
        (answer_a_second_list_of_survivors, "both secrets were revealed"),
    ],
)
def test_breaking_a_guard_fails_the_audit(sabotage, fault, monkeypatch):
    sabotage(monkeypatch)
    assert any(fault in Scheduled(seed).faults() for seed in range(100))


def test_the_sparse_graph_fails_the_audit(monkeypatch):
    after(monkeypatch, Round, "__init__", lambda self, _: setattr(self, "_robust", False))
    assert Scheduled(9).faults() == ["colluders could split a sum"]


def chunks_sent(study, number):
    """How often each chunk of a round was published, leaving out probes and receipts."""
    sent = Counter()
    for topic, payload in study.published:
        route = topic.split("/", 2)[2]
        device = "gw0" if route == "all" else device_of(topic)
        frame = study.channel(device, at_server=route.startswith("from")).open(payload)
        if frame.label.number == number and frame.label.kind not in (Probe, Receipt):
            sent[route, frame.label.kind, frame.index] += 1
    return sent


def test_a_default_round_completes_over_nb_iot_with_nothing_sent_twice():
    link = {"faults.up_bits_per_s": 60_000, "faults.down_bits_per_s": 30_000, "rounds.deadline_s": 180}
    overrides = {"model.hidden": [256, 128], "training.rounds": 1}
    slow, fast = OpenStudy(overrides | link), OpenStudy(overrides).run()
    slow.run(slow.fleet.route)
    np.testing.assert_array_equal(slow.weights, fast.weights)
    training, usual = slow.record.rounds()[1], fast.record.rounds()[1]
    download_s, upload_s = 68_482 * 8 / 30_000, usual.bytes_up / len(usual.cohort) * 8 / 60_000
    assert training.closed - training.opened > download_s + upload_s
    assert chunks_sent(slow, training.number) == chunks_sent(fast, usual.number)
    assert set(chunks_sent(slow, training.number).values()) == {1}
    probing = training.bytes_up + training.bytes_down - usual.bytes_up - usual.bytes_down
    assert probing < 5_000 * len(training.cohort)
