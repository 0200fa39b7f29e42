"""Scoring a saved model on labelled photos."""

import re
import sys
from collections.abc import Container
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.groups import find_groups
from imgcls.data.manifest import RUN_MARKER, read_manifest
from imgcls.errors import ImgclsError
from imgcls.evaluation.metrics import class_scores, confusion_matrix, scores_with_intervals
from imgcls.inference.classifier import Classifier
from imgcls.terminal import Terminal


def training_photos(model: str) -> set[str]:
    """Their paths, which are known while the model lies in its run folder."""
    for folder in (model, re.sub(r"/(best|models/[^/]+)$", "", model)):
        if all(storage.is_file(f"{folder}/{name}") for name in ("split.csv", RUN_MARKER)):
            entries = read_manifest(f"{folder}/split.csv").entries
            return {entry.path for entry in entries if entry.split == "train"}
    return set()


def evaluate(classifier: Classifier, data: str, trained_on: Container[str] = ()) -> dict[str, Any]:
    """Labels are matched by name, so a class that the data lacks shifts nothing."""
    manifest, classes = read_manifest(data), classifier.classes
    test = [entry for entry in manifest.entries if entry.split == "test"]
    entries = test or manifest.entries
    if unknown := sorted({entry.label for entry in entries} - set(classes)):
        raise ImgclsError(
            f"The model does not know class {unknown[0]!r}; it knows {', '.join(classes)}."
        )
    photos, rows, skipped = [], [], [vars(file) for file in manifest.skipped]
    with Terminal(sys.stderr).live() as terminal:
        advance = terminal.counting("Classifying", len(entries))
        for entry, found in zip(entries, classifier.stream(e.path for e in entries), strict=True):
            advance()
            if found.error:
                skipped.append({"path": entry.path, "reason": found.error})
            else:
                photos.append(Photo(entry.path, entry.label, "", "", 0, 0, group=entry.group))
                rows.append(list(found.probabilities.values()))
    if not photos:
        raise ImgclsError(
            f"No image can be read; for example {skipped[-1]['path']}: {skipped[-1]['reason']}."
        )
    labels, probabilities = (
        np.array([classes.index(photo.label) for photo in photos]),
        np.array(rows),
    )
    groups = find_groups(photos, None).names
    units = np.array([group or photo.path for group, photo in zip(groups, photos, strict=True)])
    matrix = confusion_matrix(labels, probabilities.argmax(axis=1), len(classes))
    by_class = class_scores(matrix) | {"images": matrix.sum(axis=1)}
    return {
        "images": len(photos),
        "trained_on": sum(photo.path in trained_on for photo in photos),
        "split": "test" if test else "all",
        **scores_with_intervals(labels, probabilities, units),
        "classes": {
            c: {k: v[i].item() for k, v in by_class.items()} for i, c in enumerate(classes)
        },
        "skipped": skipped,
    }
