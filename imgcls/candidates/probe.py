"""A linear model on a pretrained backbone, at the image size and depth that the time allows."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from imgcls.bench import Bench
from imgcls.candidates.classical import Classical
from imgcls.candidates.contract import Finding, encoder_params
from imgcls.candidates.patch_work import least_patch_work
from imgcls.models.architecture import Architecture, Backbone
from imgcls.planning.offers import Offer, Standing, Step
from imgcls.planning.planner import ENOUGH_PHOTOS
from imgcls.study import Estimator

PENALTIES = (1, 3, 10, 30, 100, 300)
HOPE_OF_MORE, HOPE_OF_LARGER = 0.03, 0.02
# On fewer photos a dearer backbone would not beat a cheaper one.
LEAST_AFTER_ANOTHER = {"general": 1000, "optional": ENOUGH_PHOTOS}
SIZES_TO_GO_BY = 1000
WORTH_REPEATING = 1.25  # times the photos


@dataclass(frozen=True)
class Probe:
    stem: str
    backbone: Backbone
    ways: tuple[tuple[int, int | None], ...]
    """Best first: an image size, and how many blocks run if not all."""
    standing: Standing
    needs: Literal["a GPU", "large photos"] | None = None
    share: float = 1
    """Of the photos, the most that it takes."""

    @property
    def name(self) -> str:
        return f"{self.stem}-probe"

    def encoder(self, bench: Bench) -> Architecture | None:
        """That of its result so far."""
        result = bench.results.get(self.name)
        return self.encoder_for(result.params) if result else None

    def encoder_for(self, params: Mapping[str, Any]) -> Architecture:
        whole = Architecture(size=params["image_size"], backbone=self.backbone)
        blocks = params.get("blocks")
        return (
            whole
            if encoder_params(whole).get("blocks") == blocks
            else replace(whole, blocks=blocks)
        )

    def offers(self, bench: Bench) -> list[Offer]:
        earlier, offers = bench.results.get(self.name), []
        lead = max((result.score for result in bench.results.values()), default=1)
        for encoder in self._encoders(bench):
            offer = self._on(encoder).offer(bench, self.standing)
            photos = max(offer.least_photos, round(self.share * offer.photos))
            offer = replace(
                offer, photos=photos, variant=encoder, leaves=least_patch_work(bench, encoder)
            )
            least = LEAST_AFTER_ANOTHER.get(self.standing, 0) * bool(bench.results)
            promise = lead + HOPE_OF_LARGER * (self.standing != "first")
            if earlier and (had := self.encoder(bench)):
                if (_detail(encoder), offer.photos) <= (_detail(had), earlier.photos):
                    break
                is_larger = _detail(encoder) > _detail(had)
                least = int(earlier.photos * (1 if is_larger else WORTH_REPEATING))
                offer, promise = replace(offer, standing="again"), earlier.score + HOPE_OF_MORE
                if self.standing == "first":  # cheap, and of use to an ensemble even if it trails
                    promise = max(promise, lead)
            least = min(max(least, offer.least_photos), offer.photos)
            offers.append(replace(offer, least_photos=least, promise=promise))
        return offers

    def search(self, bench: Bench, step: Step) -> Finding:
        encoder = step.offer.variant
        return replace(self._on(encoder).search(bench, step), architecture=encoder)

    def _encoders(self, bench: Bench) -> list[Architecture]:
        ways, fixed = self.ways, bench.options.image_size
        if self.needs == "a GPU" and not bench.machine.gpus:
            return []
        if self.needs == "large photos":  # enlarging small ones gains nothing
            areas = [photo.width * photo.height for photo in bench.split.photos[:SIZES_TO_GO_BY]]
            ways = tuple(
                way for way in ways if not fixed and way[0] ** 2 <= statistics.median(areas)
            )
        encoders = (
            Architecture(size=fixed or size, backbone=self.backbone, blocks=blocks)
            for size, blocks in ways
        )
        return list(dict.fromkeys(encoders))

    def _on(self, encoder: Architecture) -> Classical:
        grid = {"C": PENALTIES}
        return Classical(Estimator(name=self.name, family="linear", features=encoder, grid=grid))


def _detail(encoder: Architecture) -> tuple[int, float]:
    return encoder.size, encoder.blocks or math.inf


@dataclass(frozen=True)
class OnBestProbe:
    """KNN, SVM or forest on the leading probe's features."""

    name: Any
    grid: dict[str, Sequence[Any]]
    probes: Sequence[Probe]

    def offers(self, bench: Bench) -> list[Offer]:
        offers = classical.offers(bench) if (classical := self._classical(bench)) else []
        return [replace(offer, follows=True) for offer in offers]

    def search(self, bench: Bench, step: Step) -> Finding:
        classical = self._classical(bench)
        assert classical
        return classical.search(bench, step)

    def _classical(self, bench: Bench) -> Classical | None:
        probes = {probe.name: probe for probe in self.probes}
        encoders = (probes[name].encoder(bench) for name in bench.results if name in probes)
        if not (features := next(encoders, None)):
            return None
        return Classical(
            Estimator(name=self.name, family=self.name, features=features, grid=self.grid)
        )
