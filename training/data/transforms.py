"""Photometric augmentation that simulates other cameras. Images are (height, width, 3) uint8 BGR.

Random values come from the global generators, which the loader seeds at every step.
"""

import random

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray


def _apply_color_cast(image: NDArray) -> NDArray:
    gains = [random.uniform(0.82, 1.18) for _ in range(3)]
    haze = [random.uniform(0, 30)] * 3
    return cv2.transform(image, np.column_stack([np.diag(gains), haze]))


def _apply_gamma(image: NDArray) -> NDArray:
    gamma = 1.6 ** random.uniform(-1, 1)
    return cv2.LUT(image, (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))


def _apply_uneven_illumination(image: NDArray) -> NDArray:
    illumination = np.random.randint(70, 170, (4, 4, 1), dtype=np.uint8).repeat(3, 2)  # noqa: NPY002
    return cv2.multiply(image, cv2.resize(illumination, image.shape[1::-1]), scale=1 / 128)


def _apply_blur_or_sharpening(image: NDArray) -> NDArray:
    # A negative weight is an unsharp mask, like a phone's sharpening.
    blur_weight = random.uniform(-1.3, 1)
    return cv2.addWeighted(cv2.GaussianBlur(image, (5, 5), 1.0), blur_weight, image, 1 - blur_weight, 0)


def _add_noise(image: NDArray) -> NDArray:
    amplitude = random.randint(4, 16)
    noise = np.random.randint(0, 2 * amplitude, image.shape, dtype=np.uint8)  # noqa: NPY002
    return cv2.addWeighted(image, 1, noise, 1, -amplitude)


def _apply_jpeg_compression(image: NDArray) -> NDArray:
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, random.randint(45, 90)])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


_EFFECT_PROBABILITIES = {
    _apply_color_cast: 0.4,
    _apply_gamma: 0.3,
    _apply_uneven_illumination: 0.2,
    _apply_blur_or_sharpening: 0.4,
    _add_noise: 0.15,
    _apply_jpeg_compression: 0.25,
}


def apply_camera_effects(image: ImageArray) -> ImageArray:
    """Apply a random subset of color cast, gamma, uneven illumination, blur, noise and JPEG compression."""
    for apply_effect, probability in _EFFECT_PROBABILITIES.items():
        if random.random() < probability:
            image = apply_effect(image)
    return image


def simulate_close_up(image: ImageArray) -> ImageArray:
    """Make `image` saturated green and sharp only at its center, like typical photos of diseased leaves."""
    height, width = image.shape[:2]
    mean_color = np.array(cv2.mean(image)[:3])
    target_color = np.array([random.uniform(0.35, 0.95), 1, random.uniform(0.65, 0.9)]) * random.uniform(100, 150)
    black_level = random.uniform(0, 0.4) * mean_color
    gains = (target_color / (mean_color - black_level + 10)).clip(0.4, 2)
    saturated = cv2.transform(image, np.column_stack([np.diag(gains), -black_level * gains]))

    focus_mask = np.zeros((16, 16), np.float32)
    half_axes = (random.randint(3, 7), random.randint(2, 5))
    cv2.ellipse(focus_mask, (8, 8), half_axes, random.uniform(0, 180), 0, 360, [1], -1)
    sharp_weight = cv2.resize(focus_mask, (width, height))
    kernel_size = max(1, round(random.uniform(0.01, 0.04) * width))
    blurred = cv2.blur(saturated, (kernel_size, kernel_size))
    return np.asarray(cv2.blendLinear(saturated, blurred, sharp_weight, 1 - sharp_weight), np.uint8)
