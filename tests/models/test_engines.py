"""The graph that ONNX Runtime runs, against timm's own modules."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import learnable_pixels, run, saved_model, texture, untrained_model
from hypothesis import given
from hypothesis import strategies as st
from onnx.numpy_helper import to_array

from imgcls.models import int8
from imgcls.models.architecture import Architecture, Backbone, Patches, dense
from imgcls.models.backbones import create_backbone
from imgcls.models.graph import Graph
from imgcls.models.network import Net, weights_of
from imgcls.models.onnx_engine import OnnxEngine
from imgcls.models.torch_engine import TorchEngine
from imgcls.models.transformers import transformer_of

TINY = Architecture(size=64, backbone=Backbone("test_vit", "mean_max"))
CASES = [
    TINY,
    replace(TINY, backbone=Backbone("test_vit")),
    replace(TINY, blocks=4, patches=Patches(members=3, width=8, strongest=6, background=1)),
    replace(TINY, size=32, patches=Patches(members=1, width=8, strongest=None)),
    *(
        Architecture(size=75, blocks=2, backbone=Backbone(name, "mean_max"))
        for name in (
            "vit_small_patch14_dinov2",
            "vit_small_patch14_reg4_dinov2",
            "vit_tiny_patch16_224",
        )
    ),
]


def shaken(architecture):
    """Untrained norms and layer scales would hide a mistake in them."""
    torch.manual_seed(0)
    weights, random = weights_of(Net(architecture, 3)), np.random.default_rng(0)
    for name, array in weights.items():
        if name.startswith("trunk.body") and (array.ndim == 1 or "token" in name):
            array += random.normal(0, 0.2, array.shape)
    return weights


@pytest.mark.parametrize("architecture", CASES)
def test_the_graph_gives_what_timm_gives(architecture):
    weights, (pixels, _) = shaken(architecture), learnable_pixels(architecture, 3)
    timm, exact = (
        TorchEngine(architecture, weights, None),
        OnnxEngine(architecture, weights, False, 2),
    )
    for found, expected in zip(
        [
            exact.run(pixels)[:2],
            *OnnxEngine(architecture, weights, False, 2, exits=True).exits(pixels),
        ],
        [timm.run(pixels)[:2], *timm.exits(pixels)],
        strict=True,
    ):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-4)
    if architecture.patches:
        np.testing.assert_allclose(exact.run(pixels).cells, timm.run(pixels).cells, atol=2e-4)
    rounded, expected = OnnxEngine(architecture, weights, True, 1).run(pixels), exact.run(pixels)
    assert 0 < (rounded.features - expected.features).std() < 0.05 * expected.features.std()


@pytest.mark.parametrize("size", ["tiny", "small", "base", "large"])
def test_the_table_of_shapes_is_timms(size):
    backbone = Backbone(f"vit_{size}_patch16_224")
    with torch.device("meta"):
        body = create_backbone(backbone, 224)
    shape = transformer_of(Architecture(size=224, backbone=backbone))
    assert (shape.width, shape.heads, shape.blocks) == (
        body.num_features,
        body.blocks[0].attn.num_heads,
        len(body.blocks),
    )
    assert not transformer_of(Architecture(size=224, backbone=backbone, layers=(dense(4),)))
    assert not transformer_of(
        Architecture(size=224, backbone=Backbone(f"vit_{size}_patch16_clip_224"))
    )


def test_int8_features_depend_on_the_photo_alone():
    """Not on the batch, the blocks after the exit, or whether training or `predict` asks."""
    weights, (pixels, _) = shaken(TINY), learnable_pixels(TINY, 3)
    (early, _), (late, _) = OnnxEngine(TINY, weights, True, 1, exits=True).exits(pixels)
    for features, blocks in ((early, 4), (late, None)):
        alone = OnnxEngine(replace(TINY, blocks=blocks), weights, True, 2).run(pixels[1:2])
        assert (alone.features == features[1:2]).all()


def test_evidence_is_grad_cam():
    weights, pixels = shaken(TINY), np.stack([np.asarray(texture(n, 64)) for n in range(3)])
    engines = OnnxEngine(TINY, weights, False, 1), TorchEngine(TINY, weights, None)
    found, expected = (engine.run(pixels, explain=True).heat for engine in engines)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@given(st.integers(0, 2**32 - 1), st.floats(-3, 3))
def test_no_two_products_can_overflow_16_bits(seed, shift):
    weight = np.random.default_rng(seed).normal(shift, 1, (16, 8)).astype(np.float32)
    graph = Graph("x", weight.T)
    result = int8.int8_dense(graph, "x", weight, np.zeros(8), np.zeros(16))
    levels, step, _ = map(to_array, graph.model({"y": result}).graph.initializer)
    rounded = levels.astype(int).reshape(8, 2, 8)
    assert (
        255 * rounded.clip(min=0).sum(axis=1).max()
        < 2**15
        > 255 * (-rounded).clip(min=0).sum(axis=1).max()
    )
    assert (abs(levels * step - weight) <= 0.501 * step).all()


def test_int8_is_right_on_this_processor_and_is_not_used_where_it_is_wrong(monkeypatch):
    monkeypatch.setattr(int8, "LEAST_GAIN", 0)
    assert int8.int8_pays.__wrapped__()
    right = int8.int8_dense
    monkeypatch.setattr(
        int8, "int8_dense", lambda graph, *more: graph("Mul", right(graph, *more), 0.6)
    )
    assert not int8.int8_pays.__wrapped__()


def test_close_calls_get_the_answer_of_fp32(monkeypatch):
    monkeypatch.setattr(int8, "int8_pays", lambda: True)
    pixels, model = learnable_pixels(TINY, 20)[0], untrained_model(TINY, close_call=0)
    exact, rounded = model.outputs(pixels, exact=True).logits, model.outputs(pixels).logits
    model.card = replace(model.card, close_call=float(np.median(model.margins(rounded))))
    is_close = (model.margins(rounded) < model.card.close_call)[:, None]
    assert (exact != rounded).all() and 0 < is_close.sum() < 20
    assert (model.outputs(pixels).logits == np.where(is_close, exact, rounded)).all()


def test_a_transformer_predicts_without_torch_and_reports_to_nobody(tmp_path):
    """ONNX Runtime's telemetry would leave its queue and a device's id in the home folder."""
    code = (
        "import imgcls.hardware, numpy, sys;"
        "imgcls.hardware.may_have_gpu = bool;"
        "(p,) = imgcls.load(sys.argv[1]).predict(numpy.zeros((9, 9), 'uint8'), explain=True);"
        "print(p.overlay.size, 'torch' in sys.modules)"
    )
    (home := tmp_path / "home").mkdir()
    model = saved_model(tmp_path / "m", architecture=CASES[2], close_call=0.1)
    done = run(code, model, program=["-c"], env={"HOME": str(home), "PATH": os.environ["PATH"]})
    assert done.stdout == "(9, 9) False\n" and not list(home.iterdir())
