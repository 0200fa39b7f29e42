"""Where work runs. Users get `runtime.on_demand.OnDemand`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from imgcls.planning.placement import Node, Placement
from imgcls.training.fits import Fittable, Scored
from imgcls.training.proposals import Proposals
from imgcls.training.task import Inputs, Task
from imgcls.trials import Trial


class Executor(Protocol):
    @property
    def is_started(self) -> bool:
        """Until it is, maps run in this process, and there is no `sweep` or `train`."""

    def start(self) -> None: ...

    def nodes(self) -> list[Node]: ...

    def grow(self, more: int, seconds: float) -> bool:
        """Waits for up to `more` GPUs or cores, if any can be had. Says whether some came."""

    def map[Order, Result](
        self,
        function: Callable[[Order], Result],
        orders: Sequence[Order],
        name: str,
        on_gpus: bool = False,
        per_task: int = 1,
        largest_pixels: int = 0,
    ) -> Iterator[Result]:
        """Each order runs on a core or a GPU, roughly in turn. Results come as they finish."""

    def sweep(self, name: str, fits: Sequence[Fittable], shared: Any) -> list[Scored]:
        """Each fit is a trial on one core."""

    def train(
        self,
        task: Task,
        inputs: Inputs,
        proposals: Proposals,
        placement: Placement,
        on_record: Callable[[Trial], None],
        on_progress: Callable[[str, float, int], None],
    ) -> None:
        """Train each trial that is proposed, and tell `proposals` how it ended."""
