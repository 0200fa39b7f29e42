"""Each candidate's probabilities on the held-out photos, kept in the run folder."""

import numpy as np
import safetensors.numpy

from imgcls import storage
from imgcls.run import Run


def read_predictions(run: Run, candidate: str) -> dict[str, np.ndarray]:
    location = run.state(f"predictions/{candidate}.safetensors")
    return safetensors.numpy.load(storage.read_bytes(location))


def write_predictions(run: Run, candidate: str, arrays: dict[str, np.ndarray]) -> None:
    location = run.state(f"predictions/{candidate}.safetensors")
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    storage.write_bytes(location, safetensors.numpy.save(contiguous))
