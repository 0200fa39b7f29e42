"""A probe's stage: embed once, then search linear and MLP heads by grouped cross-validation."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from imgcls.data.split import apportion
from imgcls.errors import ImgclsError
from imgcls.models.architecture import dense
from imgcls.models.estimators import Projection
from imgcls.models.heads import MLP_UNITS
from imgcls.models.model import Model
from imgcls.models.network import Net
from imgcls.runtime.estimator_search import search_estimators
from imgcls.search.context import Context, Share
from imgcls.search.embeddings import embed
from imgcls.search.finish import evidence_from_features, finish, new_card
from imgcls.study import Estimator
from imgcls.training.fits import Fit, Matrix, Scored, run_fit

FOLDS = 4
SEARCH_SECONDS = 10
FINISH_SECONDS = 3
QUICK_SIZE = 5e6  # photos × features × classes that take less time to fit than Tune does to start


def run_heads(context: Context, candidate: Estimator, share: Share) -> None:
    split, store = context.split, context.trials(candidate.name)
    embeddings = embed(context, candidate.features, share)
    rows = embeddings.train_rows
    train, val, test = (embeddings.of(r) for r in (rows, split.rows("val"), split.rows("test")))
    projection = Projection.fit(train, each_feature=True)
    matrix = Matrix(
        train=projection(train),
        val=projection(val),
        train_labels=split.labels[rows],
        val_labels=split.labels[split.rows("val")],
        classes=context.classes,
        folds=_folds(split.labels[rows], split.units[rows]),
    )
    points = [
        dict(zip(candidate.grid, p, strict=True))
        for p in itertools.product(*candidate.grid.values())
    ]
    # An MLP costs many linear fits and rarely wins, so only its first penalty is tried.
    points = [p for p in points if p["head"] == "linear" or p["C"] == candidate.grid["C"][0]]
    deadline = share.at_least(SEARCH_SECONDS) - FINISH_SECONDS
    fits = [
        Fit(
            candidate,
            "",
            None,
            {k: [v] for k, v in p.items()},
            math.inf if p is points[0] else deadline,
        )
        for p in points
    ]
    results: dict[str, Scored] = {}
    advance = context.terminal.counting(f"Trying heads for {candidate.name}", len(fits))

    def on_scored(fit: Fit, scored: Scored) -> None:
        store.write(*scored.trials)
        results[fit.id] = scored
        advance()

    if matrix.train.size * context.classes > QUICK_SIZE:
        search_estimators(fits, {"": matrix}, context.options.seed, on_scored)
    else:
        with threadpool_limits(1):  # NumPy's and SciPy's pools fight, at five times the cost
            for fit in fits:
                on_scored(fit, run_fit(fit, matrix, context.options.seed))
    fitted = [results[fit.id] for fit in fits if fit.id in results and results[fit.id].head]
    if not fitted:
        raise ImgclsError(f"every trial failed: {store.read_all()[-1].error}")
    best = _choose(fitted, len(rows))
    assert best.head and best.out_of_fold is not None

    layers = best.head.after(projection).layers
    architecture = replace(candidate.features, layers=(dense(MLP_UNITS),) * (len(layers) - 1))
    net = Net(architecture, context.classes)
    net.trunk.load_pretrained(embeddings.weights.location)
    linears = [module for module in net.head.modules() if isinstance(module, torch.nn.Linear)]
    for linear, (weight, bias) in zip(linears, layers, strict=True):
        linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    model = Model(new_card(context, candidate.name, architecture), net)
    finish(
        context,
        model,
        best.trials[0],
        evidence_from_features(model, train, val, test, embeddings.images_per_second),
        embeddings.note,
        {"image_size": architecture.size},
        {"train_rows": rows, "train": model.probabilities(best.out_of_fold)},
    )


def _folds(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    counts: dict[int, Counter] = {}
    for unit, label in zip(units.tolist(), labels.tolist(), strict=True):
        counts.setdefault(unit, Counter())[label] += 1
    names = apportion(list(counts.values()), {str(fold): 1 / FOLDS for fold in range(FOLDS)})
    fold_of = dict(zip(counts, names, strict=True))
    return np.array([int(fold_of[unit]) for unit in units.tolist()])


def _choose(fitted: list[Scored], rows: int) -> Scored:
    """The best by cross-validation; but an MLP must lead by a standard error, or it is noise."""

    def merit(scored: Scored) -> float:
        trial = scored.trials[0]
        score = trial.cv_macro_f1 or 0
        return score - (trial.params["head"] != "linear") * math.sqrt(score * (1 - score) / rows)

    return max(fitted, key=merit)
