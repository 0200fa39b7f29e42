"""The Ray Data pipelines: mapping work over a cluster, and streaming pixels to training."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from imgcls.data.shards import LostPhotosError, Shard, to_column
from imgcls.errors import ImgclsError, describe
from imgcls.models.gpu import ORDERS_AT_ONCE
from imgcls.runtime import cluster
from imgcls.runtime.gpu_pool import GpuPool

READ_CPUS = 0.25  # reading must fit in what training workers leave unreserved
STORE_SHARE = 0.3


def distribute[Order, Result](
    function: Callable[[Order], Result],
    orders: Sequence[Order],
    name: str,
    gpus: GpuPool | None = None,
    per_task: int = 1,
    memory: int | None = None,
    at_once: int = ORDERS_AT_ONCE,
) -> Iterator[Result]:
    """Each order runs on one of `gpus`, or else on a core. Results come as they finish.

    With `memory`, a node runs only as many at once as it has room for.
    """
    if gpus:
        with _showing_causes(name):
            orders = yield from gpus.map(function, orders, at_once)
    if not orders:
        return

    def work(row: dict) -> dict:
        return {"result": pickle.dumps([function(order) for order in pickle.loads(row["order"])])}

    work.__name__ = getattr(function, "func", function).__name__.strip("_")
    tasks = _orders(list(_in_bundles(orders, cluster.cpus(), per_task)))
    dataset = tasks.map(work, num_cpus=1, memory=memory)
    dataset.set_name(name)
    with _showing_causes(name):
        for batch in dataset.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for results in pa.table(batch)["result"].to_pylist():
                yield from pickle.loads(results)


def pixel_dataset(shards: Sequence[Shard], name: str) -> ray.data.Dataset:
    """`pixels`, and each one's `position`. Kept in the object store if all shards fit.

    The photos are in a random order already, and each epoch shuffles them again on the worker.
    """
    starts = itertools.accumulate((len(shard.paths) for shard in shards), initial=0)
    dataset = _orders(list(zip(shards, starts, strict=False))).map_batches(
        _read_shard,
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=READ_CPUS,
        # More tasks would start more processes, each of which later imports torch to score.
        compute=ray.data.TaskPoolStrategy(size=cluster.cpus() or None),
    )
    dataset.set_name(name)
    dataset.context.execution_options.preserve_order = True
    if shard_bytes(shards) <= STORE_SHARE * cluster.object_store_bytes():
        with _showing_causes(name):
            dataset = dataset.materialize()
        dataset.set_name(name)
    return dataset


def shard_bytes(shards: Sequence[Shard]) -> int:
    return sum(len(shard.paths) for shard in shards) * int(np.prod(shards[0].preprocessing.shape))


@contextlib.contextmanager
def _showing_causes(name: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, LostPhotosError):
            raise error.cause from None
        raise ImgclsError(f"{name}: {describe(error.cause)}") from error


def _in_bundles[Order](orders: Sequence[Order], slots: int, most: int) -> Iterator[Sequence[Order]]:
    """A slot idles for up to 0.1 s between tasks. The last ones are small, so all end together."""
    start = 0
    while left := len(orders) - start:
        size = min(most, max(1, left // (2 * max(1, slots))))
        yield orders[start : start + size]
        start += size


def _orders(orders: Sequence[Any]) -> ray.data.Dataset:
    # Otherwise every error in a worker reads "UDF failed to process a data block".
    ray.data.DataContext.get_current().raise_original_map_exception = True
    items = [{"order": pickle.dumps(order)} for order in orders]
    return ray.data.from_items(items, override_num_blocks=len(items))


def _read_shard(orders: pa.Table) -> Iterator[pa.Table]:
    for shard, start in map(pickle.loads, orders["order"].to_pylist()):
        positions = start + np.arange(len(shard.paths))
        yield pa.table({"pixels": to_column(shard.read()), "position": positions})
