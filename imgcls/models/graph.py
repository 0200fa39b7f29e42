"""Writing an ONNX graph node by node, and opening it in ONNX Runtime."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

OPSETS = {"": 21, "com.microsoft": 1}
IR_VERSION = 10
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
    def __init__(self, name: str, example: np.ndarray) -> None:
        """Its one input has the type and shape of `example`."""
        kind = helper.np_dtype_to_tensor_dtype(example.dtype)
        self._input = helper.make_tensor_value_info(name, kind, example.shape)
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A string names an earlier value. Any other input is a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        outputs = [f"value{len(self._nodes)}.{number}" for number in range(count)]
        domain, _, kind = operator.rpartition(".")
        self._nodes.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs

    def session(self, outputs: Mapping[str, str]) -> Any:
        """On one thread: photos side by side are quicker than threads within one."""
        ends = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        model = helper.make_model(
            helper.make_graph([*self._nodes, *ends], "imgcls", [self._input], results),
            opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
            ir_version=IR_VERSION,
        )
        options, large = onnx_runtime().SessionOptions(), {}
        options.intra_op_num_threads = 1
        for name, array in self._constants.items():
            if array.size <= LARGEST_WITHIN:
                model.graph.initializer.append(numpy_helper.from_array(array, name))
                continue
            large[name] = onnx_runtime().OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            apart = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
            apart.data_location = TensorProto.EXTERNAL
            apart.external_data.add(key="location", value="in memory")
        if large:
            options.add_external_initializers(list(large), list(large.values()))
        return onnx_runtime().InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant{len(self._constants)}"
        self._constants[name] = (
            array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        )
        return name
