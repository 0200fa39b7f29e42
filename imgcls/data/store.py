"""One record for each photo, found by its content: decoded pixels, features or tokens.

Records that were made together share a pack: their count and size, the photos' digests, and then
each record with a checksum. Packs never change, so no lock is needed.
"""

import contextlib
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from imgcls import storage
from imgcls.data.cache import mark_used
from imgcls.hardware import map_in_threads

HEADER = struct.Struct("<II")
DIGEST_BYTES, CHECKSUM_BYTES = 16, 4


class Place(NamedTuple):
    pack: str
    start: int
    end: int


@dataclass(frozen=True)
class Store:
    folder: str
    """Named after everything but the photo that the records depend on."""

    def find(self, digests: Sequence[str]) -> list[Place | None]:
        found: dict[str, Place] = {}
        packs = [f"{self.folder}/{n}" for n in storage.list_names(self.folder) if n[-5:] == ".pack"]
        wanted = set(digests if packs else ())
        for index in map_in_threads(_index, packs):
            found |= {digest: index[digest] for digest in index.keys() & wanted}
        return list(map(found.get, digests)) if found else [None] * len(digests)

    def write(self, digests: Sequence[str], records: np.ndarray) -> None:
        parts = [HEADER.pack(len(digests), records[0].nbytes), bytes.fromhex("".join(digests))]
        for digest, record in zip(digests, records, strict=True):
            parts += [content := record.tobytes(), _checksum(digest, content)]
        with contextlib.suppress(FileNotFoundError):  # the cache is being cleared: a miss later on
            name = storage.content_key(*digests)
            storage.write_bytes(f"{self.folder}/{name}.pack", b"".join(parts))


def read_records(
    digests: Sequence[str], places: Sequence[Place | None], dtype: type
) -> dict[int, np.ndarray]:
    """Flat arrays, by position. What has gone or is damaged is left out."""
    by_pack: dict[str, dict[int, Place]] = defaultdict(dict)
    for position, place in enumerate(places):
        if place:
            by_pack[place.pack][position] = place
    records: dict[int, np.ndarray] = {}
    for pack, wanted in by_pack.items():
        first, last = min(wanted.values()).start, max(wanted.values()).end
        with contextlib.suppress(OSError), storage.open_file(pack) as file:
            file.seek(first)
            span = memoryview(file.read(last + CHECKSUM_BYTES - first))
            sound: dict[int, np.ndarray] = {}
            for position, place in wanted.items():
                content, rest = span[place.start - first : place.end - first], place.end - first
                if span[rest : rest + CHECKSUM_BYTES] == _checksum(digests[position], content):
                    sound[position] = np.frombuffer(content, dtype).copy()
            if len(sound) == len(wanted):
                records |= sound
                mark_used(pack)
            else:
                storage.remove(pack)  # or it would hide its replacement
    return records


def _index(pack: str) -> dict[str, Place]:
    with contextlib.suppress(OSError, struct.error):
        file, total = storage.open_with_size(pack)
        with file:
            count, size = HEADER.unpack(file.read(HEADER.size))
            starts = range(HEADER.size + count * DIGEST_BYTES, total, size + CHECKSUM_BYTES)
            if starts.start + count * starts.step == total:
                digests = file.read(count * DIGEST_BYTES).hex(" ", DIGEST_BYTES).split()
                return {d: Place(pack, s, s + size) for d, s in zip(digests, starts, strict=True)}
    return {}


def _checksum(digest: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(digest.encode())).to_bytes(CHECKSUM_BYTES)
