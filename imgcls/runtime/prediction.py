"""Spreading a large prediction job over a cluster with Ray Data."""

import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import ray

from imgcls import storage
from imgcls.hardware import keep_freed_memory
from imgcls.inference.classifier import Classifier, Prediction
from imgcls.runtime import cluster
from imgcls.runtime.autoscaler import Autoscaler
from imgcls.runtime.gpu_pool import GpuPool
from imgcls.runtime.pipelines import distribute

FILES_PER_TASK = 128


def predict_on_cluster(
    classifier: Classifier, files: Sequence[str], *, address: str, **settings: Any
) -> Iterator[Prediction]:
    """The model travels through the object store; every node must see the photos."""
    size = 1 if settings.get("tile") else FILES_PER_TASK
    locations = [storage.absolute(file) for file in files]
    orders = [(start, locations[start : start + size]) for start in range(0, len(files), size)]
    with cluster.connected(address):
        Autoscaler(lambda waiting: None).provide(1)
        cluster.check_storage({}, {"the photos": locations[0]})
        shared = [ray.put(classifier)]

        def predict(order: tuple[int, list[str]]) -> tuple[int, list[Prediction]]:
            return order[0], _fetched(shared[0]).predict(order[1], **settings)

        early: dict[int, list[Prediction]] = {}
        done, gpus = 0, GpuPool(functools.partial(print, file=sys.stderr))
        for start, predictions in distribute(predict, orders, "predict", gpus, at_once=1):
            early[start] = predictions
            while done in early:  # tasks finish in any order, but rows keep the files'
                for prediction in early.pop(done):
                    prediction.path = files[done]
                    done += 1
                    yield prediction


@functools.lru_cache(maxsize=1)
def _fetched(classifier: ray.ObjectRef) -> Classifier:
    keep_freed_memory()
    return ray.get(classifier)
