"""Several labels for a photo: scores against scikit-learn's, calibration and thresholds."""

import numpy as np
import pytest
import torch
from helpers import numbered
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as reference
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from imgcls.models.estimators import linear_path
from imgcls.targets import targets_for, targets_in

pytestmark = pytest.mark.filterwarnings("ignore")
cases = given(st.integers(2, 6), st.integers(1, 60), st.integers(0, 10**6))


def drawn(classes, count, seed):
    """With ties among the probabilities, and labels that no photo has."""
    random = np.random.default_rng(seed)
    labels = random.random((count, classes)) < random.random(classes) ** 2
    labels[0, 0] = True
    given = random.uniform(0.06, 0.94, labels.shape).round(random.integers(1, 4))
    return targets_for("abcdef"[:classes], random.random(classes).tolist()), labels, given


@cases
def test_scores_match_scikit_learn(classes, count, seed):
    targets, labels, given = drawn(classes, count, seed)
    answers, present = given >= targets.thresholds, np.flatnonzero(labels.any(axis=0))
    each = reference.precision_recall_fscore_support(labels, answers)
    precisions = [reference.average_precision_score(labels[:, n], given[:, n]) for n in present]
    assert targets.scores(labels, given) == pytest.approx(
        {
            "loss": reference.log_loss(labels.ravel(), given.ravel(), labels=[False, True]),
            "accuracy": reference.accuracy_score(labels, answers),
            "macro_precision": each[0][present].mean(),
            "macro_recall": each[1][present].mean(),
            "macro_f1": reference.f1_score(labels, answers, labels=present, average="macro"),
            "mean_average_precision": np.mean(precisions),
        }
    )
    found = targets.by_class(labels, given)
    np.testing.assert_allclose([found[n] for n in ("precision", "recall", "f1", "images")], each)
    np.testing.assert_allclose(found["average_precision"][present], precisions)


@cases
def test_weighted_average_precision_matches_scikit_learn(classes, count, seed):
    targets, labels, given = drawn(classes, count, seed)
    units, present = np.arange(count) // 3, np.flatnonzero(labels.any(axis=0))
    weights = np.random.default_rng(seed).exponential(size=(2, units.max() + 1))
    expected = [
        [
            reference.average_precision_score(labels[:, n], given[:, n], sample_weight=row[units])
            for n in present
        ]
        for row in weights
    ]
    assert targets.merits(labels, given, units, weights) == pytest.approx(np.mean(expected, axis=1))


@cases
def test_every_score_lies_in_its_interval(classes, count, seed):
    targets, labels, given = drawn(classes, count, seed)
    found = targets.scores_with_intervals(labels, given, np.arange(count) // 4)
    for name in targets.scores(labels, given).keys() - {"loss"}:
        low, high = found[f"{name}_interval"]
        assert 0 <= low <= found[name] <= high <= 1 + 1e-6


@given(st.lists(st.sets(st.sampled_from(["a", "b c", "d,e", "=f"])), min_size=1))
def test_labels_read_back_as_they_were_written(sets):
    texts = ["|".join(sorted(names)) for names in sets]
    targets = targets_in(texts, multi_label=True)
    assert list(map(targets.text, targets.encode(texts))) == texts


def simulated(random, groups, base, skill):
    """Groups of uneven size, each with its own labels and its own difficulty."""
    units = np.arange(groups).repeat(1 + random.lognormal(1.2, 0.8, groups).astype(int))
    shared, luck = random.normal(size=(2, groups, len(base)))[:, units]
    labels = random.random(shared.shape) < expit(np.array(base) + 1.5 * shared)
    odds = skill * (labels - 0.6) + 0.7 * luck + 0.7 * random.normal(size=labels.shape)
    return labels, expit(odds), units


@pytest.mark.parametrize(
    ("groups", "base", "skill"),
    [(15, (0, -1), 2), (60, (0, -2, -4), 2), (200, (-1, -2, -3, -3), 3)],
)
def test_intervals_cover_the_scores_on_new_groups(groups, base, skill):
    random, targets = np.random.default_rng(0), numbered(len(base), True)
    truth = targets.scores(*simulated(random, 30_000, base, skill)[:2])
    results = [
        targets.scores_with_intervals(*simulated(random, groups, base, skill)) for _ in range(120)
    ]
    for name in ("mean_average_precision", "macro_f1", "accuracy"):
        low, high = np.array([result[f"{name}_interval"] for result in results]).T
        assert ((low <= truth[name]) & (truth[name] <= high)).mean() >= 0.92
        assert np.mean(high - low) < 1.6 * 2 * 1.96 * np.std([result[name] for result in results])


def test_calibration_undoes_a_scale_and_each_labels_shift():
    random, targets = np.random.default_rng(0), numbered(3, True)
    odds = random.normal([0, -2, -4], 2, (20_000, 3))
    labels, logits = random.random(odds.shape) < expit(odds), 3 * odds + [1, 5, 9]
    logits[:50, 2] = -1e4  # from a fold that never saw the label
    found = targets.calibration(logits, labels)
    assert [found.temperature, *found.shifts] == pytest.approx([3, -1, -5, -9], abs=0.35)


def test_thresholds_come_near_each_labels_best_f1_on_new_photos():
    random, targets = np.random.default_rng(0), numbered(3, True)
    given = expit(random.normal([1, -2, -4], 1.5, (40_000, 3)))
    labels = random.random(given.shape) < given
    chosen = targets.deciding_on(labels[:2000], given[:2000])
    for n, found in enumerate(chosen.by_class(labels[2000:], given[2000:])["f1"]):
        precision, recall, _ = reference.precision_recall_curve(labels[2000:, n], given[2000:, n])
        assert found > np.nanmax(2 * precision * recall / (precision + recall)) - 0.02
    assert chosen.thresholds[2] < 0.3 < chosen.thresholds[0]


def test_a_label_with_no_photos_keeps_a_threshold_of_a_half():
    labels, given = np.array([[True, False], [False, False]]), np.array([[0.9, 0.1], [0.1, 0.2]])
    assert numbered(2, True).deciding_on(labels, given).thresholds[1] == 0.5


def test_the_linear_model_is_one_against_rest():
    random = np.random.default_rng(0)
    x = random.normal(0, 0.3, (300, 8)).astype(np.float32)
    labels = np.c_[x[:, :2] + random.normal(0, 0.2, (300, 2)) > [0, 0.4], np.zeros(300, bool)]
    ((_, weight, bias),) = linear_path([1], x, labels, numbered(3, True))
    expected = OneVsRestClassifier(LogisticRegression(class_weight="balanced")).fit(
        x, labels[:, :2]
    )
    logits = x @ weight.T + bias
    np.testing.assert_allclose(logits[:, :2], expected.decision_function(x), atol=0.02)
    assert (logits[:, 2] < -100).all()


def test_weights_give_a_labels_yes_and_no_equal_shares():
    targets, labels, given = drawn(3, 50, 5)
    weights = targets.weights(targets.balance(labels), labels)
    assert (weights * labels).sum(axis=0) == pytest.approx((weights * ~labels).sum(axis=0))
    losses = targets.losses(torch.tensor(given).logit(), torch.tensor(labels))
    assert float(losses.mean()) == pytest.approx(reference.log_loss(labels.ravel(), given.ravel()))
