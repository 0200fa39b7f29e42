"""Reading every file once to learn what is usable, what is broken and what is a copy."""

import contextlib
import hashlib
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from imgcls import storage
from imgcls.data.decode import UnreadableImageError, decode, read_image_file
from imgcls.data.duplicates import find_copies, fingerprint
from imgcls.data.manifest import Entry, Manifest, Skipped
from imgcls.errors import ImgclsError
from imgcls.hardware import map_in_threads

FINGERPRINT_SOURCE_SIDE = 64


class Facts(NamedTuple):
    digest: str
    width: int
    height: int
    fingerprint: bytes


@dataclass(frozen=True)
class Photo:
    path: str
    label: str
    digest: str
    """Hash of the file's bytes."""
    picture: str
    """Shared by all copies of one picture."""
    width: int
    height: int
    split: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Audit:
    source: str
    photos: list[Photo]
    """Usable photos, ordered by content and so not by listing order or location."""
    skipped: list[Skipped]
    duplicates: list[list[str]]
    conflicts: list[list[Entry]]

    def to_json(self) -> dict[str, Any]:
        sides = {"width": [p.width for p in self.photos], "height": [p.height for p in self.photos]}
        return {
            "source": self.source,
            "images": len(self.photos) + sum(map(len, self.conflicts)),
            "classes": dict(sorted(Counter(photo.label for photo in self.photos).items())),
            "sizes": {
                side: {"min": min(v), "median": statistics.median_low(v), "max": max(v)}
                for side, v in sides.items()
            },
            "skipped": [asdict(file) for file in self.skipped],
            "duplicates": self.duplicates,
            "conflicts": [
                [{"path": copy.path, "label": copy.label} for copy in copies]
                for copies in self.conflicts
            ],
        }


def audit(manifest: Manifest, cache: str, advance: Callable[[], None] = lambda: None) -> Audit:
    """Every file is hashed each time; only content not seen before is decoded."""
    memo = f"{cache}/audits/{storage.content_key(manifest.source)[:12]}/facts-1.parquet"
    known = _read_facts(memo)
    skipped, entries, facts = list(manifest.skipped), [], []
    results = map_in_threads(lambda entry: _inspect(entry.path, known), manifest.entries)
    for entry, result in zip(manifest.entries, results, strict=True):
        advance()
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            entries.append(entry)
            facts.append(result)
    if not entries:
        example = skipped[-1]
        raise ImgclsError(f"No image can be read; for example {example.path}: {example.reason}.")
    if any(fact.digest not in known for fact in facts):
        with contextlib.suppress(OSError):  # an audit needs no writable cache
            _write_facts(memo, facts)

    copies = find_copies([f.digest for f in facts], [f.fingerprint for f in facts])
    conflicts = [members for members in copies if len({entries[i].label for i in members}) > 1]
    left_out = {i for members in conflicts for i in members}
    picture = {}
    for members in copies:
        picture.update(dict.fromkeys(members, min(facts[i].digest for i in members)))
    photos = [
        Photo(
            e.path, e.label, f.digest, picture.get(i, f.digest), f.width, f.height, e.split, e.group
        )
        for i, (e, f) in enumerate(zip(entries, facts, strict=True))
        if i not in left_out
    ]
    if not photos:
        raise ImgclsError("No image is usable: each has a copy with another label.")
    return Audit(
        manifest.source,
        sorted(photos, key=lambda photo: (photo.digest, photo.path)),
        skipped,
        [[entries[i].path for i in members] for members in copies],
        [[entries[i] for i in members] for members in conflicts],
    )


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _inspect(path: str, known: dict[str, Facts]) -> Facts | Skipped:
    try:
        content = read_image_file(path)
        digest = digest_of(content)
        if digest in known:
            return known[digest]
        decoded = decode(content, FINGERPRINT_SOURCE_SIDE)
    except UnreadableImageError as error:
        return Skipped(path, str(error))
    return Facts(digest, decoded.width, decoded.height, fingerprint(decoded.image))


def _read_facts(location: str) -> dict[str, Facts]:
    if not storage.is_file(location):
        return {}
    rows = pq.ParquetFile(pa.BufferReader(storage.read_bytes(location))).read().to_pylist()
    return {row["digest"]: Facts(**row) for row in rows}


def _write_facts(location: str, facts: list[Facts]) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([fact._asdict() for fact in facts]), sink)
    storage.write_bytes(location, sink.getvalue().to_pybytes())
