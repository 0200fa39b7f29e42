"""Whether a new model is better than an old one, on the photos that neither trained on."""

import datetime
import sys
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.entries import Entry, Manifest
from imgcls.data.manifest import read_manifest
from imgcls.data.seen import Seen
from imgcls.errors import ImgclsError
from imgcls.evaluation.paired import Answered, compared
from imgcls.history.correcting import Correcting
from imgcls.history.corrections import Corrections, spelt_as
from imgcls.history.known import Known, opinions, read_known
from imgcls.inference.provenance import run_around, seen_in_run
from imgcls.inference.unseen import Unseen, find_unseen
from imgcls.models.model import Model
from imgcls.models.saving import load_model
from imgcls.run import Run, open_run
from imgcls.targets.several import as_label, names_in
from imgcls.terminal import Terminal, counted


@dataclass(frozen=True)
class Side:
    model: Model
    seen: Seen
    run: Run | None
    known: list[Known]

    @classmethod
    def open(cls, given: str) -> "Side":
        """A model's folder, or a run's folder or name."""
        location = storage.absolute(given)
        location = location if storage.is_folder(location) else open_run(given).path
        model, run = load_model(location), run_around(location)
        if not (seen := model.seen or seen_in_run(location)):
            raise ImgclsError(
                f"{given} has no record of the photos that it trained on, so no comparison would "
                "be fair: name its run, with the photos where they were."
            )
        return cls(model, seen, run, read_known(run) if run else [])

    @property
    def stored(self) -> Mapping[str, np.ndarray]:
        return opinions(self.run, self.model.card.name, self.known, "test") if self.run else {}

    def answers(self, unseen: Unseen, terminal: Terminal) -> dict[int, str]:
        stored, digests = self.stored, [photo.digest for photo in unseen.photos]
        others = [row for row, digest in enumerate(digests) if digest not in stored]
        found = {row: stored[digest] for row, digest in enumerate(digests) if digest in stored}
        found |= unseen.probabilities(self.model, others, terminal)
        return {row: self.model.targets.answer(given) for row, given in found.items()}


def compare(
    old: str,
    new: str,
    data: str | None = None,
    labels: str | None = None,
    skip: Collection[str] = (),
) -> dict[str, Any]:
    sides = Side.open(old), Side.open(new)
    multi_label = any(side.model.targets.multi_label for side in sides)
    classes = sorted({name for side in sides for name in side.model.card.classes})
    runs = [(side.run, side) for side in sides if side.run]
    run, newest = max(reversed(runs), key=lambda pair: _start(pair[0]), default=(None, sides[1]))
    corrections = Corrections(run, newest.known).current() if run else {}
    if data:
        manifest = _in_their_spelling(
            read_manifest(data, labels, skip, multi_label, classes), classes
        )
    elif run:
        manifest = Manifest(f"{run.path}/split.csv", entries=_test_of(newest))
    else:
        raise ImgclsError("Neither model lies in its run: name the DATA to compare them on.")
    entries = [entry for entry in manifest.entries if entry.split == "test"] or manifest.entries
    multi_label |= manifest.multi_label
    with Terminal(sys.stderr).live() as terminal:
        seen, correct = (
            [side.seen for side in sides],
            Correcting(corrections, newest.known, multi_label),
        )
        unseen = find_unseen(entries, manifest.source, seen, multi_label, terminal, correct)
        before, after = (side.answers(unseen, terminal) for side in sides)
    photos = [
        Answered(photo.path, photo.label, str(unseen.units[row]), before[row], after[row])
        for row, photo in enumerate(unseen.photos)
        if row in before and row in after
    ]
    notes = [manifest.reading or f"The test photos of {run and run.name}, with its corrections."]
    if unseen.trained_on:
        notes.append(f"Left out: {counted(unseen.trained_on, 'photo')} that a model has seen.")
    skipped = [asdict(file) for file in manifest.skipped + unseen.skipped]
    return compared(photos, multi_label) | {"notes": notes, "skipped": skipped}


def _start(run: Run) -> datetime.datetime:
    return datetime.datetime.fromisoformat(run.origin["started"])


def _test_of(side: Side) -> list[Entry]:
    """Only those that it was tested on, if that was a sample."""
    stored, test = side.stored, [photo for photo in side.known if photo.split == "test"]
    tested = [photo for photo in test if photo.digest in stored] or test
    return [Entry(photo.path, photo.label, "test", photo.group or None) for photo in tested]


def _in_their_spelling(manifest: Manifest, classes: list[str]) -> Manifest:
    def spelt(label: str) -> str:
        names = names_in(label) if manifest.multi_label else [label]
        return as_label(spelt_as(name, classes) for name in names)

    spelling = {label: spelt(label) for label in {entry.label for entry in manifest.entries}}
    entries = [replace(entry, label=spelling[entry.label]) for entry in manifest.entries]
    return replace(manifest, entries=entries)
