"""The same job on a cluster that counts a GPU which torch cannot use, and on one that counts none.

python benchmarks/unusable_gpu.py DATA      on a machine with no GPU
"""

import sys
import tempfile

from common import HERE, store, timed

from imgcls.hardware import cores
from imgcls.runtime.private import private_start

JOB = [sys.executable, HERE.parent / "jobs" / "tune_bridge.py", "--data", sys.argv[1]]
OPTIONS = "--models cnn,mobilenetv2 --image-size 64 --epochs 2 --trials 1 --budget none"


def seconds_with(gpus: int) -> float:
    with private_start(), tempfile.TemporaryDirectory() as scratch:
        from ray.cluster_utils import Cluster

        cluster = Cluster(True, head_node_args={"num_cpus": cores(), "num_gpus": gpus})
        try:
            command = [*JOB, *OPTIONS.split(), "--address", cluster.address]
            return timed(command, IMGCLS_CACHE=scratch, IMGCLS_RESULTS=scratch).seconds
        finally:
            cluster.shutdown()


store("unusable_gpu", "seconds", {"counted": seconds_with(1), "none": seconds_with(0)})
