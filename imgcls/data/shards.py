"""Decoded pixels in shards that are named by their content.

Photos are ordered by their hash, which is a shuffle, and cut into shards by its leading digits.
So a changed file renews one shard only. Labels and splits are no part of a shard: neither can go
stale, and every seed shares the cache.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from imgcls import storage
from imgcls.data.audit import Photo
from imgcls.data.cache import read_cached, write_cached
from imgcls.data.decode import OWN_TONES, Preprocessing, decode, reading_image_file
from imgcls.data.entries import Skipped
from imgcls.data.facts import digest_of
from imgcls.data.formats import UnreadableImageError
from imgcls.data.tones import Tones
from imgcls.errors import ImgclsError

PHOTOS_PER_SHARD = 48
MAX_SHARDS = 4096
VERSION = 2


class LostPhotosError(ImgclsError):
    """Photos were deleted or changed after the audit."""

    def __init__(self, lost: list[Skipped]) -> None:
        super().__init__(lost)
        self.lost = lost

    def __str__(self) -> str:
        return f"{self.lost[0].path}: {self.lost[0].reason}"


@dataclass(frozen=True)
class Shard:
    location: str
    preprocessing: Preprocessing
    first_row: int
    paths: tuple[str, ...]
    digests: tuple[str, ...]
    tones: Tones
    largest_pixels: int

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.first_row, self.first_row + len(self.paths))

    def write(self) -> np.ndarray:
        pixels, lost = [], []
        for path, digest in zip(self.paths, self.digests, strict=True):
            try:
                pixels.append(self._decode(path, digest))
            except UnreadableImageError as error:
                lost.append(Skipped(path, f"lost during the run: {error}"))
        if lost:
            raise LostPhotosError(lost)
        write_cached(self.location, (whole := np.stack(pixels)).tobytes())
        return whole

    def read(self, rows: np.ndarray) -> np.ndarray:
        content = read_cached(self.location)
        pixels = np.frombuffer(content, np.uint8) if content else self.write()
        return pixels.reshape(-1, *self.preprocessing.shape)[rows - self.first_row]

    def _decode(self, path: str, digest: str) -> np.ndarray:
        with reading_image_file(path) as content:
            if digest_of(content) != digest:
                raise UnreadableImageError("its content changed")
            image = decode(content, self.preprocessing.size, self.tones).image
        return self.preprocessing.resize(image)


def plan_shards(
    photos: Sequence[Photo], preprocessing: Preprocessing, cache: str, tones: Tones = OWN_TONES
) -> list[Shard]:
    """`photos` must be ordered by digest."""
    count = min(MAX_SHARDS, 2 ** (len(photos) // PHOTOS_PER_SHARD).bit_length())
    folder = f"{cache}/shards/{preprocessing.size}px-{'grey' if preprocessing.grey else 'rgb'}"
    shards, row = [], 0
    for _, members in itertools.groupby(photos, lambda p: int(p.digest[:4], 16) * count >> 16):
        paths, digests, areas = zip(
            *((p.path, p.digest, p.width * p.height) for p in members), strict=True
        )
        location = f"{folder}/{storage.content_key(VERSION, digests, tones)}.pixels"
        shards.append(Shard(location, preprocessing, row, paths, digests, tones, max(areas)))
        row += len(paths)
    return shards


def select(shards: Sequence[Shard], rows: np.ndarray) -> list[tuple[Shard, np.ndarray]]:
    """Each shard that holds some of the sorted `rows`, with those rows."""
    parts = np.split(rows, np.searchsorted(rows, [shard.first_row for shard in shards[1:]]))
    return [(shard, part) for shard, part in zip(shards, parts, strict=True) if len(part)]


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
