"""The augmenter's settings, kept apart so that declaring a study loads no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Each value is the most that one image can get."""

    flip: bool = False
    vertical_flip: bool = False
    rotation: float = 0
    """Degrees either way."""
    zoom: float = 0
    shift: float = 0
    brightness: float = 0
    blur: float = 0
    """Gaussian sigma, in pixels."""
    noise: float = 0
    """Gaussian sigma, as a share of white."""
    random_order: bool = False
