"""How much it flatters the car-or-bike classical models when copies may lie in two splits.

It cross-validates on the training and validation photos, and never sees the test split.

    python benchmarks/copies.py DATA
"""

import sys
import tempfile

import numpy as np
from common import split_of, store
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.svm import SVC

from imgcls.data.decode import Preprocessing
from imgcls.data.split import Shares

with tempfile.TemporaryDirectory() as scratch:
    split = split_of(sys.argv[1], scratch, 0, Shares(0.2, 0.2))
rows = np.r_[split.rows("train"), split.rows("val")]
pixels = [Preprocessing(64, grey=True).read(split.photos[row].path).ravel() for row in rows]
x, y = PCA(50, random_state=0).fit_transform(np.float32(pixels)), split.labels[rows]
for name, model in {"svm": SVC(), "forest": RandomForestClassifier(50, random_state=0)}.items():
    accuracy = {}
    for kind, folds in {"copies_together": GroupKFold, "random": KFold}.items():
        parts = [folds(4, shuffle=True, random_state=seed) for seed in range(3)]
        groups = split.units[rows] if folds is GroupKFold else None
        scores = [cross_val_score(model, x, y, groups=groups, cv=part) for part in parts]
        accuracy[kind] = round(float(np.mean(scores)), 4)
    store("copies", name, accuracy)
