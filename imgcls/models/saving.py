"""Saving and loading models. No file holds a pickle, so loading runs nothing from the model."""

import numpy as np
import safetensors.numpy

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
from imgcls.models.fitted import FittedEstimator, Projection
from imgcls.models.model import Model
from imgcls.models.skops_files import arrays_in

EXTRA = "extra."
FITTED = "estimator."


def save_model(model: Model, folder: str) -> int:
    """Returns the size in bytes."""
    extras, files = {"familiar": model.familiar}, {}
    if fitted := model.estimator:
        extras |= vars(fitted.projection) | {FITTED + k: v for k, v in fitted.arrays.items()}
    arrays = {**model.weights, **{EXTRA + k: v for k, v in extras.items() if v is not None}}
    files[WEIGHTS] = safetensors.numpy.save(
        {k: np.asarray(v, order="C") for k, v in arrays.items()}
    )
    if model.seen:
        files[SEEN] = model.seen.to_bytes()
    normalisation: dict[str, object] = {
        name: model.weights[f"trunk.{name}"].ravel().tolist() for name in ("mean", "std")
    }
    normalisation["standardise"] = model.card.architecture.standardise
    write_model_files(folder, model.card.to_json(normalisation), files)
    return sum(map(len, files.values()))


def load_model(location: str) -> Model:
    folder = find_model(location)
    read_card(folder)  # a newer format may name other files, so that is said first
    fields, files = read_model_files(folder)
    card, weights = Card.from_json(fields, folder), safetensors.numpy.load(files[WEIGHTS])
    names = [name for name in weights if name.startswith(EXTRA)]
    extras = {name.removeprefix(EXTRA): weights.pop(name) for name in names}
    try:
        estimator = _load_estimator(card, extras, files.get(ESTIMATOR)) if card.estimator else None
        seen = Seen.from_bytes(files[SEEN]) if SEEN in files else None
        model = Model(card, weights, estimator, extras.get("familiar"), seen)
        blank = np.zeros((1, *card.architecture.preprocessing.shape), np.uint8)
        outputs = model.through(model.quickest, blank).logits.shape[1]
    except ImgclsError:
        raise
    except Exception as error:
        raise damaged(folder, describe(error)) from None
    if outputs != len(card.classes):
        raise damaged(folder, f"it has {outputs} outputs and {len(card.classes)} classes")
    return model


def _load_estimator(card: Card, extras: dict, skops: bytes | None) -> FittedEstimator:
    assert card.estimator
    arrays = {k.removeprefix(FITTED): v for k, v in extras.items() if k.startswith(FITTED)}
    if skops:
        arrays = arrays_in(skops, card.estimator["family"], extras.get("support"))
    projection = Projection(extras["mean"], extras["scale"], extras.get("components"))
    return FittedEstimator(projection, card.estimator, arrays, len(card.classes))
