"""Near neighbours among binary codes, and the groups that pairs form, without trying all pairs."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from imgcls.hardware import cores

MOST_THREADS = 4  # each holds a sorted copy of the codes' keys
REACH = 3
ROWS_AT_ONCE = 2**15


def near_pairs(
    codes: np.ndarray, most_different: int, tables: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each table, pairs of rows that differ in few bits. More tables miss fewer.

    A table sorts the codes by some of their bytes, and compares each with the next few. So the
    work is the same however many codes are alike, which is not so for an index with buckets.
    """
    width, words = codes.shape[1], codes.view(np.uint64)
    row_mask = np.uint64(2 ** len(codes).bit_length() - 1)  # a key ends with its row

    def search(table: int) -> tuple[np.ndarray, np.ndarray]:
        lead, second = 2 * table, 2 * table + 1 + 2 * (2 * table // width)
        columns = np.r_[lead + np.array([13, 7, 27, 16, 21, 10]), second, lead] % width
        keys = np.take(codes, columns, axis=1).view("<u8")[:, 0] & ~row_mask
        keys |= np.arange(len(keys), dtype=np.uint64)
        keys.sort()
        found = [np.zeros((2, 0), np.int64)]
        for start in range(0, len(keys), ROWS_AT_ONCE):
            order = (keys[start : start + ROWS_AT_ONCE + REACH] & row_mask).view(np.int64)
            ordered = np.take(words, order, axis=0)
            for gap in range(1, REACH + 1):
                bits = np.bitwise_count(ordered[gap:] ^ ordered[:-gap])
                at = np.flatnonzero(np.einsum("ij->i", bits, dtype=np.uint16) <= most_different)
                found.append(np.stack([order[at], order[at + gap]]))
        a, b = np.concatenate(found, axis=1)
        return np.minimum(a, b), np.maximum(a, b)

    with ThreadPoolExecutor(min(cores(), MOST_THREADS)) as pool:
        yield from pool.map(search, range(tables))


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` items, the first item to which `pairs`, shaped (n, 2), connect it."""
    from scipy.sparse import (
        coo_array,
        csgraph,
    )  # `predict` loads this module, and has no use for it

    edges = coo_array(
        (np.ones(len(pairs), bool), tuple(pairs.reshape(-1, 2).astype(int).T)), (count, count)
    )
    numbers = csgraph.connected_components(edges, directed=False)[1]
    return np.unique(numbers, return_index=True)[1][numbers]
