from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.rigs.small_studies import OpenStudy, small_settings
from wattveil_edge.tasks.theft.task import THEFT
from wattveil_protocol import codec
from wattveil_protocol.errors import InputError
from wattveil_protocol.model import Schema
from wattveil_protocol.settings.learning import Training
from wattveil_protocol.settings.rounds import Sparsity
from wattveil_server.study.planner import Planner
from wattveil_server.study.sparsity import choose_kept
from wattveil_server.study.state import StudyState
from wattveil_server.torch_optimizer import torch_step

GROUPS = {"representation": slice(0, 1140), "head": slice(1140, 1150)}
STATE = Planner(small_settings(), THEFT.trainer, torch_step).first_state(Schema("readings"))


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.parametrize("momentum", [0.0, 0.8])
def test_steps_through_stored_state_equal_one_long_lived_optimizer(name, momentum):
    state, reference = STATE, torch.tensor(STATE.model.weights)
    optimizer = {
        "sgd": torch.optim.SGD([reference], 0.1, momentum=momentum, nesterov=momentum > 0),
        "adam": torch.optim.Adam([reference], 0.1, betas=(momentum, 0.999)),
    }[name]
    for gradient in np.random.default_rng(0).normal(size=(4, 1150)).astype(np.float32):
        weights, memory = torch_step(
            state.model.weights, gradient, state.optimizer, 0.1, Training(optimizer=name, momentum=momentum)
        )
        state = replace(state, model=replace(state.model, weights=weights), optimizer=memory)
        state = codec.decode(codec.encode(state), StudyState)
        reference.grad = torch.tensor(gradient)
        optimizer.step()
    np.testing.assert_array_equal(state.model.weights, reference)


def test_each_group_keeps_its_ratio_half_by_size_and_half_by_age():
    index = np.arange(1150, dtype=np.float32)
    state = replace(STATE, last_update=-index, last_kept=index)
    kept = choose_kept(state, {"representation": 0.1, "head": 0.4}, 0.5, GROUPS, 0)
    assert np.flatnonzero(kept).tolist() == [*range(57), *range(1083, 1140), 1140, 1141, 1148, 1149]
    with pytest.raises(InputError, match="representation or head"):
        Sparsity(group_keep={"tail": (0.4,)})


def test_a_sparse_study_noises_all_that_it_uploads_and_reaches_every_coordinate():
    study = OpenStudy({"sparsity.keep": 0.25, "training.rounds": 9}).run()
    rounds = study.planner.absorbed[1:10]
    for plan, released in rounds:
        total = released.totals["update"]
        assert total.values.size == plan.kept().sum() == 285 + 2
        assert total.values.std() > 0.85 * plan.blocks[0].deviation
    assert np.any([plan.kept() for plan, _ in rounds], axis=0).all()
    moved = rounds[1][0].model.weights != rounds[0][0].model.weights
    assert not moved[~rounds[0][0].kept()].any()
