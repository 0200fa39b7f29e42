"""A network that trains under Ray Train: whole, on a frozen backbone's features, or from tokens."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np
import safetensors.torch

from imgcls import storage
from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, Trained, sample_note
from imgcls.data.shards import LOST, LostPhotosError, Shard, find_lost
from imgcls.errors import ImgclsError
from imgcls.evaluation.choice import BlindChoice, parts_of
from imgcls.features.bank import Features, run_over
from imgcls.features.encoder import Encoder
from imgcls.models.model import run_net
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Step
from imgcls.report.tensorboard import TensorBoardLog
from imgcls.study import Network
from imgcls.training import gauges
from imgcls.training.proposals import Proposals
from imgcls.training.task import Encoded, Inputs, Pixels, Task
from imgcls.trials import Trial, best_trial

MOST_TRIALS, UNBOUNDED_TRIALS = 12, 4
LEAST_SHARE, LEAST_STEPS = 0.25, (150, 2000)  # of its schedule, for a network to learn
LEAST_FROZEN_PHOTOS, MOST_FROZEN_PHOTOS = 1000, 100_000
VIEWS = (8, 4, 2, 1, 0)
FEATURE_SAMPLE = 64
WORTH_REFITTING, WHOLE_REFIT = 1.05, 0.8  # times the photos; times the epochs
CLOSE_CALL = 0.05  # between logits: rounding the tokens moves them far less


@dataclass(frozen=True, kw_only=True)
class Recipe:
    network: Network
    is_reference: bool = False
    views: int = 0
    """Augmented views of each photo that a frozen backbone embeds."""
    token_width: int = 0
    """Set if the last blocks train from cached tokens, and not from pixels."""
    initial_head: Callable[[np.ndarray], dict[str, np.ndarray]] | None = None
    """Given the rows that it may learn from."""

    def features(self, bench: Bench, view: int = 0) -> Features:
        plain = Features(bench, replace(self.network.architecture, layers=()))
        return replace(plain, augmentation=self.network.augmentation, view=view) if view else plain

    def offer(self, bench: Bench, variant: object) -> Offer:
        network, setting, (rows, least) = (
            self.network,
            self.network.reference,
            bench.in_turn("train"),
        )
        rows = rows[: MOST_FROZEN_PHOTOS if network.is_frozen else None]
        val, test = bench.held_out("val"), bench.split.rows("test")
        schedule, (fewest, most) = setting.epochs * len(rows), LEAST_STEPS
        seen = np.clip(
            LEAST_SHARE * schedule, fewest * setting.batch_size, most * setting.batch_size
        )
        task = self._task(bench, np.arange(2), np.arange(2), network.is_frozen * costs.USUAL_WIDTH)
        kind = f"train {network.architecture} {setting.depth} {network.augmentation}"
        unbounded = bench.options.budget_seconds() == math.inf
        offer = Offer(
            candidate=network.name,
            standing="asked",
            variant=variant,
            photos=len(rows),
            least_photos=min(len(rows), max(least, int(seen))),
            rounds=setting.epochs,
            least_seen=seen,
            trials=bench.options.trials or (UNBOUNDED_TRIALS if unbounded else MOST_TRIALS),
            learn=bench.load(kind, partial(gauges.time_training, task)),
        )
        offer = offer if network.search else replace(offer, trials=1)
        if network.is_frozen:
            views = [self.features(bench, view) for view in range(1 + self.views)]
            return replace(
                offer,
                lavish=self.views > 1,
                least_photos=min(len(rows), max(least, LEAST_FROZEN_PHOTOS)),
                encode=views[0].loads * len(views),
                cached=sum(view.count_cached(rows) for view in views) // len(views),
                uncached_held_out=(len(np.r_[val, test]) - views[0].count_cached(np.r_[val, test]))
                // len(views),
            )
        return replace(
            offer,
            batch_size=min(setting.batch_size, len(rows)),
            shares_gpu=not network.architecture.backbone,
            encode=(bench.decoding(),),
            uncached_held_out=len(val) + len(test),
            validate=(bench.running(network.architecture, len(val)),),
            score=(bench.running(network.architecture, len(test) + 2 * FEATURE_SAMPLE),),
        )

    def search(self, bench: Bench, step: Step) -> Finding:
        network, store, val = self.network, bench.trials(self.network.name), bench.held_out("val")
        earlier = store.read_all()
        if any(trial.variant != str(step.offer.variant) for trial in earlier):
            store.forget_all()  # their checkpoints are of another network, or from other inputs
            earlier = []
        store.forget_failures()
        ordered, least = bench.in_turn("train")
        photos = earlier[0].photos if earlier else step.photos
        train, inputs = self._inputs(
            bench, step, ordered[:photos], val, photos if earlier else least
        )
        note = sample_note(len(train), len(ordered))
        first = Trial(network.name, "", {}, variant=str(step.offer.variant), photos=len(train))
        role = "reference" if self.is_reference and not note else "search"
        first = first.with_params(asdict(network.reference), role)  # type: ignore[arg-type]
        trials = self._train(bench, step, train, val, inputs, first)
        if not (best := best_trial(trials)):
            raise ImgclsError(f"every trial failed: {trials[-1].error}")
        scored = [trial for trial in trials if trial.val and trial.role != "final"]
        held = (BlindChoice.from_bytes(storage.read_bytes(store.held_out(t.id))) for t in scored)
        cut = {"shortened": "the budget shortened its schedule", "failed": best.error}
        every = np.r_[train, val[bench.split.learnable(val)]]
        epochs = _epochs_to_repeat(best)

        def fit(step: Step) -> Trained:
            if step.offer.standing != "refit":
                return self._trained(bench, best, train, train, val)
            final = best.with_params(best.params | {"epochs": math.ceil(epochs)}, "final")
            final.val, sample = best.val, val[:FEATURE_SAMPLE]
            rows, inputs = self._inputs(
                bench, replace(step, encode_by=0), every, sample, len(every)
            )
            self._train(bench, step, rows, sample, inputs, final, best)
            final = store.read(final.id) or final
            if final.status == "failed" or final.epochs_run < WHOLE_REFIT * epochs:
                raise ImgclsError(final.error or "the budget ended it early")
            return self._trained(bench, final, rows, train, val)

        refit = replace(
            step.offer,
            standing="refit",
            lavish=False,
            photos=len(every),
            least_photos=len(every),
            rounds=epochs,
            least_seen=len(every) * epochs,
            trials=1,
            cached=len(every),
            uncached_held_out=0,
            validate=(),
        )
        return Finding(
            rows=val,
            logits=BlindChoice.best(held).logits,
            trial=best,
            params={"augmented_views": self.views} if network.is_frozen else {},
            shortened=note or cut.get(best.status),
            fit=fit,
            refit=refit if len(every) >= WORTH_REFITTING * len(train) else None,
        )

    def _task(self, bench: Bench, train: np.ndarray, val: np.ndarray, width: int = 0) -> Task:
        return Task(
            network=self.network,
            classes=bench.classes,
            train_labels=bench.split.labels[train],
            val_labels=bench.split.labels[val],
            val_parts=parts_of(bench.split.units[val]),
            store=bench.trials(self.network.name),
            seed=bench.options.seed,
            embedding_width=width,
        )

    def _inputs(
        self, bench: Bench, step: Step, train: np.ndarray, val: np.ndarray, needed: int
    ) -> tuple[np.ndarray, Inputs]:
        """With the training rows, sorted, that time allowed."""
        plain = self.features(bench)
        if self.network.is_frozen:
            held = np.setdiff1d(np.r_[val, bench.split.rows("test")], train)
            rows, found = plain.of(np.r_[held, train], len(held) + needed, step.encode_by)
            train = np.intersect1d(rows, train)
            views = np.stack([found[np.isin(rows, train)]] * (1 + self.views))
            for view in range(1, len(views)):  # a photo with no time for its view stays plain
                had, augmented = self.features(bench, view).of(train, 0, step.encode_by)
                views[view, np.isin(train, had)] = augmented.reshape(-1, views.shape[2])
            return train, Encoded(views, found[np.isin(rows, val)])
        train = np.sort(train)
        if width := self.token_width:
            return train, Encoded(plain.tokens(train, width)[None], plain.tokens(val, width))
        return train, Pixels(*(self._shards(bench, rows) for rows in (train, val)))

    def _shards(self, bench: Bench, rows: np.ndarray) -> list[Shard]:
        """Large photos are decoded into the cache first, and small ones as they are streamed."""
        plan = partial(bench.shards, self.network.architecture.preprocessing, rows)
        if due := [s for s in plan() if any(s.to_store) and not all(s.places)]:
            name, largest = f"Decoding for {self.network.name}", max(s.largest_pixels for s in due)
            advance = bench.terminal.counting(name, sum(len(shard.paths) for shard in due))
            for count in bench.executor.map(Shard.cache, due, name, False, 6, largest):
                advance(count)
        return plan()

    def _train(
        self,
        bench: Bench,
        step: Step,
        train: np.ndarray,
        val: np.ndarray,
        inputs: Inputs,
        first: Trial,
        repeated: Trial | None = None,
    ) -> list[Trial]:
        network, terminal, options = self.network, bench.terminal, bench.options
        is_tuned = network.architecture.backbone and not network.is_frozen
        task = replace(
            self._task(bench, train, val, network.is_frozen and inputs.val.shape[1]),  # type: ignore[union-attr]
            validation_seconds=step.validation,
            pretrained=self.features(bench).encoder.weights if is_tuned else None,
            initial_head=self.initial_head(train) if self.initial_head else None,
            replayed_losses=[epoch["val_loss"] for epoch in repeated.history] if repeated else (),
        )
        most = step.offer.trials
        proposals = Proposals(network, task.store, first, most, step.search_by, options.seed)
        # Two images for each worker at the least, which batch normalisation needs.
        workers = min(step.placement.workers, min(network.reference.batch_size, len(train)) // 2)

        def on_progress(trial: str, epochs: float, planned: int) -> None:
            best = best_trial(proposals.ended)
            score = f"; best macro-F1 {best.val['macro_f1']:.3f}" if best and best.val else ""
            doing = f"{'Refitting' if repeated else 'Training'} {network.name}"
            terminal.doing(f"{doing}: trial {trial}, epoch {epochs:.2f} of {planned}{score}")

        terminal.doing(f"Starting workers for {network.name}")
        with TensorBoardLog(bench.run, network.name) as log:
            if proposals.most > 0:
                placement = replace(step.placement, workers=workers)
                bench.executor.train(task, inputs, proposals, placement, log.add, on_progress)
        for trial in (trials := task.store.read_all()):
            if trial.status == "running" and (trial.role == "final") == bool(repeated):
                trial.status = "shortened"  # interrupted, and the resumed run had no room for it
                task.store.write(trial)
            if LOST in (trial.error or "") and (lost := find_lost(bench.split.photos)):
                raise LostPhotosError(lost)
            if trial.error and trial.id in proposals.given:
                terminal.say(f"{network.name}: trial {trial.id} failed: {trial.error}")
        return trials

    def _trained(
        self, bench: Bench, trial: Trial, rows: np.ndarray, train: np.ndarray, val: np.ndarray
    ) -> Trained:
        name, architecture, plain = (
            self.network.name,
            self.network.architecture,
            self.features(bench),
        )
        weights, test = bench.trials(name).weights(trial.id), bench.split.rows("test")
        encoder = Encoder(architecture, weights, bench.classes, trial.started)
        train, val = train[:FEATURE_SAMPLE], val[:FEATURE_SAMPLE]
        scored = np.sort(np.r_[train, val, test])
        bench.terminal.doing(f"Scoring {name}")
        if self.network.is_frozen:
            net = replace(plain.encoder, architecture=architecture).load(bench.classes)
            net.head.load_state_dict(safetensors.torch.load(storage.read_bytes(weights)))
            logits = net.head.logits(features := plain.of(scored)[1])
        elif self.token_width:
            net = encoder.load()
            features, logits = run_net(net, plain.tokens(scored, self.token_width))
            top = np.sort(logits)[:, -2:]
            for at in np.flatnonzero(top[:, 1] - top[:, 0] < CLOSE_CALL):
                (shard,) = bench.shards(architecture.preprocessing, scored[at : at + 1])
                logits[at] = run_net(net, shard.read())[1]
        else:
            net, found = encoder.load(), run_over(bench, encoder, scored, f"Scoring {name}")
            parts = sorted((outputs for _, outputs in found), key=lambda part: part.position)
            features = np.concatenate([part.features for part in parts])
            logits = np.concatenate([part.logits for part in parts])
        return Trained(
            net=net,
            rows=rows,
            train_features=features[np.isin(scored, train)],
            val_features=features[np.isin(scored, val)],
            test_logits=logits[np.isin(scored, test)],
        )


def _epochs_to_repeat(trial: Trial) -> float:
    """A cosine schedule is laid out over all its epochs; any other stops at the best."""
    if trial.params["schedule"] == "cosine":
        return trial.epochs_run
    return max(trial.history, key=lambda e: (round(e["val_macro_f1"], 4), -e["val_loss"]))["epoch"]


def still_open(bench: Bench, name: str, offers: list[Offer]) -> list[Offer]:
    """A resumed search keeps to the way in which it began, and needs no new trial to end."""
    if not (earlier := bench.trials(name).read_all()):
        return offers
    same = [offer for offer in offers if str(offer.variant) == earlier[0].variant]
    least = {"least_seen": 0, "least_photos": 1} if best_trial(earlier) else {}
    return [replace(offer, lavish=False, **least) for offer in same] or offers  # type: ignore[arg-type]


@dataclass(frozen=True)
class Declared:
    """A study's own network."""

    network: Network
    is_reference: bool

    @property
    def name(self) -> str:
        return self.network.name

    def offers(self, bench: Bench) -> list[Offer]:
        if self.name in bench.results:
            return []
        has_views = self.network.is_frozen and self.network.augmentation
        counts = [n for n in VIEWS if n <= self.network.reference.epochs] if has_views else [0]
        return still_open(bench, self.name, [self._recipe(n).offer(bench, n) for n in counts])

    def search(self, bench: Bench, step: Step) -> Finding:
        return self._recipe(step.offer.variant).search(bench, step)

    def _recipe(self, views: int) -> Recipe:
        return Recipe(network=self.network, is_reference=self.is_reference, views=views)
