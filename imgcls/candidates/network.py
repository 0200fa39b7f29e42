"""A network that trains under Ray Train, judged on the validation split."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, Trained, sample_note
from imgcls.candidates.sources import FromFeatures, FromPixels
from imgcls.data.shards import LOST, LostPhotosError, find_lost
from imgcls.errors import ImgclsError
from imgcls.evaluation.choice import BlindChoice, parts_of
from imgcls.features.encoder import Encoder
from imgcls.hardware import release_freed_memory
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.report.tensorboard import TensorBoardLog
from imgcls.study import Network
from imgcls.targets.metrics import headline, rank
from imgcls.training import gauges
from imgcls.training.proposals import Proposals
from imgcls.training.task import Encoded, Task
from imgcls.trials import Role, Trial, best_trial

MOST_TRIALS, UNBOUNDED_TRIALS = 12, 4
LEAST_SHARE, LEAST_STEPS, ENOUGH_STEPS = 0.25, 150, 2000  # of its schedule, for a network to learn
VIEWS = (8, 4, 2, 1, 0)
FEATURE_SAMPLE = 64
WORTH_REFITTING, WHOLE_REFIT = 1.05, 0.8  # times the photos; times the epochs

HeadFitter = Callable[[np.ndarray], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Declared:
    """A study's own network."""

    network: Network
    role: Role
    """Of its first trial."""

    @property
    def name(self) -> str:
        return self.network.name

    def offers(self, bench: Bench) -> list[Offer]:
        if self.name in bench.results:
            return []
        has_views = self.network.is_frozen and self.network.augmentation
        counts = [n for n in VIEWS if n <= self.network.reference.epochs] if has_views else [0]
        return still_open(bench, self.name, [offer_for(self._source(bench, n), n) for n in counts])

    def search(self, bench: Bench, step: Step) -> Finding:
        return search_network(self._source(bench, step.offer.variant), step, self.role)

    def _source(self, bench: Bench, views: int) -> FromPixels:
        network = self.network
        return (
            FromFeatures(bench, network, views) if network.is_frozen else FromPixels(bench, network)
        )


def offer_for(source: FromPixels, variant: object) -> Offer:
    bench, network, setting = source.bench, source.network, source.network.reference
    (train, least), val = bench.in_turn("train"), bench.held_out("val")
    steps = LEAST_SHARE * setting.epochs * len(train) / setting.batch_size
    seen = int(setting.batch_size * min(max(steps, LEAST_STEPS), ENOUGH_STEPS))
    task = _task(source, train[:2], val[:2], network.is_frozen * costs.USUAL_WIDTH)
    shape = network.architecture, network.architecture.blocks
    kind = f"train {shape} {setting.depth} {network.augmentation}"
    most = UNBOUNDED_TRIALS if bench.options.budget_seconds() == math.inf else MOST_TRIALS
    offer = Offer(
        candidate=network.name,
        standing="asked",
        variant=variant,
        photos=len(train),
        least_photos=min(len(train), max(least, seen)),
        rounds=setting.epochs,
        least_seen=seen,
        trials=(bench.options.trials or most) if network.search else 1,
        learn=bench.load(kind, partial(gauges.time_training, task)),
        predict=bench.predicting(network.architecture, source.int8),
    )
    return source.priced(offer, train, val, _scored_rows(bench, train, val))


def search_network(
    source: FromPixels, step: Step, role: Role, head: HeadFitter | None = None
) -> Finding:
    """`head` gives a first head from the rows that the network may learn from."""
    bench, network, variant = source.bench, source.network, str(step.offer.variant)
    store, val, ordered = (
        bench.trials(network.name),
        bench.held_out("val"),
        bench.in_turn("train")[0],
    )
    if any(trial.variant != variant for trial in store.read_all()):
        store.forget_all()  # their checkpoints are of another network, or from other inputs
    store.forget_failures()
    earlier = next((trial.photos for trial in store.read_all()), None)
    train = np.sort(ordered[: earlier or source.ready_by(ordered[: step.photos], val, step)])
    note = sample_note(len(train), len(ordered))
    first = Trial(network.name, "", {}, variant=variant, photos=len(train))
    first = first.with_params(asdict(network.reference), "search" if note else role)
    trials = _train(source, step, train, val, first, head)
    if not (best := best_trial(trials)):
        raise ImgclsError(f"every trial failed: {trials[-1].error}")
    held = (storage.read_bytes(store.held_out(trial.id)) for trial in trials if trial.val)
    every, epochs = np.union1d(train, val[bench.split.learnable(val)]), _epochs_to_repeat(best)

    def fit(step: Step) -> Trained:
        trial, rows = best, train
        if step.offer.standing == "refit":
            trial = best.with_params(best.params | {"epochs": math.ceil(epochs)}, "final")
            trial.val, rows, step = best.val, every, replace(step, encode_by=0)
            (trial,) = _train(source, step, rows, val[:FEATURE_SAMPLE], trial, head, best)
            if trial.status == "failed" or trial.epochs_run < WHOLE_REFIT * epochs:
                raise ImgclsError(trial.error or "the budget ended it early")
        bench.terminal.doing(f"Scoring {network.name}")
        encoder = Encoder(network.architecture, store.weights(trial.id), trial.started, source.int8)
        weights, features, logits = source.outputs(
            encoder, scored := _scored_rows(bench, train, val)
        )
        return Trained(
            architecture=network.architecture,
            weights=weights,
            is_int8=source.int8,
            rows=rows,
            train_features=features[np.isin(scored, train)],
            val_features=features[np.isin(scored, val)],
            test_logits=logits[np.isin(scored, bench.split.scored)],
        )

    cut = {"shortened": "the budget shortened its schedule", "failed": best.error}
    is_worth_it = len(every) >= WORTH_REFITTING * len(train)
    return Finding(
        rows=val,
        logits=BlindChoice.best(map(BlindChoice.from_bytes, held)).logits,
        trial=best,
        params={"augmented_views": step.offer.variant} if network.is_frozen else {},
        shortened=note or cut.get(best.status),
        fit=fit,
        refit=step.offer.as_refit(len(every), epochs) if is_worth_it else None,
    )


