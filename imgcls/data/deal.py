"""Dealing groups to splits or folds by lot, so that other photos hardly change a group's place."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array, csr_array

PASSES = 4
MOST_COUNTED = 8


def lots(seed: int, keys: Iterable[str]) -> np.ndarray:
    """For each key, two numbers from 0 to 1 that depend on it and the seed alone."""
    texts = (f"{seed} {key}".encode(errors="backslashreplace") for key in keys)
    hashes = b"".join(hashlib.shake_128(text).digest(8) for text in texts)
    return np.frombuffer(hashes, "<u4").reshape(-1, 2) / 2**32


def deal(
    groups: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    drawn: np.ndarray,
    shares: Sequence[float],
    slack: float,
    pinned: np.ndarray | None = None,
) -> np.ndarray:
    """Each photo's part. `groups` number the rows of `drawn`, and the last part is for training.

    `pairs` are photos and their classes. A group leaves the part of its lot only to give a class a
    place in every part, or to bring a part within `slack` of its share of a class. `pinned` gives
    the part of each group that must stay in one, and -1 for the others.
    """
    if len(shares) == 1:
        return np.zeros(len(groups), int)
    photos, labels = pairs
    counts = coo_array((np.ones(len(photos)), (groups[photos], labels))).tocsr()
    largest_share = counts.multiply(1 / np.bincount(labels).clip(1)).max(axis=1).toarray().ravel()
    is_large = largest_share > (1 + slack) * max(shares[:-1])
    parts = np.where(
        is_large, len(shares) - 1, np.searchsorted(np.cumsum(shares[:-1]), drawn[:, 0])
    )
    pinned = np.full(len(parts), -1) if pinned is None else pinned
    parts = np.where(pinned < 0, parts, pinned)
    turns = drawn[:, 1] + is_large * largest_share.round(1) * 10
    counts = _weights(counts, np.bincount(groups), len(shares))
    by_class, wanted = counts.tocsc(), np.array(shares)[:, None]
    held = np.eye(len(shares))[parts].T @ counts
    totals = held.sum(axis=0)
    # A class that lacks training photos is the worst fault, and next one that is not tested.
    gravity = np.array([10, *[5] * (len(shares) - 2), 30])[:, None]

    def fault(held: np.ndarray, classes: np.ndarray) -> np.ndarray:
        excess = np.abs(held / totals[classes] - wanted) - slack * wanted
        return (excess.clip(0) + gravity * (held == 0)).sum(axis=(-2, -1))

    present = np.flatnonzero(totals)
    moves = np.eye(len(shares))[:, :, None]
    for _ in range(PASSES):
        for label in present[np.argsort(totals[present], kind="stable")]:
            holders = by_class.indices[by_class.indptr[label] : by_class.indptr[label + 1]]
            holders = holders[pinned[holders] < 0]
            for group in holders[np.argsort(turns[holders])]:
                if fault(held[:, [label]], np.array([label])) < 1e-9:
                    break
                own = slice(counts.indptr[group], counts.indptr[group + 1])
                classes, now = counts.indices[own], parts[group]
                outcomes = held[:, classes] + (moves - moves[now]) * counts.data[own]
                faults = fault(outcomes, classes)
                if faults.min() < faults[now] - 1e-9:
                    parts[group] = faults.argmin()
                    held[:, classes] = outcomes[parts[group]]
    return parts[groups]


def _weights(counts: csr_array, photos: np.ndarray, parts: int) -> csr_array:
    """What each group counts for. Neither more photos of a source nor a stray label changes it."""
    sizes = np.repeat(photos, np.diff(counts.indptr))
    is_stray = (counts.data == 1) & (sizes > 2)
    has_others = np.bincount(counts.indices, ~is_stray)[counts.indices] >= parts
    counts.data = np.where(is_stray & has_others, 0, counts.data.clip(max=MOST_COUNTED))
    counts.eliminate_zeros()
    return counts
