"""Finding the files that show one scene (copies, or a still camera's frames) without all pairs.

Plain surfaces share their overall shading, so the usual perceptual hashes merge distinct tiles.
Here a thumbnail's fine detail is hashed to find likely pairs, and each pair is then verified.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from imgcls.data.neighbours import components, near_pairs

SIDE = 32
FINGERPRINT_BYTES = SIDE * SIDE + 3
DETAILS = (SIDE - 2) ** 2
SIGNATURE_BYTES = 32
HASH_TABLES = 48
MIN_DETAIL = 0.4  # grey levels; below this a thumbnail holds only rounding noise
MIN_CORRELATION = 0.8
MOST_DIFFERENT = 0.3  # of the hashed bits; at that correlation a fifth differ
MAX_COLOUR_SHIFT = 4
CHUNK = 2048


def fingerprint(image: Image.Image) -> bytes:
    """A grey thumbnail, then the mean colour."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return small.convert("L").tobytes() + small.reduce(SIDE).tobytes()


def find_scenes(digests: Sequence[str], fingerprints: Sequence[bytes]) -> list[list[int]]:
    """Positions of the files whose thumbnails match, for each scene that has several."""
    first: dict[str, int] = {}
    pairs = [(first.setdefault(digest, i), i) for i, digest in enumerate(digests)]
    distinct = [first[digest] for digest in sorted(first)]
    prints = np.frombuffer(b"".join(fingerprints[i] for i in distinct), np.uint8)
    near = _near_pairs(prints.reshape(-1, FINGERPRINT_BYTES))
    pairs += [(distinct[a], distinct[b]) for a, b in near]
    scenes = defaultdict(list)
    for position, scene in enumerate(components(len(digests), np.array(pairs)).tolist()):
        scenes[scene].append(position)
    return [members for members in scenes.values() if len(members) > 1]


def signatures(fingerprints: Sequence[bytes]) -> np.ndarray:
    """Bits that a re-saved copy mostly shares, too few to show the picture. Zeros if it is flat.

    Saved models hold these, so they must not change between releases.
    """
    prints = np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, FINGERPRINT_BYTES)
    seed = np.frombuffer(hashlib.shake_128(b"imgcls").digest(DETAILS * SIGNATURE_BYTES), np.uint8)
    planes = np.unpackbits(seed).reshape(DETAILS, -1).astype(np.float32) - 0.5
    details = (_detail(prints[i : i + CHUNK]) for i in range(0, len(prints), CHUNK))
    bits = [(d @ planes > 0) & (d.std(axis=1, keepdims=True) >= MIN_DETAIL) for d in details]
    return np.packbits(np.concatenate(bits), axis=1)


def strength(fingerprint: bytes) -> float:
    """Of its fine detail, in grey levels."""
    return max(float(_detail(np.frombuffer(fingerprint, np.uint8)[None]).std()), MIN_DETAIL)


def _near_pairs(prints: np.ndarray) -> list[tuple[int, int]]:
    if len(prints) < 2:
        return []
    bits = 16 * HASH_TABLES
    planes = np.random.default_rng(0).standard_normal((DETAILS, bits), np.float32)
    signs = (_detail(prints[i : i + CHUNK]) @ planes > 0 for i in range(0, len(prints), CHUNK))
    codes = np.concatenate([np.packbits(part, axis=1) for part in signs])
    near = near_pairs(codes, int(MOST_DIFFERENT * bits), HASH_TABLES)
    found = np.unique(np.concatenate([a * len(prints) + b for a, b in near]))
    likely = np.stack(np.divmod(found, len(prints)), axis=1)
    chunks = (likely[i : i + CHUNK] for i in range(0, len(likely), CHUNK))
    return [(a, b) for c in chunks for a, b in c[_same_scene(prints[c[:, 0]], prints[c[:, 1]])]]


def _detail(prints: np.ndarray) -> np.ndarray:
    """Each thumbnail pixel less the mean of its four neighbours."""
    grey = prints[:, :-3].reshape(-1, SIDE, SIDE).astype(np.float32)
    around = grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]
    return (grey[:, 1:-1, 1:-1] - around / 4).reshape(len(prints), -1)


def _same_scene(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    detail_a, detail_b = _detail(a), _detail(b)
    strength_a, strength_b = (np.sqrt((d**2).mean(axis=1)) for d in (detail_a, detail_b))
    strength = np.minimum(strength_a, strength_b)
    agreement = (detail_a * detail_b).mean(axis=1)
    difference = np.abs(a.astype(np.int16) - b)
    return (
        (strength >= MIN_DETAIL)
        & (agreement >= MIN_CORRELATION * strength_a * strength_b)
        & (difference[:, -3:].max(axis=1) <= MAX_COLOUR_SHIFT)
        & (difference.max(axis=1) <= 4 + 0.6 * strength)
    )
