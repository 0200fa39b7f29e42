"""A photo's landmarks: small patches that can be found again in another shot of the same thing.

They are ORB's corners, which withstand turning and some zoom, on a thumbnail whose contrast is
evened out, so that exposure does not count and plain concrete has as many as a street. ORB's own
description of a patch would have to be computed again for a mirror image, at a third more time.
"""

import contextlib
import tempfile
import threading
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.decode import read_photo
from imgcls.data.facts import FINGERPRINT_SOURCE_SIDE
from imgcls.data.formats import UnreadableImageError
from imgcls.data.store import Store, read_records
from imgcls.hardware import map_in_threads

VERSION = 2
SIDE, MOST_ELONGATED = 128, 3
COUNT, LEVELS, PATCH = 96, 4, 23
RINGS = (3, 7, 10, 12)  # the spots on one half of each
APART = (0.3, 1.2)  # of a landmark's radius, for two spots that are compared
# Strongest first. The second of `looks` is each patch's in a mirror.
RECORD = np.dtype([("count", "u1"), ("places", "u1", (COUNT, 2)), ("looks", "u1", (2, COUNT, 32))])
PHOTOS_PER_PACK = 1024


def _pattern() -> tuple[np.ndarray, np.ndarray]:
    """Spots around a landmark that points along the real axis, and 256 pairs of them to compare.

    The second half of the spots mirrors the first, so a mirror image needs no further sampling.
    """
    rings = (r * np.exp(1j * np.pi * (np.arange(n) + 0.5) / n) for r, n in enumerate(RINGS, 1))
    half = np.concatenate(list(rings)) / len(RINGS)
    spots = np.r_[half, half.conj()].astype(np.complex64)
    apart = np.triu(abs(spots[:, None] - spots))
    pairs = np.argwhere((apart > APART[0]) & (apart < APART[1]))
    pairs = np.random.default_rng(0).permutation(pairs)[:256].T
    return spots, np.stack([pairs, (pairs + len(half)) % len(spots)], axis=1)


SPOTS, COMPARED = _pattern()


def find_landmarks(image: Image.Image) -> np.ndarray:
    record, grey = np.zeros((), RECORD), _evened(image)
    orb = cv2.ORB.create(
        COUNT, nlevels=LEVELS, edgeThreshold=PATCH // 2 + 1, patchSize=PATCH, fastThreshold=30
    )
    if not (points := orb.detect(grey, None)):
        return record
    found = np.array([(p.response, *p.pt, p.size, p.angle) for p in points], np.float32)
    _, x, y, size, angle = found[np.argsort(-found[:, 0])[:COUNT]].T
    spots = SPOTS[:, None] * (size / 2 * np.exp(1j * np.radians(angle))) + (x + 1j * y)
    smooth = cv2.GaussianBlur(grey, (0, 0), 2.2)
    samples = cv2.remap(smooth, spots.real, spots.imag, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    bits = samples[COMPARED[0]] > samples[COMPARED[1]]
    record["count"] = len(x)
    record["places"][: len(x)] = np.rint([x, y]).T
    record["looks"][:, : len(x)] = np.packbits(bits.transpose(0, 2, 1).copy(), axis=2)
    return record


def _evened(image: Image.Image) -> np.ndarray:
    stretch = min(max(image.width / image.height, 1 / MOST_ELONGATED), MOST_ELONGATED) ** 0.5
    size = round(SIDE * stretch), round(SIDE / stretch)
    grey = np.asarray(image.convert("L").resize(size, Image.Resampling.BILINEAR), np.float32)
    detail = grey - cv2.blur(grey, (21, 21))
    detail /= np.sqrt(np.abs(cv2.blur(detail * detail, (33, 33)))) + 0.5
    return cv2.GaussianBlur((detail * 40 + 128).clip(0, 255).astype(np.uint8), (0, 0), 0.9)


class Landmarks:
    """Those of a set, in a temporary file. Most are found while the audit has the photo open."""

    def __init__(self, cache: str, photos: int, share: float = 1) -> None:
        """`share` of the photos are looked at, chosen by their content."""
        self.share = share
        self._store = Store(f"{cache}/landmarks/{SIDE}px/{storage.content_key(VERSION)}")
        with tempfile.TemporaryFile() as file:
            self.table = np.memmap(file, RECORD, "w+", shape=max(photos, 1)).view(np.ndarray)
        self._rows: dict[str, int] = {}
        self._lock = threading.Lock()

    def note(self, digest: str, image: Image.Image) -> None:
        if is_among(digest, self.share):
            self._keep(digest, find_landmarks(image))

    def rows_of(self, photos: Sequence[Photo]) -> np.ndarray:
        """In `table`, for photos with distinct content."""
        new = []
        places = self._store.find([photo.digest for photo in photos])
        for start in range(0, len(photos), PHOTOS_PER_PACK):
            part = slice(start, start + PHOTOS_PER_PACK)
            stored = read_records([photo.digest for photo in photos[part]], places[part], np.uint8)
            for position, photo in enumerate(photos[part]):
                if position not in stored:
                    new.append(photo)
                elif photo.digest not in self._rows:
                    self._keep(photo.digest, stored[position].view(RECORD)[0])
        list(map_in_threads(self._open, [p for p in new if p.digest not in self._rows]))
        digests = [photo.digest for photo in new if photo.digest in self._rows]
        for start in range(0, len(digests), PHOTOS_PER_PACK):
            pack = digests[start : start + PHOTOS_PER_PACK]
            with contextlib.suppress(OSError):  # matching needs no writable cache
                self._store.write(pack, self.table[[self._rows[digest] for digest in pack]])
        return np.array([self._row(photo.digest) for photo in photos], int)

    def _open(self, photo: Photo) -> None:
        with contextlib.suppress(UnreadableImageError):  # the search reports a lost photo
            image = read_photo(photo.path, FINGERPRINT_SOURCE_SIDE).image
            self._keep(photo.digest, find_landmarks(image))

    def _keep(self, digest: str, record: np.ndarray) -> None:
        self.table[self._row(digest)] = record

    def _row(self, digest: str) -> int:
        with self._lock:
            return self._rows.setdefault(digest, len(self._rows))


def is_among(digest: str, share: float) -> bool:
    """The same photos that samples take first."""
    return int(digest[:8], 16) < share * 2**32
