import numpy as np
import pytest
from helpers import numbered
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta
from sklearn import metrics as reference
from sklearn.utils.class_weight import compute_class_weight

from imgcls import ImgclsError
from imgcls.evaluation import recall
from imgcls.targets import metrics


@pytest.mark.filterwarnings("ignore")
@given(st.integers(2, 6), st.integers(1, 60), st.integers(0, 10**6))
def test_scores_match_scikit_learn(classes, count, seed):
    random = np.random.default_rng(seed)
    labels, p = random.integers(classes, size=count), random.dirichlet(np.ones(classes), count)
    macro = reference.precision_recall_fscore_support(
        labels, p.argmax(1), average="macro", labels=np.unique(labels)
    )
    assert numbered(classes).scores(labels, p) == pytest.approx(
        {
            "loss": reference.log_loss(labels, p, labels=range(classes)),
            "accuracy": reference.accuracy_score(labels, p.argmax(1)),
            **dict(zip(("macro_precision", "macro_recall", "macro_f1"), macro, strict=False)),
        }
    )
    matrix = reference.confusion_matrix(labels, p.argmax(1), labels=range(classes))
    assert np.array_equal(metrics.confusion_matrix(labels, p.argmax(1), classes), matrix)
    weights = compute_class_weight("balanced", classes=np.unique(labels), y=labels)
    assert metrics.balanced_weights(labels, classes)[np.unique(labels)] == pytest.approx(weights)


def test_temperature_is_recovered():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert numbered(4).calibration(3 * logits, labels).temperature == pytest.approx(3, rel=0.07)


@given(st.integers(59, 2000))
def test_allowed_misses_follow_the_clopper_pearson_bound(positives):
    misses = recall.allowed_misses("cracks", positives, 0.95)
    bounds = [beta.ppf(0.05, positives - m, m + 1) for m in (misses, misses + 1)]
    assert bounds[0] >= 0.95 > bounds[1]


def test_thresholds_reach_their_target():
    samples = np.random.default_rng(0).random((2000, 150))
    recalls = 1 - np.array([recall.recall_threshold("c", 0.9, s) for s in samples])
    assert 0.94 <= (recalls >= 0.9).mean() < 0.99


def test_too_few_positives_are_refused():
    with pytest.raises(ImgclsError, match="needs 59 validation photos"):
        recall.allowed_misses("cracks", 58, 0.95)


def test_equally_many_mistakes_are_ranked_by_loss():
    labels = np.repeat([0, 1], [297, 295])

    def score(wrong, confidence):
        predicted = labels ^ np.isin(np.arange(len(labels)), wrong)
        return numbered(2).scores(
            labels, np.where(np.eye(2)[predicted], confidence, 1 - confidence)
        )

    timid, sure = score([0, 1, 2, 300], 0.8), score([0, 1, 300, 301], 0.99)
    assert timid["macro_f1"] > sure["macro_f1"] and metrics.rank(sure) > metrics.rank(timid)
