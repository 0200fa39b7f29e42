"""Settings of the whole process: made where it is imgcls's own, and kept where it is a caller's."""

import contextlib
import gc
import io
import os
import random
import sys
import warnings
from collections.abc import Iterator

OBJECTS_PER_COLLECTION = 100_000


def prepare_process() -> None:
    """For a command, a job or a worker."""
    # At Python's own rate, a sixth of the time to import torch or Ray goes on finding no garbage.
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    # Faulty metadata and large sizes are the decoder's to judge, and it names the file.
    warnings.filterwarnings("ignore", module="PIL")
    warnings.filterwarnings("ignore", "lbfgs failed to converge")  # it is stopped on purpose
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no error
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def undoing_import_effects() -> Iterator[None]:
    """Importing timm, scikit-learn and rich sets environment variables and draws random numbers."""
    names, state, thresholds = set(os.environ), random.getstate(), gc.get_threshold()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        random.setstate(state)
        for name in os.environ.keys() - names:
            del os.environ[name]
