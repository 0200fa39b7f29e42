"""A photo's landmarks: small patches that can be found again in another shot of the same thing.

They are ORB keypoints, which withstand turning and some zoom, on a thumbnail whose contrast is
evened out, so that exposure does not count and plain concrete has as many as a street.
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

VERSION = 3
SIDE, MOST_ELONGATED = 128, 3
COUNT, LEVELS, PATCH = 96, 4, 23
# Strongest first. The second of `looks` is each patch's in a mirror.
RECORD = np.dtype([("count", "u1"), ("places", "u1", (COUNT, 2)), ("looks", "u1", (2, COUNT, 32))])
PHOTOS_PER_PACK = 1024


def find_landmarks(image: Image.Image) -> np.ndarray:
    record, grey = np.zeros((), RECORD), _evened(image)
    orb = cv2.ORB.create(
        COUNT, nlevels=LEVELS, edgeThreshold=PATCH // 2 + 1, patchSize=PATCH, fastThreshold=30
    )
    points, looks = orb.detectAndCompute(grey, None)
    if not points:
        return record
    places, order = cv2.KeyPoint.convert(points), np.argsort([-p.response for p in points])[:COUNT]
    last = grey.shape[1] - 1
    for point in points:
        (x, y), angle = point.pt, point.angle
        point.pt, point.angle = (last - x, y), (180 - angle) % 360
    orb.setEdgeThreshold(0)  # or it would drop some that rounding has moved
    mirrored = orb.compute(cv2.flip(grey, 1), points)[1]
    record["count"] = len(order)
    record["places"][: len(order)] = np.rint(places)[order]
    record["looks"][:, : len(order)] = looks[order], mirrored[order]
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
