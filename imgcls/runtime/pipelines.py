"""The Ray Data pipelines: decoding into shards, streaming them, and running networks over them."""

import functools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import ray.data

from imgcls import storage
from imgcls.data.decode import BYTES_PER_PIXEL
from imgcls.data.entries import Skipped
from imgcls.data.shards import LostPhotosError, Shard, select, to_column
from imgcls.errors import ImgclsError, describe
from imgcls.hardware import map_in_threads, release_freed_memory
from imgcls.runtime import cluster
from imgcls.training.passes import Outputs, Pass, Weights

if TYPE_CHECKING:
    from imgcls.models.network import Net

Order = TypeVar("Order")
Result = TypeVar("Result")
Advance = Callable[[int], None]

READ_CPUS = 0.25  # reading must fit in what training workers leave unreserved
MOST_ORDERS_PER_TASK = 6
TASK_SECONDS = 4  # progress is shown as tasks end
STORE_SHARE = 0.3
NEGLIGIBLE_BYTES = 2**28


def distribute(
    function: Callable[[Order], Result],
    orders: Sequence[Order],
    name: str,
    gpus: int = 0,
    per_task: int = MOST_ORDERS_PER_TASK,
    memory: int | None = None,
) -> Iterator[Result]:
    """Each order runs on a core or a GPU. Results come as they finish.

    With `memory`, a node runs only as many at once as it has room for.
    """
    if not orders:
        return

    class Worker:
        def __call__(self, row: dict) -> dict:
            return work(row)

    def work(row: dict) -> dict:
        return {"result": pickle.dumps([function(order) for order in pickle.loads(row["order"])])}

    work.__name__ = Worker.__name__ = function.__name__.strip("_")
    tasks = _orders(list(_in_bundles(orders, gpus or cluster.cpus(), per_task)))
    if gpus:
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=gpus)
        dataset = tasks.map(Worker, compute=pool, num_gpus=1, num_cpus=0)
    else:
        dataset = tasks.map(work, num_cpus=1, memory=memory)
    dataset.set_name(name)
    try:
        for batch in dataset.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for results in pa.table(batch)["result"].to_pylist():
                yield from pickle.loads(results)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, LostPhotosError):
            raise error.cause from None
        raise ImgclsError(f"{name}: {describe(error.cause)}") from error


def decode_missing(shards: Sequence[Shard], advance: Advance) -> None:
    exists = map_in_threads(storage.is_file, [shard.location for shard in shards])
    missing = [shard for shard, there in zip(shards, exists, strict=True) if not there]
    advance(sum(len(shard.paths) for shard in shards) - sum(len(s.paths) for s in missing))
    memory = BYTES_PER_PIXEL * max((shard.largest_pixels for shard in missing), default=0)
    memory = min(memory, cluster.task_memory()) if memory > NEGLIGIBLE_BYTES else 0
    name, lost = f"decode-{shards[0].preprocessing.size}px", []
    for count, lost_here in distribute(_decode, missing, name, memory=memory or None):
        advance(count)
        lost += lost_here
    if lost:
        raise LostPhotosError(lost)


def pixel_dataset(shards: Sequence[Shard], rows: np.ndarray, name: str) -> ray.data.Dataset:
    """`pixels`, and each one's `position` in `rows`. Kept in the object store if all shards fit."""
    orders = [(shard, part, np.searchsorted(rows, part)) for shard, part in select(shards, rows)]
    dataset = _orders(orders, shuffle=True).map_batches(
        _read_shard,
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=READ_CPUS,
        # More tasks would start more processes, each of which later imports torch to score.
        compute=ray.data.TaskPoolStrategy(size=cluster.cpus() or None),
    )
    dataset.set_name(name)
    if shard_bytes(shards) <= STORE_SHARE * cluster.object_store_bytes():
        dataset = dataset.materialize().randomize_block_order()
        dataset.set_name(name)
    return dataset


def shard_bytes(shards: Sequence[Shard]) -> int:
    return sum(len(shard.paths) for shard in shards) * int(np.prod(shards[0].preprocessing.shape))


def cached_outputs(passes: Sequence[Pass], advance: Advance) -> list[Outputs]:
    outputs = [found for found in map_in_threads(Pass.cached, passes) if found]
    advance(sum(len(found.rows) for found in outputs))
    return outputs


def run_passes(
    passes: Sequence[Pass], name: str, advance: Advance, images_per_second: float = math.inf
) -> list[Outputs]:
    outputs = cached_outputs(passes, advance)
    done = {found.rows[0] for found in outputs}
    missing = [order for order in passes if order.rows[0] not in done]
    # Largest first, so that no core waits long for the last one.
    missing.sort(key=lambda order: -len(order.rows))
    largest = max((len(order.rows) for order in missing), default=1)
    per_task = TASK_SECONDS * images_per_second / max(1, pass_slots()) / largest
    per_task = int(np.clip(per_task, 1, MOST_ORDERS_PER_TASK))
    for output in distribute(_forward, missing, name, cluster.gpus(), per_task):
        outputs.append(output)
        advance(len(output.rows))
    return outputs


def pass_slots() -> int:
    """How many passes run at once."""
    return cluster.gpus() or cluster.cpus()


def _in_bundles(orders: Sequence[Order], slots: int, most: int) -> Iterator[Sequence[Order]]:
    """A slot idles for up to 0.1 s between tasks. The last ones are small, so all end together."""
    start = 0
    while left := len(orders) - start:
        size = min(most, max(1, left // (2 * max(1, slots))))
        yield orders[start : start + size]
        start += size


def _orders(orders: Sequence[Any], shuffle: bool = False) -> ray.data.Dataset:
    # Otherwise every error in a worker reads "UDF failed to process a data block".
    ray.data.DataContext.get_current().raise_original_map_exception = True
    items = [{"order": pickle.dumps(order)} for order in orders]
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    return dataset.randomize_block_order() if shuffle else dataset


def _decode(shard: Shard) -> tuple[int, list[Skipped]]:
    try:
        shard.write()
    except LostPhotosError as error:  # the other shards go on, so that all are found in one pass
        return len(shard.paths), error.lost
    return len(shard.paths), []


def _read_shard(orders: pa.Table) -> Iterator[pa.Table]:
    for shard, rows, positions in map(pickle.loads, orders["order"].to_pylist()):
        yield pa.table({"pixels": to_column(shard.read(rows)), "position": positions})


def _forward(order: Pass) -> Outputs:
    return order.run(_loaded(order.weights))


@functools.lru_cache(maxsize=1)
def _loaded(weights: Weights) -> "Net":
    import torch

    from imgcls.models.folding import fold_norms
    from imgcls.models.precision import best_device

    release_freed_memory()  # what the last network needed
    torch.set_num_threads(1)
    return fold_norms(weights.load()).to(best_device())
