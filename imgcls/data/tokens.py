"""Stored patch tokens: a byte for each value, on its feature's range in that photo."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from imgcls.data.store import Place, read_records
from imgcls.errors import ImgclsError

RANGE_ROWS = 8  # of bytes: each feature's least value and step, as float32
RESIDENT_BYTES, CHUNK_BYTES = 3 * 2**27, 2**28
GONE = "the cache is being cleared, and it held the patch tokens"


def record_bytes(patches: int, width: int) -> int:
    return (RANGE_ROWS + patches) * width


def pack(tokens: np.ndarray) -> np.ndarray:
    """Takes (photos, patches, features)."""
    least = tokens.min(axis=1, keepdims=True)
    step = (tokens.max(axis=1, keepdims=True) - least).clip(1e-12) / 255
    levels = ((tokens - (least - step / 2)) * (1 / step)).astype(np.uint8)
    ranges = np.concatenate([least, step], axis=1).view(np.uint8)
    return np.concatenate([ranges.reshape(len(tokens), RANGE_ROWS, -1), levels], axis=1)


def unpack(records: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The tokens are the first plus the second times the third."""
    ranges = records[:, :RANGE_ROWS].copy().reshape(len(records), 2, -1).view(np.float32)
    return ranges[:, :1], ranges[:, 1:], records[:, RANGE_ROWS:]


@dataclass
class StoredTokens:
    """Of some photos. They stay in memory if they fit, and are otherwise read chunk by chunk."""

    digests: Sequence[str]
    places: Sequence[Place | None]
    patches: int
    width: int
    _resident: dict[int, np.ndarray] = field(default_factory=dict)
    _reading: threading.Lock = field(default_factory=threading.Lock)

    def chunks(self) -> list[range]:
        count, each = len(self.digests), record_bytes(self.patches, self.width)
        pieces = (
            1 if count * each <= RESIDENT_BYTES else min(count, -(-count * each // CHUNK_BYTES))
        )
        return [range(count * n // pieces, count * (n + 1) // pieces) for n in range(pieces)]

    def missing(self) -> list[int]:
        """Those that are absent or damaged."""
        return [at for chunk in self.chunks() for at in set(chunk) - self._read(chunk).keys()]

    def batches(self, chunk: range, batches: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
        """The records at each batch's positions, all of which lie in `chunk`."""
        if len(records := self._read(chunk)) < len(chunk):
            raise ImgclsError(GONE)
        for batch in batches:
            yield np.stack([records[at] for at in batch]).reshape(len(batch), -1, self.width)

    def _read(self, chunk: range) -> dict[int, np.ndarray]:
        part = slice(chunk.start, chunk.stop)
        with self._reading:
            if self._resident:
                return self._resident
            found = read_records(self.digests[part], self.places[part], np.uint8)
            if len(chunk) == len(self.digests):
                self._resident = found
        return {chunk.start + at: record for at, record in found.items()}

    def __reduce__(self) -> tuple:
        return StoredTokens, (self.digests, self.places, self.patches, self.width)
