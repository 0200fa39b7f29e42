"""Predicting from files, beside fastai with the same backbone; and the wait for one photo.

python benchmarks/prediction.py DATA
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, IMGCLS, peer_python, store, timed

import imgcls
from imgcls.data.manifest import read_manifest
from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.backbones import fetch_weights
from imgcls.models.card import Card
from imgcls.models.model import Model
from imgcls.models.network import Net
from imgcls.models.saving import save_model

EVERY = {  # the slowest sees every fourth photo
    "mobilenetv3_large_100.ra_in1k": 1,
    "resnet18.a1_in1k": 1,
    "vit_small_patch14_dinov2.lvd142m": 4,
}
REPEATS = 3


def save_untrained(name: str, classes: list[str], folder: str) -> None:
    """Speed does not depend on the head's weights, so neither side trains."""
    architecture = Architecture(size=224, backbone=Backbone(name, "mean_max"))
    net = Net(architecture, len(classes))
    net.trunk.load_pretrained(fetch_weights(architecture, f"{folder}-cache"))
    card = Card(
        name=name,
        classes=classes,
        architecture=architecture,
        photo_size=[224, 224],
        unfamiliar_distance=1,
    )
    save_model(Model(card, net, familiar=np.zeros((256, *net.trunk.shape), np.float32)), folder)


def one_photo(model: str, photo: str) -> dict[str, float]:
    """In turn, so that both meet the same changes in the machine's speed."""
    commands = {
        "one_photo_seconds": [*IMGCLS, "predict", model, photo],
        "import_seconds": [sys.executable, "-c", "import torch, timm"],
    }
    rounds = [{name: timed(c).seconds for name, c in commands.items()} for _ in range(REPEATS)]
    return {name: min(times[name] for times in rounds) for name in commands}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    for name, step in EVERY.items():
        photos = pd.DataFrame(read_manifest(data).entries[::step])[["path", "label"]]
        with tempfile.TemporaryDirectory() as scratch:
            listing, model, out = (f"{scratch}/{file}" for file in ("photos.csv", "model", "o.csv"))
            photos.to_csv(listing, index=False)
            save_untrained(name, sorted(set(photos.label)), model)
            timed([peer_python("fastai"), HERE / "peers" / "fastai_predict.py", listing, name, out])
            theirs, classifier = float(Path(out).read_text()), imgcls.load(model)
            started = time.perf_counter()
            classifier.predict(photos.path)
            ours = time.perf_counter() - started
            result = {
                "fastai_per_second": round(len(photos) / theirs, 1),
                "imgcls_per_second": round(len(photos) / ours, 1),
            } | one_photo(model, photos.path[0])
        store("prediction", name, result)


if __name__ == "__main__":
    main()
