"""What a Tune trial and its Train workers tell each other, and the queues that carry it."""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ray

from imgcls.runtime.cluster import ON_HEAD
from imgcls.training.task import Task

PROGRESS = "progress"  # from every Train run's leader to the driver
READY, PULSE, CONTINUE, STOP, QUIT = "ready", "pulse", "continue", "stop", "quit"
LONGEST_WAIT = 3600


@dataclass(frozen=True, kw_only=True)
class Assignment:
    task: Task
    datasets: dict[str, Any] = field(default_factory=dict)
    resident: bool = False
    """Copy the pixels to each device once, instead of streaming them for each epoch."""
    encoded: Any = None
    """A reference to the inputs, if they are not pixels."""
    without_gpus: frozenset[str] = frozenset()
    """The nodes whose GPUs torch cannot use."""


class Mailbox:
    def __init__(self) -> None:
        self._queues: dict[str, asyncio.Queue] = defaultdict(asyncio.Queue)

    async def put(self, queue: str, message: object) -> None:
        self._queues[queue].put_nowait(message)

    async def get(self, queue: str, seconds: float) -> object:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(self._queues[queue].get(), seconds)
        return None


def open_mailbox() -> Any:
    return ray.remote(num_cpus=0, resources=ON_HEAD)(Mailbox).remote()


@dataclass(frozen=True)
class Channel:
    mailbox: Any
    name: str

    def send(self, message: object) -> None:
        ray.get(self.mailbox.put.remote(self.name, message), timeout=LONGEST_WAIT)

    def receive(self, seconds: float = LONGEST_WAIT) -> Any:
        answer = self.mailbox.get.remote(self.name, seconds)
        if (message := ray.get(answer, timeout=seconds + LONGEST_WAIT)) is None:
            raise TimeoutError(f"the workers gave no sign of life for {seconds:.0f} s")
        return message

    def post(self, message: object) -> None:
        """Like `send`, but it does not wait."""
        self.mailbox.put.remote(self.name, message)

    @contextlib.contextmanager
    def relayed_to(self, handle: Callable[[Any], None]) -> Iterator[None]:
        def relay() -> None:
            for message in iter(self.receive, QUIT):
                handle(message)

        (thread := threading.Thread(target=relay, daemon=True)).start()
        try:
            yield
        finally:
            self.post(QUIT)
            thread.join(timeout=5)
