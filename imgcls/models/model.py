"""A trained model of any kind: it maps pixels to class probabilities."""

import functools
from dataclasses import dataclass, fields, replace

import numpy as np

from imgcls.data.seen import Seen
from imgcls.models.card import Card
from imgcls.models.engine import (
    BIAS,
    WEIGHT,
    Engine,
    Outputs,
    Weights,
    open_engine,
    parts_of,
)
from imgcls.models.fitted import FittedEstimator
from imgcls.models.gpu import has_gpu
from imgcls.targets import Targets
from imgcls.targets.maps import shown_classes


@dataclass
class Model:
    card: Card
    weights: Weights
    """The network's. For an estimator it has no output layer, and only gives the features."""
    estimator: FittedEstimator | None = None
    familiar: np.ndarray | None = None
    """Features of a sample of the training photos."""
    seen: Seen | None = None

    @property
    def targets(self) -> Targets:
        return self.card.targets

    @functools.cached_property
    def exact(self) -> Engine:
        return open_engine(self.card.architecture, self.weights)

    @functools.cached_property
    def quickest(self) -> Engine:
        if self.card.close_call is None or has_gpu():
            return self.exact
        from imgcls.models.int8 import int8_pays

        return (
            open_engine(self.card.architecture, self.weights, True) if int8_pays() else self.exact
        )

    @functools.cached_property
    def scout(self) -> "Model":
        """For a first look at a large photo: an ensemble's first patch head, or else itself.

        A recall threshold holds only for the whole model.
        """
        first, weights = parts_of(self.card.architecture, self.weights)[0]
        if self.card.recall or not (first.patches and self.card.architecture.partner):
            return self
        alone = {name: 0 * weights[name] for name in (WEIGHT, BIAS)}
        alone["patches.gain"] = weights["patches.map_gain"]
        return Model(replace(self.card, architecture=first), {**weights, **alone})

    def outputs(self, pixels: np.ndarray, explain: bool = False, exact: bool = False) -> Outputs:
        """The logits are uncalibrated. A photo that int8 leaves in doubt goes again in fp32."""
        engine = self.exact if exact else self.quickest
        found = self.through(engine, pixels, explain)
        if engine.is_int8 and (is_close := self.margins(found.logits) < self.card.close_call).any():
            found.logits[is_close] = self.outputs(pixels[is_close], exact=True).logits
        return found

    def through(self, engine: Engine, pixels: np.ndarray, explain: bool = False) -> Outputs:
        found = engine.run(pixels, explain)
        if self.estimator:
            return found._replace(logits=self.estimator.logits(found.features))
        return found

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return self.targets.probabilities(logits / self.card.temperature)

    def margins(self, logits: np.ndarray) -> np.ndarray:
        return self.targets.margins(logits, self.card.temperature)

    def background(self, named: str | None = None) -> int | None:
        return self.targets.background(self.card.background if named is None else named)

    def cell_odds(self, found: Outputs, background: int | None) -> np.ndarray:
        """For `map_probabilities`. Without a patch head, the whole photo is one cell."""
        if found.cells is not None:
            return self.targets.cell_odds(found.cells / self.card.temperature, background)
        return self.targets.whole_odds(found.logits / self.card.temperature, background)

    def maps(self, found: Outputs, background: int | None) -> np.ndarray:
        """Of explained photos: (photos, rows, columns, classes but the background)."""
        maps = self.targets.map_probabilities(self.cell_odds(found, background))
        if found.cells is not None or found.heat is None:
            return maps
        return maps * found.heat[..., shown_classes(len(self.card.classes), background)]

    def heat(self, found: Outputs, background: int | None, classes: np.ndarray) -> np.ndarray:
        """What to paint for each photo's class. A patch head's background has no map."""
        photos = np.arange(len(classes))
        if found.cells is None:
            assert found.heat is not None
            return found.heat[photos, ..., classes]
        maps = self.maps(found, background)
        if background is not None:
            maps = np.insert(maps, background, maps.sum(axis=-1).clip(0, 1), axis=-1)
        return maps[photos, ..., classes]

    def distance_to_familiar(self, features: np.ndarray) -> np.ndarray:
        assert self.familiar is not None
        centre = self.familiar.mean(axis=0)
        new, known = features - centre, self.familiar - centre
        # Not through BLAS, whose threads would go on spinning while the network needs the cores.
        products = np.einsum("nf,kf->nk", new, known)
        nearest = (np.square(known).sum(axis=1) - 2 * products).min(axis=1)
        return np.sqrt((nearest + np.square(new).sum(axis=1)).clip(0))

    def is_unfamiliar(self, features: np.ndarray) -> np.ndarray:
        if not (limit := self.card.unfamiliar_distance):
            return np.zeros(len(features), bool)
        return self.distance_to_familiar(features) > limit

    def __reduce__(self) -> tuple:
        return Model, tuple(getattr(self, field.name) for field in fields(self))  # not its engines
