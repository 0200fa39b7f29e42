"""A run's photos by their content, in the order of its predictions' rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from imgcls import storage
from imgcls.data.facts import digest_at
from imgcls.data.split import Split
from imgcls.evaluation.predictions import read_predictions
from imgcls.hardware import map_in_threads
from imgcls.run import Run
from imgcls.tables import read_table, write_table

RECORD = "photos.csv"


class Known(NamedTuple):
    path: str
    digest: str
    """Empty for a photo of a run of format 1 that is no longer where it was."""
    label: str
    split: str = ""
    group: str = ""
    note: str = ""
    """Why it is not used, or is scored apart."""
    alike: str = ""
    """Shared by a few shots of one thing."""


def write_known(run: Run, split: Split) -> None:
    more = (
        {"note": split.aside.get(photo.path), "alike": split.alike.get(photo.digest)}
        for photo in split.photos
    )
    rows = (vars(photo) | facts for photo, facts in zip(split.photos, more, strict=True))
    write_table(run.state(RECORD), Known._fields, rows)


def read_known(run: Run) -> list[Known]:
    if storage.is_file(run.state(RECORD)):
        return [Known(**row) for row in read_table(run.state(RECORD))]
    rows = read_table(f"{run.path}/split.csv")  # format 1 kept paths alone
    digests = map_in_threads(digest_at, (row["path"] for row in rows))
    known = (
        Known(row["path"], digest or "", row["label"], row["split"], row["group"])
        for row, digest in zip(rows, digests, strict=True)
    )
    return sorted(known, key=lambda photo: (photo.digest, photo.path))


def opinions(run: Run, candidate: str, known: list[Known], kind: str) -> Mapping[str, np.ndarray]:
    """A candidate's probabilities by digest, for its `held` or its `test` photos."""
    arrays = read_predictions(run, candidate)
    if "held" in arrays:
        rows, found = arrays[f"{kind}_rows"].tolist(), arrays[kind]
        return {known[row].digest: given for row, given in zip(rows, found, strict=True)}
    name = "val" if kind == "held" else kind  # format 1 held each split whole, in this order
    digests = [photo.digest for photo in known if photo.split == name]
    return dict(zip(digests, arrays[name], strict=True)) if all(digests) else {}
