"""What a whole photo shows that no tile does: defects run in lines, and they come together."""

import functools

import cv2
import numpy as np
from scipy.special import expit

DIRECTIONS, ALONG, ACROSS = 12, 4, 0.5  # the last two are deviations, in cells
LINE_SHARE, SURE = 0.35, 6
NEAR_SHARE, LEAST_NEAR, USUAL_NEAR = 0.5, 0.003, 0.01


def with_context(odds: np.ndarray, side: int) -> np.ndarray:
    """Takes a patch head's (rows, columns, classes), with `side` cells along a tile."""
    return np.stack([_of_class(odds[..., n].copy(), side) for n in range(odds.shape[2])], axis=-1)


def _of_class(odds: np.ndarray, side: int) -> np.ndarray:
    bounded = odds.clip(-SURE, SURE)  # or one glaring cell would draw lines of its own
    line = functools.reduce(np.maximum, (cv2.filter2D(bounded, -1, each) for each in _lines()))
    odds = odds + LINE_SHARE * (line - bounded)
    near = cv2.GaussianBlur(expit(odds), (0, 0), side)
    return odds + NEAR_SHARE * np.log((LEAST_NEAR + near) / USUAL_NEAR)


@functools.cache
def _lines() -> list[np.ndarray]:
    y, x = np.mgrid[-2 * ALONG : 2 * ALONG + 1, -2 * ALONG : 2 * ALONG + 1]
    turned = ((x + 1j * y) * np.exp(1j * np.pi * n / DIRECTIONS) for n in range(DIRECTIONS))
    kernels = (np.exp(-((at.real / ALONG) ** 2 + (at.imag / ACROSS) ** 2) / 2) for at in turned)
    return [(kernel / kernel.sum()).astype(np.float32) for kernel in kernels]
