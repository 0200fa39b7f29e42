"""A trained model of either kind: it maps pixels to class probabilities."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from imgcls.data.seen import Seen
from imgcls.evaluation.metrics import softmax
from imgcls.models.card import Card
from imgcls.models.network import Net

if TYPE_CHECKING:
    from imgcls.models.estimators import FittedEstimator

CPU_BATCH_PIXELS = 8 * 224 * 224  # larger batches fall out of the processor's cache
GPU_BATCH_PIXELS = 256 * 224 * 224


@dataclass
class Model:
    card: Card
    net: Net
    """For an estimator it has no output layer, and only gives the features."""
    estimator: "FittedEstimator | None" = None
    familiar: np.ndarray | None = None
    """Features of a sample of the training photos."""
    seen: Seen | None = None

    def outputs(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Features and uncalibrated logits."""
        features, logits = run_net(self.net, pixels)
        return features, self.estimator.logits(features) if self.estimator else logits

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits / self.card.temperature)

    def distance_to_familiar(self, features: np.ndarray) -> np.ndarray:
        distances = torch.cdist(torch.tensor(features), torch.tensor(self.familiar))
        return distances.amin(dim=1).numpy()

    def is_unfamiliar(self, features: np.ndarray) -> np.ndarray:
        if not (limit := self.card.unfamiliar_distance):
            return np.zeros(len(features), bool)
        return self.distance_to_familiar(features) > limit


def batch_size_for(side: int, device: torch.device) -> int:
    pixels = GPU_BATCH_PIXELS if device.type == "cuda" else CPU_BATCH_PIXELS
    return min(256, max(1, pixels // side**2))


def run_net(net: Net, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    device = net.trunk.mean.device
    batches = torch.tensor(pixels).split(batch_size_for(pixels.shape[1], device))
    with torch.inference_mode():
        outputs = [net.eval().features_and_logits(batch.to(device)) for batch in batches]
    features, logits = (torch.cat(parts).cpu().numpy() for parts in zip(*outputs, strict=True))
    return features, logits
