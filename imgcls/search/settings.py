"""Which of a network's settings to try, for how long, and on how many workers."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from imgcls.errors import ImgclsError
from imgcls.report.tensorboard import TensorBoardLog
from imgcls.runtime import cluster
from imgcls.runtime.crew import Job
from imgcls.runtime.mailbox import PROGRESS, Channel
from imgcls.runtime.network_search import Allowance, new_trial, search_network
from imgcls.search.context import Context, Share
from imgcls.training.passes import Pass
from imgcls.training.placement import final_placement, search_placement
from imgcls.trials import Trial, best_trial

LEAST_TRIALS = 3
MOST_TRIALS = 12
UNBOUNDED_TRIALS = 4
GRACE_SECONDS = 20
BUDGET_SLACK = 0.02
SEARCH_SHARE = 0.5  # of a stage that ends with a run across the cluster


@dataclass(frozen=True, kw_only=True)
class Approach:
    """How to go about a network's search, beyond what its declaration says."""

    is_reference: bool = True
    least_trials: int = LEAST_TRIALS
    initial_head: dict[str, np.ndarray] | None = None
    images_per_second: float | None = None
    """Its inference speed, if that is known beforehand."""
    token_passes: Sequence[Pass] = ()
    """Train the last blocks from the tokens that these cached, and not from pixels."""


def search_settings(
    context: Context,
    job: Job,
    approach: Approach,
    deadline_after: Callable[[Iterable[Trial]], float],
    share: Share,
) -> Trial:
    """`deadline_after` is given the trials so far, which show how long scoring will take."""
    options, network, store = context.options, job.task.network, job.task.store
    log = TensorBoardLog(context.run, network.name)

    records: dict[str, Trial] = {}

    def deadline() -> float:
        return deadline_after(records.values())

    def on_record(trial: Trial) -> None:
        records[trial.id] = trial
        log.add(trial)
        if trial.status == "failed":
            context.terminal.say(f"{network.name}: trial {trial.id} failed: {trial.error}")

    def on_progress(message: tuple[str, float, int]) -> None:
        trial, epochs, planned = message
        best = best_trial(list(records.values()))
        score = f"; best macro-F1 {best.val['macro_f1']:.3f}" if best and best.val else ""
        context.terminal.doing(
            f"Training {network.name}: trial {trial}, epoch {epochs:.2f} of {planned}{score}"
        )

    store.forget_failures()
    earlier = store.read_all()
    queue = [trial for trial in earlier if trial.status == "running" and trial.role != "final"]
    first = new_trial(
        network, asdict(network.reference), "reference" if approach.is_reference else "search"
    )
    if not any(trial.id == first.id for trial in earlier) and (
        approach.is_reference or not earlier
    ):
        queue.insert(0, first)
    done = sum(trial.status != "running" and trial.role != "final" for trial in earlier)
    most = options.trials or (MOST_TRIALS if deadline() < math.inf else UNBOUNDED_TRIALS)
    # Two images for each worker at the least, which batch normalisation needs.
    batch_size = min(network.reference.batch_size, len(job.task.train_labels))
    workers = min(options.workers or 1, batch_size // 2)
    spans = not (options.workers or network.is_frozen)
    spans = spans and final_placement(cluster.nodes(), batch_size).workers > 1
    search_until = time.time() + (deadline() - time.time()) * (SEARCH_SHARE if spans else 1)
    # Later stages lend what the least number of trials needs; the budget itself lends little.
    grace = (share.limit - share.deadline) / 2 if share.deadline < math.inf else 0
    grace = min(grace, GRACE_SECONDS) + BUDGET_SLACK * min(options.budget_seconds(), 300)

    context.terminal.doing(f"Starting workers for {network.name}")
    with log, Channel(context.mailbox, PROGRESS).relayed_to(on_progress):
        if most > done and not any(trial.role == "final" for trial in earlier):
            allowance = Allowance(
                deadline=lambda: min(deadline(), search_until),
                grace=grace,
                least=min(most, approach.least_trials) - done,
                most=most - done,
            )
            placement = search_placement(cluster.nodes(), workers, small=not job.task.pretrained)
            search_network(job, queue, allowance, placement, context.mailbox, on_record)
        if spans and (best := best_trial(store.read_all())):
            final = next(
                (t for t in earlier if t.role == "final"), new_trial(network, best.params, "final")
            )
            if final.status == "running":
                placement = final_placement(cluster.nodes(), batch_size)
                allowance = Allowance(deadline=deadline, least=1, most=1)
                search_network(job, [final], allowance, placement, context.mailbox, on_record)
    trials = store.read_all()
    for trial in trials:
        if trial.status == "running":  # interrupted, and the resumed run had no room for it
            trial.status = "shortened"
            store.write(trial)
    if not (best := best_trial(trials)):
        raise ImgclsError(f"every trial failed: {trials[-1].error}")
    return best
