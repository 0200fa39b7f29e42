"""`imgcls.tune()`: the search in a process of its own.

Ray and torch change signal handlers, logging, the environment and random states, too widely to
undo. This way the caller's process never meets them.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from imgcls.errors import ImgclsError, describe
from imgcls.options import Options
from imgcls.process import prepare_process
from imgcls.run import Run


def tune_apart(data: str, options: Options, started: float) -> Run:
    environment = os.environ | {
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONUNBUFFERED": "1",
    }
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # the caller's own session
        environment["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
    is_terminal = sys.stdout is sys.__stdout__ and sys.stdout and sys.stdout.isatty()
    with tempfile.TemporaryDirectory(prefix="imgcls-") as scratch:
        (order := Path(scratch, "order")).write_bytes(
            pickle.dumps((data, options, started, sys.argv))
        )
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, scratch],
            stdin=subprocess.PIPE,
            stdout=None if is_terminal else subprocess.PIPE,  # a notebook shows only `sys.stdout`
            env=environment,
            encoding="utf-8",
            start_new_session=True,  # so that it gets one Ctrl-C, from here
        ) as search:
            try:
                _follow(search)
            finally:
                assert search.stdin
                search.stdin.close()
                _follow(search)
        if not (outcome := order.with_name("outcome")).exists():
            raise ImgclsError(f"The search ended with status {search.returncode} and no result.")
        if isinstance(result := pickle.loads(outcome.read_bytes()), Exception):
            raise result
    return Run(result)


def _follow(search: "subprocess.Popen[str]") -> None:
    for line in search.stdout or ():
        print(line, end="", flush=True)
    search.wait()


def _stop_with_the_caller() -> None:
    """Its end of the pipe closes when it is interrupted, or dies."""
    os.read(0, 1)
    signal.raise_signal(signal.SIGINT)


def _serve(scratch: Path) -> None:
    prepare_process()
    from imgcls.search.driver import run_study
    from imgcls.study import Study

    data, options, started, sys.argv = pickle.loads((scratch / "order").read_bytes())
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_caller, daemon=True).start()
    outcome: str | Exception
    try:
        outcome = run_study(Study(name="tune"), data, options, started).path
    except ImgclsError as error:
        outcome = ImgclsError(str(error))
    except OSError as error:
        outcome = error
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        outcome = RuntimeError(describe(error))
    (scratch / "outcome").write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        _serve(Path(sys.argv[1]))
