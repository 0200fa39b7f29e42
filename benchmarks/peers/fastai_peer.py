"""fastai's recommended recipe. Usage: fastai_peer.py SPLIT.csv OUT.json [SECONDS]

With SECONDS it starts as many epochs as fit in them. With a `labels` column it gives probabilities.
"""

import json
import math
import multiprocessing
import sys
import time

started = time.perf_counter()

import pandas as pd  # noqa: E402
from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, vision_learner  # noqa: E402

multiprocessing.set_start_method("fork")  # or each loader worker would run this file again

split = pd.read_csv(sys.argv[1], dtype=str, keep_default_na=False)
known, test = split[split.split != "test"].copy(), split[split.split == "test"]
known["is_valid"], has_several = known.split == "val", "labels" in split
loaders = ImageDataLoaders.from_df(
    known,
    path="/",
    fn_col="path",
    label_col="labels" if has_several else "label",
    label_delim="|" if has_several else None,
    valid_col="is_valid",
    item_tfms=Resize(224),
    batch_tfms=aug_transforms(),
)
learner = vision_learner(loaders, "resnet18.a1_in1k")
with learner.no_bar():
    # The two halves of `fine_tune`, so that the first can show what an epoch takes.
    before = time.perf_counter()
    learner.fit_one_cycle(1, slice(2e-3), pct_start=0.99)
    epoch, now = time.perf_counter() - before, time.perf_counter() - started
    epochs = max(1, math.ceil((float(sys.argv[3]) - now) / epoch)) if sys.argv[3:] else 5
    learner.unfreeze()
    learner.fit_one_cycle(epochs, slice(1e-5, 1e-3), pct_start=0.3, div=5)
    trained = time.perf_counter()
    probabilities, _ = learner.get_preds(dl=loaders.test_dl(test))
with open(sys.argv[2], "w") as out:
    labels = [loaders.vocab[index] for index in probabilities.argmax(1).tolist()]
    labels = probabilities.tolist() if has_several else labels
    json.dump({"labels": labels, "predict_seconds": time.perf_counter() - trained}, out)
