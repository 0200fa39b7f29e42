"""What a model keeps of its training photos, to know them again wherever they lie."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from imgcls.data.audit import Photo
from imgcls.data.scenes import SIGNATURE_BYTES, signatures, strength

MOST_DIFFERENT_BITS = 56  # of 256; other pictures differ in about half
# Saving again changes fewer bits of a stronger pattern, which other photos, such as those of one
# road marking, can share.
LEAST_DIFFERENT_BITS, BITS_BY_STRENGTH = 26, 140
PAIRS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Seen:
    digests: np.ndarray
    signatures: np.ndarray
    """One for each picture that looks like no other. A camera's new frames are not copies."""
    groups: str | None
    """The run's --groups."""

    @classmethod
    def of(
        cls, training: Sequence[Photo], groups: str | None, twins: Sequence[Photo] = ()
    ) -> "Seen":
        """`twins` are other shots of what it trained on."""
        pictures: dict[str, dict[str, bytes]] = {}
        for photo in training:
            pictures.setdefault(photo.scene or photo.picture, {})[photo.picture] = photo.fingerprint
        lone = [next(iter(scene.values())) for scene in pictures.values() if len(scene) == 1]
        bits = signatures(lone) if lone else np.zeros((0, SIGNATURE_BYTES), np.uint8)
        return cls(np.unique(_short_digests([*training, *twins])), bits[bits.any(axis=1)], groups)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Seen":
        arrays = safetensors.numpy.load(content)
        return cls(arrays["digests"], arrays["signatures"], json.loads(arrays["groups"].tobytes()))

    def to_bytes(self) -> bytes:
        groups = np.frombuffer(json.dumps(self.groups).encode(), np.uint8)
        return safetensors.numpy.save(vars(self) | {"groups": groups})

    def includes(self, photos: Sequence[Photo]) -> np.ndarray:
        """For each photo, whether it is a training photo, or a resized or re-saved copy of one."""
        found = np.isin(_short_digests(photos), self.digests)
        known, asked = _signs(self.signatures), signatures([p.fingerprint for p in photos])
        step = max(1, PAIRS_AT_ONCE // max(1, len(known)))
        least = 8 * SIGNATURE_BYTES - 2 * MOST_DIFFERENT_BITS
        nearest = np.full(len(photos), -1)
        for start in range(0, len(photos) if len(known) else 0, step):
            near = _signs(asked[start : start + step]) @ known.T >= least
            nearest[start : start + step] = np.where(near.sum(axis=1) == 1, near.argmax(axis=1), -1)
        # What resembles several pictures, or what several resemble, is a view and not a copy.
        pairs = {(match, photo.picture) for match, photo in zip(nearest, photos, strict=True)}
        matches, counts = np.unique([match for match, _ in pairs], return_counts=True)
        rows = np.flatnonzero(np.isin(nearest, matches[(counts <= 2) & (matches >= 0)]))
        different = np.bitwise_count(asked[rows] ^ self.signatures[nearest[rows]]).sum(axis=1)
        allowed = np.array([BITS_BY_STRENGTH / strength(photos[row].fingerprint) for row in rows])
        found[rows] |= different <= np.maximum(allowed, LEAST_DIFFERENT_BITS)
        return found


def _short_digests(photos: Sequence[Photo]) -> np.ndarray:
    return np.array([int(photo.digest[:16], 16) for photo in photos], np.uint64)


def _signs(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed, axis=1).astype(np.float32) * 2 - 1
