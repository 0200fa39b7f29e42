"""How trials are laid out on the machines at hand."""

from collections.abc import Sequence
from dataclasses import dataclass

from imgcls.errors import ImgclsError

CORES_PER_TRIAL = 8  # a CPU trial gains little from more, so a larger node runs several
TRIALS_PER_GPU = 2
MAX_CONCURRENT = 16  # each trial's driver and Train controller take memory on the head node
MIN_BATCH_PER_WORKER = 4
LEAST_GPU_STEP = (
    0.025  # seconds: launching kernels and sharing gradients would outlast a shorter one
)


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0


@dataclass(frozen=True, kw_only=True)
class Placement:
    workers: int = 1
    threads: int = 1
    gpus: float = 0
    """For each worker."""
    concurrent: int = 1
    spread: bool = False
    """One trial has the whole cluster."""

    @property
    def reserved_cpus(self) -> float:
        """Less than it uses, or Ray Data's tasks could find no CPU and the trial would hang."""
        if self.gpus:
            return 0
        return self.threads - 1 if self.threads > 1 else 0.5


def check_workers(nodes: Sequence[Node], workers: int) -> None:
    gpus, cpus = sum(node.gpus for node in nodes), sum(node.cpus for node in nodes)
    if not cpus:
        raise ImgclsError("The cluster has no CPUs for work and no autoscaler: add a worker node.")
    available, kind = (gpus, "GPUs") if gpus else (cpus, "CPUs")
    if workers > available:
        raise ImgclsError(
            f"--workers {workers} can never be scheduled: the cluster has {available} {kind}."
        )


def search_placement(nodes: Sequence[Node], workers: int, small: bool) -> Placement:
    """As many trials at once as fit. Small one-worker networks share GPUs."""
    if gpus := sum(node.gpus for node in nodes):
        sharing = TRIALS_PER_GPU if small and workers == 1 else 1
        workers = min(workers, gpus)
        concurrent = min(MAX_CONCURRENT, gpus * sharing // workers)
        return Placement(workers=workers, gpus=1 / sharing, concurrent=concurrent)
    sizes = [node.cpus for node in nodes if node.cpus]
    workers = min(workers, sum(sizes))
    threads = min(sizes) // max(1, min(sizes) // CORES_PER_TRIAL)
    while sum(size // threads for size in sizes) < workers:
        threads -= 1
    concurrent = min(MAX_CONCURRENT, sum(size // threads for size in sizes) // workers)
    return Placement(workers=workers, threads=threads, concurrent=concurrent)


def final_placement(nodes: Sequence[Node], batch_size: int, step_seconds: float) -> Placement:
    """One run across all the GPUs, or all the nodes, that make a step of that length quicker."""
    useful = max(1, batch_size // MIN_BATCH_PER_WORKER)
    if gpus := sum(node.gpus for node in nodes):
        busy = max(1, int(min(gpus, useful, step_seconds / LEAST_GPU_STEP)))
        return Placement(workers=busy, gpus=1, spread=True)
    sizes = [node.cpus for node in nodes if node.cpus]
    return Placement(workers=min(len(sizes), useful), threads=min(sizes), spread=True)
