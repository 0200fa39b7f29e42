"""Finding the files that show one scene (copies, or a still camera's frames) without all pairs.

Plain surfaces share their overall shading, so the usual perceptual hashes merge distinct tiles.
Here a thumbnail's fine detail is hashed to find likely pairs, and each pair is then verified.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

SIDE = 32
FINGERPRINT_BYTES = SIDE * SIDE + 3
DETAILS = (SIDE - 2) ** 2
SIGNATURE_BYTES = 32
HASH_TABLES = 40
NEIGHBOURS = 3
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
    return [members for members in connected(len(digests), pairs) if len(members) > 1]


def connected(count: int, pairs: Iterable[tuple[int, int]]) -> list[list[int]]:
    """The connected components of `count` items."""
    leader = list(range(count))

    def find(item: int) -> int:
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    for a, b in pairs:
        leader[find(a)] = find(b)
    components: dict[int, list[int]] = {}
    for item in range(count):
        components.setdefault(find(item), []).append(item)
    return list(components.values())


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


def _near_pairs(prints: np.ndarray) -> list[tuple[int, int]]:
    if len(prints) < 2:
        return []
    # More bits for more images keep the chance collisions for each image constant.
    bits = max(12, int(np.log2(len(prints))) + 4)
    planes = np.random.default_rng(0).standard_normal((DETAILS, HASH_TABLES * bits))
    planes = planes.astype(np.float32)
    signs = [_detail(prints[i : i + CHUNK]) @ planes > 0 for i in range(0, len(prints), CHUNK)]
    powers = np.exp2(np.arange(bits))
    keys = np.concatenate([s.reshape(-1, HASH_TABLES, bits) @ powers for s in signs]).astype(
        np.uint32
    )
    found = []
    for table in keys.T:
        order = np.argsort(table, kind="stable")
        ordered = table[order]
        for gap in range(1, NEIGHBOURS + 1):
            at = np.flatnonzero(ordered[:-gap] == ordered[gap:])
            a, b = order[at], order[at + gap]
            # Most pairs meet in one table by chance, which their other keys show cheaply.
            different = np.bitwise_count(keys[a] ^ keys[b]).sum(axis=1)
            found.append((a * len(prints) + b)[different <= MOST_DIFFERENT * HASH_TABLES * bits])
    likely = np.stack(np.divmod(np.unique(np.concatenate(found)), len(prints)), axis=1)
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
