"""The `imgcls` program: the command, in a process that is its own to set up and to end."""

import atexit
import os

from imgcls.process import prepare_process


def run() -> None:
    prepare_process()
    # Taking torch's objects apart costs a second. Registered first, this runs after all clean-ups.
    atexit.register(os._exit, 0)
    try:
        from imgcls.cli import main

        main()
    except BaseException:
        atexit.unregister(os._exit)
        raise


if __name__ == "__main__":
    run()
