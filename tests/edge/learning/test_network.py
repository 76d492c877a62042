import functools

import numpy as np
import pytest
import torch

from tests.rigs.small_studies import small_settings, some_examples
from wattveil_edge.learning.adam import Adam
from wattveil_edge.learning.network import Network
from wattveil_edge.learning.privacy_units import HouseholdUnit, TrainingJob, privacy_unit
from wattveil_edge.tasks.theft.first_weights import first_weights
from wattveil_edge.tasks.theft.loss import effective_gamma, focal_loss
from wattveil_protocol.model import DenseModel, Guarantee, Schema, count_parameters
from wattveil_protocol.randomness import Stream
from wattveil_protocol.settings.tasks import TheftSettings

WIDTHS = (137, 256, 128, 2)
CLASS_WEIGHTS = np.array([0.3, 1.0], np.float32)
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(0, 0.08, count_parameters(WIDTHS)).astype(np.float32)
EXAMPLES = some_examples(300)
MODEL = DenseModel(
    "theft",
    Schema("readings"),
    WIDTHS,
    WEIGHTS,
    np.zeros(137, np.float32),
    np.ones(137, np.float32),
    Guarantee(None, 1e-5, "", "", ""),
)


def our_loss(gamma):
    return functools.partial(focal_loss, class_weights=CLASS_WEIGHTS, gamma=gamma)


def torch_losses(flat, rows, gamma, dropped=(1, 1)):
    w1, b1, w2, b2, w3, b3 = flat.split([137 * 256, 256, 256 * 128, 128, 256, 2])
    hidden = torch.relu(torch.tensor(EXAMPLES.features[rows]).double() @ w1.view(137, 256) + b1) * dropped[0]
    hidden = torch.relu(hidden @ w2.view(256, 128) + b2) * dropped[1]
    logits, labels = hidden @ w3.view(128, 2) + b3, torch.tensor(EXAMPLES.targets[rows]).long()
    weighted = torch.nn.functional.cross_entropy(
        logits, labels, weight=torch.tensor(CLASS_WEIGHTS).double(), reduction="none"
    )
    return weighted * (1 - logits.softmax(1).gather(1, labels[:, None])[:, 0]) ** gamma


def leaf():
    return torch.tensor(WEIGHTS, dtype=torch.float64, requires_grad=True)


def test_the_network_has_the_stated_size_and_groups():
    assert count_parameters(WIDTHS) == 68_482
    assert Network(WIDTHS).groups == {"representation": slice(0, 68_224), "head": slice(68_224, 68_482)}


@pytest.mark.parametrize("gamma", [0.0, 0.4, 2.0])
@pytest.mark.parametrize("dropout", [0.0, 0.3])
def test_losses_and_gradients_agree_with_torch(gamma, dropout):
    network = Network(WIDTHS, dropout)
    done = network.backpropagate(
        WEIGHTS, EXAMPLES.features, EXAMPLES.targets, our_loss(gamma), Stream(bytes(32))
    )
    same_draws, flat = Stream(bytes(32)), leaf()
    dropped = [
        torch.tensor(~same_draws.chances((300, width), dropout)).double() / (1 - dropout)
        for width in (256, 128)
    ]
    assert float((dropped[0] == 0).double().mean()) == pytest.approx(dropout, abs=0.01)
    losses = torch_losses(flat, slice(None), gamma, dropped)
    losses.sum().backward()
    np.testing.assert_allclose(done.losses, losses.detach(), rtol=1e-4)
    np.testing.assert_allclose(network.gradient(done, np.ones(300, np.float32)), flat.grad, atol=2e-4)


@pytest.mark.parametrize("kept", [None, RNG.random(WEIGHTS.size) < 0.1], ids=["dense", "sparse"])
def test_household_clipping_agrees_with_one_torch_gradient_a_row(kept):
    flat = leaf()
    gradients = torch.stack(
        [torch.autograd.grad(torch_losses(flat, [row], 0).sum(), flat)[0] for row in range(300)]
    )
    gradients *= 1 if kept is None else torch.tensor(kept)
    norms = gradients.norm(dim=1)
    bound = float(norms.sort().values[199:201].mean())
    expected = -(gradients * (0.999 * bound / norms).clamp(max=1)[:, None]).sum(0)
    job = TrainingJob(Network(WIDTHS), MODEL, our_loss(0.0), kept, bound)
    trained = HouseholdUnit().train(job, EXAMPLES, RNG)
    np.testing.assert_allclose(trained.update, expected, atol=1e-4)
    assert trained.health[:2].tolist() == [300, 100 - 300 / 2]


def test_adam_agrees_with_torch():
    ours, theirs = WEIGHTS[:500].copy(), torch.tensor(WEIGHTS[:500])
    adam, reference = Adam(500), torch.optim.Adam([theirs], 0.01)
    for _ in range(30):
        gradient = RNG.normal(0, 1, 500).astype(np.float32)
        ours -= 0.01 * adam.direction(gradient)
        theirs.grad = torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_local_epochs_agree_with_torch_and_are_clipped_whole():
    settings = small_settings({"privacy.unit": "device", "training.local_epochs": 2})
    flat, orders = leaf(), Stream(bytes(32))
    adam = torch.optim.Adam([flat], settings.training.local_learning_rate)
    for _ in range(2):
        # Each epoch draws a key for each of its 1,024 places, of which 300 have a row.
        keys = np.frombuffer(orders.take(4 * 1024 + 1)[: 4 * 300], "<u4")
        for batch in np.split(np.argsort(keys), [128, 256]):
            adam.zero_grad()
            torch_losses(flat, batch, 0).mean().backward()
            adam.step()
    step = flat.detach().numpy() - WEIGHTS
    job = TrainingJob(Network(WIDTHS), MODEL, our_loss(0.0), None, 0.01)
    update = privacy_unit(settings).train(job, EXAMPLES, Stream(bytes(32))).update
    assert np.linalg.norm(update) == pytest.approx(0.01)
    assert np.linalg.norm(update - 0.01 * step / np.linalg.norm(step)) < 1e-4


def test_the_focal_loss_by_hand():
    # γ = 2 / (1 + 0.5·2) = 1; p = 3/4 for a thief, 1/4 for an honest household.
    gamma = effective_gamma(TheftSettings(loss="focal", focal_gamma=2.0, focal_decay=0.5), 2.0)
    losses, _ = focal_loss(np.log(np.float32([[1, 3], [1, 3]])), np.float32([1, 0]), CLASS_WEIGHTS, gamma)
    assert losses.tolist() == pytest.approx([0.25 * np.log(4 / 3), 0.3 * 0.75 * np.log(4)])


def test_a_certain_prediction_has_a_finite_focal_gradient():
    _, gradient = focal_loss(np.float32([[0, 900], [0, 900]]), np.float32([1, 0]), CLASS_WEIGHTS, 0.2)
    np.testing.assert_allclose(gradient, [[0, 0], [-0.3, 0.3]], atol=1e-6)


def test_the_first_network_is_linear_and_follows_its_seed():
    weights, (one, other) = first_weights(WIDTHS, 3), RNG.normal(size=(2, 9, 137)).astype(np.float32)
    outputs = functools.partial(Network(WIDTHS).outputs, weights)
    np.testing.assert_allclose(outputs(one - other), outputs(one) - outputs(other), atol=1e-6)
    assert np.abs(outputs(one)).max() > 0.01
    assert np.array_equal(weights, first_weights(WIDTHS, 3))
    assert not np.array_equal(weights, first_weights(WIDTHS, 4))
