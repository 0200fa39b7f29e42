import numpy as np
import pytest
from helpers import numbered
from scipy.stats import beta

from imgcls.evaluation.recall import recall_on_test


def scored(labels, predicted, units=None, classes=2):
    units = np.arange(len(labels)) if units is None else units
    return numbered(classes).scores_with_intervals(labels, np.eye(classes)[predicted], units)


def test_a_class_that_the_data_lacks_is_not_averaged():
    labels = np.repeat(np.arange(6), 20)
    strays_once, errs_often = labels.copy(), labels.copy()
    strays_once[0], errs_often[::20] = 6, (labels[::20] + 1) % 6
    better, worse = (
        numbered(7).scores(labels, np.eye(7)[p])["macro_f1"] for p in (strays_once, errs_often)
    )
    assert better > worse == pytest.approx(0.95)


@pytest.mark.parametrize(("groups", "wrong"), [(1000, 200), (20, 4), (20, 0), (2, 0), (480, 0)])
def test_groups_that_are_right_or_wrong_whole_give_the_exact_binomial_interval(groups, wrong):
    units = np.arange(groups).repeat(6)
    labels = units % 2
    found = scored(labels, labels ^ (units < wrong), units)["accuracy_interval"]
    right = groups - wrong
    exact = [beta.ppf(0.025, right, wrong + 1), beta.ppf(0.975, right + 1, wrong) if wrong else 1]
    assert found == pytest.approx(exact, abs=0.02)


def test_one_rare_photo_says_little_of_its_class():
    labels = np.repeat([0, 1], [479, 1])
    result = scored(labels, labels)
    assert result["macro_recall_interval"][0] == pytest.approx((1 + 0.025) / 2, abs=0.01)
    assert result["accuracy_interval"][0] > 0.99


def test_a_baseline_cannot_find_the_rare_class():
    labels = np.repeat([0, 1], [800, 4])
    low, high = scored(labels, np.zeros_like(labels))["macro_f1_interval"]
    assert 0.49 < low < high <= 0.5


def test_a_faultless_recall_counts_groups():
    everything = np.ones(100, bool)
    low, _ = recall_on_test(everything, everything, np.arange(100) % 4)["test_recall_interval"]
    assert low == pytest.approx(0.025 ** (1 / 4), abs=0.03)


def simulated(random, groups, shares, skill):
    """Groups of uneven size, each with its own mix of classes and its own difficulty."""
    units = np.arange(groups).repeat(1 + random.lognormal(1.5, 0.8, groups).astype(int))
    mix = random.dirichlet(5 * np.array(shares), groups).cumsum(axis=1)[units]
    labels = (random.random((len(units), 1)) > mix[:, :-1]).sum(axis=1)
    is_right = random.random(len(units)) < random.beta(6 * skill, 6 * (1 - skill), groups)[units]
    other = (labels + random.integers(1, len(shares), len(units))) % len(shares)
    return labels, np.where(is_right, labels, other), units


@pytest.mark.parametrize(
    ("groups", "shares", "skill"),
    [
        (8, (0.6, 0.4), 0.8),
        (40, (0.8, 0.17, 0.03), 0.9),
        (30, (0.5, 0.5), 0.98),
        (150, (0.1,) * 10, 0.7),
    ],
)
def test_intervals_cover_the_score_on_new_groups(groups, shares, skill):
    random, classes = np.random.default_rng(0), len(shares)
    labels, predicted, _ = simulated(random, 50_000, shares, skill)
    truth = numbered(classes).scores(labels, np.eye(classes)[predicted])["macro_f1"]
    results = [scored(*simulated(random, groups, shares, skill), classes) for _ in range(150)]
    low, high = np.array([result["macro_f1_interval"] for result in results]).T
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    spread = np.std([result["macro_f1"] for result in results])
    assert np.mean(high - low) < 1.5 * 2 * 1.96 * spread
