"""Generated photos, tiny models and ways to run the commands."""

import contextlib
import csv
import io
import os
import secrets
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from imgcls.cli import app
from imgcls.models.architecture import (
    FLATTEN,
    GLOBAL_AVERAGE,
    MAX_POOL,
    Architecture,
    Backbone,
    Patches,
    conv,
    dense,
)
from imgcls.models.card import Card
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.model import Model
from imgcls.models.network import Net, weights_of
from imgcls.models.saving import save_model
from imgcls.study import Setting
from imgcls.targets import targets_for
from imgcls.training.batches import ResidentBatches
from imgcls.training.task import Task
from imgcls.training.team import Team
from imgcls.trials import TrialStore

ROOT = Path(__file__).parents[1]
REAL_DATA = Path(os.environ.get("IMGCLS_TEST_DATA", ROOT.parent / "shared" / "data"))
TINY = Architecture(size=16, layers=(conv(8), MAX_POOL, FLATTEN, dense(16)))
AWKWARD_CLASSES = ["007", "<img src=x onerror=alert(1)>", "=1+1", "NA", "größe $x$"]
RAY = ("-m", "imgcls.runtime.private")
NUMBER_FORMATS = {"fp32": torch.float32, "bf16": torch.bfloat16}
CPU = Team(torch.device("cpu"))

needs_real_data = pytest.mark.skipif(
    not REAL_DATA.is_dir(), reason="the real image sets are absent: set IMGCLS_TEST_DATA"
)


def picture(seed, kind=0, size=(48, 48)):
    """Texture that is unique to the seed, in a tint that depends on the kind."""
    noise = np.random.default_rng([seed, kind]).normal(0, 22, (12, 12, 3))
    tint = 90 + 70 * np.array([(kind + 1) >> bit & 1 for bit in range(3)])
    small = Image.fromarray((tint + noise).clip(0, 255).astype(np.uint8))
    return small.resize(size, Image.Resampling.BICUBIC)


def texture(seed, side=160):
    """Like concrete: all are of one kind, and no two are alike in detail."""
    random = np.random.default_rng(seed)
    layers = (Image.fromarray(random.integers(256, size=(n, n), dtype=np.uint8)) for n in (5, 40))
    sized = (layer.resize((side, side), Image.Resampling.BICUBIC) for layer in layers)
    return Image.blend(*sized, 0.4).convert("RGB")


def shot(image, seed):
    """Tilted, cropped, exposed otherwise, and perhaps flipped or turned."""
    random, side = np.random.default_rng(seed), image.width
    left, top, right, bottom = random.uniform(0.03, 0.1, 4) * side
    image = image.rotate(random.uniform(-5, 5), Image.Resampling.BILINEAR)
    image = image.resize(image.size, box=(left, top, side - right, side - bottom))
    gain = random.uniform(0.6, 1.2)
    return image.point(lambda level: level * gain).transpose(int(random.integers(7)))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def make_folders(root, classes=("a", "b"), count=10, first=0):
    for kind, name in enumerate(classes):
        for number in range(first, first + count):
            save(picture(number, kind), root / name / f"p{number}.png")
    return root


def learnable_pixels(architecture, count, classes=2, first=0):
    labels = np.arange(count) % classes
    resize = architecture.preprocessing.resize
    return np.stack([resize(picture(first + i, label)) for i, label in enumerate(labels)]), labels


def numbered(classes, multi_label=False):
    return targets_for([*map(str, range(classes))], [0.5] * classes if multi_label else None)


def make_task(network, folder, count=24, team=CPU, **fields):
    train, labels = learnable_pixels(network.architecture, count)
    val, val_labels = learnable_pixels(network.architecture, 7, first=1000)
    store = TrialStore(str(folder), network.name)
    task = Task(
        network=network,
        targets=numbered(2),
        train_labels=labels,
        val_labels=val_labels,
        val_parts=np.arange(7) % 4,
        store=store,
        **fields,
    )
    tensors = (torch.tensor(array, device=team.device) for array in (train[None], labels, val))
    return task, ResidentBatches(team, *tensors, network.augmentation)


def setting(**fields):
    return Setting(**{"lr": 3e-3, "epochs": 4, "batch_size": 8} | fields)


def untrained_model(architecture=TINY, classes=("a", "b"), **fields):
    torch.manual_seed(0)
    fields = {"photo_size": [48, 48], "class_counts": [1] * len(classes)} | fields
    card = Card(name="tiny", classes=list(classes), architecture=architecture, **fields)
    return Model(card, weights_of(Net(architecture, len(classes))))


def red_detector(**fields):
    architecture = Architecture(size=16, layers=(conv(1, 1), GLOBAL_AVERAGE))
    model = untrained_model(architecture, ["clean", "red"], **fields)
    chosen = {
        "trunk.body.0.weight": [1, -1, 0],
        "trunk.body.0.bias": [0],
        WEIGHT: [0, 400],
        BIAS: [0, -4],
    }
    for name, values in chosen.items():
        model.weights[name].flat = values
    return model


def red_tracer(classes=("clean", "red"), background=0, strongest=6, **fields):
    """A patch head on 8×8 patches, whose blocks do nothing: any red in a patch lights it."""
    patches = Patches(members=1, width=1, strongest=strongest, background=background)
    architecture = Architecture(size=128, backbone=Backbone("test_vit"), blocks=1, patches=patches)
    model = untrained_model(architecture, classes, **{"photo_size": [128, 128]} | fields)
    weights = model.weights
    for name, array in weights.items():
        if name not in ("trunk.mean", "trunk.std") and "gain" not in name:
            array[:] = name.endswith("norm.weight")
    weights["trunk.body.patch_embed.proj.weight"][0, :2] = [[[0.02]], [[-0.02]]]
    weights["trunk.body.patch_embed.proj.bias"][1:3] = 0.2, -0.2
    weights["patches.first"][0, 0], weights["patches.last"][0, 0, 1] = 1, 1.8
    weights["patches.last_bias"][0, 1] = -7
    return model


def saved_model(folder, **fields):
    save_model(untrained_model(**fields), str(folder))
    return folder


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def command(*arguments, program=("-m", "imgcls")):
    return [sys.executable, *map(str, program), *map(str, arguments)]


def run(*arguments, program=("-m", "imgcls"), succeeds=True, **options):
    done = subprocess.run(
        command(*arguments, program=program), capture_output=True, text=True, timeout=600, **options
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
    return done


def in_process(*arguments):
    """What a command prints, without the seconds that a new process takes to import torch."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, arguments)), exit_on_error=False)
    return printed.getvalue()


@contextlib.contextmanager
def started_head(*options, **environment):
    """`ray start --head` on loopback. Its `ray stop` ends every Ray on this machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("RAY_API_SERVER_ADDRESS", "http://127.0.0.1:8265")
        start = command("start", "--head", "--node-ip-address", "127.0.0.1", *options, program=RAY)
        try:
            subprocess.run(start, env=os.environ | environment, check=True)
            yield
        finally:
            run("stop", "--force", program=RAY)
