"""Dense layers in 8-bit integers, and whether they pay on this processor."""

import functools
import time
from typing import Any

import numpy as np
from onnx import TensorProto

from imgcls.models.graph import Graph

LEAST_GAIN = 1.3
MOST_ERROR = 0.05  # rounding gives about 0.01, and a sum that saturates far more
TRIAL_SHAPE, TRIAL_RUNS = (128, 384, 384), 6


def int8_dense(graph: Graph, inputs: str, weight: np.ndarray, bias: np.ndarray, usual: Any) -> str:
    """`weight` is inputs by outputs. Its rounding is made up for at the `usual` input.

    Without VNNI, x86 adds the products of neighbouring weights in 16 bits. So their sum is held to
    a single weight's range, which costs half a bit where halving that range would cost one.
    """
    reach = np.maximum(abs(weight).max(axis=0), abs(weight[::2] + weight[1::2]).max(axis=0))
    step = reach / 127 + np.float32(1e-12)
    rounded = np.rint(weight / step)
    bias = bias + np.einsum("i,io->o", usual, weight) - np.einsum("i,io->o", usual, rounded) * step
    # Standard operators, so that an export runs anywhere. ONNX Runtime fuses them into one.
    levels, scale, zero = graph.several(3, "DynamicQuantizeLinear", inputs)
    sums = graph("MatMulInteger", levels, rounded.astype(np.int8), zero)
    products = graph("Mul", graph("Cast", sums, to=TensorProto.FLOAT), graph("Mul", scale, step))
    return graph("Add", products, bias)


@functools.cache
def int8_pays() -> bool:
    """Measured once: it must be clearly quicker than fp32, and right where sums are largest."""
    rows, inputs, outputs = TRIAL_SHAPE
    random = np.random.default_rng(0)
    x = random.uniform(0.8, 1, (rows, inputs)).astype(np.float32)
    weight = random.uniform(0.8, 1, (inputs, outputs)).astype(np.float32)
    exact, fast = Graph("x", x), Graph("x", x)
    rounded = int8_dense(fast, "x", weight, np.zeros(outputs), np.zeros(inputs))
    sessions = exact.session({"y": exact("MatMul", "x", weight)}), fast.session({"y": rounded})
    results, times = [x, x], np.zeros((TRIAL_RUNS, 2))
    for run, route in np.ndindex(times.shape):
        started = time.perf_counter()
        (results[route],) = sessions[route].run(None, {"x": x})
        times[run, route] = time.perf_counter() - started
    in_fp32, in_int8 = times.min(axis=0)
    is_right = np.allclose(results[1], results[0], rtol=MOST_ERROR)
    return bool(is_right and in_fp32 >= LEAST_GAIN * in_int8)
