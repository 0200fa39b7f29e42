"""A linear model on a pretrained backbone, at the image size that the time allows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from imgcls.bench import Bench
from imgcls.candidates.classical import Classical
from imgcls.candidates.contract import Finding
from imgcls.models.architecture import Architecture, Backbone
from imgcls.planning.offers import Offer, Standing, Step
from imgcls.planning.planner import ENOUGH_PHOTOS
from imgcls.study import Estimator

PENALTIES = (1, 3, 10, 30, 100, 300)
HOPE_OF_MORE, HOPE_OF_LARGER = 0.03, 0.02
LEAST_AFTER_ANOTHER = 1000  # on fewer photos a dearer backbone would not beat a cheaper one
WORTH_REPEATING = 1.25  # times the photos


@dataclass(frozen=True)
class Probe:
    stem: str
    backbone: Backbone
    sizes: tuple[int, ...]
    """Best first."""
    standing: Standing

    @property
    def name(self) -> str:
        return f"{self.stem}-probe"

    def architecture(self, size: int) -> Architecture:
        return Architecture(size=size, backbone=self.backbone)

    def offers(self, bench: Bench) -> list[Offer]:
        earlier, offers = bench.results.get(self.name), []
        lead = max((result.macro_f1 for result in bench.results.values()), default=1)
        for size in (bench.options.image_size,) if bench.options.image_size else self.sizes:
            offer = replace(self._at(size).offer(bench, self.standing), variant=size)
            least = {"general": LEAST_AFTER_ANOTHER, "optional": ENOUGH_PHOTOS}.get(
                self.standing, 0
            )
            promise = lead + HOPE_OF_LARGER
            if earlier:
                if (size, offer.photos) <= (earlier.params["image_size"], earlier.photos):
                    break
                is_larger = size > earlier.params["image_size"]
                least = int(earlier.photos * (1 if is_larger else WORTH_REPEATING))
                offer, promise = (
                    replace(offer, standing="again"),
                    earlier.macro_f1 + HOPE_OF_MORE,
                )
            least = min(max(least, offer.least_photos), offer.photos)
            offers.append(replace(offer, least_photos=least, promise=promise))
        return offers

    def search(self, bench: Bench, step: Step) -> Finding:
        return self._at(step.offer.variant).search(bench, step)

    def _at(self, size: int) -> Classical:
        features, grid = self.architecture(size), {"C": PENALTIES}
        return Classical(Estimator(name=self.name, family="linear", features=features, grid=grid))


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
        if not (best := next((name for name in bench.results if name in probes), None)):
            return None
        features = probes[best].architecture(bench.results[best].params["image_size"])
        return Classical(
            Estimator(name=self.name, family=self.name, features=features, grid=self.grid)
        )
