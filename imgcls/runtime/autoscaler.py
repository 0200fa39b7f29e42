"""Asking Ray's autoscaler for nodes: the VM launcher's and KubeRay's alike."""

import math
import time
from collections.abc import Callable
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.autoscaler.v2.sdk import GetClusterStatusReply
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from imgcls.errors import ImgclsError
from imgcls.planning.placement import check_workers
from imgcls.runtime import cluster

FIRST_WORKER_SECONDS = 1200


class Autoscaler:
    """A request stands only while it is waited for, so nodes that fall idle are given back."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self._too_many = say, dict.fromkeys(("CPU", "GPU"), math.inf)

    def provide(self, workers: int) -> None:
        """GPUs, if it has any to give. What could never run is refused."""
        if is_present():
            deadline = time.time() + FIRST_WORKER_SECONDS
            kind = "GPU" if self._ask("GPU", 1, deadline) else "CPU"
            if not self._ask(kind, workers, deadline):
                raise ImgclsError(
                    "The autoscaler started too few workers in 20 minutes: see ray status."
                    if time.time() > deadline
                    else f"--workers {workers} can never be scheduled: the autoscaler may not "
                    f"start so many {kind}s."
                )
        check_workers(cluster.nodes(), workers)

    def grow(self, more: int, seconds: float) -> bool:
        """By `more` GPUs or cores, or by fewer if it has not so many. Says whether any came."""
        if not is_present():
            return False
        kind, deadline = "GPU" if cluster.gpus() else "CPU", time.time() + seconds
        had = _count(kind)
        while more and not self._ask(kind, had + more, deadline):
            more //= 2
        return _count(kind) > had

    def _ask(self, kind: str, count: int, deadline: float) -> bool:
        """Ray does not tell its limit, and ignores the whole of a request that is past it."""
        try:
            while _count(kind) < count < self._too_many[kind]:
                if time.time() > deadline or _was_refused(kind, count):
                    self._too_many[kind] = count
                    break
                self._say("Waiting for the autoscaler to start worker nodes")
                request_resources(bundles=[{kind: 1}] * count)  # Ray Data's would replace it
                time.sleep(1)
        finally:
            request_resources(bundles=[])
        return _count(kind) >= count


def is_present() -> bool:
    """KubeRay sets the flag even if it runs none. One that is just starting has no report yet."""
    has_reported = _state().last_seen_cluster_resource_state_version > 0
    return has_reported or (is_autoscaler_v2(fetch_from_server=True) and not cluster.cpus())


def _count(kind: str) -> int:
    return int(ray.cluster_resources().get(kind, 0))


def _was_refused(kind: str, count: int) -> bool:
    return any(
        (dict(asked.request.resources_bundle), asked.count) == ({kind: 1}, count)
        for constraint in _state().infeasible_cluster_resource_constraints
        for asked in constraint.resource_requests
    )


def _state() -> Any:
    reply = internal_kv_get_gcs_client().get_cluster_status()
    return GetClusterStatusReply.FromString(reply).autoscaling_state
