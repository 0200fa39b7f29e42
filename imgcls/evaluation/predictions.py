"""Each candidate's probabilities on the held-out photos, kept in the run folder."""

import numpy as np
import safetensors.numpy

from imgcls import storage
from imgcls.data.split import Split
from imgcls.run import Run


def read_predictions(run: Run, candidate: str) -> dict[str, np.ndarray]:
    location = run.state(f"predictions/{candidate}.safetensors")
    return safetensors.numpy.load(storage.read_bytes(location))


def held_out_predictions(run: Run, candidate: str, split: Split) -> dict[str, np.ndarray]:
    """With `held_rows` and `test_rows`. Run format 1 held all validation and test rows."""
    arrays = read_predictions(run, candidate)
    if "held" in arrays:
        return arrays
    rows = {"held_rows": split.rows("val"), "test_rows": split.rows("test")}
    return rows | {
        "held": arrays["val"],
        "test": arrays["test"],
        "test_labels": arrays["test_labels"],
    }


def write_predictions(run: Run, candidate: str, arrays: dict[str, np.ndarray]) -> None:
    location = run.state(f"predictions/{candidate}.safetensors")
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    storage.write_bytes(location, safetensors.numpy.save(contiguous))
