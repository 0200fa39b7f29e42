"""Starting or joining a Ray cluster, and finding out what it can do."""

import contextlib
import importlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from imgcls import storage
from imgcls.errors import ImgclsError, describe
from imgcls.hardware import cores
from imgcls.models.gpu import has_gpu
from imgcls.planning.placement import Node
from imgcls.runtime.private import private_start

ON_HEAD = {"node:__internal_head__": 0.001}
PROBE_SECONDS = 60
PING_SECONDS = 10

without_gpus: set[str] = set()
"""The nodes that Ray counts GPUs on, and where torch cannot use them."""


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[str | None]:
    """Gives the dashboard's address. A session that the caller opened is used and left open."""
    if ray.is_initialized():
        yield None
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    try:
        if address == "local":
            with private_start():
                context = ray.init(
                    "local",
                    num_cpus=cores(),
                    num_gpus=None if has_gpu() else 0,
                    log_to_driver=False,
                    # An idle worker has imported torch, which would take seconds to do again.
                    _system_config={"idle_worker_killing_time_threshold_ms": 120_000},
                )
        else:
            context = _join(address)
        yield context.dashboard_url and f"http://{context.dashboard_url}"
    finally:
        ray.shutdown()


def _join(address: str) -> ray._private.worker.BaseContext:
    if "://" in address:
        raise ImgclsError(f"--address {address} must be auto or HOST:PORT; or use ray job submit.")
    job = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("runtime_env") or {}
    package = {} if "py_modules" in job else {"py_modules": [str(Path(__file__).parents[1])]}
    try:
        found = ray._private.services.get_ray_address_from_environment(address, None)
        host, _, port = (found if address == "auto" else address).rpartition(":")
        if "127.0.0.1" not in host:
            return ray.init(address, log_to_driver=False, runtime_env=package)
        with private_start():
            return ray.init(f"127.0.0.1:{port}", log_to_driver=False, runtime_env=package)
    except ConnectionError as error:
        raise ImgclsError(f"No Ray cluster answers at {address} ({describe(error)}).") from None


def nodes() -> list[Node]:
    return [_usable(entry, without_gpus) for entry in ray.nodes() if entry["Alive"]]


def cpus() -> int:
    return sum(node.cpus for node in nodes())


def gpus() -> int:
    return sum(node.gpus for node in nodes())


def responsive_nodes(without_gpus: Set[str]) -> list[Node]:
    ping = ray.remote(num_cpus=0, max_retries=0)(lambda: True).options
    alive = {ping(scheduling_strategy=_on(e)).remote(): e for e in ray.nodes() if e["Alive"]}
    answered = []
    for answer in ray.wait(list(alive), num_returns=len(alive), timeout=PING_SECONDS)[0]:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.get(answer)
            answered.append(_usable(alive[answer], without_gpus))
    return answered


def import_in_workers(*modules: str) -> None:
    """Give the processes that will run the first tasks a head start on slow imports."""

    def load() -> None:
        for module in modules:
            importlib.import_module(module)

    for _ in range(sum(node.cpus for node in nodes() if not node.gpus)):
        ray.remote(load).remote()


def object_store_bytes() -> float:
    return ray.cluster_resources().get("object_store_memory", 0)


def task_memory() -> int:
    """The most that a task may ask for and still fit on every node that works."""
    working = (e["Resources"] for e in ray.nodes() if e["Alive"] and e["Resources"].get("CPU"))
    return int(min((resources.get("memory", 0) for resources in working), default=0) / 2)


def check_storage(writable: Mapping[str, str], readable: Mapping[str, str]) -> None:
    """Every node must see each location. The keys say how the user changes it."""
    markers = {name: f"{folder}/.probe-{uuid.uuid4().hex}" for name, folder in writable.items()}
    here = ray.get_runtime_context().get_node_id()
    others = [entry for entry in ray.nodes() if entry["Alive"] and entry["NodeID"] != here]
    try:
        for marker in markers.values():
            storage.write_bytes(marker, b"")
        probe = ray.remote(num_cpus=0)(_unseen).options
        for entry, answer in [
            (e, probe(scheduling_strategy=_on(e)).remote({**markers, **readable})) for e in others
        ]:
            try:
                unseen = ray.get(answer, timeout=PROBE_SECONDS)
            except ray.exceptions.RayError as error:
                raise ImgclsError(
                    f"Node {entry['NodeManagerAddress']} could not check the storage: "
                    f"{describe(error)}"
                ) from None
            if unseen:
                raise ImgclsError(
                    f"Node {entry['NodeManagerAddress']} cannot see {' or '.join(unseen)}: use a "
                    "folder that every node mounts, or s3:// with credentials on every node."
                )
    finally:
        for marker in markers.values():
            storage.remove(marker)


def _unseen(files: Mapping[str, str]) -> list[str]:
    return [name for name, location in files.items() if not storage.is_file(location)]


def _on(entry: dict) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(entry["NodeID"], soft=False)


def _usable(entry: dict, without_gpus: Set[str]) -> Node:
    cpus, gpus = (int(entry["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    return Node(cpus, 0 if entry["NodeID"] in without_gpus else gpus)
