"""One run under review: its photos, their queues, and the decisions so far."""

import functools
import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from imgcls import storage
from imgcls.data.facts import digest_at
from imgcls.errors import ImgclsError, describe
from imgcls.hardware import map_in_threads
from imgcls.history.corrections import Correction, Corrections, spelt_as
from imgcls.history.known import Known, opinions, read_known
from imgcls.inference.inputs import find_files
from imgcls.review import queues
from imgcls.review.eye import Eye
from imgcls.run import Run
from imgcls.targets.several import SEVERAL, as_label
from imgcls.terminal import counting

NEW, COPY = "new", "conflict"  # in place of a split
NEIGHBOURS, MOST_NEIGHBOURS, LIKELIEST = 4, 20_000, 5
LONGEST_NAME = 200


class Desk:
    def __init__(self, run: Run, paths: Sequence[str] = ()) -> None:
        self._files = [storage.absolute(file) for file in find_files(paths)] if paths else []
        self.run, self._lock, self.eye = run, threading.Lock(), Eye(run)
        self._corrections = Corrections(run, known := read_known(run))
        self.targets, self._rows = self.eye.model.targets, [*known, *_copies_in_conflict(run)]
        self.photos = {photo.digest: photo for photo in self._rows if photo.digest}
        self._opinions: dict[str, np.ndarray] = {}
        # The winner's opinion where it has one, and otherwise that of the next to hold a photo out.
        for entry in (entry for entry in reversed(run.summary["candidates"]) if entry["val"]):
            self._opinions |= opinions(run, entry["name"], known, "held")
        held = [digest for digest in self._opinions if not self.is_blind(self.photos[digest])]
        labels = [self.photos[digest].label for digest in held]
        given = np.array([self._opinions[digest] for digest in held])
        doubted = queues.likely_wrong(self.targets, labels, given) if held else []
        sets = queues.conflicting(self._rows)
        self._alike = {photo.digest: one for one in sets for photo in one}
        self._queues = {
            "wrong": [held[at] for at in doubted],
            "alike": list(self._alike),
            NEW: [],
            "test": [digest for digest, photo in self.photos.items() if photo.split == "test"],
        }
        self._decided()  # a faulty file is refused before the page opens
        self._labelled, self._directions = list[Known](), np.empty((0, 0))
        self._features: dict[str, np.ndarray] = {}
        self._sample, self.activity = np.empty((0, 0)), "Starting"

    def prepare(self) -> None:
        """The slow part, which the other queues need not wait for."""
        try:
            self._find_neighbours(with_uncached=not self._files)
            if self._files:
                self._queue_new_photos()
                self._find_neighbours(with_uncached=True)
            self.activity = ""
        except Exception as error:
            self.activity = f"Stopped preparing: {describe(error)}"

    def is_blind(self, photo: Known) -> bool:
        """A model must have no say in the labels that it is, or may come to be, scored by."""
        return photo.split in ("test", COPY)

    def state(self) -> dict[str, Any]:
        decided = self._decided()
        every = self._queues | {"decided": list(decided)}
        return {
            "run": self.run.name,
            "classes": self._classes(decided),
            "multi_label": self.targets.multi_label,
            "queues": {
                name: {"size": len(queue), "done": len(decided.keys() & queue)}
                for name, queue in every.items()
            },
            "changed": sum(self._changes_it(one) for one in decided.values()),
            "activity": self.activity,
            "command": self.command,
        }

    @functools.cached_property
    def command(self) -> str:
        origin = self.run.origin
        program, source = shlex.split(origin["command"])[:2], origin["audit"]["source"]
        start = ["imgcls", "tune"] if origin["study"] == "tune" else [*program, "--data"]
        return shlex.join([*start, source, "--after", self.run.path])

    def page(self, queue: str, start: int, count: int) -> dict[str, Any]:
        """The next photos that await a decision, and where the following ones start."""
        decided = self._decided()
        digests = list(decided)[::-1] if queue == "decided" else self._queues[queue]
        waiting = (
            at
            for at in range(start, len(digests))
            if queue == "decided" or digests[at] not in decided
        )
        taken = [at for at, _ in zip(waiting, range(count), strict=False)]
        items = [self._item(self.photos[digests[at]], decided) for at in taken]
        return {"items": items, "next": taken[-1] + 1 if taken else start}

    def neighbours(self, digest: str) -> list[dict[str, Any]]:
        """Its look-alikes with other labels, or else the nearest photos that have one."""
        photo, decided = self.photos[digest], self._decided()
        near = [other for other in self._alike.get(digest, ()) if other.digest != digest]
        if not (near or self.is_blind(photo)) and len(self._labelled):
            labelled, directions, sample = self._labelled, self._directions, self._sample
            known = self._features.get(digest)
            found = (
                [known] if known is not None else [f for _, f in self.eye.outputs([photo]).values()]
            )
            for features in found:
                order = np.argsort(-(directions @ queues.directions(features, sample)))
                near = [labelled[at] for at in order[: NEIGHBOURS + 1]]
                near = [other for other in near if other.digest != digest][:NEIGHBOURS]
        return [self._item(other, decided) for other in near]

    def decide(self, decisions: Sequence[Mapping[str, Any]]) -> None:
        """Each has an `id`, and `labels` (null leaves it out) unless it is to be undone."""
        classes = self._classes(self._decided())
        with self._lock:
            earlier, made = self._corrections.current(), []
            for decision in (decision for decision in decisions if "labels" in decision):
                photo, label = self.photos[decision["id"]], self._label(decision["labels"], classes)
                given = None if photo.split == NEW else photo.label
                given = earlier[photo.digest].given if photo.digest in earlier else given
                made.append(Correction(photo.path, photo.digest, label, given))
            self._corrections.save(made, [d["id"] for d in decisions if "labels" not in d])

    def corrected(self) -> Iterator[dict[str, str]]:
        """Every labelled photo. `val` is not kept, or no later model would train on those."""
        decided = self._decided()
        for photo in (*self._rows, *(p for p in self.photos.values() if p.split == NEW)):
            is_labelled = photo.digest in decided or photo.split != NEW
            label = decided[photo.digest].label if photo.digest in decided else photo.label
            if is_labelled and label is not None:
                split = "test" if photo.split == "test" else "train"
                yield {"path": photo.path, "label": label, "split": split, "group": photo.group}

    def _decided(self) -> Mapping[str, Correction]:
        with self._lock:
            decided = self._corrections.current()
            unknown = [decided[digest] for digest in decided if digest not in self.photos]
            # One that an earlier review left out may have been a test photo.
            more = {
                one.digest: Known(one.path, one.digest, one.given or "", COPY if one.given else NEW)
                for one in unknown
            }
            self.photos = (
                self.photos | more if more else self.photos
            )  # other threads are reading it
        return decided

    def _classes(self, decided: Mapping[str, Correction]) -> list[str]:
        """New ones come last, so that the others keep their keys."""
        labels = dict.fromkeys(one.label for one in decided.values() if one.label)
        named = (name for label in labels for name in self.targets.names(label))
        return list(dict.fromkeys([*self.targets.classes, *named]))

    def _changes_it(self, correction: Correction) -> bool:
        photo = self.photos[correction.digest]
        is_in_the_run = photo.split not in (NEW, COPY)
        return correction.label != (photo.label if is_in_the_run else None)

    def _item(self, photo: Known, decided: Mapping[str, Correction]) -> dict[str, Any]:
        names = self.targets.names
        item: dict[str, Any] = {"id": photo.digest, "path": photo.path, "split": photo.split}
        item["labels"] = None if photo.split == NEW else names(photo.label)
        if (made := decided.get(photo.digest)) is not None:
            item["decision"] = {"labels": None if made.label is None else names(made.label)}
        if self.is_blind(photo):
            return item
        item["has_map"] = self.eye.model.card.has_maps
        if (given := self._opinions.get(photo.digest)) is not None:
            item["answer"] = names(self.targets.answer(given))
            likeliest = np.argsort(-given)[:LIKELIEST]
            item["opinion"] = [(self.targets.classes[n], float(given[n])) for n in likeliest]
        return item

    def _label(self, names: Sequence[str] | None, classes: Sequence[str]) -> str | None:
        if names is None:
            return None
        names = [spelt_as(name, classes) for name in names]
        for name in (name for name in names if name not in classes):
            if not (name.isprintable() and 0 < len(name) <= LONGEST_NAME) or SEVERAL in name:
                raise ImgclsError(f"A class's name has 1 to {LONGEST_NAME} characters, and no |.")
        if len(names) != 1 and not self.targets.multi_label:
            raise ImgclsError("In this run a photo has one label.")
        return as_label(names)

    def _queue_new_photos(self) -> None:
        """A photo that the run knows is not new, though it may have moved here."""
        self.activity, new, moved = "Reading the new photos", {}, {}
        for path, digest in zip(self._files, map_in_threads(digest_at, self._files), strict=True):
            if digest and (digest not in self.photos or self.photos[digest].split == NEW):
                new[digest] = Known(path, digest, "", NEW)
            elif digest and not storage.is_file(self.photos[digest].path):
                moved[digest] = self.photos[digest]._replace(path=path)
        with self._lock:
            self.photos = self.photos | moved
        photos = list(new.values())
        found = self.eye.outputs(photos, self._counting("Looking at the new photos", photos))
        if not found:
            return
        digests, model = [photos[at].digest for at in found], self.eye.model
        logits, features = map(np.array, zip(*found.values(), strict=True))
        self._opinions |= zip(digests, model.probabilities(logits), strict=True)
        self._features |= zip(digests, features, strict=True)
        with self._lock:
            self.photos = self.photos | new
        order = queues.worth_labelling(model.margins(logits), queues.directions(features, features))
        self._queues[NEW] = [digests[at] for at in order]

    def _find_neighbours(self, with_uncached: bool) -> None:
        self.activity = "Reading the labelled photos' features"
        photos = [p for p in self.photos.values() if p.split in ("train", "val")][:MOST_NEIGHBOURS]
        found = self.eye.stored_features(photos)
        if with_uncached and len(found) < len(photos) / 2:
            advance = self._counting("Looking at the labelled photos", photos)
            found = {
                at: features for at, (_, features) in self.eye.outputs(photos, advance).items()
            }
        if found and len(found) != len(self._labelled):
            features = np.array(list(found.values()))
            self._features |= zip((photos[at].digest for at in found), features, strict=True)
            self._labelled, self._sample = [], features[:1000]
            self._directions = queues.directions(features, self._sample)
            self._labelled = [photos[at] for at in found]

    def _counting(self, activity: str, photos: Sized) -> Callable[..., None]:
        return counting(functools.partial(setattr, self, "activity"), activity, len(photos))


def _copies_in_conflict(run: Run) -> Iterator[Known]:
    """The audit left them out, so they are in no split."""
    for number, copies in enumerate(run.origin["audit"]["conflicts"]):
        for copy in copies:
            if digest := digest_at(copy["path"]):
                yield Known(copy["path"], digest, copy["label"], COPY, alike=f"copies-{number}")
