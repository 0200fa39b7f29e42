"""A whole model as one ONNX graph: pixels in, calibrated probabilities and maps out."""

import logging
import warnings

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from imgcls.errors import ImgclsError
from imgcls.models.architecture import Architecture
from imgcls.models.engine import Weights, parts_of
from imgcls.models.graph import OPSET, Graph
from imgcls.models.model import Model
from imgcls.models.transformer_graph import transformer_graph
from imgcls.models.transformers import map_side, transformer_of
from imgcls.targets.maps import shown_classes

LEAST_ROUNDED = 2**14  # values; smaller weights save little, and a depthwise layer's round badly


def whole_graph(model: Model, int8: bool) -> ModelProto:
    card, architecture = model.card, model.card.architecture
    graph = Graph("pixels", np.zeros(architecture.preprocessing.shape, np.uint8), many=True)
    logits, cells, side = [], [], map_side(architecture)
    for part, weights in parts_of(architecture, model.weights):
        if not transformer_of(part):
            logits += graph.include(_from_torch(part, weights, int8), "pixels")
            continue
        network = transformer_graph(part, weights, int8)
        ends = network.classifier()
        one_photo = network.graph.model({name: ends[name] for name in ("logits", "grid")}).graph
        whole = [len(network.picture)] * 2
        found, grid = graph.for_each(one_photo, graph("Slice", "pixels", [0, 0], whole, [1, 2]))
        logits.append(found)
        cells += [grid] * (part.traces and map_side(part) == side)
    calibrated = graph("Div", graph("Sum", *logits), card.temperature)
    probabilities = model.targets.onnx_probabilities(graph, calibrated)
    shown = shown_classes(len(card.classes), background := model.background())
    if side:
        scaled = graph("Div", graph("Mean", *cells), card.temperature)
        by_class = graph("Transpose", scaled, perm=[0, 3, 1, 2])
        flat = graph("Reshape", by_class, [0, len(card.classes), -1])
        maps = model.targets.onnx_maps(graph, flat, side**2, background)
        maps = graph("Reshape", maps, [0, len(shown), side, side])
    else:
        maps = graph("Unsqueeze", graph("Gather", probabilities, shown, axis=1), [2, 3])
    result = graph.model({"probabilities": probabilities, "maps": maps})
    shapes = (len(card.classes),), (len(shown), side or 1, side or 1)
    for output, shape in zip(result.graph.output, shapes, strict=True):
        output.CopyFrom(
            helper.make_tensor_value_info(output.name, TensorProto.FLOAT, ("images", *shape))
        )
    return result


def _from_torch(architecture: Architecture, weights: Weights, int8: bool) -> GraphProto:
    try:
        import onnxscript  # noqa: F401
    except ImportError:
        raise ImgclsError(
            "Exporting this model needs the onnx extra: pip install onnxscript"
        ) from None
    import torch

    from imgcls.models.network import load_net

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            load_net(architecture, weights),
            (torch.zeros(2, *architecture.preprocessing.shape, dtype=torch.uint8),),
            dynamic_shapes=({0: torch.export.Dim("images")},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    graph = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this installation
    return _with_byte_weights(graph) if int8 else graph


def _with_byte_weights(graph: GraphProto) -> GraphProto:
    """It still computes in fp32: rounding a convolution's inputs too would change many labels."""
    restoring = []
    for constant in list(graph.initializer):
        name, weight = constant.name, numpy_helper.to_array(constant)
        if weight.dtype != np.float32 or weight.size < LEAST_ROUNDED or weight.ndim < 2:
            continue
        step = abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True).clip(1e-12) / 127
        constant.CopyFrom(
            numpy_helper.from_array(np.rint(weight / step).astype(np.int8), f"{name}.bytes")
        )
        graph.initializer.append(numpy_helper.from_array(step, f"{name}.step"))
        restoring += [
            helper.make_node("Cast", [f"{name}.bytes"], [f"{name}.levels"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.levels", f"{name}.step"], [name]),
        ]
    nodes = [*restoring, *graph.node]
    return helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
