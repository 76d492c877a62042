import itertools
import math

import networkx
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from wattveil_protocol.errors import PeerError
from wattveil_protocol.randomness import Stream, system_randomness
from wattveil_protocol.secure_sum.pairwise import keys, shamir
from wattveil_protocol.secure_sum.pairwise.device_half import DeviceHalf
from wattveil_protocol.secure_sum.pairwise.server_half import RecoveryError, ServerHalf
from wattveil_protocol.secure_sum.pairwise.sizing import size_round
from wattveil_protocol.secure_sum.ring import RingVector, packed_bytes


def stream(number):
    return Stream(number.to_bytes(32, "little"))


class Sum:
    """`vanish` maps a seat to the step before which it goes: 0 dealing, 1 uploading, 2 revealing."""

    def __init__(self, sizing, vanish, bits=20, values=33):
        seats = range(sizing.devices)
        self.vectors = np.random.default_rng(0).integers(-1000, 1000, (sizing.devices, values))
        self.halves = [DeviceHalf(b"round", stream(seat)) for seat in seats]
        self.server = server = ServerHalf(
            b"round", sizing, [half.public for half in self.halves], values, bits
        )
        self.present = [[seat for seat in seats if vanish.get(seat, 3) > step] for step in range(3)]
        for seat in self.present[0]:
            server.take_dealt(seat, self.halves[seat].deal(seat, sizing, server.publics_for(seat)))
        for seat in self.present[1]:
            server.take_upload(
                seat, self.halves[seat].hide(server.shares_for(seat), self.vectors[seat], bits)
            )

    def finish(self):
        for seat in self.present[2]:
            self.server.take_revealed(seat, self.halves[seat].reveal(self.server.dropped()))
        return self.server.unmask()


@given(st.sampled_from([5, 6, 13, 40]), st.data())
def test_the_unmasked_sum_is_exactly_the_survivors_sum(devices, data):
    sizing = size_round(devices, 0.05, 0.05)
    vanish = data.draw(
        st.dictionaries(st.integers(0, devices - 1), st.integers(0, 2), max_size=sizing.dropouts)
    )
    total = Sum(sizing, vanish)
    assert total.finish().tolist() == total.vectors[total.present[1]].sum(axis=0).tolist()


def test_no_device_reveals_anything_when_too_many_have_dropped():
    sizing = size_round(40, 0.05, 0.05)
    total = Sum(sizing, dict.fromkeys(range(sizing.dropouts + 1), 1))
    for seat in total.present[2]:
        with pytest.raises(PeerError, match="too short"):
            total.halves[seat].reveal(total.server.dropped())
    with pytest.raises(RecoveryError):
        total.server.unmask()


def test_a_device_never_reveals_both_secrets_of_a_neighbour():
    half = Sum(size_round(6, 0.05, 0.05), {}).halves[0]
    assert all(half.reveal(()))
    for dropped in [(1,), (), (1, 2)]:
        with pytest.raises(PeerError):
            half.reveal(dropped)


def test_a_false_share_is_noticed():
    sizing = size_round(6, 0.05, 0.05)
    total = Sum(sizing, {})
    total.server.take_revealed(0, [bytes(16)] * sizing.degree)
    total.present[2].remove(0)
    assert total.finish() is None


def test_a_wrap_is_noticed():
    total = Sum(size_round(13, 0.05, 0.05), {}, bits=11)
    assert np.abs(total.vectors.sum(axis=0)).max() > 2**10
    assert total.finish() is None


@given(st.integers(2, 56), st.integers(1, 70), st.data())
def test_packing_keeps_every_value_of_any_width(bits, count, data):
    limit = 2 ** (bits - 1)
    values = data.draw(st.lists(st.integers(-limit, limit - 1), min_size=count, max_size=count))
    sender, receiver = RingVector(count, bits), RingVector(count, bits)
    sender.add_values(np.array(values, dtype=np.int64))
    sender.add_secure_mask(bytes(32), 1)
    packed = sender.pack()
    receiver.add_packed(packed)
    receiver.add_secure_mask(bytes(32), -1)
    assert len(packed) == packed_bytes(count, bits) <= 8 + count * bits / 8 + 7
    assert receiver.signed_values().tolist() == values


