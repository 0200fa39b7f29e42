"""The pixels of a few photos: what one task decodes, or reads from the cache.

Photos are ordered by their hash, which is a shuffle. Labels and splits are no part of a shard.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.cache import cache_limit
from imgcls.data.decode import OWN_TONES, Preprocessing, decode, reading_image_file
from imgcls.data.entries import Skipped
from imgcls.data.facts import digest_of
from imgcls.data.formats import UnreadableImageError
from imgcls.data.store import Place, Store, read_records
from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads

PHOTOS_PER_SHARD = 48
VERSION = 3
LOST = "lost during the run"
WORTH_STORING = 2  # times the pixels that are used; a smaller photo is quick to decode again


class LostPhotosError(ImgclsError):
    """Photos were deleted or changed after the audit."""

    def __init__(self, lost: list[Skipped]) -> None:
        super().__init__(lost)
        self.lost = lost

    def __str__(self) -> str:
        return f"{self.lost[0].path}: {self.lost[0].reason}"


@dataclass(frozen=True)
class Shard:
    preprocessing: Preprocessing
    tones: Tones
    paths: tuple[str, ...]
    digests: tuple[str, ...]
    largest_pixels: int
    store: Store
    places: tuple[Place | None, ...]
    to_store: tuple[bool, ...]

    def read(self, mapper: Callable = map) -> np.ndarray:
        records = read_records(self.digests, self.places, np.uint8)
        pixels, lost = np.empty((len(self.paths), *self.preprocessing.shape), np.uint8), []

        def fill(position: int) -> None:
            try:
                found = records[position] if position in records else self._decode(position)
                pixels[position] = found.reshape(self.preprocessing.shape)
            except UnreadableImageError as error:
                lost.append(Skipped(self.paths[position], f"{LOST}: {error}"))

        list(mapper(fill, range(len(pixels))))
        if lost:
            raise LostPhotosError(lost)
        if new := [i for i, wanted in enumerate(self.to_store) if wanted and i not in records]:
            self.store.write([self.digests[i] for i in new], pixels[new])
        return pixels

    def cache(self) -> int:
        return len(self.read())

    def _decode(self, position: int) -> np.ndarray:
        with unchanged(self.paths[position], self.digests[position]) as content:
            image = decode(content, self.preprocessing.size, self.tones).image
        return self.preprocessing.resize(image)


def find_lost(photos: Sequence[Photo]) -> list[Skipped]:
    """All of them at once: where one photo has gone, a folder often has."""

    def check(photo: Photo) -> Skipped | None:
        try:
            with unchanged(photo.path, photo.digest):
                return None
        except UnreadableImageError as error:
            return Skipped(photo.path, f"{LOST}: {error}")

    return list(filter(None, map_in_threads(check, photos)))


@contextlib.contextmanager
def unchanged(path: str, digest: str) -> Iterator[bytes]:
    with reading_image_file(path) as content:
        if digest_of(content) != digest:
            raise UnreadableImageError("its content changed")
        yield content


def plan_shards(
    photos: Sequence[Photo],
    preprocessing: Preprocessing,
    cache: str,
    tones: Tones = OWN_TONES,
    size: int = PHOTOS_PER_SHARD,
) -> list[Shard]:
    """In the photos' order, whatever is cached. Pixels take at most a quarter of the cache."""
    kind = f"{preprocessing.size}px-{'grey' if preprocessing.grey else 'rgb'}"
    store = Store(f"{cache}/shards/{kind}/{storage.content_key(VERSION, tones)}")
    paths, digests = tuple(p.path for p in photos), tuple(p.digest for p in photos)
    areas, places = np.array([p.width * p.height for p in photos]), tuple(store.find(digests))
    worth = areas >= WORTH_STORING * preprocessing.size**2
    worth &= np.cumsum(worth) * np.prod(preprocessing.shape) <= cache_limit() / 4
    return [
        Shard(
            *(preprocessing, tones, paths[part], digests[part], int(areas[part].max())),
            *(store, places[part], tuple(worth[part].tolist())),
        )
        for part in (slice(start, start + size) for start in range(0, len(photos), size))
    ]


def to_column(pixels: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(pixels))]
    return pa.Array.from_buffers(pa.binary(pixels[0].nbytes), len(pixels), buffers)


def from_column(column: pa.ChunkedArray, preprocessing: Preprocessing) -> np.ndarray:
    width = column.type.byte_width
    parts = [
        np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * width, chunk.offset * width)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate(parts).reshape(-1, *preprocessing.shape)
