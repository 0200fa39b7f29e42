"""Which photos are shots of one thing: their landmarks match, and lie in the same arrangement.

Things that are merely of one kind share a few landmarks too, but no one map carries many of them
from one photo onto the other.
"""

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from imgcls.data.audit import Photo
from imgcls.data.groups import LIKELY, Matches
from imgcls.data.landmarks import COUNT, Landmarks, is_among
from imgcls.data.neighbours import near_pairs
from imgcls.hardware import map_in_threads

LEAST_OF_A_CLASS = 200
MOST_SEARCHED, LEAST_LANDMARKS = 8_000_000, 16
TABLES = 24
# Of 256. Among more landmarks, a neighbour must be nearer to mean anything.
NEAR_BITS, MATCHING_BITS = {2**17: 48, 2**23: 31}, 64
LEAST_VOTES, PAIRS_PER_PHOTO = 3, 4
TOLERANCE, CELL, STAMP = 2, 8, 12  # pixels of the thumbnail


def match_photos(photos: Sequence[Photo], landmarks: Landmarks) -> Matches:
    sizes = Counter(photo.stratum for photo in photos)
    shares = {label: max(landmarks.share, LEAST_OF_A_CLASS / n) for label, n in sizes.items()}
    chosen = {p.digest: p for p in photos if is_among(p.digest, shares[p.stratum])}
    digests = sorted(chosen)
    rows = landmarks.rows_of([chosen[digest] for digest in digests])
    likely = _likely_pairs(landmarks.table, rows)

    def verify(pair: list[int]) -> int:
        a, b, is_mirrored = pair
        return matching_patches(landmarks.table[rows[a]], landmarks.table[rows[b]], is_mirrored)

    found = zip(likely, map_in_threads(verify, likely), strict=True)
    return Matches(
        [(digests[a], digests[b], patches) for (a, b, _), patches in found if patches >= LIKELY],
        frozenset(photo.digest for photo in photos if photo.digest not in chosen),
    )


def matching_patches(a: np.ndarray, b: np.ndarray, is_mirrored: int) -> int:
    """In how many cells of a grid one affine map carries landmarks onto their likes."""
    looks = a["looks"][0, : a["count"]], b["looks"][is_mirrored, : b["count"]]
    bits, nearest = cv2.batchDistance(
        *looks, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=1, crosscheck=True
    )
    at = np.flatnonzero((nearest >= 0) & (bits <= MATCHING_BITS))
    here, there = _without_a_stamp(a["places"][at], b["places"][nearest[at, 0]])
    if len(here) < LIKELY:
        return 0
    _, fits = cv2.estimateAffine2D(
        here.astype(np.float32),
        there.astype(np.float32),
        ransacReprojThreshold=TOLERANCE,
        maxIters=300,
        refineIters=0,
    )
    cells = (places[fits[:, 0] > 0] // CELL for places in (here, there))
    return min(len(set(of_one.view(np.uint16)[:, 0].tolist())) for of_one in cells)


def _without_a_stamp(here: np.ndarray, there: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A date or a logo matches in one strip or corner, at the same place in both photos."""
    is_still = (np.abs(here.astype(int) - there) <= TOLERANCE).all(axis=1)
    if len(still := np.sort(here[is_still], axis=0)) > 2:
        middle_half = still[-1 - len(still) // 4] - still[len(still) // 4]
        if middle_half.min() <= STAMP:
            return here[~is_still], there[~is_still]
    return here, there


def _likely_pairs(table: np.ndarray, rows: np.ndarray) -> list[list[int]]:
    """Each photo's best few, and enough others to connect all that share landmarks."""
    pairs, votes = _votes(table, rows)
    pairs = pairs[np.argsort(-votes, kind="stable")]
    pairs = pairs[np.sort(np.unique(pairs // 2, return_index=True)[1])]  # plain or mirrored
    ends = np.stack(np.divmod(pairs // 2, len(rows)), axis=1).astype(np.int32)
    ranks = coo_array((np.arange(1.0, len(pairs) + 1), tuple(ends.T)), (len(rows),) * 2)
    connecting = minimum_spanning_tree(ranks).data.astype(int) - 1
    order = np.argsort(ends.ravel(), kind="stable")
    owners = ends.ravel()[order]
    best = order[np.arange(len(order)) - np.searchsorted(owners, owners) < PAIRS_PER_PHOTO] // 2
    return np.c_[ends, pairs % 2][np.union1d(connecting, best)].tolist()


def _votes(table: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of photos, as (first * photos + second) * 2 + is_mirrored, and what they share."""
    each = min(max(MOST_SEARCHED // (2 * len(rows)), LEAST_LANDMARKS), COUNT)
    is_there = (np.arange(each) < table["count"][rows, None, None]).repeat(2, axis=1)
    codes, ids = table["looks"][rows, :, :each][is_there], np.flatnonzero(is_there)
    near = np.interp(np.log(len(codes) + 1), np.log(list(NEAR_BITS)), list(NEAR_BITS.values()))
    found = []
    for first, second in near_pairs(codes, round(near), TABLES):
        (side_a, landmark), side_b = np.divmod(ids[first], each), ids[second] // each
        a, b = side_a // 2, side_b // 2
        pair = (a * len(rows) + b) * 2 + (side_a ^ side_b) % 2
        found.append((pair * each + landmark)[a != b])
    (ballots := np.concatenate(found)).sort()
    pairs = ballots[np.diff(ballots, prepend=-1) > 0] // each
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    votes = np.diff(starts, append=len(pairs))
    return pairs[starts[votes >= LEAST_VOTES]], votes[votes >= LEAST_VOTES]
