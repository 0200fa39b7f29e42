"""Jobs on clusters of several shapes, all on this machine."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import textwrap

import pytest
from helpers import ROOT, command, make_folders, read_csv, run, started_head

from imgcls.models.gpu import has_gpu
from imgcls.runtime.private import private_start

pytestmark = [pytest.mark.ray, pytest.mark.slow]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="making namespaces needs root")

JOB = [ROOT / "tests" / "cluster" / "tiny_job.py"]


@pytest.fixture
def arguments(tmp_path):
    data = make_folders(tmp_path / "data", count=30)
    return ["--data", data, "--results", tmp_path, "--name", "r", "--budget", "none", "--epochs", 2]


@contextlib.contextmanager
def cluster_of(*nodes):
    with private_start():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for node in nodes:
                cluster.add_node(**node)
            yield cluster.address
        finally:
            cluster.shutdown()


@pytest.mark.skipif(has_gpu(), reason="needs a machine with no GPU")
def test_gpus_that_torch_cannot_use_are_named_and_the_cores_work(tmp_path, arguments):
    worker = {"num_cpus": 2, "num_gpus": 2}
    with cluster_of({"num_cpus": 0}, worker, worker) as address:
        done = run(*arguments, "--trials", 2, "--address", address, program=JOB)
    assert (done.stdout + done.stderr).count("torch cannot use the GPU of node") == 2
    trials = read_csv(tmp_path / "r" / "trials.csv")
    assert [(t["workers"], t["nodes"]) for t in trials] == [("1", "1"), ("1", "1"), ("2", "2")]
    assert trials[-1]["status"] == "complete"


@needs_root
def test_a_containers_quota_limits_the_cores():
    quota = "mount -t tmpfs none /sys/fs/cgroup && echo 100000 100000 >/sys/fs/cgroup/cpu.max"
    code = command("from imgcls.hardware import cores; print(cores())", program=["-c"])
    contained = ["unshare", "--mount", "sh", "-c", f'{quota} && exec "$@"', "-", *code]
    assert subprocess.check_output(contained, text=True) == "1\n"


@contextlib.contextmanager
def autoscaling_head(tmp_path, most, **resources):
    """Ray's own autoscaler, with its provider that starts nodes as local processes."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID as head_id

    config = {
        "cluster_name": "test",
        "max_workers": most,
        "idle_timeout_minutes": 0.25,
        # As an external one, since Ray's wheel lacks the defaults file of "fake_multinode".
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": "127.0.0.1:6379",
            "head_node_id": head_id,
        }
        | dict.fromkeys(
            ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True
        ),
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": resources,
                "node_config": {},
                "min_workers": 0,
                "max_workers": most,
            },
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    steps = ("initialization", "setup", "head_setup", "worker_setup")
    config |= {f"{step}_commands": [] for step in (*steps, "head_start_ray", "worker_start_ray")}
    (tmp_path / "cluster.json").write_text(json.dumps(config))
    fake = dict.fromkeys(("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2"), "1")
    fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head_id)
    with started_head("--num-cpus=0", f"--autoscaling-config={tmp_path}/cluster.json", **fake):
        yield


def test_a_run_starts_an_autoscalers_nodes_or_says_that_it_has_too_few(tmp_path, arguments):
    with autoscaling_head(tmp_path, 3, CPU=2):
        refused = run(*arguments, "--workers", 7, "--address", "auto", program=JOB, succeeds=False)
        assert "autoscaler may not start so many CPUs" in refused.stderr
        run(*arguments, "--trials", 1, "--address", "auto", program=JOB)
    assert {trial["status"] for trial in read_csv(tmp_path / "r" / "trials.csv")} == {"complete"}


def test_a_cluster_grows_to_its_limit_and_shrinks_when_idle(tmp_path):
    code = """
        import time
        from imgcls.runtime import autoscaler, cluster

        with cluster.connected("auto"):
            scaler = autoscaler.Autoscaler(str)
            scaler.provide(1)
            seen = [cluster.gpus()]
            while scaler.grow(12, 60):
                seen.append(cluster.gpus())
            while cluster.gpus():
                time.sleep(1)
        print("GPUs", seen[0], seen[-1])
    """
    with autoscaling_head(tmp_path, 3, CPU=1, GPU=2):
        assert "GPUs 2 6" in run(textwrap.dedent(code), program=["-c"]).stdout


@needs_root
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_stays_on_loopback(tmp_path, arguments):
    """In a namespace with only loopback, and with none of Ray's settings made for it."""
    (home := tmp_path / "home").mkdir()
    clean = {name: os.environ[name] for name in ("PATH", "IMGCLS_CACHE")} | {"HOME": str(home)}
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,listen,sendto",
        "-yy",
        "-s0",
        "-o",
        tmp_path / "trace",
    ]
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    job = command(*arguments, "--trials", 1, "--workers", 2, program=JOB)
    subprocess.run([*isolated, *trace, *job], env=clean, check=True, timeout=400)
    lines = (tmp_path / "trace").read_text().splitlines()
    address = re.compile(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"')
    contacted = {found for line in lines if " bind(" not in line for found in address.findall(line)}
    listening = {
        found
        for line in lines
        for found in re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]", line)
    }
    assert contacted and listening
    assert contacted | listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not [line for line in lines if "htons(53)" in line]
    assert [path.name for path in (home / ".ray").iterdir()] == ["auth_token"]
    assert not (home / "ray_bootstrap_config.yaml").exists()


@needs_root
@pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS")
def test_three_nodes_with_s3_survive_losing_one():
    output = subprocess.check_output([ROOT / "cluster" / "rehearse.sh"], text=True, timeout=1200)
    assert "cnn: the pulled model gives the report's macro-F1" in output
    assert "the cluster traces what one machine does" in output
