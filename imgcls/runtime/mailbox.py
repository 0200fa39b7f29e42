"""Named queues through which a Tune trial and its Train workers talk."""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ray

from imgcls.runtime.cluster import ON_HEAD

PROGRESS = "progress"  # from every Train run's leader to the driver


class Mailbox:
    def __init__(self) -> None:
        self._queues: dict[str, asyncio.Queue] = defaultdict(asyncio.Queue)

    async def put(self, queue: str, message: object) -> None:
        self._queues[queue].put_nowait(message)

    async def get(self, queue: str) -> object:
        return await self._queues[queue].get()


def open_mailbox() -> Any:
    return ray.remote(num_cpus=0, resources=ON_HEAD)(Mailbox).remote()


@dataclass(frozen=True)
class Channel:
    mailbox: Any
    name: str

    def send(self, message: object) -> None:
        ray.get(self.mailbox.put.remote(self.name, message))

    def receive(self) -> Any:
        return ray.get(self.mailbox.get.remote(self.name))

    def post(self, message: object) -> None:
        """Like `send`, but it does not wait."""
        self.mailbox.put.remote(self.name, message)

    @contextlib.contextmanager
    def relayed_to(self, handle: Callable[[Any], None]) -> Iterator[None]:
        def relay() -> None:
            for message in iter(self.receive, None):
                handle(message)

        (thread := threading.Thread(target=relay, daemon=True)).start()
        try:
            yield
        finally:
            self.post(None)
            thread.join(timeout=5)
