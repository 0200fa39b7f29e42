import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
import scipy.special
from helpers import saved_model, untrained_model

import imgcls
from imgcls import ImgclsError, storage
from imgcls.models.architecture import Architecture, Backbone
from imgcls.models.backbones import fetch_weights
from imgcls.models.saving import save_model


def edit_card(folder, **fields):
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | fields))
    return card


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "weights.safetensors").write_bytes(b"half"), "damaged.*checksum"),
        (lambda f: (f / "weights.safetensors").unlink(), "damaged.*missing"),
        (lambda f: (f / "model.json").write_text("{"), "damaged"),
        (lambda f: edit_card(f, classes=["a", "b", "c"]), "damaged"),
        (lambda f: edit_card(f, format=3), "newer"),
        (lambda f: (f / "model.json").unlink(), "not a saved model"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    damage(saved_model(tmp_path))
    with pytest.raises(ImgclsError, match=message):
        imgcls.load(tmp_path)


@pytest.mark.parametrize("place", ["disk", "s3"])
@pytest.mark.parametrize("steps", range(3))
def test_a_model_that_is_being_replaced_always_loads(tmp_path, monkeypatch, request, place, steps):
    folder = (
        str(tmp_path) if place == "disk" else f"{request.getfixturevalue('s3_bucket')}/m{steps}"
    )
    save_model(untrained_model(classes="ab"), folder)
    allowed = iter(range(steps))

    def cut_off(action):
        def guarded(source, *arguments):
            is_a_step = ".partial" not in source
            if is_a_step and next(allowed, None) is None:
                raise KeyboardInterrupt
            action(source, *arguments)

        return guarded

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("write_bytes", "move"):
            patch.setattr(storage, name, cut_off(getattr(storage, name)))
        save_model(untrained_model(classes="xyz"), folder)
    assert imgcls.load(folder).classes == list("xyz" if steps == 2 else "ab")
    save_model(untrained_model(classes="ab"), folder)
    assert storage.list_names(folder) == ["model.json", "weights.safetensors"]


def test_a_model_cannot_name_outside_code(tmp_path):
    architecture = edit_card(saved_model(tmp_path))["architecture"]
    edit_card(tmp_path, architecture=architecture | {"backbone": {"name": f"local-dir:{tmp_path}"}})
    with pytest.raises(ImgclsError, match="not a timm model"):
        imgcls.load(tmp_path)


def test_missing_pretrained_weights_name_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ImgclsError, match="could not be loaded.*HF_HOME"):
        fetch_weights(Architecture(size=32, backbone=Backbone("resnet18.a1_in1k")), str(tmp_path))


def test_a_format_1_model_opens(tmp_path):
    """Written out in full, so that it stays what that release saved whatever the code becomes."""
    weight = np.random.default_rng(0).normal(size=(2, 48)).astype(np.float32)
    tensors = {
        "trunk.mean": np.zeros((3, 1, 1), np.float32),
        "trunk.std": np.ones((3, 1, 1), np.float32),
        "head.output.weight": weight,
        "head.output.bias": np.zeros(2, np.float32),
        "extra.familiar": np.zeros((1, 48), np.float32),
    }
    (tmp_path / "weights.safetensors").write_bytes(content := safetensors.numpy.save(tensors))
    layer = {"kind": "flatten", "width": 0, "kernel": 0, "padded": True, "rate": None}
    pixels = {"size": 4, "grey": False, "standardise": False}
    card = {
        "format": 1,
        "name": "old",
        "classes": ["a", "b"],
        "architecture": pixels | {"backbone": None, "layers": [layer]},
        "estimator": None,
        "photo_size": [4, 4],
        "class_counts": [3, 3],
        "temperature": 2.0,
        "unfamiliar_distance": 100.0,
        "recall": None,
        "scores": {},
        "files": {"weights.safetensors": hashlib.sha256(content).hexdigest()},
        "preprocessing": pixels | {"mean": [0, 0, 0], "std": [1, 1, 1]},
    }
    (tmp_path / "model.json").write_text(json.dumps(card))
    (found,) = imgcls.load(tmp_path).predict(np.full((4, 4, 3), 51, np.uint8))
    expected = scipy.special.softmax(weight.sum(axis=1) * 0.2 / 2)
    assert list(found.probabilities.values()) == pytest.approx(expected, abs=5e-3)
