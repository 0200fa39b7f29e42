"""The run's best model at work for the page: opinions, features and maps, each made only once."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.cache import default_cache
from imgcls.data.decode import decode
from imgcls.data.formats import UnreadableImageError
from imgcls.data.shards import unchanged
from imgcls.data.store import Store, read_records
from imgcls.hardware import map_in_threads
from imgcls.history.known import Known
from imgcls.models.files import read_card_fields
from imgcls.models.saving import load_model
from imgcls.report.pictures import overlay, thumbnail
from imgcls.run import Run, best_entry

BATCH, PACK = 8, 256  # a map waits for one batch at most


class Eye:
    def __init__(self, run: Run) -> None:
        self.model, self._turn = load_model(run.best), threading.Lock()
        cache, key = default_cache(), storage.content_key(read_card_fields(run.best)["files"])
        self._own = Store(f"{cache}/embeddings/review/{key}")
        place = (best_entry(run.summary) or {}).get("features")
        self._of_the_run = Store(f"{cache}/{place}") if place else None

    def picture(self, photo: Known, side: int) -> Image.Image:
        """As the model's decoder shows it, and only if the file still holds that photo."""
        with unchanged(photo.path, photo.digest) as content:
            return decode(content, side, self.model.card.tones).image

    def explained(self, photo: Known, side: int) -> Image.Image:
        return overlay(thumbnail(self.picture(photo, side), side), self._heat(photo))

    def stored_features(self, photos: Sequence[Known]) -> dict[int, np.ndarray]:
        """By position, those that the run has left in the cache."""
        return _read(self._of_the_run, photos) if self._of_the_run else {}

    def outputs(
        self, photos: Sequence[Known], advance: Callable[[int], object] = int
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By position, the logits and the features of those that can be read."""
        found = _read(self._own, photos)
        advance(len(found))
        missing = [at for at in range(len(photos)) if at not in found]
        for start in range(0, len(missing), PACK):
            pack = missing[start : start + PACK]
            read = zip(pack, map_in_threads(self._pixels, (photos[at] for at in pack)), strict=True)
            pixels = {at: one for at, one in read if one is not None}
            positions = list(pixels)
            for batch in (positions[n : n + BATCH] for n in range(0, len(positions), BATCH)):
                with self._turn:
                    given = self.model.outputs(np.stack([pixels[at] for at in batch]))
                records = np.c_[given.logits, given.features].astype(np.float32)
                found |= zip(batch, records, strict=True)
                advance(len(batch))
            if positions:
                digests = [photos[at].digest for at in positions]
                self._own.write(digests, np.stack([found[at] for at in positions]))
        classes = len(self.model.card.classes)
        return {at: (record[:classes], record[classes:]) for at, record in sorted(found.items())}

    @functools.lru_cache(maxsize=1024)  # noqa: B019 (there is one eye, for the process's life)
    def _heat(self, photo: Known) -> np.ndarray:
        model, preprocessing = self.model, self.model.card.architecture.preprocessing
        pixels = preprocessing.resize(self.picture(photo, preprocessing.size))
        with self._turn:
            found = model.outputs(pixels[None], explain=True)
        shown = model.targets.strongest(model.probabilities(found.logits))
        return model.heat(found, model.background(), shown)[0]

    def _pixels(self, photo: Known) -> np.ndarray | None:
        preprocessing = self.model.card.architecture.preprocessing
        try:
            return preprocessing.resize(self.picture(photo, preprocessing.size))
        except UnreadableImageError:
            return None


def _read(store: Store, photos: Sequence[Known]) -> dict[int, np.ndarray]:
    digests = [photo.digest for photo in photos]
    return read_records(digests, store.find(digests), np.float32)
