"""Of a labelled set, the photos that can score some models: those that none of them trained on."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imgcls.data.audit import Photo, inspect_photos, with_all_labels
from imgcls.data.cache import default_cache
from imgcls.data.entries import Entry, Skipped
from imgcls.data.groups import NO_MATCHES, find_groups, is_off
from imgcls.data.landmarks import Landmarks
from imgcls.data.matching import match_photos
from imgcls.data.seen import Seen
from imgcls.errors import ImgclsError
from imgcls.history.correcting import Correcting
from imgcls.inference.classifier import Classifier
from imgcls.models.model import Model
from imgcls.terminal import Terminal


@dataclass(frozen=True)
class Unseen:
    photos: list[Photo]
    units: np.ndarray
    trained_on: int
    """How many others were left out for that."""
    skipped: list[Skipped]

    def probabilities(
        self, model: Model, rows: Sequence[int], terminal: Terminal
    ) -> dict[int, np.ndarray]:
        """By row. One that cannot be read joins `skipped`."""
        advance, found = terminal.counting("Classifying", len(rows)), {}
        predictions = Classifier(model).stream(self.photos[row].path for row in rows)
        for row, prediction in zip(rows, predictions, strict=True):
            advance()
            if prediction.error:
                self.skipped.append(Skipped(self.photos[row].path, prediction.error))
            else:
                found[row] = np.array(list(prediction.probabilities.values()))
        if rows and not found:
            raise ImgclsError(f"No image can be read; for example {self.skipped[-1].path}.")
        return found


def find_unseen(
    entries: Sequence[Entry],
    source: str,
    seen: Sequence[Seen],
    multi_label: bool,
    terminal: Terminal,
    correct: Correcting | None = None,
) -> Unseen:
    pattern = seen[-1].groups if seen else None
    advance = terminal.counting("Checking photos", len(entries))
    landmarks = Landmarks(cache := default_cache(), len(entries))
    look = None if is_off(pattern) else landmarks.note
    photos, skipped = inspect_photos(entries, f"{source} to score", cache, advance, look)
    photos, left_out = correct(photos) if correct else (photos, [])
    photos, merged = with_all_labels(photos, multi_label)
    units = _units(photos, pattern, landmarks, source)
    learnt = [unit for each in seen for unit in units[each.includes(photos)].tolist()]
    if not len(rows := np.flatnonzero(~np.isin(units, learnt))):
        raise ImgclsError(
            f"{'One model or the other' if len(seen) > 1 else 'The model'} trained on all "
            f"{len(photos):,} of these photos or on their twins, so they cannot score it: use "
            "other photos, or see its run's report."
        )
    unseen = [photos[row] for row in rows]
    return Unseen(unseen, units[rows], len(photos) - len(rows), skipped + left_out + merged)


def _units(
    photos: Sequence[Photo], pattern: str | None, landmarks: Landmarks, root: str
) -> np.ndarray:
    """By the run's --groups, unless it fits none of these names."""
    matches = NO_MATCHES if is_off(pattern) else match_photos(photos, landmarks)
    with contextlib.suppress(ImgclsError):
        return find_groups(photos, pattern, matches, root).units
    return find_groups(photos, None, matches).units
