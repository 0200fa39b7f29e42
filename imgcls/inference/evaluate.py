"""Scoring a saved model on labelled photos that it did not train on."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.entries import Entry, label_key
from imgcls.data.manifest import read_manifest
from imgcls.errors import ImgclsError
from imgcls.inference.provenance import seen_in_run
from imgcls.inference.unseen import find_unseen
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
        known = [seen] if seen else []
        unseen = find_unseen(entries, manifest.source, known, targets.multi_label, terminal)
        found = unseen.probabilities(model, range(len(unseen.photos)), terminal)
    photos, units = unseen.photos, unseen.units
    truth = targets.encode([photos[row].label for row in found])
    probabilities = np.array(list(found.values()))
    by_class = targets.by_class(truth, probabilities)
    return {
        "reading": manifest.reading,
        "notes": manifest.notes,
        "images": len(found),
        "trained_on": unseen.trained_on,
        "training_known": seen is not None,
        "groups": len(set(units[list(found)].tolist())),
        "split": "test" if test else "all",
        **targets.scores_with_intervals(truth, probabilities, units[list(found)]),
        "classes": {
            c: {k: v[i].item() for k, v in by_class.items()} for i, c in enumerate(classes)
        },
        "skipped": [asdict(file) for file in manifest.skipped + unseen.skipped],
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
