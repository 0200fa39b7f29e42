import atexit
import os
import subprocess
import sys
import time
import urllib.request

import pytest
from helpers import AWKWARD_CLASSES, NUMBER_FORMATS, ROOT, make_folders, run
from hypothesis import settings

from imgcls.models import precision

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

sessions = []


def pytest_sessionfinish(session):
    sessions.append(session)


@atexit.register
def end_without_unloading():
    """As `imgcls` does. Native libraries' threads can crash while the process is taken apart."""
    if sessions:
        sys.stdout.flush()
        os._exit(int(sessions[0].exitstatus))


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    for name in ("IMGCLS_DATA", "IMGCLS_BUDGET", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ["IMGCLS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["IMGCLS_RESULTS"] = str(tmp_path_factory.mktemp("results"))
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(params=NUMBER_FORMATS)
def number_format(request, monkeypatch):
    """Runs a test as on a processor with native bf16, and as on one without."""
    monkeypatch.setattr(precision, "fast_dtype", lambda device: NUMBER_FORMATS[request.param])
    return NUMBER_FORMATS[request.param]


@pytest.fixture(scope="module")
def ray_session():
    from imgcls.runtime import cluster

    with cluster.connected("local"):
        yield


@pytest.fixture(scope="session")
def bridge_run(tmp_path_factory, isolated_environment):
    """The bridge job as a user runs it: its folder, its data and what it printed."""
    folder = tmp_path_factory.mktemp("bridge")
    data = make_folders(folder / "photos", AWKWARD_CLASSES, count=21)
    (data / "NA" / "broken.jpg").write_bytes(b"")
    done = run(
        *("--data", data, "--results", folder, "--name", "run", "--budget", "none"),
        *("--models", "cnn,mobilenetv2", "--workers", 2, "--trials", 3, "--epochs", 3),
        *("--image-size", 32, "--batch-size", 16, "--recall", "NA=0.3"),
        program=[ROOT / "jobs" / "tune_bridge.py"],
    )
    return folder / "run", data, done


@pytest.fixture(scope="session")
def s3_bucket():
    """A mock S3 server on loopback."""
    import socket

    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        stderr=subprocess.DEVNULL,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "secret-that-must-not-be-stored")
        for _ in range(100):
            try:
                urllib.request.urlopen(urllib.request.Request(f"{endpoint}/photos", method="PUT"))
                break
            except OSError:
                time.sleep(0.2)
        yield "s3://photos"
    server.terminate()
    server.wait()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("IMGCLS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
