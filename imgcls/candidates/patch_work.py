"""The patch heads that are tried on an encoder, and the work that they take."""

import functools
from collections.abc import Mapping, Sequence

from imgcls.bench import Bench
from imgcls.candidates.folds import run_fits
from imgcls.data.split import TRAINING_FOLDS
from imgcls.data.tokens import StoredTokens
from imgcls.features.bank import Features
from imgcls.models.architecture import Architecture, Patches
from imgcls.models.transformers import transformer_of
from imgcls.planning.offers import Load
from imgcls.training import gauges
from imgcls.training.fits import Scored
from imgcls.training.patch_fits import BATCH, LEAST_STEPS, PatchFit

POOLINGS = (6, None)  # a few patches suit a hairline crack, and all of them a whole thing
LEAST_WIDTH = 32
MOST_CLASSES = 40  # each patch has a logit for each in each member, so more are slow to learn
NESTED_COST = 3  # fifteen members, in place of five


def patch_heads(
    bench: Bench, members: int = TRAINING_FOLDS + 1, poolings: Sequence[int | None] = POOLINGS
) -> list[Patches]:
    background = bench.targets.zeroed(bench.options.background)
    width = max(2 * bench.classes, LEAST_WIDTH)
    return [
        Patches(members=members, width=width, strongest=n, background=background) for n in poolings
    ]


def room_for_patches(bench: Bench, encoder: Architecture) -> int:
    """How many photos outside the test split can have tokens; none if too few to learn from."""
    room = Features(bench, encoder).token_room - len(bench.split.scored)
    return room if bench.classes <= MOST_CLASSES and room >= bench.in_turn("train", "val")[1] else 0


def patch_work(bench: Bench, encoder: Architecture, steps: float) -> Load:
    shape = transformer_of(encoder)
    assert shape
    gauge = functools.partial(
        gauges.time_patch_steps, patch_heads(bench)[0], shape.width, bench.targets
    )
    return bench.load(f"patch heads on {shape.width}", gauge, steps * BATCH * shape.side**2)


def least_patch_work(bench: Bench, encoder: Architecture) -> tuple[Load, ...]:
    if not room_for_patches(bench, encoder):
        return ()
    fits = len(POOLINGS) + NESTED_COST * bench.split.has_thin_test
    return patch_work(bench, encoder, fits * LEAST_STEPS), *bench.settling(encoder)


def fit_heads(
    bench: Bench,
    name: str,
    fits: Sequence[PatchFit],
    tokens: Mapping[int | None, StoredTokens],
    on_tune: bool = False,
) -> list[Scored]:
    if not bench.machine.gpus:
        return run_fits(bench, name, list(fits), tokens, on_tune)
    done = bench.executor.map(functools.partial(PatchFit.run, tokens=tokens), fits, name, True)
    by_name = {scored.fit.name: scored for scored in done}
    return [by_name[fit.name] for fit in fits]
