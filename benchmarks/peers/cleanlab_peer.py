"""cleanlab's recommended recipe. Usage: cleanlab_peer.py FEATURES.npz RANKING.npy"""

import sys

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

given = np.load(sys.argv[1])
model = make_pipeline(StandardScaler(), Normalizer(), LogisticRegression(max_iter=1000))
held_out = cross_val_predict(model, given["x"], given["y"], cv=5, method="predict_proba")
np.save(sys.argv[2], np.argsort(get_label_quality_scores(given["y"], held_out)))
