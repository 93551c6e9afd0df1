"""Image corruptions that occur in the field. Each takes an image and a random generator."""

import cv2
import numpy as np


def add_raindrops(image, rng):
    side = len(image)
    drop_mask = np.zeros(image.shape[:2], np.uint8)
    for _ in range(40):
        cv2.circle(drop_mask, rng.integers(0, side, 2).tolist(), round(side * rng.uniform(0.02, 0.06)), 1, -1)
    return np.where(drop_mask[..., None], cv2.blur(image, (side // 50,) * 2), image)


def simulate_infrared(image, _rng):
    return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)


def render_soil(image, rng):
    """Return a brown texture of the size of `image`, as from a camera that points at the ground."""
    size_wh = image.shape[1::-1]
    texture = sum(cv2.resize(rng.random((side, side), np.float32), size_wh) for side in (20, 80, 400))
    return (texture[..., None] * np.float32([35, 55, 80])).astype(np.uint8)
