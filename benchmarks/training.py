"""Training speed of the bridge CNN: through Ray, in a bare loop, and in Keras.

python benchmarks/training.py DATA
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import HERE, peer_python, store, timed

from imgcls.data.augment import augment
from imgcls.data.manifest import read_manifest
from imgcls.hardware import keep_freed_memory
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.network import Net
from imgcls.models.precision import fast_dtype
from imgcls.study import Augmentation
from imgcls.trials import TrialStore

AUGMENTATION = Augmentation(flip=True, rotation=15, zoom=0.1, shift=0.05, brightness=0.1)
BATCH = 32


def through_ray(data: Path, scratch: str, epochs: int, job: str = "cnn") -> float:
    """The last epoch's speed: the first pays for warming up."""
    options = [
        "--models",
        job,
        "--trials",
        1,
        "--epochs",
        epochs,
        "--budget",
        "none",
        "--groups",
        "none",
    ]
    script = HERE.parent / "jobs" / "tune_bridge.py"
    timed([sys.executable, script, "--data", data, "--results", scratch, "--name", job, *options])
    return TrialStore(f"{scratch}/{job}", job).read_all()[0].history[-1]["images_per_second"]


def bare_loop(photos: pd.DataFrame) -> float:
    keep_freed_memory()
    architecture = ARCHITECTURES["bridge-cnn"]
    pixels = torch.tensor(np.stack([architecture.preprocessing.read(p) for p in photos.path]))
    labels = torch.tensor(pd.factorize(photos.label)[0])
    net = Net(architecture, int(labels.max()) + 1, dropout=0.25)
    optimiser = torch.optim.Adam(net.parameters(), fused=True)
    for step, rows in enumerate(torch.randperm(len(labels)).split(BATCH)):
        if step == 2:
            started = time.perf_counter()
        optimiser.zero_grad()
        logits = net(augment(pixels[rows], AUGMENTATION, step))
        torch.nn.functional.cross_entropy(logits, labels[rows]).backward()
        optimiser.step()
    return (len(labels) - 2 * BATCH) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=int, default=8 * BATCH)
    arguments = parser.parse_args()
    photos = pd.DataFrame(read_manifest(arguments.data).entries).sample(
        arguments.photos, random_state=0
    )
    with tempfile.TemporaryDirectory() as scratch:
        photos[["path", "label"]].to_csv(listing := Path(scratch, "photos.csv"), index=False)
        timed([peer_python("keras"), HERE / "peers" / "keras_peer.py", listing, f"{scratch}/keras"])
        speeds = {
            "keras": float(Path(scratch, "keras").read_text()),
            "ray": through_ray(listing, scratch, epochs=2),
            "bare": bare_loop(photos),
        }
    rounded = {name: round(value, 1) for name, value in speeds.items()}
    store("training", str(fast_dtype("cpu")).removeprefix("torch."), rounded)


if __name__ == "__main__":
    main()
