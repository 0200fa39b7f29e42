"""fastai's recommended recipe. Usage: fastai_peer.py SPLIT.csv OUT.json"""

import json
import sys
import time

import pandas as pd
from fastai.vision.all import ImageDataLoaders, Resize, aug_transforms, vision_learner

split = pd.read_csv(sys.argv[1], dtype=str)
known, test = split[split.split != "test"].copy(), split[split.split == "test"]
known["is_valid"] = known.split == "val"
loaders = ImageDataLoaders.from_df(
    known,
    path="/",
    fn_col="path",
    label_col="label",
    valid_col="is_valid",
    item_tfms=Resize(224),
    batch_tfms=aug_transforms(),
)
learner = vision_learner(loaders, "resnet18.a1_in1k")
with learner.no_bar():
    learner.fine_tune(5)
    trained = time.perf_counter()
    probabilities, _ = learner.get_preds(dl=loaders.test_dl(test))
with open(sys.argv[2], "w") as out:
    labels = [loaders.vocab[index] for index in probabilities.argmax(1).tolist()]
    json.dump({"labels": labels, "predict_seconds": time.perf_counter() - trained}, out)