def _train(
    source: FromPixels,
    step: Step,
    train: np.ndarray,
    val: np.ndarray,
    first: Trial,
    head: HeadFitter | None,
    repeated: Trial | None = None,
) -> list[Trial]:
    bench, network, terminal = source.bench, source.network, source.bench.terminal
    inputs = source.inputs(train, val, step.encode_by)
    width = inputs.val.shape[1] if network.is_frozen and isinstance(inputs, Encoded) else 0
    task = replace(
        _task(source, train, val, width),
        validation_seconds=step.validation,
        pretrained=source.plain.encoder.weights,
        initial_head=head(train) if head else None,
        replayed_losses=[epoch["val_loss"] for epoch in repeated.history] if repeated else (),
    )
    proposals = Proposals(task, first, step.offer.trials, step.search_by)
    # Two images for each worker at the least, which batch normalisation needs.
    workers = min(step.placement.workers, min(network.reference.batch_size, len(train)) // 2)

    def on_progress(trial: str, epochs: float, planned: int) -> None:
        best = best_trial(proposals.ended)
        score = "; best {} {:.3f}".format(*headline(best.val)) if best and best.val else ""
        doing = f"{'Refitting' if repeated else 'Training'} {network.name}"
        terminal.doing(f"{doing}: trial {trial}, epoch {epochs:.2f} of {planned}{score}")

    release_freed_memory()
    terminal.doing(f"Starting workers for {network.name}")
    if proposals.queue:
        with TensorBoardLog(bench.run, network.name) as log:
            placement = replace(step.placement, workers=workers)
            bench.executor.train(task, inputs, proposals, placement, log.add, on_progress)
    for trial in proposals.queue:  # interrupted, and the resumed run had no room for it
        proposals.note(replace(trial, status="shortened"))
    for trial in (trial for trial in proposals.ended if trial.error):
        if LOST in str(trial.error) and (lost := find_lost(bench.split.photos)):
            raise LostPhotosError(lost)
        terminal.say(f"{network.name}: trial {trial.id} failed: {trial.error}")
    return sorted(proposals.ended, key=lambda trial: trial.started)


def _task(source: FromPixels, train: np.ndarray, val: np.ndarray, width: int) -> Task:
    bench = source.bench
    return Task(
        network=source.network,
        targets=bench.targets,
        train_labels=bench.split.labels[train],
        val_labels=bench.split.labels[val],
        val_parts=parts_of(bench.split.units[val]),
        store=bench.trials(source.network.name),
        seed=bench.options.seed,
        embedding_width=width,
    )


def _scored_rows(bench: Bench, train: np.ndarray, val: np.ndarray) -> np.ndarray:
    return np.sort(np.r_[train[:FEATURE_SAMPLE], val[:FEATURE_SAMPLE], bench.split.scored])


def _epochs_to_repeat(trial: Trial) -> float:
    """A cosine schedule is laid out over all its epochs; any other stops at the best."""
    if trial.params["schedule"] == "cosine":
        return trial.epochs_run
    epochs = [{name.removeprefix("val_"): v for name, v in e.items()} for e in trial.history]
    return max(epochs, key=rank)["epoch"]


def still_open(bench: Bench, name: str, offers: list[Offer]) -> list[Offer]:
    """A resumed search keeps to the way in which it began, and needs no new trial to end."""
    if not (earlier := bench.trials(name).read_all()):
        return offers
    same = [offer for offer in offers if str(offer.variant) == earlier[0].variant]
    same = [replace(offer, photos=earlier[0].photos, lavish=False) for offer in same]
    return [
        replace(o, least_seen=0, least_photos=1) if best_trial(earlier) else o for o in same
    ] or offers