def test_shamir_needs_the_threshold_and_no_more():
    assert sympy.isprime(shamir.PRIME)
    secret, points = shamir.PRIME - 5, [3, 9, 1000, 17, 4]
    shares = dict(zip(points, shamir.split(secret, 3, points, stream(1)), strict=True))
    for count, recovers in [(2, False), (3, True), (5, True)]:
        for chosen in itertools.combinations(points, count):
            assert (shamir.combine({point: shares[point] for point in chosen}) == secret) is recovers


@pytest.mark.parametrize("devices", [5, 10, 26, 50, 100, 1000])
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.33])
def test_a_sum_tolerates_the_dropouts_that_scipy_expects(devices, rate):
    sizing = size_round(devices, rate, 0.05)
    assert sizing.colluders == math.ceil(devices / 20)
    assert sizing.dropouts == min(stats.binom.ppf(0.99, devices, rate), devices - sizing.colluders - 2)


@pytest.mark.parametrize("devices", [3, 4, 5, 6, 13, 50])
@pytest.mark.parametrize(("dropout_rate", "collusion_rate"), [(0, 0.05), (0.05, 0.05), (0.33, 0.3)])
@pytest.mark.parametrize("enrolled", [0, 60, 200])
def test_no_dropouts_and_colluders_can_split_the_graph(devices, dropout_rate, collusion_rate, enrolled):
    sizing = size_round(devices, dropout_rate, collusion_rate, enrolled)
    graph = networkx.Graph({seat: sizing.neighbours(seat) for seat in range(devices)})
    assert sizing.colluders == math.ceil(max(devices, enrolled) * collusion_rate - 1e-9)
    assert sizing.threshold <= sizing.degree - sizing.dropouts
    if sizing.honest_survivors > 1 or not enrolled:  # Otherwise each device adds all of the noise.
        assert networkx.node_connectivity(graph) > sizing.dropouts + sizing.colluders
        assert sizing.colluders < sizing.threshold


def test_a_roster_of_over_1000_has_no_graph():
    with pytest.raises(ValueError, match="1001 gateways"):
        size_round(1001, 0.05, 0.05)


def test_noise_is_normal_and_independent():
    values = stream(2).normal(400_001)
    assert values.dtype == np.float64
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert values.std() == pytest.approx(1, abs=0.004)
    assert 10 < (np.abs(values) > 4).sum() < 45  # 25 expected.
    assert abs(np.corrcoef(values[:-4096], values[4096:])[0, 1]) < 0.01


def test_system_randomness_never_repeats():
    assert system_randomness("noise 1").take(32) != system_randomness("noise 1").take(32)


@pytest.mark.parametrize("known", ["self secret", "pair secret"])
def test_either_secret_alone_leaves_an_upload_uniform(known):
    """The server learns a survivor's self secret, or a dropout's pair secret and then its late upload."""
    sizing, values = size_round(6, 0.05, 0.05), 20_000
    halves = [DeviceHalf(b"round", stream(seat)) for seat in range(6)]
    server = ServerHalf(b"round", sizing, [half.public for half in halves], values, 8)
    for seat, half in enumerate(halves):
        server.take_dealt(seat, half.deal(seat, sizing, server.publics_for(seat)))
    upload = RingVector(values, 8)
    upload.add_packed(halves[0].hide(server.shares_for(0), np.zeros(values, np.int64), 8))

    draws = stream(0)  # A half's two secrets are its first two draws.
    self_secret, pair_secret = shamir.random_element(draws), shamir.random_element(draws)

    def remove_self_mask():
        upload.add_secure_mask(keys.self_mask_key(self_secret, b"round"), -1)

    def remove_pair_masks():
        pairing = keys.pairing_key(pair_secret, b"round")
        for seat in sizing.neighbours(0):
            upload.add_secure_mask(keys.pair_mask_key(pairing, halves[seat].public.pairing, b"round"), -1)

    first, second = (remove_self_mask, remove_pair_masks)[:: 1 if known == "self secret" else -1]
    first()
    assert (
        stats.chisquare(np.bincount(np.frombuffer(upload.pack()[8:], np.uint8), minlength=256)).pvalue > 1e-4
    )
    second()
    assert not upload.signed_values().any()


def test_more_uploads_than_a_plane_holds_add_up():
    one, total = RingVector(9, 19), RingVector(9, 19)
    one.add_values(values := np.array([-1, 255, -256, 0, 1, 7, -300, 99, 128]))
    for _ in range(700):
        total.add_packed(one.pack())
    assert total.signed_values().tolist() == (700 * values).tolist()
