"""Saving and loading models. No file holds a pickle, so loading runs nothing from the model."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING

import safetensors.torch
import torch

from imgcls import storage
from imgcls.errors import ImgclsError, describe
from imgcls.models.card import Card, damaged, find_model, read_card
from imgcls.models.model import Model
from imgcls.models.network import Net, cpu_state

if TYPE_CHECKING:
    from imgcls.models.estimators import FittedEstimator

WEIGHTS = "weights.safetensors"
ESTIMATOR = "estimator.skops"
EXTRA = "extra."
TRUSTED_TYPES = ["sklearn.tree._tree.Tree"]


def save_model(model: Model, folder: str) -> int:
    """Returns the size in bytes. `model.json` comes last: its presence marks a whole model."""
    extras, files = {"familiar": model.familiar}, {}
    if fitted := model.estimator:
        import skops.io

        extras |= vars(fitted.projection) | {"support": fitted.support}
        files[ESTIMATOR] = skops.io.dumps(fitted.estimator)
    arrays = {EXTRA + k: torch.tensor(v).contiguous() for k, v in extras.items() if v is not None}
    files[WEIGHTS] = safetensors.torch.save(cpu_state(model.net) | arrays)
    for name, content in files.items():
        storage.write_bytes(f"{folder}/{name}", content)
    trunk = model.net.trunk
    normalisation = {
        "mean": trunk.mean.flatten().tolist(),
        "std": trunk.std.flatten().tolist(),
        "standardise": trunk.architecture.standardise,
    }
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    replace(model.card, files=digests).write(folder, normalisation)
    return sum(map(len, files.values()))


def load_model(location: str) -> Model:
    folder = find_model(location)
    card = read_card(folder)
    state = safetensors.torch.load(_verified(folder, card, WEIGHTS))
    names = [name for name in state if name.startswith(EXTRA)]
    extras = {name.removeprefix(EXTRA): state.pop(name).numpy() for name in names}
    try:
        net = Net(card.architecture, 0 if card.estimator else len(card.classes))
        net.load_state_dict(state)
        estimator = _load_estimator(folder, card, extras) if card.estimator else None
    except ImgclsError:
        raise
    except Exception as error:
        raise damaged(folder, describe(error)) from None
    return Model(card, net.eval(), estimator, extras.get("familiar"))


def _load_estimator(folder: str, card: Card, extras: dict) -> "FittedEstimator":
    import skops.io

    from imgcls.models.estimators import FittedEstimator, Projection

    assert card.estimator
    estimator = skops.io.loads(_verified(folder, card, ESTIMATOR), trusted=TRUSTED_TYPES)
    return FittedEstimator(
        Projection(extras["mean"], extras["scale"], extras.get("components")),
        estimator,
        len(card.classes),
        card.estimator.get("kernel"),
        extras.get("support"),
    )


def _verified(folder: str, card: Card, name: str) -> bytes:
    if not storage.is_file(f"{folder}/{name}"):
        raise damaged(folder, f"{name} is missing")
    content = storage.read_bytes(f"{folder}/{name}")
    if hashlib.sha256(content).hexdigest() != card.files.get(name):
        raise damaged(folder, f"{name} does not match its checksum")
    return content
