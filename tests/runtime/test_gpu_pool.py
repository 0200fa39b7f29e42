"""The pool's own rules, on a Ray that claims two GPUs and workers that believe it."""

import os
import time

import pytest

from imgcls import ImgclsError
from imgcls.runtime import gpu_pool, pipelines
from imgcls.runtime.private import private_start

pytestmark = pytest.mark.ray


def test_workers_stay_warm_are_replaced_if_they_die_and_make_way(tmp_path, monkeypatch):
    class Believing(gpu_pool.GpuWorker):
        def check(self):
            return "node", "address", None

    def where(order):
        if order == "always" or (order == "once" and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os._exit(1)
        time.sleep(0.02)
        return order, os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    def results(*orders):
        return list(pipelines.distribute(where, orders, "test", pool))

    ray = gpu_pool.ray
    monkeypatch.setattr(gpu_pool, "GpuWorker", Believing)
    with private_start(), ray.init("local", num_cpus=1, num_gpus=2, include_dashboard=False):
        (pool := gpu_pool.GpuPool(pytest.fail)).warm()
        first, second = ({found[1:] for found in results(*range(20))} for _ in range(2))
        assert first == second and len({device for _, device in first}) == 2
        assert {found[0] for found in results("once", *range(9))} == {"once", *range(9)}
        with pytest.raises(ImgclsError, match="keep dying"):
            results("always")
        pool.release()
        assert ray.get(ray.remote(num_gpus=2)(lambda: "free").remote(), timeout=60) == "free"
