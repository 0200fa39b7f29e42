"""Linear models, KNN, forests and SVMs on frozen features, judged by grouped cross-validation."""

import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from imgcls import storage
from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, Trained, sample_note
from imgcls.errors import ImgclsError
from imgcls.evaluation.choice import BlindChoice, parts_of
from imgcls.evaluation.metrics import rank, scores, softmax
from imgcls.features.bank import Features
from imgcls.models.estimators import Projection, fit_estimator, fit_linear
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Standing, Step
from imgcls.study import Estimator
from imgcls.training.fits import Fit, Matrix, Scored, run_in_threads
from imgcls.trials import Trial, best_trial

MOST_PHOTOS = 6000  # an SVM's kernel matrix grows with the square
MOST_LINEAR_PHOTOS = 100_000  # their features are held in memory
FOLDS = 5
FOLDED_PHOTOS = 10_000  # with more, fewer folds hold out enough of them


@dataclass(frozen=True)
class Classical:
    estimator: Estimator
    projections: dict[str, Projection] = field(default_factory=dict)
    """Candidates on the same features share one PCA."""

    @property
    def name(self) -> str:
        return self.estimator.name

    def offers(self, bench: Bench) -> list[Offer]:
        return [] if self.name in bench.results else [self.offer(bench, "asked")]

    def offer(self, bench: Bench, standing: Standing) -> Offer:
        spec, (rows, least) = self.estimator, self._rows(bench)
        plain, test = Features(bench, spec.features), bench.split.rows("test")
        views = 1 + bool(spec.augmentation)
        width = None if spec.features.backbone else math.prod(spec.features.preprocessing.shape)
        rounds = FOLDS - 1 + costs.grid_rounds(spec.components, width)
        needs_pca = any(spec.components) and self._key(rows) not in self.projections
        return Offer(
            candidate=self.name,
            standing=standing,
            photos=len(rows),
            least_photos=least,
            rounds=rounds,
            least_seen=FOLDS * FOLDED_PHOTOS if standing != "asked" else least * FOLDS,
            encode=plain.loads * views,
            cached=min(view.count_cached(rows) for view in self._views(bench)),
            uncached_held_out=len(test) - plain.count_cached(test),
            prepare=(costs.pca_load(views * len(rows), width),) * needs_pca,
            learn=costs.fit_load(spec.family, width, bench.classes, views),
        )

    def search(self, bench: Bench, step: Step) -> Finding:
        spec, split = self.estimator, bench.split
        rows, views, test = self._features(bench, step)
        labels, learnable = split.labels[rows], split.learnable(rows)
        projection = self._projection(bench, rows, views)
        matrix = Matrix(
            scaled=projection.sliced(None)(views),
            rotated=projection(views) if any(spec.components) else None,
            labels=labels,
            classes=bench.classes,
            folds=split.folds(rows),
            learnable=learnable,
        )
        held, logits, trial, note = self._cross_validate(bench, step, matrix, split.units[rows])
        is_val, params = matrix.folds == 0, trial.params

        def fit(step: Step) -> Trained:
            bench.terminal.doing(f"Refitting {self.name}")
            x = (views if learnable.all() else views[:, learnable]).reshape(-1, views.shape[2])
            y, sliced = (
                np.tile(labels[learnable], len(views)),
                projection.sliced(params["components"]),
            )
            encoder, fitted = Features(bench, spec.features).encoder, None
            net = encoder.load(bench.classes if spec.family == "linear" else 0)
            if spec.family == "linear":
                path = [penalty for penalty in spec.grid["C"] if penalty <= params["C"]]
                head = fit_linear(path, sliced, x, y, bench.classes)
                net.head.load_state_dict({name: torch.tensor(v) for name, v in head.items()})
            else:
                seed = bench.options.seed
                fitted = fit_estimator(spec.family, params, sliced, x, y, bench.classes, seed)
            started = time.perf_counter()
            logits = fitted.logits(test) if fitted else net.head.logits(test)
            return Trained(
                net=net,
                estimator=fitted,
                estimator_params={"family": spec.family, **params} if fitted else None,
                rows=rows[learnable],
                train_features=views[0, np.flatnonzero(~is_val)[:FOLDED_PHOTOS]],
                val_features=views[0, np.flatnonzero(is_val)[:FOLDED_PHOTOS]],
                test_logits=logits,
                seconds_after_net=(time.perf_counter() - started) / len(test),
            )

        available = split.learnable(split.rows("train", "val")).sum()
        return Finding(
            rows=rows[held],
            logits=logits,
            trial=trial,
            params={"image_size": spec.features.size},
            shortened=sample_note(learnable.sum(), available) or note,
            fit=fit,
        )

    def _rows(self, bench: Bench) -> tuple[np.ndarray, int]:
        rows, least = bench.in_turn("train", "val")
        most = MOST_LINEAR_PHOTOS if self.estimator.family == "linear" else MOST_PHOTOS
        return rows[: max(most, least)], least

    def _views(self, bench: Bench) -> list[Features]:
        plain, augmentation = Features(bench, self.estimator.features), self.estimator.augmentation
        return [plain, replace(plain, augmentation=augmentation)] if augmentation else [plain]

    def _features(self, bench: Bench, step: Step) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that time allowed, each view of them, and the test photos' features."""
        (plain, *augmented), (rows, least) = self._views(bench), self._rows(bench)
        test = bench.split.rows("test")
        wanted = np.r_[test, plain.cached_first(rows, least)[: step.photos]]
        rows, features = plain.of(wanted, len(test) + least, step.encode_by)
        is_test = np.isin(rows, test)
        views = [features[~is_test], *(view.of(rows[~is_test])[1] for view in augmented)]
        return rows[~is_test], np.stack(views) if augmented else views[0][None], features[is_test]

    def _key(self, rows: np.ndarray) -> str:
        spec = self.estimator
        return storage.content_key(spec.features, spec.augmentation, np.sort(rows).tobytes())

    def _projection(self, bench: Bench, rows: np.ndarray, views: np.ndarray) -> Projection:
        sample = views[:, np.flatnonzero(bench.split.learnable(rows))[:FOLDED_PHOTOS]]
        sample = sample.reshape(-1, views.shape[2])
        projection = Projection.fit(sample, self.estimator.features.backbone is not None)
        if not any(self.estimator.components):
            return projection
        if (key := self._key(rows)) not in self.projections:
            bench.terminal.doing("Fitting PCA")
            self.projections[key] = projection.with_pca(sample)
        return self.projections[key]

    def _cross_validate(
        self, bench: Bench, step: Step, matrix: Matrix, units: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Trial, str | None]:
        """The first fold chooses the PCA size, and all folds the setting. Gives the held-out
        positions with their logits, the best trial, and what the budget left out."""
        spec, labels, is_val = self.estimator, matrix.labels, matrix.folds == 0
        most = min(len(matrix.scaled) * (matrix.learnable & ~is_val).sum(), matrix.scaled.shape[2])
        sizes = list(dict.fromkeys(size and int(min(size, most)) for size in spec.components))
        sizes[1:] = sorted(
            sizes[1:], key=lambda size: size or most
        )  # a deadline cuts the dear ones
        others = np.unique(matrix.folds[~is_val]).tolist()
        fit = functools.partial(Fit, spec, seed=bench.options.seed, start_by=step.search_by)
        fits = [fit(size, 0) for size in sizes] + [
            fit(sizes[0], n) for n in others if not sizes[1:]
        ]
        fits[0] = replace(fits[0], start_by=math.inf)
        bench.terminal.doing(f"Cross-validating {self.name}")
        done = self._run(bench, fits, matrix, step.on_tune)
        trials = [self._trials(s, labels[is_val]) for s in done if s.fit.fold == 0]
        if not (best := best_trial([trial for of_fit in trials for trial in of_fit])):
            raise ImgclsError(f"every trial failed: {done[0].error}")
        chosen = next(number for number, of_fit in enumerate(trials) if best in of_fit)
        if sizes[1:]:
            on_tune = step.on_tune and costs.outlasts_tune(done[chosen].seconds, bench.machine)
            done += self._run(bench, [fit(sizes[chosen], n) for n in others], matrix, on_tune)

        # KNN leaves out each k that a fold has too few photos for.
        folded = [s for s in done if s.fit.components == sizes[chosen] and s.grid]
        held = np.concatenate([np.flatnonzero(matrix.folds == s.fit.fold) for s in folded])
        settings = range(len(trials[chosen]))
        tries = [
            np.concatenate([s.grid[min(n, len(s.grid) - 1)][1] for s in folded])[held.argsort()]
            for n in settings
        ]
        held.sort()
        merits = [scores(labels[held], softmax(logits)) for logits in tries]
        for trial, merit in zip(trials[chosen], merits, strict=True):
            trial.cv_macro_f1 = merit["macro_f1"]
        logits = _blindly(labels[held], tries, units[held])
        if sizes[1:]:
            every_try = [logits for s in done if s.fit.fold == 0 for _, logits in s.grid]
            logits[is_val[held]] = _blindly(labels[is_val], every_try, units[is_val])
        store = bench.trials(self.name)
        store.forget_all()
        for of_fit in filter(None, trials):
            store.write(*of_fit)
        missed = sum(not s.grid and s.fit.start_by < time.time() for s in done)
        note = f"the budget left out {missed} of {len(done)} fits" if missed else None
        return held, logits, trials[chosen][max(settings, key=lambda n: rank(merits[n]))], note

    def _run(self, bench: Bench, fits: list[Fit], matrix: Matrix, on_tune: bool) -> list[Scored]:
        if on_tune and fits:
            return bench.executor.sweep(self.name, fits, matrix)
        return run_in_threads(fits, matrix)

    def _trials(self, scored: Scored, labels: np.ndarray) -> list[Trial]:
        size: dict[str, Any] = {"components": scored.fit.components}
        key = storage.content_key(size)[:8]
        if scored.error:
            return [Trial(self.name, key, size, "failed", error=scored.error)]
        is_plain = scored.fit.components is None
        return [
            Trial(
                *(self.name, f"{key}-{number}" if number else key, params | size, "complete"),
                role="reference" if is_plain and params == self.estimator.reference else "search",
                val=scores(labels, softmax(logits)),
                seconds=round(scored.seconds, 2),
            )
            for number, (params, logits) in enumerate(scored.grid)
        ]


def _blindly(labels: np.ndarray, tries: Sequence[np.ndarray], units: np.ndarray) -> np.ndarray:
    parts = parts_of(units)
    return BlindChoice.best(BlindChoice.of(labels, logits, parts) for logits in tries).logits.copy()
