import numpy as np
import pytest

from wattveil_firmware_sim.partition import deal
from wattveil_firmware_sim.synthetic_meters import PATTERNS, synthetic_meters
from wattveil_protocol.settings.simulation import Simulation

LABELS = (np.arange(10_000) % 5 == 0).astype(np.float32)


@pytest.mark.parametrize(("partition", "least", "most"), [("iid", 0, 0.04), ("dirichlet", 0.15, 1)])
def test_every_row_is_dealt_once_and_dirichlet_skews_the_classes(partition, least, most):
    hands = deal(LABELS, 20, Simulation(partition), 0)
    assert sorted(np.concatenate(hands).tolist()) == list(range(10_000))
    assert least < np.std([LABELS[rows].mean() for rows in hands if rows.size]) < most


def test_each_theft_pattern_does_what_its_name_says():
    kwh = np.random.default_rng(0).uniform(5, 15, 28)
    made = {name: pattern(kwh, np.random.default_rng(1)) for name, pattern in PATTERNS.items()}
    assert np.ptp(made["scaling"] / kwh) < 1e-12 < 0.29 < 1 - made["scaling"][0] / kwh[0]
    assert set(made["zeroing"] / kwh) == {0, 1}
    assert made["flattening"].std() < kwh.std() / 2
    assert made["shifting"].sum() == pytest.approx(kwh.sum())
    assert made["shifting"][5] > kwh[5]


def test_synthetic_meters_follow_their_seed():
    one, same, other = (synthetic_meters(500, 28, seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(one.readings_kwh, same.readings_kwh)
    assert (one.thieves != other.thieves).any()
    assert 0 < np.isnan(one.readings_kwh).mean() < 0.05
