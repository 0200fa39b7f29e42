"""Using this machine's cores and memory well."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import shutil
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
LARGEST_KEPT_BLOCK = 31 * 2**20
MOST_THREADS = 16
ITEMS_PER_TASK = 8
GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and either under WSL


@functools.cache
def cores() -> int:
    """Within this process's affinity and its container's quota."""
    from joblib import cpu_count

    return cpu_count()


def usable_threads() -> int:
    """As torch counts them. Ray sets the variable to a task's share of the cores."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdigit() and int(given) else cores()


def may_have_gpu() -> bool:
    """Told without the seconds that it takes to import torch."""
    return bool(shutil.which("nvidia-smi")) or any(map(os.path.exists, GPU_DEVICES))


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """An ordered map that runs only a little ahead of its reader, so memory stays flat."""
    threads, remaining = min(cores(), MOST_THREADS), iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(itertools.islice(remaining, ITEMS_PER_TASK)):
            pending.append(pool.submit(list, map(function, chunk)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


class MemoryGate:
    """Holds threads back while others use `limit` bytes. A larger need is let in alone."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used, self._changed = limit, 0, threading.Condition()

    def holding(self, size: int) -> contextlib.AbstractContextManager[None]:
        is_negligible = size * MOST_THREADS * 16 < self._limit
        return contextlib.nullcontext() if is_negligible else self._counted(size)

    @contextlib.contextmanager
    def _counted(self, size: int) -> Iterator[None]:
        with self._changed:
            while self._used and self._used + size > self._limit:
                self._changed.wait()
            self._used += size
        try:
            yield
        finally:
            with self._changed:
                self._used -= size
                self._changed.notify_all()


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faulting it in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def reuse_freed_blocks() -> None:
    """Most of that gain with no setting changed: glibc keeps blocks of a size it has seen freed."""
    bytes(LARGEST_KEPT_BLOCK)


def release_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
