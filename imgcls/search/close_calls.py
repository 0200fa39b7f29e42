"""Keeping a model's int8 labels those of fp32, and its test's labels those of `predict`."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from imgcls.bench import Bench
from imgcls.candidates.contract import Trained
from imgcls.hardware import map_in_threads
from imgcls.models.model import Model
from imgcls.planning.costs import NOISE_PHOTOS

MOST_CHANGED = 0.003  # of the labels; the errors' tails are longer than a normal's
DEVIATIONS = (1, 1.5, 2, 3, 4)


def settle(bench: Bench, model: Model, trained: Trained, held_out: np.ndarray) -> np.ndarray:
    """Sets the card's `close_call`, and gives the test's logits with the close ones in fp32.

    Stored patch tokens are rounded too, so even a model in fp32 has a few. No label is looked at.
    """
    logits, rows = trained.test_logits.copy(), bench.split.scored
    if not (trained.is_int8 or trained.architecture.traces):
        return logits
    sample = _in_fp32(bench, model, rows[:NOISE_PHOTOS])
    noise = model.targets.margin_noise(logits[:NOISE_PHOTOS], sample)
    limit = (
        close_call(model.margins(held_out), noise) if trained.is_int8 else DEVIATIONS[-1] * noise
    )
    is_close = model.margins(logits) < limit
    if len(others := np.flatnonzero(is_close[NOISE_PHOTOS:]) + NOISE_PHOTOS):
        logits[others] = _in_fp32(bench, model, rows[others])
    logits[:NOISE_PHOTOS][is_close[:NOISE_PHOTOS]] = sample[is_close[:NOISE_PHOTOS]]
    model.card = replace(model.card, close_call=limit if trained.is_int8 else None)
    return logits


def close_call(margins: np.ndarray, noise: float) -> float:
    """The least gap beyond which hardly any of these photos would change their label."""
    gaps = margins / max(noise, 1e-9)
    is_enough = (np.mean(ndtr(-gaps) * (gaps >= n)) <= MOST_CHANGED for n in DEVIATIONS)
    return noise * next(n for n, enough in zip(DEVIATIONS, is_enough, strict=True) if enough)


def _in_fp32(bench: Bench, model: Model, rows: np.ndarray) -> np.ndarray:
    shards = bench.shards(model.card.architecture.preprocessing, rows)
    return np.concatenate(
        [model.outputs(s.read(map_in_threads), exact=True).logits for s in shards]
    )
