"""What one unit can do to a device's vector, before noise."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from tests.rigs.small_studies import OpenStudy, examples_from, some_examples
from wattveil_edge.engine.contributor import TaskContributor
from wattveil_edge.learning.network import Network
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_firmware_sim.synthetic_meters import synthetic_meters
from wattveil_protocol.randomness import Stream

VARIANTS = {
    "dense": {},
    "sparse": {"sparsity.keep": 0.1},
    "focal": {"theft.loss": "focal"},
    "tight": {"clip.bound": 0.01},
}


@functools.cache
def study(variant, unit="household"):
    full_size = {"model.hidden": [256, 128], "gate.rule": "majority", "window.holdout": 0.4}
    return OpenStudy(full_size | {"privacy.unit": unit} | VARIANTS[variant]).run()


def contribute(settings, plan, examples, declared=100):
    contributor = TaskContributor(lambda key: THEFT.trainer, lambda *_: (examples, declared))
    contributor.join(b"", settings)
    assert contributor.check_plan(plan) is None
    return contributor.contribute(plan, Stream(bytes(32)))


def extreme_examples(thieves):
    readings = synthetic_meters(36, 28, 1).readings_kwh
    for row, value in enumerate([1e300, -1e300, np.inf, 0.0, 514_992.0, 1e-300] * 2):
        readings[row, :: 1 + row // 6] = value
    examples = examples_from(readings, [row in thieves for row in range(36)])
    examples.features[12:14], examples.features[14:16], examples.features[16:18] = np.nan, 1e30, np.inf
    return examples


def zeroed(examples, row):
    return replace(examples, targets=np.where(np.arange(len(examples.ids)) == row, np.nan, examples.targets))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("thieves", [range(0, 36, 2), [20]], ids=["half", "one thief"])
def test_zeroing_a_household_moves_every_block_by_at_most_its_bound(variant, thieves):
    done, examples = study(variant), extreme_examples(thieves)
    plans = {plan.kind: plan for plan, _ in done.planner.absorbed}
    assert len(plans) == 3
    for plan in plans.values():
        whole, moves = contribute(done.settings, plan, examples), []
        for row in range(36):
            less = contribute(done.settings, plan, zeroed(examples, row))
            pairs = zip(plan.blocks, whole.blocks, less.blocks, strict=True)
            moves += [np.linalg.norm(one - other) / block.bound for block, one, other in pairs]
            if plan.gate:
                shift = np.abs(whole.diagnostics.values - less.diagnostics.values)
                assert (shift <= whole.diagnostics.sensitivities).all()
        assert 0.5 < np.max(moves) <= 1 + 1e-12


def test_float32_error_stays_inside_the_bound_on_a_large_device():
    done = study("tight")
    plan = done.planner.absorbed[2][0]
    # Equal rows make the sum, and so its rounding error, as large as it can be.
    examples = examples_from(np.full((3000, 28), 7.0), np.ones(3000))
    whole = contribute(done.settings, plan, examples, 3000).blocks[0]
    for row in range(4):
        less = contribute(done.settings, plan, zeroed(examples, row), 3000).blocks[0]
        assert np.linalg.norm(whole - less) <= plan.blocks[0].bound


def test_past_the_declared_size_no_household_lets_another_in():
    done, examples = study("dense"), some_examples(40)
    plan = done.planner.absorbed[0][0]
    whole = contribute(done.settings, plan, examples, declared=20).blocks[2]
    changes = [
        whole - contribute(done.settings, plan, zeroed(examples, row), 20).blocks[2] for row in range(40)
    ]
    assert whole.sum() <= 20
    assert np.min(changes) == 0
    assert np.sum(changes) == whole.sum()


@pytest.mark.parametrize("variant", ["dense", "sparse"])
def test_under_the_device_unit_every_block_is_within_its_bound(variant):
    done = study(variant, "device")
    for plan, _ in done.planner.absorbed:
        for examples in (extreme_examples(range(0, 36, 2)), some_examples(90)):
            for block, values in zip(
                plan.blocks, contribute(done.settings, plan, examples).blocks, strict=True
            ):
                assert np.linalg.norm(values) <= block.bound * (1 + 1e-12)


def test_a_split_follows_the_id_and_the_seed_alone():
    settings, examples = study("dense").settings, some_examples(2000)
    held_out = is_held_out(examples, settings)
    backwards = replace(examples.take(np.arange(2000)[::-1]), targets=np.zeros(2000, np.float32))
    assert is_held_out(backwards, settings).tolist() == held_out[::-1].tolist()
    assert held_out.mean() == pytest.approx(0.4, abs=0.03)
    assert (is_held_out(examples, replace(settings, seed=1)) != held_out).mean() > 0.4


def is_held_out(examples, settings):
    return np.isin(examples.ids, THEFT.trainer.split(examples, settings).held_out.ids)


def hostile(done, bound, layers):
    """The study's first training plan, with weights of the server's choosing."""
    plan = done.planner.absorbed[1][0]
    weights = np.zeros_like(plan.model.weights)
    layers(*Network(plan.model.widths).layers(weights))
    blocks = (replace(plan.blocks[0], bound=bound), plan.blocks[1])
    return replace(plan, model=replace(plan.model, weights=weights), blocks=blocks, gate=None)


def test_weights_that_make_a_clipped_delta_underflow_cannot_pass_the_bound():
    done, largest = study("dense"), 0.0
    household = THEFT.trainer.split(some_examples(60), done.settings).training.take(np.arange(1))

    def layers(first, second, last):
        first[1][:] = 1e38  # Huge activations, and then tiny deltas.
        second[1][0], last[0][0, 0] = 1e-30, 1e-36

    for bound in np.geomspace(1e-7, 1e-5, 40):
        update = contribute(done.settings, hostile(done, bound, layers), household).blocks[0]
        largest = max(largest, np.linalg.norm(update) / bound)
    assert largest <= 1


def test_weights_that_magnify_rounding_cannot_let_one_household_move_the_others():
    done, examples, rng = study("dense"), some_examples(600), np.random.default_rng(0)

    def layers(first, second, last):
        """The output is a sum of huge terms that cancel, so that only their rounding is left."""
        first[0][:], first[1][:] = np.tile(rng.normal(size=(137, 128)), 2), 100
        second[0][:] = np.tile(rng.uniform(size=(256, 64)), 2)
        last[0][:, 0] = np.repeat([1e6, -1e6], 64) * np.tile(rng.uniform(size=64), 2)

    plan = hostile(done, 1.0, layers)
    whole = contribute(done.settings, plan, examples, 600).blocks[0]
    less = [contribute(done.settings, plan, zeroed(examples, row), 600).blocks[0] for row in range(12)]
    assert 0.5 < max(np.linalg.norm(whole - each) for each in less) <= 1
