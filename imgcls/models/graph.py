"""Writing an ONNX graph node by node, and opening it in ONNX Runtime."""

import functools
import os
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

OPSET, IR_VERSION, PRODUCER = 21, 10, "imgcls"
LARGEST_WITHIN = 2**14  # values; larger constants are handed over apart, which spares three copies
NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"


@functools.cache
def onnx_runtime() -> Any:
    """Left to itself it reports to Microsoft. It reads the variable once, as it is imported."""
    is_set = NO_TELEMETRY in os.environ
    os.environ.setdefault(NO_TELEMETRY, "1")
    try:
        import onnxruntime
    finally:
        if not is_set:
            os.environ.pop(NO_TELEMETRY, None)
    return onnxruntime


class Graph:
    def __init__(self, name: str, example: np.ndarray, many: bool = False) -> None:
        """Its one input is like `example`, or with `many` a stack of any number like it."""
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        self._input = helper.make_tensor_value_info(name, kind, ("images",) * many + example.shape)
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A string names an earlier value. Any other input is a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"value{len(self._nodes)}.{number}" for number in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def mean_of_top(self, values: str, count: int, axis: int) -> str:
        return self("ReduceMean", self.several(2, "TopK", values, [count], axis=axis)[0], [axis])

    def include(self, other: GraphProto, given: str) -> list[str]:
        """Runs another graph on a value of this one, and gives its outputs."""
        other = compose.add_prefix_graph(other, f"part{len(self._nodes)}.")
        self._nodes += [helper.make_node("Identity", [given], [other.input[0].name]), *other.node]
        self._constants |= {each.name: numpy_helper.to_array(each) for each in other.initializer}
        return [output.name for output in other.output]

    def for_each(self, other: GraphProto, given: str) -> list[str]:
        """Like `include`, for a graph that takes one entry of `given` at a time."""
        body = compose.add_prefix_graph(other, f"part{len(self._nodes)}.")
        return self.several(len(body.output), "Scan", given, body=body, num_scan_inputs=1)

    def model(self, outputs: Mapping[str, str], apart: Container[str] = ()) -> ModelProto:
        """The constants that are `apart` are named, but not held."""
        ends = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        model = helper.make_model(
            helper.make_graph([*self._nodes, *ends], PRODUCER, [self._input], results),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name=PRODUCER,
        )
        for name, array in self._constants.items():
            if name not in apart:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            named = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
            named.data_location = TensorProto.EXTERNAL
            named.external_data.add(key="location", value="in memory")
        return model

    def session(self, outputs: Mapping[str, str]) -> Any:
        """On one thread: photos side by side are quicker than threads within one."""
        options = onnx_runtime().SessionOptions()
        options.intra_op_num_threads = 1
        large = {
            name: onnx_runtime().OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
            for name, array in self._constants.items()
            if array.size > LARGEST_WITHIN
        }
        if large:
            options.add_external_initializers(list(large), list(large.values()))
        content = self.model(outputs, large).SerializeToString()
        return onnx_runtime().InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant{len(self._constants)}"
        self._constants[name] = (
            array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        )
        return name
