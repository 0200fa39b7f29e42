"""Starting Ray so that it listens on loopback only and contacts nothing.

`python -m imgcls.runtime.private ARGS` is `ray ARGS` with the same precautions, except that a
`--node-ip-address` other than 127.0.0.1 is listened on.
"""

import contextlib
import os
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

# Ray reads these when it is imported.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too
NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # `ray start` reports even its opting out
}


@contextlib.contextmanager
def private_start(loopback: bool = True) -> Iterator[None]:
    """Wrap whatever starts a head node.

    Ray's dashboard asks cloud metadata servers where it runs, unless its home folder holds a
    launcher config. So that one process gets a home with an empty config. Workers and jobs keep
    the real one, with the user's token, model cache and cloud credentials.
    """
    with patch.dict(os.environ, NO_REPORTS | (LOOPBACK_ONLY if loopback else {})):
        from ray._private import ray_constants, services

        ray_constants.ENABLE_RAY_CLUSTER = not loopback  # the caller may have imported Ray already
        start_process = services.start_ray_process

        def start(command: list[str], process_type: str, *args: Any, **options: Any) -> Any:
            if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
                options["env_updates"] = _dashboard_environment(command)
            return start_process(command, process_type, *args, **options)

        with patch.object(services, "start_ray_process", start):
            yield


def _dashboard_environment(command: list[str]) -> dict[str, str]:
    session = next(part.partition("=")[2] for part in command if part.startswith("--session-dir="))
    home = Path(session, "dashboard-home")
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    real = {
        "RAY_AUTH_TOKEN_PATH": str(Path.home() / ".ray" / "auth_token"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    kept = {name: os.environ.get(name, value) for name, value in real.items()}
    return kept | {"HOME": str(home), "USERPROFILE": str(home)}


def _ray_command() -> None:
    with private_start(loopback="--node-ip-address" not in sys.argv or "127.0.0.1" in sys.argv):
        from ray._private import utils
        from ray.scripts.scripts import main

        record = utils.write_ray_address

        def record_for_other_shells(address: str, folder: str | None = None) -> None:
            """Their Ray would swap a plain 127.0.0.1 for the LAN address, where nothing listens."""
            record(address.replace("127.0.0.1", "[::ffff:127.0.0.1]"), folder)

        with patch.object(utils, "write_ray_address", record_for_other_shells):
            main()


if __name__ == "__main__":
    _ray_command()
