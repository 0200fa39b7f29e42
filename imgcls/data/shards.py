"""Decoded pixels in Parquet shards that are named by their content.

Photos are ordered by their hash, which is a shuffle, and cut into shards by its leading digits.
So a changed file renews one shard only. Labels and splits are no part of a shard: neither can go
stale, and every seed shares the cache.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgcls import storage
from imgcls.data.audit import Photo, digest_of
from imgcls.data.decode import Preprocessing, decode, read_image_file
from imgcls.errors import ImgclsError

PHOTOS_PER_SHARD = 48
MAX_SHARDS = 4096
VERSION = 1


@dataclass(frozen=True)
class Shard:
    location: str
    preprocessing: Preprocessing
    first_row: int
    paths: tuple[str, ...]
    digests: tuple[str, ...]

    @property
    def rows(self) -> np.ndarray:
        return np.arange(self.first_row, self.first_row + len(self.paths))

    def write(self) -> None:
        pixels = np.stack(
            [self._decode(*file) for file in zip(self.paths, self.digests, strict=True)]
        )
        sink = pa.BufferOutputStream()
        table = pa.table({"pixels": to_column(pixels)})
        pq.write_table(
            table, sink, compression="none", use_dictionary=False, write_statistics=False
        )
        storage.write_bytes(self.location, sink.getvalue().to_pybytes())

    def read(self, rows: np.ndarray) -> np.ndarray:
        if not storage.is_file(self.location):  # the cache was cleared under a running search
            self.write()
        table = pq.ParquetFile(pa.BufferReader(storage.read_bytes(self.location))).read()
        return from_column(table["pixels"], self.preprocessing)[rows - self.first_row]

    def _decode(self, path: str, digest: str) -> np.ndarray:
        content = read_image_file(path)
        if digest_of(content) != digest:
            raise ImgclsError(f"{path} changed during the run: start it again.")
        return self.preprocessing.resize(decode(content, self.preprocessing.size).image)


def plan_shards(photos: Sequence[Photo], preprocessing: Preprocessing, cache: str) -> list[Shard]:
    """`photos` must be ordered by digest."""
    count = min(MAX_SHARDS, 2 ** (len(photos) // PHOTOS_PER_SHARD).bit_length())
    folder = f"{cache}/shards/{preprocessing.size}px-{'grey' if preprocessing.grey else 'rgb'}"
    shards, row = [], 0
    for _, members in itertools.groupby(photos, lambda p: int(p.digest[:4], 16) * count >> 16):
        paths, digests = zip(*((photo.path, photo.digest) for photo in members), strict=True)
        location = f"{folder}/{storage.content_key(VERSION, digests)}.parquet"
        shards.append(Shard(location, preprocessing, row, paths, digests))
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
