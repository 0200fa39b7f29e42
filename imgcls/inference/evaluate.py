"""Scoring a saved model on labelled photos that it did not train on."""

import contextlib
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.audit import Photo, inspect_photos, with_all_labels
from imgcls.data.cache import default_cache
from imgcls.data.entries import Entry, Skipped, label_key
from imgcls.data.groups import NO_MATCHES, find_groups, is_off
from imgcls.data.landmarks import Landmarks
from imgcls.data.manifest import read_manifest
from imgcls.data.matching import match_photos
from imgcls.errors import ImgclsError
from imgcls.inference.classifier import Classifier
from imgcls.inference.provenance import seen_in_run
from imgcls.models.saving import load_model
from imgcls.targets import Targets
from imgcls.targets.several import as_label
from imgcls.terminal import Terminal


def evaluate(
    location: str, data: str, labels: str | None = None, skip: Collection[str] = ()
) -> dict[str, Any]:
    """Labels are matched by name, so a class that the data lacks shifts nothing."""
    model = load_model(location := storage.absolute(location))
    classes, targets = model.card.classes, model.targets
    manifest = read_manifest(data, labels, skip, targets.multi_label, classes)
    if manifest.multi_label > targets.multi_label:
        raise ImgclsError(f"The model gives one label, and photos in {data} have several or none.")
    test = [entry for entry in manifest.entries if entry.split == "test"]
    entries = _in_the_models_spelling(test or manifest.entries, targets)
    with Terminal(sys.stderr).live() as terminal:
        seen = model.seen or seen_in_run(location)
        pattern = seen.groups if seen else None
        advance = terminal.counting("Checking photos", len(entries))
        landmarks = Landmarks(cache := default_cache(), len(entries))
        look = None if is_off(pattern) else landmarks.note
        photos, skipped = inspect_photos(
            entries, f"{manifest.source} to score", cache, advance, look
        )
        photos, merged = with_all_labels(photos, targets.multi_label)
        units = _units(photos, pattern, landmarks, manifest.source)
        is_new = ~np.isin(units, units[seen.includes(photos)] if seen else [])
        if not (rows := np.flatnonzero(is_new).tolist()):
            raise ImgclsError(
                f"The model trained on all {len(photos):,} of these photos or on their twins, so "
                "they cannot score it: use other photos, or see its run's report."
            )
        advance, found = terminal.counting("Classifying", len(rows)), {}
        for row, p in zip(
            rows, Classifier(model).stream(photos[r].path for r in rows), strict=True
        ):
            advance()
            if p.error:
                skipped.append(Skipped(photos[row].path, p.error))
            else:
                found[row] = list(p.probabilities.values())
    if not found:
        raise ImgclsError(f"No image can be read; for example {skipped[-1].path}.")
    truth = targets.encode([photos[row].label for row in found])
    probabilities = np.array(list(found.values()))
    by_class = targets.by_class(truth, probabilities)
    return {
        "reading": manifest.reading,
        "notes": manifest.notes,
        "images": len(found),
        "trained_on": len(photos) - len(rows),
        "training_known": seen is not None,
        "groups": len(set(units[list(found)].tolist())),
        "split": "test" if test else "all",
        **targets.scores_with_intervals(truth, probabilities, units[list(found)]),
        "classes": {
            c: {k: v[i].item() for k, v in by_class.items()} for i, c in enumerate(classes)
        },
        "skipped": [asdict(file) for file in manifest.skipped + skipped + merged],
    }


def _in_the_models_spelling(entries: Sequence[Entry], targets: Targets) -> list[Entry]:
    classes = targets.classes
    by_key, spelling = {label_key(name): name for name in classes}, {}
    for label in sorted({name for entry in entries for name in targets.names(entry.label)}):
        if label not in classes and label_key(label) not in by_key:
            raise ImgclsError(
                f"The model does not know class {label!r}; it knows {', '.join(classes)}."
            )
        spelling[label] = label if label in classes else by_key[label_key(label)]
    return [
        replace(entry, label=as_label(spelling[n] for n in targets.names(entry.label)))
        for entry in entries
    ]


def _units(
    photos: Sequence[Photo], pattern: str | None, landmarks: Landmarks, root: str
) -> np.ndarray:
    """By the run's --groups, unless it fits none of these names."""
    matches = NO_MATCHES if is_off(pattern) else match_photos(photos, landmarks)
    with contextlib.suppress(ImgclsError):
        return find_groups(photos, pattern, matches, root).units
    return find_groups(photos, None, matches).units
