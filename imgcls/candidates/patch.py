"""A head on a probe's patch tokens. Cross-validation chooses its depth and its pooling."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from imgcls.bench import Bench
from imgcls.candidates.contract import Finding, encoder_params
from imgcls.candidates.folds import left_out
from imgcls.candidates.patch_choice import FittedHead, best_of
from imgcls.candidates.patch_work import (
    NESTED_COST,
    POOLINGS,
    fit_heads,
    patch_heads,
    patch_work,
    room_for_patches,
)
from imgcls.candidates.probe import WORTH_REPEATING, Probe
from imgcls.errors import ImgclsError
from imgcls.evaluation.nested import CHECKED_PHOTOS
from imgcls.features.bank import Features
from imgcls.hardware import cores, release_freed_memory
from imgcls.models.architecture import Architecture
from imgcls.models.transformers import with_earlier_exits
from imgcls.planning.offers import Load, Offer, Standing, Step
from imgcls.targets.contract import varies
from imgcls.training.patch_fits import PatchFit, steps_for
from imgcls.trials import Trial

EPOCHS = (4, 1)  # the second if time is short


@dataclass(frozen=True)
class Patch:
    probe: Probe
    poolings: tuple[int | None, ...] = POOLINGS
    is_settled: bool = False
    """It repeats an earlier head, on the probe's only way and without waiting for it."""

    @property
    def name(self) -> str:
        return f"{self.probe.stem}-patch"

    @property
    def standing(self) -> Standing:
        """Once its probe has run, it costs little."""
        return "asked" if self.probe.standing == "asked" else "general"

    @property
    def at_full_depth(self) -> str:
        """Names the finding that its probe can be blended with."""
        return f"{self.name}, at full depth"

    def offers(self, bench: Bench) -> list[Offer]:
        encoder = self.probe.encoder(bench)
        count = bench.results[self.probe.name].photos if encoder else 0
        if self.is_settled and not encoder:
            ((size, blocks),) = self.probe.ways
            encoder = Architecture(size=size, backbone=self.probe.backbone, blocks=blocks)
            every, least = bench.in_turn("train", "val")
            count = max(least, round(self.probe.share * len(every)))
        if not (encoder and (room := room_for_patches(bench, encoder))):
            return []
        rows = _rows(bench, encoder, min(room, count))
        photos, earlier = len(rows), bench.results.get(self.name)
        is_on_it = earlier and _source_params(encoder).items() <= earlier.params.items()
        if earlier and is_on_it and photos < WORTH_REPEATING * earlier.photos:
            return []
        features, exits = Features.quickest(bench, encoder), self._exits(encoder)
        needed = np.r_[rows, bench.split.scored]
        lacking = len(needed) - features.count_cached(needed, "tokens")
        offers = []
        for epochs in EPOCHS:
            nested = (
                NESTED_COST
                * steps_for(min(photos, CHECKED_PHOTOS), epochs)
                * bench.split.has_thin_test
            )
            offer = Offer(
                candidate=self.name,
                standing=self.standing,
                variant=(encoder, epochs),
                photos=photos,
                least_photos=photos,
                rounds=len(exits),
                least_seen=photos,
                prepare=tuple(Load(task, units * lacking) for task, units in features.loads),
                learn=patch_work(
                    bench, encoder, len(self.poolings) * steps_for(photos, epochs) / photos
                ),
                score=(*bench.settling(encoder), patch_work(bench, encoder, nested)),
                predict=bench.predicting(exits[0], features.int8),
                refits=False,
            )
            offers.append(offer)
        return offers

    def search(self, bench: Bench, step: Step) -> Finding:
        (encoder, epochs), split = step.offer.variant, bench.split
        rows, exits = _rows(bench, encoder, step.photos), self._exits(encoder)
        # The deepest first: if tokens are missing, its pass gives the others' too.
        tokens = {each.blocks: Features.quickest(bench, each).tokens(rows) for each in exits[::-1]}
        if step.on_tune:  # each trial reads its own, and a copy leaves them behind
            tokens = {blocks: copy.copy(stored) for blocks, stored in tokens.items()}
            release_freed_memory()
        folds, labels = split.folds(rows), split.labels[rows]
        teaches = {fold: split.learnable(rows) & (folds != fold) for fold in np.unique(folds)}
        teaches = {fold: at for fold, at in teaches.items() if varies(labels[at])}
        fits = [
            PatchFit(
                patches=patches,
                blocks=each.blocks,
                labels=labels,
                targets=bench.targets,
                teaches=np.stack(list(teaches.values()), axis=1),
                steps=steps_for(len(rows), epochs),
                seed=bench.options.seed,
                threads=1 if step.on_tune else max(1, cores() // (len(self.poolings) * len(exits))),
                start_by=math.inf if each is exits[0] else step.encode_by,
            )
            for each in exits
            for patches in patch_heads(bench, len(teaches), self.poolings)
        ]
        bench.terminal.doing(f"Cross-validating {self.name}")
        done = fit_heads(bench, self.name, fits, tokens, step.on_tune)
        is_held = np.isin(folds, list(teaches))
        members = np.searchsorted(list(teaches), folds[is_held])
        heads = [
            FittedHead(
                bench,
                encoder,
                scored,
                rows,
                rows[is_held],
                scored.logits(0)[is_held, members],
                epochs,
            )
            for scored in done
            if scored.grid
        ]
        if not heads:
            raise ImgclsError(f"every trial failed: {done[0].error}")
        (store := bench.trials(self.name)).forget_all()
        for head in heads:
            store.write(head.trial(self.name))
        for failed in (scored for scored in done if scored.error):
            store.write(Trial(self.name, failed.fit.name, {}, "failed", error=failed.error))
        note = left_out(done)
        if whole := [head for head in heads if head.architecture.blocks == encoder.blocks]:
            bench.findings[self.at_full_depth] = best_of(whole, self.name, note)
        found = best_of(heads, self.name, note)
        return replace(found, params=found.params | _source_params(encoder))

    def _exits(self, encoder: Architecture) -> list[Architecture]:
        return [encoder] if self.is_settled else with_earlier_exits(encoder)


def _rows(bench: Bench, encoder: Architecture, count: int) -> np.ndarray:
    rows, least = bench.in_turn("train", "val")
    return np.sort(Features.quickest(bench, encoder).cached_first(rows, least, "tokens")[:count])


def _source_params(encoder: Architecture) -> dict[str, int]:
    return {"image_size": encoder.size, "most_blocks": encoder_params(encoder)["blocks"]}
