import numpy as np
import pytest
from sklearn import metrics as sklearn

from wattveil_edge.learning.queries import NoisedSum
from wattveil_edge.tasks.theft import metrics, statistics

RNG = np.random.default_rng(0)


def sample(separation, rows=5000):
    labels = RNG.random(rows) < 0.085
    logits = RNG.normal(-1 + separation * labels, 0.6)
    edges = [-np.inf, *metrics.EDGES, np.inf]
    counts = [np.histogram(logits[labels == label], edges)[0].astype(float) for label in (0, 1)]
    return labels, logits, metrics.Counts(*counts)


def test_metrics_from_histograms_agree_with_scikit_learn():
    labels, logits, counts = sample(0.6, 100_000)
    edge = metrics.choose_edge(counts, None)
    ours, flags = metrics.measure(counts, edge), logits >= metrics.EDGES[edge]
    assert ours["auc"] == pytest.approx(sklearn.roc_auc_score(labels, logits), abs=0.004)
    assert ours["average_precision"] == pytest.approx(
        sklearn.average_precision_score(labels, logits), abs=0.01
    )
    assert ours["precision_top_5_percent"] == pytest.approx(
        labels[np.argsort(-logits)[:5000]].mean(), abs=0.015
    )
    assert ours["recall"] == pytest.approx(sklearn.recall_score(labels, flags))
    assert ours["accuracy"] == pytest.approx(sklearn.accuracy_score(labels, flags))
    assert ours["majority_accuracy"] == pytest.approx(1 - labels.mean())
    assert ours["macro_f1"] == pytest.approx(
        max(sklearn.f1_score(labels, logits >= other, average="macro") for other in metrics.EDGES)
    )


def test_a_wanted_share_of_alarms_sets_the_threshold():
    _, logits, counts = sample(0.6)
    assert (logits >= metrics.EDGES[metrics.choose_edge(counts, 0.02)]).mean() == pytest.approx(
        0.02, abs=0.01
    )


@pytest.mark.parametrize("separation", [0.0, 0.4, 1.5])
def test_the_noised_auc_is_nearly_unbiased_and_its_error_is_stated_truly(separation):
    labels, logits, counts = sample(separation)
    noised = [
        metrics.denoise(metrics.Counts(RNG.normal(counts.honest, 9), RNG.normal(counts.thieves, 9)), 9, 9)
        for _ in range(200)
    ]
    errors = np.array([metrics.measure(each, 12)["auc"] for each in noised]) - sklearn.roc_auc_score(
        labels, logits
    )
    assert abs(errors.mean()) < 0.02
    stated = metrics.noise_errors(noised[0], 12, 9, 9)["auc"]
    assert 0.5 < stated / np.sqrt(np.mean(errors**2)) < 2


def totals(features, labels, deviation):
    return {
        query.name: NoisedSum(RNG.normal(query.terms(features, labels).sum(axis=0), deviation), deviation)
        for query in statistics.queries(features.shape[1])
    }


def test_statistics_are_the_plain_ones_without_noise_and_sane_under_any():
    features, labels = (
        RNG.uniform(-0.2, 1, (1000, 5)).astype(np.float32),
        (np.arange(1000) < 200).astype(np.float32),
    )
    centre, scale = statistics.scaling(totals(features, labels, 0))
    np.testing.assert_allclose(centre, features.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(scale, np.hypot(features.std(axis=0), 0.15), atol=1e-5)
    assert statistics.thief_share(totals(features, labels, 0)) == pytest.approx(0.2)
    centre, scale = statistics.scaling(totals(features, labels, 1e6))
    assert (np.abs(centre) <= 1).all()
    assert ((scale >= 0.15) & (scale <= 1.1)).all()
