"""AutoGluon's medium-quality preset. Usage: autogluon_peer.py SPLIT.csv OUT.json"""

import json
import sys
import tempfile
import time

import pandas as pd
from autogluon.multimodal import MultiModalPredictor

split = pd.read_csv(sys.argv[1], dtype=str)
train, val, test = (split[split.split == s][["path", "label"]] for s in ("train", "val", "test"))
with tempfile.TemporaryDirectory() as folder:
    predictor = MultiModalPredictor(
        label="label", path=f"{folder}/model", presets="medium_quality", enable_progress_bar=False
    )
    predictor.fit(train, tuning_data=val, time_limit=600)
    trained = time.perf_counter()
    labels = predictor.predict(test[["path"]]).tolist()
with open(sys.argv[2], "w") as out:
    json.dump({"labels": labels, "predict_seconds": time.perf_counter() - trained}, out)
