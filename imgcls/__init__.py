"""From a folder of labelled photos to a classifier you can trust."""

import os
import time
from typing import TYPE_CHECKING, Any

from imgcls.errors import ImgclsError
from imgcls.hardware import collect_garbage_less_often

if TYPE_CHECKING:
    from imgcls.inference.classifier import Classifier
    from imgcls.run import Run

__all__ = ["ImgclsError", "load", "tune"]


# Both import late, so that `import imgcls` and `imgcls --help` are instant.
def tune(data: str | os.PathLike[str], **options: Any) -> "Run":
    """Run the general study. The keywords are the options of `imgcls tune`."""
    started = time.time()
    from imgcls.options import Options
    from imgcls.search.driver import run_study
    from imgcls.study import Study

    return run_study(Study(name="tune"), data, Options(**options), started)


def load(model: str | os.PathLike[str]) -> "Classifier":
    """Load a saved model, or a run's best one."""
    collect_garbage_less_often()
    from imgcls import storage
    from imgcls.inference.classifier import Classifier
    from imgcls.models.saving import load_model

    return Classifier(load_model(storage.absolute(model)))
