"""What the `imgcls` command and the jobs share: option parsing and how errors end."""

import os
import sys
import time
from typing import Annotated

from cyclopts import App, Parameter

from imgcls.errors import ImgclsError
from imgcls.options import Options

FlatOptions = Annotated[Options | None, Parameter(name="*")]


def new_app(name: str, summary: str) -> App:
    return App(
        name=name,
        help=summary,
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )


def run_app(app: App) -> None:
    try:
        app(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ImgclsError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def process_start() -> float:
    """The budget covers the whole command, imports included."""
    import psutil

    used = psutil.Process().cpu_times()  # so far it has only imported, which is all processor time
    return time.time() - used.user - used.system
