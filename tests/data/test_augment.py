import numpy as np
import pytest
import torch
from helpers import picture
from scipy.ndimage import gaussian_filter

from imgcls.data.augment import _blur, augment
from imgcls.study import Augmentation

SAME = torch.tensor(np.asarray(picture(0))).expand(32, -1, -1, -1)


def test_no_augmentation_changes_nothing():
    assert torch.equal(augment(SAME, Augmentation(), 0), SAME)


def test_flips_are_exact_and_about_half():
    result = augment(SAME, Augmentation(flip=True), 0)
    flipped = (result == SAME.flip(2)).flatten(1).all(1)
    assert (flipped | (result == SAME).flatten(1).all(1)).all()
    assert 8 <= flipped.sum() <= 24


@pytest.mark.parametrize(
    "settings",
    [
        {"rotation": 10},
        {"zoom": 0.1},
        {"shift": 0.1},
        {"brightness": 0.3},
        {"blur": 2},
        {"noise": 0.1},
    ],
)
def test_draws_are_fresh_for_each_image_and_seed(settings):
    first, again, other = (augment(SAME, Augmentation(**settings), seed) for seed in (0, 0, 1))
    assert (first.dtype, first.shape) == (torch.uint8, SAME.shape)
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert len(first.flatten(1).unique(dim=0)) > 20


def test_blur_matches_scipy():
    images = SAME[:2].permute(0, 3, 1, 2).float()
    blurred = _blur(images, torch.tensor([0.5, 1.0]), radius=3)
    for image, found, sigma in zip(images.numpy(), blurred, (0.5, 1.0), strict=True):
        expected = gaussian_filter(image, sigma, mode="nearest", radius=3, axes=(1, 2))
        np.testing.assert_allclose(found, expected, atol=1e-2)
