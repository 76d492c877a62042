"""The local objective against torch, and what a device carries between rounds."""

import numpy as np
import pytest
import torch

from tests.rigs.buildings import BuildingStudy, hvac_settings, model_for, windows_of
from tests.rigs.small_studies import OpenStudy
from wattveil_edge.learning.local_state import LocalStateChanged
from wattveil_edge.learning.local_training import LocalSchedule, Objective, fit
from wattveil_edge.learning.network import Network
from wattveil_edge.tasks.hvac.loss import LOSSES
from wattveil_edge.tasks.hvac.task import HVAC
from wattveil_protocol.errors import InputError
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.toml_file import load_settings

EXACT = {"privacy.noise": "none", "gate.rule": "off"}


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_descent_follows_the_papers_objective(loss):
    settings = hvac_settings({"hvac.horizon_steps": 2}, "hvac-large")
    examples, model = HVAC.trainer.split(windows_of(2, 0, settings), settings).training, model_for(settings)
    head, rows = np.linspace(-1, 1, 10, dtype=np.float32), len(examples.ids)
    objective = Objective(LOSSES[loss], model.weights, pull=0.7, head=head, head_penalty=0.3)
    recipe = LocalSchedule(5, 1, rows, 0.001, adam=False)
    fitted = fit(Network(model.widths), model, examples, objective, recipe, Stream(bytes(32)))

    theta, r = torch.tensor(model.weights, requires_grad=True), torch.tensor(head, requires_grad=True)
    x, targets = torch.tensor(model.scaled(examples.features)), torch.tensor(examples.targets)
    optimizer = torch.optim.SGD([theta, r], 0.001)
    for _ in range(5):
        w1, b1, w2, b2, w3, b3 = theta.split([81 * 8, 8, 32, 4, 8, 2])
        h = ((x @ w1.view(81, 8) + b1).relu() @ w2.view(8, 4) + b2).relu()
        error = targets[:, :2] - (h @ w3.view(4, 2) + b3 + h @ r[:8].view(4, 2) + r[8:])
        fit_term = (
            (error * targets[:, -1:]).square().mean()
            if loss == "squared"
            else (error.abs() * targets[:, -1:]).mean()
        )
        optimizer.zero_grad()
        (
            fit_term + 0.7 * (theta - torch.tensor(model.weights)).square().sum() + 0.3 * r.square().sum()
        ).backward()
        optimizer.step()
    np.testing.assert_allclose(fitted.weights, theta.detach(), atol=1e-5)
    np.testing.assert_allclose(fitted.head, r.detach(), atol=1e-5)


def test_a_residual_head_is_kept_stored_and_never_uploaded():
    study = BuildingStudy(EXACT).run()
    heads = [entry.memory.head for entry in study.entries(LocalStateChanged, "b0")]
    assert heads[0].any() and not np.array_equal(heads[0], heads[1])
    assert [block.values for block in study.rounds("training")[0][0].blocks] == [
        study.state.model.weights.size,
        3,
    ]


def test_scaffold_follows_option_two_and_the_servers_variate_is_the_mean_of_the_devices():
    local = {
        "training.local_optimizer": "sgd",
        "training.batch_size": 9999,
        "training.local_learning_rate": 0.05,
    }
    study = BuildingStudy(
        EXACT
        | local
        | {
            "training.scaffold": True,
            "link.weight_bits": 32,
            "site.residual_head": False,
            "cold_start.least_days": 0,
        },
        preset="hvac-large",
    )
    study.run()
    variates = {
        name: [each.memory.control_variate for each in study.entries(LocalStateChanged, name)]
        for name in study.datasets
    }
    mean = np.mean([each[-1] for each in variates.values()], axis=0)
    np.testing.assert_allclose(study.state.control_variate, mean, atol=3e-4)
    # With one step, option II makes c_i the gradient at the round's model, whatever the correction was.
    plan, learner = study.rounds("training")[-1][0], study.simulation.learner("b0")
    network, rows = Network(plan.model.widths), learner.split.training
    inputs = plan.model.scaled(rows.features)
    done = network.backpropagate(
        plan.model.weights, inputs, rows.targets, LOSSES["absolute"], Stream(bytes(32))
    )
    gradient = network.gradient(done, np.full(len(rows.ids), 1 / len(rows.ids), np.float32))
    np.testing.assert_allclose(variates["b0"][-1], -0.05 * gradient, atol=1e-6)
    assert np.abs(study.given["b0"][3][1].blocks[0] + 0.05 * gradient).max() > 1e-3


def test_fedprox_and_scaffold_serve_theft_under_the_device_unit_only():
    device = {
        "privacy.unit": "device",
        "privacy.noise": "none",
        "training.local_epochs": 5,
        "clip.bound": 0.1,
    }
    plain, pulled, corrected = (
        OpenStudy(device | more).run()
        for more in ({}, {"training.proximal": 1e4}, {"training.scaffold": True})
    )
    norms = [np.linalg.norm(each.planner.absorbed[1][1].totals["update"].values) for each in (plain, pulled)]
    assert norms[1] < norms[0] / 2
    assert not np.array_equal(plain.weights, corrected.weights)
    for setting, value in [("training.proximal", 1), ("training.scaffold", True)]:
        with pytest.raises(InputError, match=f"{setting} needs privacy.unit=device"):
            load_settings(overrides={setting: value})
    with pytest.raises(InputError, match="needs privacy"):
        load_settings("hvac", overrides={"privacy.unit": "household"})
