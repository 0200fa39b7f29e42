"""Linear models, KNN, forests and SVMs on frozen features, judged by grouped cross-validation."""

import functools
import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from imgcls import storage
from imgcls.bench import Bench
from imgcls.candidates.checks import Frozen, rounds_of_checks
from imgcls.candidates.contract import Finding, Trained, encoder_params, sample_note
from imgcls.candidates.folds import cross_validate
from imgcls.data.split import TRAINING_FOLDS
from imgcls.errors import UnsuitedError
from imgcls.evaluation.nested import CHECKED_PHOTOS
from imgcls.features.bank import Features
from imgcls.models.engine import BIAS, WEIGHT
from imgcls.models.estimators import fit_estimator, fit_linear
from imgcls.models.fitted import Projection
from imgcls.planning import costs
from imgcls.planning.offers import Offer, Standing, Step
from imgcls.study import Estimator
from imgcls.training.fits import Matrix

MOST_PHOTOS = 6000  # an SVM's kernel matrix grows with the square
MOST_LINEAR_PHOTOS = 100_000  # their features are held in memory
FOLDS = TRAINING_FOLDS + 1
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
        if bench.targets.multi_label and spec.family != "linear":
            raise UnsuitedError(f"{spec.family} gives one label, and these photos can have several")
        plain, test = Features.quickest(bench, spec.features), bench.split.scored
        views = 1 + bool(spec.augmentation)
        width = None if spec.features.backbone else math.prod(spec.features.preprocessing.shape)
        rounds = FOLDS - 1 + costs.grid_rounds(spec.components, width)
        checks = rounds_of_checks(bench.split, spec, len(rows))
        needs_pca = any(spec.components) and self._key(rows) not in self.projections
        return Offer(
            candidate=self.name,
            standing=standing,
            photos=len(rows),
            least_photos=least,
            rounds=rounds + checks,
            least_seen=FOLDS * (least if any(spec.components) else FOLDED_PHOTOS)
            + checks * min(len(rows), CHECKED_PHOTOS),
            encode=plain.loads * views,
            cached=min(view.count_cached(rows) for view in self._views(bench)),
            uncached_held_out=len(test) - (cached_tests := plain.count_cached(test)),
            cached_held_out=cached_tests,
            prepare=(costs.pca_load(views * len(rows), width),) * needs_pca,
            learn=costs.fit_load(
                spec.family, width, bench.classes, views, bench.targets.multi_label
            ),
            score=bench.settling(spec.features),
            predict=bench.predicting(spec.features, plain.int8),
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
            targets=bench.targets,
            folds=split.folds(rows),
            units=split.units[rows],
            learnable=learnable,
        )
        held = cross_validate(bench, spec, step, matrix)
        is_val, params = matrix.folds == 0, held.trial.params
        sliced = projection.sliced(params["components"])

        def fit(step: Step) -> Trained:
            bench.terminal.doing(f"Refitting {self.name}")
            x = (views if learnable.all() else views[:, learnable]).reshape(-1, views.shape[2])
            y = np.concatenate([labels[learnable]] * len(views))
            plain = Features.quickest(bench, spec.features)
            encoder, fitted = plain.encoder, None
            weights = encoder.load()
            if spec.family == "linear":
                path = [penalty for penalty in spec.grid["C"] if penalty <= params["C"]]
                weights |= fit_linear(path, sliced, x, y, bench.targets)
            else:
                seed = bench.options.seed
                fitted = fit_estimator(spec.family, params, sliced, x, y, bench.classes, seed)
            started = time.perf_counter()
            logits = fitted.logits(test) if fitted else test @ weights[WEIGHT].T + weights[BIAS]
            return Trained(
                architecture=spec.features,
                weights=weights,
                estimator=fitted,
                estimator_params={"family": spec.family, **params} if fitted else None,
                rows=rows[learnable],
                train_features=views[0, np.flatnonzero(~is_val)[:FOLDED_PHOTOS]],
                val_features=views[0, np.flatnonzero(is_val)[:FOLDED_PHOTOS]],
                test_logits=logits,
                is_int8=encoder.int8,
                feature_store=plain.place_in_cache,
                seconds_after_net=(time.perf_counter() - started) / len(test),
            )

        available = split.learnable(split.rows("train", "val")).sum()
        frozen = Frozen(spec, params, sliced, np.r_[rows, split.scored], (views[0], test))
        return Finding(
            rows=rows[held.positions],
            logits=held.logits,
            trial=held.trial,
            params=encoder_params(spec.features),
            shortened=sample_note(learnable.sum(), available) or held.note,
            fit=fit,
            nested=functools.cache(functools.partial(frozen.nested, split, bench.options.seed)),
            at_random=functools.partial(frozen.at_random, split, bench.options.seed),
        )

    def _rows(self, bench: Bench) -> tuple[np.ndarray, int]:
        rows, least = bench.in_turn("train", "val")
        most = MOST_LINEAR_PHOTOS if self.estimator.family == "linear" else MOST_PHOTOS
        return rows[: max(most, least)], least

    def _views(self, bench: Bench) -> list[Features]:
        plain = Features.quickest(bench, self.estimator.features)
        augmentation = self.estimator.augmentation
        return [plain, replace(plain, augmentation=augmentation)] if augmentation else [plain]

    def _features(self, bench: Bench, step: Step) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that time allowed, each view of them, and the test photos' features."""
        (plain, *augmented), (rows, least) = self._views(bench), self._rows(bench)
        test = bench.split.scored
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
