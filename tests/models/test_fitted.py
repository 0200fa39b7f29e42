"""Estimators as arrays give scikit-learn's answers."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from imgcls.models.estimators import fit_estimator
from imgcls.models.fitted import ABSENT_LOGIT, VOTE_FLOOR, Projection

KERNELS = ("linear", "poly", "rbf")  # a sigmoid has no single solution
SETTINGS = [("knn", {"k": 3}), ("forest", {"trees": 5})]
SETTINGS += [("svm", {"kernel": kernel, "C": 10}) for kernel in KERNELS]


@given(st.sampled_from(SETTINGS), st.integers(2, 5), st.integers(0, 999))
def test_logits_are_scikit_learns_even_with_an_absent_class(setting, classes, seed):
    (family, params), random = setting, np.random.default_rng(seed)
    y = 1 + np.arange(60) % classes
    features = random.normal(y[:, None] / 2, size=(60, 6)).astype(np.float32)
    projection = Projection.fit(features, each_feature=False)
    fitted = fit_estimator(family, params, projection, features[:40], y[:40], classes + 1, seed)
    found, x = fitted.logits(features[40:]), projection(features)
    if family == "svm":
        svm = SVC(gamma=1, class_weight="balanced", **params).fit(x[:40], y[:40])
        margins = svm.decision_function(x[40:])
        expected = np.c_[-margins, margins] / 2 if classes == 2 else margins
    else:
        forest = RandomForestClassifier(5, class_weight="balanced", random_state=seed)
        model = (KNeighborsClassifier(3) if family == "knn" else forest).fit(x[:40], y[:40])
        expected = np.log(model.predict_proba(x[40:]) + VOTE_FLOOR)
    np.testing.assert_allclose(found[:, 1:], expected, atol=5e-3)
    assert (found[:, 0] == ABSENT_LOGIT).all()
