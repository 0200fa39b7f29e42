import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import (
    AWKWARD_CLASSES,
    NUMBER_FORMATS,
    in_process,
    learnable_pixels,
    make_folders,
    saved_model,
    untrained_model,
)
from scipy.special import softmax

import imgcls
from imgcls import ImgclsError
from imgcls.inference import export
from imgcls.inference.classifier import Classifier
from imgcls.models import precision
from imgcls.models.architecture import Architecture, Backbone, Patches
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.engine import PARTNER
from imgcls.models.graph import onnx_runtime
from imgcls.models.model import Model

onnxruntime = onnx_runtime()
CASES = {
    name: replace(ARCHITECTURES[name], size=32) for name in ("lenet", "cnn-lstm", "mobilenetv2")
}
CASES["attention"] = Architecture(size=32, backbone=Backbone("test_vit", "mean_max"))
CASES["patches"] = replace(
    CASES["attention"], blocks=2, patches=Patches(members=2, width=4, strongest=3)
)


@pytest.mark.parametrize("name", CASES)
def test_one_file_gives_the_probabilities_of_predict(name, tmp_path, monkeypatch):
    model = untrained_model(CASES[name], AWKWARD_CLASSES, temperature=0.3)
    export.export_onnx(model, f"{tmp_path}/m.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == AWKWARD_CLASSES
    pixels, _ = learnable_pixels(CASES[name], 3)
    exported = session.run(None, {"pixels": pixels})[0]
    onnx.checker.check_model(tmp_path / "m.onnx")
    for dtype in NUMBER_FORMATS.values():
        monkeypatch.setattr(precision, "fast_dtype", lambda device, dtype=dtype: dtype)
        predicted = [list(p.probabilities.values()) for p in Classifier(model).predict(pixels)]
        np.testing.assert_allclose(exported, predicted, atol=1e-5)


def test_an_ensemble_is_one_file_too(tmp_path):
    first, second = (
        untrained_model(CASES["lenet"]),
        untrained_model(replace(CASES["lenet"], standardise=False)),
    )
    card = replace(
        first.card, architecture=replace(CASES["lenet"], partner=second.card.architecture)
    )
    both = Model(
        card, first.weights | {PARTNER + name: array for name, array in second.weights.items()}
    )
    pixels, _ = learnable_pixels(card.architecture, 3)
    expected = softmax(first.outputs(pixels).logits + second.outputs(pixels).logits, axis=1)
    export.export_onnx(both, f"{tmp_path}/m.onnx")
    found, maps = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"pixels": pixels})
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert (maps == found[..., None, None]).all()


@pytest.mark.parametrize("classes", [["a", "b", "c"], ["a", "ok", "c"]])
@pytest.mark.parametrize("partner", [None, CASES["patches"], CASES["attention"]])
def test_its_maps_are_those_of_explaining(classes, partner, tmp_path):
    model = untrained_model(replace(CASES["patches"], size=70), classes, temperature=0.05)
    if partner:
        second = untrained_model(partner := replace(partner, size=70, blocks=1), classes).weights
        card = replace(model.card, architecture=replace(model.card.architecture, partner=partner))
        model = Model(card, model.weights | {PARTNER + n: array for n, array in second.items()})
    export.export_onnx(model, f"{tmp_path}/m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    pixels, _ = learnable_pixels(model.card.architecture, 3)
    explained = Classifier(model).predict(pixels, explain=True)
    (maps,) = session.run(["maps"], {"pixels": pixels})
    np.testing.assert_allclose(maps, [list(p.maps.values()) for p in explained], atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["maps"]) == list(
        explained[0].maps
    )


@pytest.mark.parametrize("name", ["patches", "lenet"])
def test_int8_is_small_and_says_how_often_it_agrees(name, tmp_path):
    model = saved_model(tmp_path / "m", architecture=CASES[name])
    photos, file = make_folders(tmp_path / "photos"), tmp_path / "m.onnx"
    (photos / "broken.jpg").write_bytes(b"oops")
    said = in_process("export", model, "--onnx", file, "--int8", "--photos", photos)
    assert b"site-packages" not in file.read_bytes()
    assert file.stat().st_size < 0.8 * (model / "weights.safetensors").stat().st_size
    session, (pixels, _) = onnxruntime.InferenceSession(file), learnable_pixels(CASES[name], 3)
    same = sum(
        "ab"[
            session.run(None, {"pixels": CASES[name].preprocessing.read(p.path)[None]})[0].argmax()
        ]
        == p.label
        for p in imgcls.load(model).predict(photos)
        if p.label
    )
    assert f"on {same} of 20 photos" in said and same > 15
    together, alone = (session.run(None, {"pixels": some})[0] for some in (pixels, pixels[2:]))
    np.testing.assert_allclose(together[2:], alone, atol=1e-6)
    assert "--photos" in in_process("export", model, "--onnx", file, "--int8")


def test_a_file_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a: [run(*a)[0] + 0.01])
    with pytest.raises(ImgclsError, match="differs"):
        export.export_onnx(untrained_model(), f"{tmp_path}/m.onnx")
    assert not list(tmp_path.iterdir())


def test_estimators_are_refused(tmp_path):
    with pytest.raises(ImgclsError, match="scikit-learn"):
        export.export_onnx(untrained_model(estimator={"family": "knn"}), f"{tmp_path}/m.onnx")
