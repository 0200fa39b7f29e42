"""An expert's own script: frozen DINOv2-S and logistic regression.

expert_peer.py fit SPLIT.csv MODEL OUT.json
expert_peer.py predict PHOTOS.csv MODEL OUT.json

With a `labels` column in place of `label`, it fits one against the rest and gives probabilities.
"""

import csv
import json
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

SIZE, BATCH = 224, 16
action, listing, saved, out = sys.argv[1:]
net = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=SIZE).eval()
mean, std = (255 * torch.tensor(net.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
has_bf16 = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def load(paths):
    images = (Image.open(path).convert("RGB").resize((SIZE, SIZE), Image.BICUBIC) for path in paths)
    return torch.from_numpy(np.stack(list(images))).permute(0, 3, 1, 2)


def embed(rows):
    paths, features = [row["path"] for row in rows], []
    batches = (paths[start : start + BATCH] for start in range(0, len(paths), BATCH))
    with ThreadPoolExecutor() as pool, torch.inference_mode():
        for batch in pool.map(load, batches):
            with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16):
                tokens = net.forward_features((batch - mean) / std).float()
            features.append(torch.cat([tokens[:, 0], tokens[:, 1:].amax(1)], 1))
    return torch.cat(features).numpy()


with open(listing, newline="", encoding="utf-8") as file:
    rows = list(csv.DictReader(file))
if action == "fit":
    known = [row for row in rows if row["split"] != "test"]
    rows = [row for row in rows if row["split"] == "test"]
    linear = LogisticRegression(alpha=100, class_weight="balanced", max_iter=1000)
    if "labels" in known[0]:
        sets = (filter(None, row["labels"].split("|")) for row in known)
        linear, truth = OneVsRestClassifier(linear), MultiLabelBinarizer().fit_transform(sets)
    else:
        truth = [row["label"] for row in known]
    model = make_pipeline(StandardScaler(), linear).fit(embed(known), truth)
    Path(saved).write_bytes(pickle.dumps(model))
else:
    model = pickle.loads(Path(saved).read_bytes())
started = time.perf_counter()
labels = (model.predict_proba if "labels" in rows[0] else model.predict)(embed(rows)).tolist()
seconds = time.perf_counter() - started
Path(out).write_text(json.dumps({"labels": labels, "predict_seconds": seconds}))
