"""A plain vision transformer and its heads as an ONNX graph, in fp32 or with int8 dense layers.

Written from the weights in a tenth of a second, where exporting from torch takes seconds.
"""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto
from PIL import Image

from imgcls.models.architecture import Architecture, Patches
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.graph import Graph
from imgcls.models.int8 import int8_dense
from imgcls.models.transformers import transformer_of, with_earlier_exits
from imgcls.targets.maps import cell_shift

BODY, EPSILON = "trunk.body.", 1e-6


class TransformerGraph:
    """Takes one photo's `pixels`, cut to whole patches."""

    def __init__(
        self,
        architecture: Architecture,
        weights: Mapping[str, np.ndarray],
        usual: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """With `usual`, each dense layer's inputs for some picture, those layers are int8."""
        shape = transformer_of(architecture)
        assert shape and architecture.backbone
        self.architecture, self.shape, self.weights = architecture, shape, weights
        self.usual, self.pooling = usual, architecture.backbone.pooling
        self.picture = _picture(shape.side * shape.patch)
        self.graph = Graph("pixels", self.picture)
        self.dense_inputs: dict[str, str] = {}
        self.stream = [self._embedded()]
        for block in range(shape.blocks):
            attended = self._attention(self.stream[-1], f"blocks.{block}.")
            self.stream.append(self._mlp(attended, f"blocks.{block}."))

    def usual_inputs(self) -> dict[str, np.ndarray]:
        """For a drawn picture, so that a photo's int8 features depend on no other photo."""
        found = self.graph.session(self.dense_inputs).run(None, {"pixels": self.picture})
        return dict(zip(self.dense_inputs, found, strict=True))

    def exits(self) -> dict[str, str]:
        """The features and then the patch tokens of each exit."""
        exits = (self._exit(each.blocks) for each in with_earlier_exits(self.architecture))
        values = [value for pair in exits for value in pair]
        return {str(number): value for number, value in enumerate(values)}

    def classifier(self) -> dict[str, str]:
        """The features, the logits, and a grid of each patch's evidence for each class."""
        graph, (features, tokens) = self.graph, self._exit(None)
        if (weight := self.weights.get(WEIGHT)) is None:
            return {"features": features, "logits": features, "grid": features}
        logits = graph("Add", graph("MatMul", features, weight.T), self.weights[BIAS])
        if patches := self.architecture.patches:
            pooled, evidence = self._patch_head(tokens, patches)
            logits = graph("Add", logits, pooled)
        else:  # as Grad-CAM weighs them: by the part of the head that sees the patches
            evidence = graph("MatMul", tokens, weight.T[-self.shape.width :])
        grid = graph("Reshape", evidence, [self.shape.side, self.shape.side, -1])
        return {"features": features, "logits": logits, "grid": grid}

    def _embedded(self) -> str:
        graph, side, patch, width = self.graph, self.shape.side, self.shape.patch, self.shape.width
        rows = graph("Reshape", "pixels", [side, patch, side, 3 * patch])
        patches = graph("Reshape", graph("Transpose", rows, perm=[0, 2, 1, 3]), [side**2, -1])
        mean, deviation = (255 * self.weights[f"trunk.{name}"][:, 0] for name in ("mean", "std"))
        weight = self._body("patch_embed.proj.weight").transpose(2, 3, 1, 0) / deviation
        bias = self._body("patch_embed.proj.bias") - (weight * mean).sum(axis=(0, 1, 2))
        tokens = graph("Cast", patches, to=TensorProto.FLOAT)
        tokens = graph("MatMul", tokens, weight.reshape(-1, width))
        positions, first = self._body("pos_embed")[0], self._body("cls_token")[0]
        if f"{BODY}reg_token" in self.weights:  # then only the patches have positions
            first = np.r_[first, self._body("reg_token")[0]]
        else:
            first = first + positions[:1]
        return graph("Concat", first, graph("Add", tokens, bias + positions[-(side**2) :]), axis=0)

    def _attention(self, stream: str, block: str) -> str:
        graph, width, heads = self.graph, self.shape.width, self.shape.heads
        weight, bias = self._layer(f"{block}attn.qkv")
        last, last_bias = self._layer(f"{block}attn.proj", f"{block}ls1.gamma")
        # Attention averages the values, so they can carry the next layer's shift and scale.
        shift, scale = self._balance(f"{block}attn.proj", last)
        gain = np.r_[np.full(width, (width / heads) ** -0.5), np.ones(width), 1 / scale]
        gain, bias = gain.astype(np.float32), bias - np.r_[np.zeros(2 * width), shift]
        mixed = self._normed(
            stream, f"{block}norm1", f"{block}attn.qkv", weight * gain, bias * gain
        )
        mixed = graph("Reshape", mixed, [-1, 3 * heads, width // heads])
        mixed = graph("Transpose", mixed, perm=[1, 0, 2])
        queries, keys, values = graph.several(3, "Split", mixed, num_outputs=3)
        likeness = graph("MatMul", queries, graph("Transpose", keys, perm=[0, 2, 1]))
        values = graph(
            "Transpose", graph("MatMul", graph("Softmax", likeness), values), perm=[1, 0, 2]
        )
        values = graph("Reshape", values, [-1, width])
        return graph(
            "Add", stream, self._dense(values, f"{block}attn.proj", last, last_bias, shift, scale)
        )

    def _mlp(self, stream: str, block: str) -> str:
        graph, first, name = self.graph, f"{block}mlp.fc1", f"{block}mlp.fc2"
        hidden = graph("Gelu", self._normed(stream, f"{block}norm2", first, *self._layer(first)))
        weight, bias = self._layer(name, f"{block}ls2.gamma")
        shift, scale = np.zeros(len(weight), np.float32), np.ones(len(weight), np.float32)
        if self.usual:  # a few features are huge in the class token, and would set the whole range
            scale = np.sqrt(abs(self.usual[name]).max(axis=0).clip(1))
            hidden = graph("Mul", hidden, 1 / scale)
        return graph("Add", stream, self._dense(hidden, name, weight, bias, shift, scale))

    def _normed(
        self, stream: str, norm: str, name: str, weight: np.ndarray, bias: np.ndarray
    ) -> str:
        shift, scale = self._balance(name, weight)
        gain, offset = self._body(f"{norm}.weight"), self._body(f"{norm}.bias")
        operands = stream, gain / scale, (offset - shift) / scale
        normed = self.graph("LayerNormalization", *operands, epsilon=EPSILON)
        return self._dense(normed, name, weight, bias, shift, scale)

    def _balance(self, name: str, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A shift and scale for a layer's inputs, after which they round as well as its weights."""
        if not self.usual:
            return np.zeros(len(weight), np.float32), np.ones(len(weight), np.float32)
        inputs, size = self.usual[name], np.sqrt(np.square(weight).mean(axis=1))
        return inputs.mean(axis=0), np.sqrt((inputs.std(axis=0) + 1e-5) / (size + 1e-6))

    def _dense(
        self,
        inputs: str,
        name: str,
        weight: np.ndarray,
        bias: np.ndarray,
        shift: np.ndarray,
        scale: np.ndarray,
    ) -> str:
        """`inputs` come shifted and scaled, which in fp32 changes nothing."""
        self.dense_inputs[name] = inputs
        if not self.usual:
            return self.graph("Add", self.graph("MatMul", inputs, weight), bias)
        usual = (self.usual[name].mean(axis=0) - shift) / scale
        bias = bias + np.einsum("i,io->o", shift, weight)
        return int8_dense(self.graph, inputs, weight * scale[:, None], bias, usual)

    def _exit(self, blocks: int | None) -> tuple[str, str]:
        graph, norm = self.graph, (self._body("norm.weight"), self._body("norm.bias"))
        tokens = graph("LayerNormalization", self.stream[blocks or -1], *norm, epsilon=EPSILON)
        patches = graph("Slice", tokens, [-(self.shape.side**2)], [np.iinfo(np.int64).max])
        features = graph("Gather", tokens, 0)
        if self.pooling == "mean_max":
            features = graph(
                "Concat", features, graph("ReduceMax", patches, [0], keepdims=0), axis=0
            )
        return features, patches

    def _patch_head(self, tokens: str, patches: Patches) -> tuple[str, str]:
        graph, names = self.graph, ("first", "first_bias", "last", "last_bias", "gain", "map_gain")
        first, first_bias, last, last_bias, gain, map_gain = (
            self.weights[f"patches.{name}"] for name in names
        )
        hidden = graph("Relu", graph("Add", graph("MatMul", tokens, first), first_bias[:, None]))
        logits = graph("Add", graph("MatMul", hidden, last), last_bias[:, None])
        count = self.shape.side**2
        if patches.strongest:
            pooled = graph.mean_of_top(logits, min(patches.strongest, count), axis=1)
        else:
            pooled = graph("ReduceLogSumExp", logits, [1])
        pooled = graph("ReduceMean", pooled, [0, 1], keepdims=0)
        is_scored = np.arange(last.shape[2]) != patches.background
        mean = graph("ReduceMean", logits, [0], keepdims=0)
        cells = graph("Add", mean, is_scored * cell_shift(patches.strongest, count))
        return graph("Mul", pooled, gain), graph("Mul", cells, map_gain)

    def _layer(self, name: str, gain: str = "") -> tuple[np.ndarray, np.ndarray]:
        weight, bias = self._body(f"{name}.weight").T, self._body(f"{name}.bias")
        if (scale := self.weights.get(BODY + gain)) is None:
            return weight, bias
        return weight * scale, bias * scale

    def _body(self, name: str) -> np.ndarray:
        return self.weights[BODY + name]


def transformer_graph(
    architecture: Architecture, weights: Mapping[str, np.ndarray], int8: bool
) -> TransformerGraph:
    exact = TransformerGraph(architecture, weights)
    return TransformerGraph(architecture, weights, exact.usual_inputs()) if int8 else exact


def _picture(side: int) -> np.ndarray:
    """Blotches and edges at several scales, faint above and vivid below."""
    random, total = np.random.default_rng(0), np.zeros((side, side, 3))
    for number, cells in enumerate((3, 8, 21, 64)):
        noise = Image.fromarray(random.integers(256, size=(cells, cells, 3), dtype=np.uint8))
        smoothing = Image.Resampling.NEAREST if number % 2 else Image.Resampling.BICUBIC
        total += (np.asarray(noise.resize((side, side), smoothing)) - 128.0) / 3
    total = 0.4 * total + 0.8 * total.mean(axis=2, keepdims=True)
    total[: side // 2] *= 0.4
    return (total + 128).clip(0, 255).astype(np.uint8)
