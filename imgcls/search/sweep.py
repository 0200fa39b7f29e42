"""The stage for KNN, forests and SVMs: they share features, one PCA and one Tune search."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from imgcls.data.augment import augment
from imgcls.data.shards import select
from imgcls.models.architecture import Architecture
from imgcls.models.estimators import Projection, fit_estimator
from imgcls.models.model import Model, run_net
from imgcls.models.network import Net
from imgcls.runtime.estimator_search import search_estimators
from imgcls.search.context import Context, Share
from imgcls.search.embeddings import embed, embed_views
from imgcls.search.finish import evidence_from_features, finish, new_card
from imgcls.study import Augmentation, Estimator
from imgcls.training.fits import Fit, Matrix, Scored
from imgcls.trials import best_trial

MAX_TRAINING_PHOTOS = 6000  # an SVM's kernel matrix grows with the square
SEARCH_SHARE = 0.7
FIRST_FITS_SHARE = 0.5


@dataclass(frozen=True)
class Features:
    net: Net
    train: np.ndarray
    labels: np.ndarray
    val: np.ndarray
    test: np.ndarray
    projection: Projection
    seconds_per_image: float
    note: str | None


def run_sweep(context: Context, candidates: Sequence[Estimator], share: Share) -> None:
    deadline = time.time() + SEARCH_SHARE * (share.deadline - time.time())
    # A candidate's first fit may run over the share, so that each has a result.
    first_by = max(deadline, time.time() + FIRST_FITS_SHARE * (share.limit - time.time()))
    features: dict[str, Features] = {}
    matrices: dict[str, Matrix] = {}
    fits: list[Fit] = []
    for candidate in candidates:
        key = _source(candidate)
        if key not in features:
            wants_pca = any(any(c.components) for c in candidates if _source(c) == key)
            features[key] = _features(
                context, candidate, wants_pca, replace(share, stretch=deadline)
            )
            matrices[key] = _matrix(context, features[key], features[key].projection.sliced(None))
            if wants_pca:
                matrices[f"{key} pca"] = _matrix(context, features[key], features[key].projection)
        most = min(features[key].train.shape)
        sizes = dict.fromkeys(size and min(size, most) for size in candidate.components)
        store = context.trials(candidate.name)
        store.forget_failures()
        for position, size in enumerate(sizes):
            fit = Fit(
                candidate,
                f"{key} pca" if size else key,
                size,
                dict(candidate.grid),
                deadline if position else first_by,
            )
            fits += [] if store.read(fit.id) else [fit]
    # Each candidate's first fit, then the cheapest: a deadline should cut the dear ones.
    fits.sort(key=lambda fit: (-fit.start_by, fit.components or 0))
    advance = context.terminal.counting("Fitting estimators", len(fits))

    def on_scored(fit: Fit, scored: Scored) -> None:
        context.trials(fit.candidate.name).write(*scored.trials)
        advance()

    search_estimators(fits, matrices, context.options.seed, on_scored)
    del matrices
    for candidate in candidates:
        store = context.trials(candidate.name)
        missed = sum(fit.candidate is candidate and not store.read(fit.id) for fit in fits)
        note = f"the budget left out {missed} PCA sizes" if missed else None
        _finish_best(context, candidate, features[_source(candidate)], note)


def _source(candidate: Estimator) -> str:
    return repr((candidate.features, candidate.augmentation))


def _features(context: Context, candidate: Estimator, pca: bool, share: Share) -> Features:
    split, architecture, augmentation = context.split, candidate.features, candidate.augmentation
    net, rows, seconds = Net(architecture, 0), split.rows("train"), 0.0
    held_out = split.rows("val"), split.rows("test")
    if architecture.backbone:
        embeddings = embed(context, architecture, share)
        net.trunk.load_pretrained(embeddings.weights.location)
        rows, seconds = (
            embeddings.train_rows[:MAX_TRAINING_PHOTOS],
            1 / embeddings.images_per_second,
        )
        train, val, test = (embeddings.of(part) for part in (rows, *held_out))
        sample = replace(embeddings, train_rows=rows)
        copies = embed_views(context, sample, augmentation, 1) if augmentation else []
    else:
        rows = rows[:MAX_TRAINING_PHOTOS]
        train, val, test = (_pixels(context, net, architecture, part) for part in (rows, *held_out))
        copies = [_pixels(context, net, architecture, rows, augmentation)] if augmentation else []
    train = np.concatenate([train, *copies])
    projection = Projection.fit(train, each_feature=architecture.backbone is not None)
    if pca:
        context.terminal.doing("Fitting PCA")
        projection = projection.with_pca(train)
    total = len(split.rows("train"))
    note = f"trained on {len(rows):,} of {total:,} photos" if len(rows) < total else None
    labels = np.tile(split.labels[rows], 1 + len(copies))
    return Features(net, train, labels, val, test, projection, seconds, note)


def _pixels(
    context: Context,
    net: Net,
    architecture: Architecture,
    rows: np.ndarray,
    augmentation: Augmentation | None = None,
) -> np.ndarray:
    parts = []
    for shard, part in select(context.shards(architecture.preprocessing), rows):
        pixels = shard.read(part)
        if augmentation:
            seed = context.options.seed + shard.first_row
            pixels = augment(torch.from_numpy(pixels), augmentation, seed).numpy()
        parts.append(run_net(net, pixels)[0])
    return np.concatenate(parts)


def _matrix(context: Context, features: Features, projection: Projection) -> Matrix:
    return Matrix(
        train=projection(features.train),
        val=projection(features.val),
        train_labels=features.labels,
        val_labels=context.split.labels[context.split.rows("val")],
        classes=context.classes,
    )


def _finish_best(
    context: Context, candidate: Estimator, features: Features, note: str | None
) -> None:
    trials = context.trials(candidate.name).read_all()
    if not trials:
        context.board.add_unscored(candidate.name, "not run", "the budget had no time left for it")
        return
    if not (trial := best_trial(trials)):
        context.board.add_unscored(
            candidate.name, "failed", f"every trial failed: {trials[-1].error}"
        )
        return
    context.terminal.doing(f"Saving {candidate.name}")
    fitted = fit_estimator(
        candidate.family,
        trial.params,
        features.projection.sliced(trial.params["components"]),
        features.train,
        features.labels,
        context.classes,
        context.options.seed,
    )
    card = new_card(context, candidate.name, candidate.features)
    model = Model(
        replace(card, estimator={"family": candidate.family, **trial.params}), features.net, fitted
    )
    started = time.perf_counter()
    evidence = evidence_from_features(model, features.train, features.val, features.test, 0)
    each = (time.perf_counter() - started) / (len(features.val) + len(features.test))
    evidence = replace(evidence, images_per_second=1 / (each + features.seconds_per_image))
    finish(context, model, trial, evidence, features.note or note)
