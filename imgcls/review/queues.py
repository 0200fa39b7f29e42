"""Which photos deserve a person's time, and in what order."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from imgcls.history.known import Known
from imgcls.targets import Targets

UNLIKELY, DOUBTFUL, SHORT_QUEUE = 0.5, 0.7, 200
ROUND, POOL, ROUNDS = 50, 500, 6


def likely_wrong(targets: Targets, labels: Sequence[str], held_out: np.ndarray) -> np.ndarray:
    """Positions, by the chance that models which never saw a photo give its own label."""
    marks = targets.marks(targets.encode(labels))
    chances = np.where(marks, held_out, 1 - held_out).min(axis=1)
    order = np.argsort(chances, kind="stable")
    return order[chances[order] < np.where(np.arange(len(order)) < SHORT_QUEUE, DOUBTFUL, UNLIKELY)]


def conflicting(photos: Sequence[Known]) -> list[list[Known]]:
    """The sets of look-alikes whose labels differ, smallest first."""
    sets = defaultdict(list)
    for photo in (photo for photo in photos if photo.alike):
        sets[photo.alike].append(photo)
    return sorted((one for one in sets.values() if len({p.label for p in one}) > 1), key=len)


def worth_labelling(margins: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Positions, in rounds: the most doubtful are clustered, and each cluster sends its centre."""
    left, chosen = np.argsort(margins, kind="stable"), list[int]()
    while len(left) > ROUND and len(chosen) < ROUND * ROUNDS:
        pool = left[:POOL]
        with threadpool_limits(1):
            clusters = KMeans(ROUND, n_init=1, random_state=0).fit(features[pool])
        centres = np.unique(clusters.transform(features[pool]).argmin(axis=0))
        chosen += pool[centres].tolist()
        left = np.delete(left, centres)
    return np.array([*chosen, *left], int)


def directions(features: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Standardised by `sample`, and of length one: a product of two is their likeness."""
    scaled = (features - sample.mean(axis=0)) / (sample.std(axis=0) + 1e-6)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True).clip(1e-12)
