"""One contract for every architecture in the catalog and every estimator family."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import CPU, learnable_pixels, make_task, numbered, setting, untrained_model

import imgcls
from imgcls.data.cache import write_cached
from imgcls.features.encoder import Encoder
from imgcls.models.architecture import FLATTEN, Architecture, Backbone
from imgcls.models.catalog import ARCHITECTURES
from imgcls.models.estimators import fit_estimator, score_grid
from imgcls.models.fitted import Projection
from imgcls.models.network import Net, weights_of
from imgcls.models.saving import save_model
from imgcls.study import Network
from imgcls.training.loop import train
from imgcls.trials import Trial

NETWORKS = ARCHITECTURES | {
    "attention": Architecture(size=64, backbone=Backbone("test_vit", "mean_max"))
}
GRIDS = {
    "knn": {"k": (1, 5)},
    "forest": {"trees": (5, 20)},
    "svm": {"kernel": ("linear", "poly", "rbf", "sigmoid"), "C": (10,)},
}
PIXELS = Architecture(size=16, layers=(FLATTEN,))


def assert_reloads(model, pixels, folder):
    save_model(model, str(folder))
    found = [list(p.probabilities.values()) for p in imgcls.load(folder).predict(list(pixels))]
    np.testing.assert_allclose(found, model.probabilities(model.outputs(pixels)[1]), atol=1e-6)
    np.testing.assert_allclose(np.sum(found, axis=1), 1)
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".safetensors"}


@pytest.mark.parametrize("name", NETWORKS)
def test_network_fits_saves_and_reloads(name, tmp_path):
    architecture, pretrained = replace(NETWORKS[name], size=min(NETWORKS[name].size, 64)), None
    if architecture.backbone:
        pretrained = str(tmp_path / "backbone")
        write_cached(
            pretrained, safetensors.numpy.save(weights_of(Net(replace(architecture, layers=()), 0)))
        )
    chosen = setting(lr=1e-3, epochs=5, depth=0.25, dropout=0.1)
    network = Network(name=name, architecture=architecture, reference=chosen)
    task, batches = make_task(network, tmp_path, pretrained=pretrained)
    *_, (trial, _) = train(task, Trial(name, "t", asdict(chosen)), batches, CPU)
    assert trial.status == "complete"
    assert min(e["train_loss"] for e in trial.history[1:]) < trial.history[0]["train_loss"]

    model = untrained_model(architecture, temperature=1.5)
    model.weights = Encoder(architecture, task.store.weights("t"), trial.started).load()
    pixels, labels = learnable_pixels(architecture, 4)
    assert_reloads(model, pixels, tmp_path / "model")
    if architecture.has_feature_map:
        heat = model.outputs(pixels, explain=True).heat
        assert heat.ndim == 4 and len(heat) == 4 and heat.min() >= 0 and heat.max() <= 1


@pytest.mark.parametrize("components", [None, 5])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("family", GRIDS)
def test_estimator_fits_saves_and_reloads(family, classes, components, tmp_path):
    (pixels, y), (val, val_y) = (learnable_pixels(PIXELS, 30, classes, first) for first in (0, 99))
    model = replace(untrained_model(PIXELS, "abc"[:classes]), weights=weights_of(Net(PIXELS, 0)))
    x, val_x = model.outputs(pixels)[0], model.outputs(val)[0]
    projection = Projection.fit(x, each_feature=False).with_pca(x).sliced(components)
    grid = score_grid(
        family, GRIDS[family], projection(x), y, projection(val_x), numbered(classes), 0
    )
    for params, shared_fit in grid:
        model.estimator = fit_estimator(family, params, projection, x, y, classes, 0)
        np.testing.assert_allclose(model.estimator.logits(val_x), shared_fit, atol=1e-3)
        assert (shared_fit.argmax(1) == val_y).mean() > 0.8
    model.card = replace(model.card, estimator={"family": family, **params})
    assert_reloads(model, val, tmp_path)


@pytest.mark.parametrize("kernel", GRIDS["svm"]["kernel"])
def test_shared_kernels_match_scikit_learn(kernel):
    from sklearn.svm import SVC

    x = np.random.default_rng(0).normal(0, 0.3, (80, 10)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] ** 2 > 0.1).astype(int)
    ((_, logits),) = score_grid(
        "svm", {"kernel": [kernel], "C": [1]}, x[:60], y[:60], x[60:], numbered(2), 0
    )
    expected = SVC(kernel=kernel, gamma=1, class_weight="balanced").fit(x[:60], y[:60])
    np.testing.assert_allclose(2 * logits[:, 1], expected.decision_function(x[60:]), atol=5e-3)


@pytest.mark.parametrize(
    ("name", "trainable", "with_statistics"),
    [("bridge-cnn", 718_822, 720_806), ("mobilenetv2", 2_553_862, 2_588_486)],
)
def test_stated_parameter_counts(name, trainable, with_statistics):
    net = Net(ARCHITECTURES[name], classes=6)
    parameters = sum(p.numel() for p in net.parameters())
    statistics = sum(b.numel() for key, b in net.named_buffers() if "running" in key)
    assert (parameters, parameters + statistics) == (trainable, with_statistics)


def test_a_flat_image_standardises_without_nan():
    flat = torch.full((1, 50, 50, 3), 77, dtype=torch.uint8)
    assert Net(ARCHITECTURES["lenet"], 5)(flat).isfinite().all()
