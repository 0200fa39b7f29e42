"""Predicting from files, in whole processes: beside the expert's script, and beside fastai.

python benchmarks/prediction.py MODEL DATA

MODEL is a DINOv2-S model of DATA's classes.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, IMGCLS, peer_python, store, timed

import imgcls
from imgcls.data.manifest import read_manifest

EXPERT, REPEATS, FITTED_ON = [sys.executable, HERE / "peers" / "expert_peer.py"], 3, 64


def in_fp32(model: str, paths: list[str]) -> list[str]:
    loaded = imgcls.load(model)
    card, batches = loaded.card, np.array_split(paths, len(paths) // 64 + 1)
    pixels = (
        np.stack([card.architecture.preprocessing.read(p) for p in batch]) for batch in batches
    )
    logits = np.concatenate([loaded.model.outputs(batch, exact=True).logits for batch in pixels])
    return [card.classes[index] for index in logits.argmax(axis=1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    model, data = vars(parser.parse_args()).values()
    photos, card = (
        pd.DataFrame(read_manifest(data).entries)[["path", "label"]],
        imgcls.load(model).card,
    )
    with tempfile.TemporaryDirectory() as scratch:
        few, every, theirs, out, rows = (
            f"{scratch}/{n}" for n in ("few.csv", "all.csv", "m", "out", "o.csv")
        )
        photos.to_csv(every, index=False)
        sample = photos.sample(FITTED_ON, random_state=0)  # its speed does not depend on its head
        sample.assign(split=["train", "test"] * (FITTED_ON // 2)).to_csv(few, index=False)
        timed([*EXPERT, "fit", few, theirs, out])
        ours = timed([*IMGCLS, "predict", model, data, "--out", rows], memory=True)
        expert = timed([*EXPERT, "predict", every, theirs, out])
        expert_alone = json.loads(Path(out).read_text())["predict_seconds"]
        backbone = card.architecture.backbone.name
        timed([peer_python("fastai"), HERE / "peers" / "fastai_predict.py", every, backbone, out])
        found = pd.read_csv(rows, dtype=str)
        result = {
            "photos": len(photos),
            "model": card.name,
            "blocks": card.architecture.blocks,
            "imgcls_seconds": ours.seconds,
            "imgcls_gb": ours.peak_gb,
            "expert_seconds": expert.seconds,
            "expert_seconds_after_loading": round(expert_alone, 2),
            "fastai_seconds_after_loading": round(float(Path(out).read_text()), 2),
            "one_photo_seconds": max(
                timed([*IMGCLS, "predict", model, photos.path[0]]).seconds for _ in range(REPEATS)
            ),
            "labels_as_in_fp32": round((found.label == in_fp32(model, list(found.path))).mean(), 4),
        }
    store("prediction", data.name, result)


if __name__ == "__main__":
    main()
