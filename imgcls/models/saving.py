"""Saving and loading models. No file holds a pickle, so loading runs nothing from the model."""

from typing import TYPE_CHECKING

import safetensors.torch
import torch

from imgcls.data.seen import Seen
from imgcls.errors import ImgclsError, describe
from imgcls.models.card import Card, read_card
from imgcls.models.files import (
    ESTIMATOR,
    SEEN,
    WEIGHTS,
    damaged,
    find_model,
    read_model_files,
    write_model_files,
)
from imgcls.models.model import Model
from imgcls.models.network import Net, cpu_state

if TYPE_CHECKING:
    from imgcls.models.estimators import FittedEstimator

EXTRA = "extra."
TRUSTED_TYPES = ["sklearn.tree._tree.Tree"]


def save_model(model: Model, folder: str) -> int:
    """Returns the size in bytes."""
    extras, files = {"familiar": model.familiar}, {}
    if fitted := model.estimator:
        import skops.io

        extras |= vars(fitted.projection) | {"support": fitted.support}
        files[ESTIMATOR] = skops.io.dumps(fitted.estimator)
    arrays = {EXTRA + k: torch.tensor(v).contiguous() for k, v in extras.items() if v is not None}
    files[WEIGHTS] = safetensors.torch.save(cpu_state(model.net) | arrays)
    if model.seen:
        files[SEEN] = model.seen.to_bytes()
    trunk = model.net.trunk
    normalisation = {
        "mean": trunk.mean.flatten().tolist(),
        "std": trunk.std.flatten().tolist(),
        "standardise": trunk.architecture.standardise,
    }
    write_model_files(folder, model.card.to_json(normalisation), files)
    return sum(map(len, files.values()))


def load_model(location: str) -> Model:
    folder = find_model(location)
    read_card(folder)  # a newer format may name other files, so that is said first
    fields, files = read_model_files(folder)
    card, state = Card.from_json(fields, folder), safetensors.torch.load(files[WEIGHTS])
    names = [name for name in state if name.startswith(EXTRA)]
    extras = {name.removeprefix(EXTRA): state.pop(name).numpy() for name in names}
    try:
        with torch.random.fork_rng(devices=[]):  # the caller's random state is not ours to use
            net = Net(card.architecture, 0 if card.estimator else len(card.classes))
        net.load_state_dict(state)
        estimator = _load_estimator(files[ESTIMATOR], card, extras) if card.estimator else None
        seen = Seen.from_bytes(files[SEEN]) if SEEN in files else None
    except ImgclsError:
        raise
    except Exception as error:
        raise damaged(folder, describe(error)) from None
    return Model(card, net.eval(), estimator, extras.get("familiar"), seen)


def _load_estimator(content: bytes, card: Card, extras: dict) -> "FittedEstimator":
    import skops.io

    from imgcls.models.estimators import FittedEstimator, Projection

    assert card.estimator
    estimator = skops.io.loads(content, trusted=TRUSTED_TYPES)
    return FittedEstimator(
        Projection(extras["mean"], extras["scale"], extras.get("components")),
        estimator,
        len(card.classes),
        card.estimator.get("kernel"),
        extras.get("support"),
    )
