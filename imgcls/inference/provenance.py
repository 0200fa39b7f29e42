"""Which photos a saved model trained on, and copying it with that record."""

import contextlib
import re

from imgcls import storage
from imgcls.data.audit import inspect_photos
from imgcls.data.cache import default_cache
from imgcls.data.entries import RUN_MARKER
from imgcls.data.manifest import read_manifest
from imgcls.data.seen import Seen
from imgcls.errors import ImgclsError
from imgcls.models.files import SEEN, read_model_files, write_model_files
from imgcls.run import Run
from imgcls.tables import read_table


def pull(run: Run, destination: str, model: str | None = None) -> None:
    names = storage.list_folders(f"{run.path}/models")
    if model is not None and model not in names:
        raise ImgclsError(f"{run.name} has no model {model!r}; it has: {', '.join(names)}.")
    if not (model := model or run.summary["best"]):
        raise ImgclsError(f"{run.name} has no model yet.")
    if storage.is_file(destination) or any(
        map(storage.is_visible, storage.list_names(destination))
    ):
        raise ImgclsError(f"{destination} is not empty: name a new folder.")
    card, files = read_model_files(run.model(model))
    if SEEN not in files and (seen := seen_in_run(run.path)):
        files[SEEN] = seen.to_bytes()
    write_model_files(destination, card, files)


def seen_in_run(model: str) -> Seen | None:
    """A model of format 1 has no record, but its run lists photos that may still be there."""
    if run := run_around(model):
        split = f"{run.path}/split.csv"
        with contextlib.suppress(ImgclsError):
            training = [entry for entry in read_manifest(split).entries if entry.split == "train"]
            photos, _ = inspect_photos(training, split, default_cache())
            return Seen.of(photos, run.origin["options"]["groups"])
    return None


def tested_photos(model: str) -> list[str]:
    """Where the test photos were, if the model still lies in its run."""
    rows = read_table(f"{run.path}/split.csv") if (run := run_around(model)) else []
    return [row["path"] for row in rows if row.get("split") == "test"]


def run_around(model: str) -> Run | None:
    run = Run(re.sub(r"/(best|models/[^/]+)$", "", model))
    is_whole = all(storage.is_file(f"{run.path}/{name}") for name in ("split.csv", RUN_MARKER))
    return run if is_whole else None
