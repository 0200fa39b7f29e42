"""What the user reads while a command runs: one live line on a terminal, plain lines elsewhere."""

import contextlib
import itertools
import math
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

PLAIN_INTERVAL = 15


class Terminal:
    def __init__(self, stream: IO[str] | None = None, deadline: float = math.inf) -> None:
        # Bound now, since the standard streams are later sent to Ray's log.
        self.console = Console(
            file=stream or sys.stdout, markup=False, highlight=False, emoji=False
        )
        self.deadline = deadline
        self._activity = self._detail = ""

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def doing(self, activity: str) -> None:
        self._activity, self._detail = activity, ""

    def counting(self, activity: str, total: int) -> Callable[..., None]:
        return counting(self.doing, activity, total)

    def counting_within(self, noun: str) -> Callable[[int, int], None]:
        """For the parts of one slow step."""

        def show(done: int, total: int) -> None:
            self._detail = f"; {noun} {done:,} of {total:,}"

        return show

    @contextlib.contextmanager
    def live(self) -> Iterator["Terminal"]:
        if self.console.is_terminal:
            spinner = Spinner("dots")

            def render() -> Spinner:
                spinner.text = Text(self._status())
                return spinner

            with Live(
                console=self.console,
                get_renderable=render,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            ):
                yield self
            return
        finished = threading.Event()

        def tick() -> None:
            while not finished.wait(PLAIN_INTERVAL):
                self.say(self._status())

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield self
        finally:
            finished.set()

    def _status(self) -> str:
        text = self._activity + self._detail
        if self.deadline == math.inf:
            return text
        return f"[{duration(max(0, self.deadline - time.time()))} left] {text}"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def counting(show: Callable[[str], None], activity: str, total: int) -> Callable[..., None]:
    done = 0

    def advance(count: int = 1) -> None:
        nonlocal done
        done += count
        show(f"{activity}: {done:,} of {total:,}")

    advance(0)
    return advance


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Iterable[str], most: int = 10) -> str:
    shown = list(itertools.islice(names, most + 1))
    return ", ".join(shown[:most]) + ", …" * (len(shown) > most)
