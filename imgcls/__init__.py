"""From a folder of labelled photos to a classifier you can trust."""

import os
import time
from typing import TYPE_CHECKING, Any

from imgcls.errors import ImgclsError
from imgcls.process import undoing_import_effects

if TYPE_CHECKING:
    from imgcls.inference.classifier import Classifier
    from imgcls.run import Run

__all__ = ["ImgclsError", "load", "tune"]


# Both import late, so that `import imgcls` and `imgcls --help` are instant.
def tune(data: str | os.PathLike[str], **options: Any) -> "Run":
    """Run the general study. The keywords are the options of `imgcls tune`."""
    started = time.time()
    from imgcls.options import Options
    from imgcls.search.apart import tune_apart

    return tune_apart(os.fspath(data), Options(**options), started)


def load(model: str | os.PathLike[str]) -> "Classifier":
    """Load a saved model, or a run's best one."""
    with undoing_import_effects():
        from imgcls import storage
        from imgcls.inference.classifier import Classifier
        from imgcls.models.saving import load_model

        return Classifier(load_model(storage.absolute(model)))
