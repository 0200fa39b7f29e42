"""What one reading of a file tells, and remembering it so that the file is decoded only once."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgcls import storage
from imgcls.data.cache import read_cached, write_cached
from imgcls.data.decode import decode, reading_image_file
from imgcls.data.formats import UnreadableImageError
from imgcls.data.scenes import FINGERPRINT_BYTES, fingerprint
from imgcls.data.tones import Levels
from imgcls.hardware import map_in_threads

FINGERPRINT_SOURCE_SIDE = 64
Onlooker = Callable[[str, Image.Image], None]
ROW = np.dtype(f"S32, i4, i4, V{FINGERPRINT_BYTES}, u4, S8, f8, f8")


class Facts(NamedTuple):
    digest: str
    width: int
    height: int
    fingerprint: bytes
    encoder: int
    levels: Levels | None


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def digest_at(path: str) -> str | None:
    with contextlib.suppress(UnreadableImageError), reading_image_file(path) as content:
        return digest_of(content)
    return None


def gather_facts(
    paths: Sequence[str],
    source: str,
    cache: str,
    advance: Callable[[], None],
    look: Onlooker | None,
) -> list[Facts | str]:
    """For each file its facts, or why it cannot be read. Every file is hashed each time.

    `look` is shown each one that has to be decoded, with its digest.
    """
    memo = f"{cache}/audits/{storage.content_key(source)[:12]}/facts-2.table"
    known, results = _remembered(memo), []
    for result in map_in_threads(lambda path: _inspect(path, known, look), paths):
        advance()
        results.append(result)
    facts = [result for result in results if isinstance(result, Facts)]
    if any(fact.digest not in known for fact in facts):
        rows = [(*fact[:-1], *(fact.levels or ("", 0, 0))) for fact in facts]
        with contextlib.suppress(OSError):  # an audit needs no writable cache
            write_cached(memo, np.array(rows, ROW).tobytes())
    return results


def _inspect(path: str, known: dict[str, Facts], look: Onlooker | None) -> Facts | str:
    try:
        with reading_image_file(path) as content:
            if (digest := digest_of(content)) in known:
                return known[digest]
            found = decode(content, FINGERPRINT_SOURCE_SIDE)
    except UnreadableImageError as error:
        return str(error)
    if look:
        look(digest, found.image)
    thumbnail = fingerprint(found.image)
    return Facts(digest, found.width, found.height, thumbnail, found.encoder, found.levels)


def _remembered(memo: str) -> dict[str, Facts]:
    known = {}
    for row in np.frombuffer(read_cached(memo) or b"", ROW).tolist():
        digest, width, height, thumbnail, encoder, kind, low, high = row
        levels = Levels(kind.decode(), low, high) if kind else None
        known[digest.decode()] = Facts(digest.decode(), width, height, thumbnail, encoder, levels)
    return known
