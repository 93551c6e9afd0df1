"""Noise fields and alpha compositing for the procedural lesions and distractors."""

import random

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge.images import ImageArray

Field = NDArray[np.float32]
"""One value for each pixel, (height, width)."""


def create_rng() -> np.random.Generator:
    """Return a NumPy generator that follows the seed of the `random` module."""
    return np.random.default_rng(random.getrandbits(32))


def generate_noise(rng: np.random.Generator, size_hw: tuple[int, ...], cell_px: float) -> Field:
    """Return smooth noise of about unit variance, whose features are about `cell_px` across."""
    grid_hw = [max(2, round(side / max(cell_px, 1))) for side in size_hw[:2]]
    grid = rng.standard_normal(grid_hw, np.float32)
    return np.asarray(cv2.resize(grid, size_hw[1::-1], interpolation=cv2.INTER_CUBIC), np.float32)


def blur_field(field: NDArray, sigma_px: float) -> Field:
    """Return `field` as float32 after a Gaussian blur."""
    return np.asarray(cv2.GaussianBlur(field.astype(np.float32), (0, 0), max(sigma_px, 0.3)), np.float32)


def blend_overlay(image: ImageArray, overlay: ArrayLike, alpha: NDArray) -> ImageArray:
    """Blend `overlay`, a BGR color or image, over `image` with the opacity `alpha`, (height, width) from 0 to 1."""
    blended = image + (np.asarray(overlay, np.float32) - image) * alpha.astype(np.float32).clip(0, 1)[..., None]
    return np.asarray(blended.clip(0, 255), np.uint8)
