"""Transfers color and lesions between leaves and adds specular highlights, so that only lesions predict the class.

Images and colors are BGR. Polygons are (points, 2) in pixels.
"""

import random

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from training.synthesis.leaf_extraction import rasterize_polygon

# A pixel that inpainting changes by this many intensity levels is transferred at full opacity.
_FULL_OPACITY_DIFFERENCE = 28
# Added to both colors before dividing, to limit the gain of a dark channel.
_COLOR_OFFSET = 20


def compute_mean_color(image: ImageArray, polygon: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the mean color of `image` inside `polygon`."""
    return np.array(cv2.mean(image, rasterize_polygon(polygon, image.shape[:2]))[:3])


def compute_color_gains(
    source_color: NDArray[np.float64], target_color: NDArray[np.float64], strength: float
) -> NDArray[np.float64]:
    """Return per-channel gains that move `source_color` toward `target_color`. `strength` is from 0 to 1."""
    return ((target_color + _COLOR_OFFSET) / (source_color + _COLOR_OFFSET)) ** strength


def recolor_leaf(
    image: ImageArray, source_color: NDArray[np.float64], target_color: NDArray[np.float64], contrast: float
) -> ImageArray:
    """Map `source_color` to `target_color`, and scale the deviations from that color by `contrast`."""
    gains = contrast * compute_color_gains(source_color, target_color, 0.6)
    matrix = np.column_stack([np.diag(gains), target_color - gains * source_color])
    return np.asarray(cv2.transform(image, matrix), np.uint8)


def transfer_lesions(
    target: ImageArray,
    target_polygon: NDArray[np.float32],
    donor: ImageArray,
    inpainted_donor: ImageArray,
    donor_polygon: NDArray[np.float32],
) -> ImageArray:
    """Return `target` with the lesions by which `donor` differs from `inpainted_donor`, warped between the polygons."""
    warp_matrix = cv2.getAffineTransform(_sample_box_corners(donor_polygon), _sample_box_corners(target_polygon))
    donor_color = compute_mean_color(inpainted_donor, donor_polygon)
    gains = compute_color_gains(donor_color, compute_mean_color(target, target_polygon), 0.5)
    alpha = (cv2.absdiff(donor, inpainted_donor).max(2) / np.float32(_FULL_OPACITY_DIFFERENCE)).clip(0, 1)
    alpha *= rasterize_polygon(donor_polygon, donor.shape[:2])
    target_wh = target.shape[1::-1]
    warped_donor = cv2.warpAffine(cv2.transform(donor, np.diag(gains)), warp_matrix, target_wh)
    alpha = cv2.warpAffine(alpha, warp_matrix, target_wh) * rasterize_polygon(target_polygon, target.shape[:2])
    return _blend_images(cv2.GaussianBlur(warped_donor, (3, 3), 0.6), target, alpha)


def add_specular_highlights(image: ImageArray, polygon: NDArray[np.float32]) -> ImageArray:
    """Add reflections of the sky to the leaf in `polygon`. They resemble pale lesions, so they are hard negatives."""
    rng = np.random.default_rng(random.getrandbits(32))

    def generate_noise(min_resolution: int, max_resolution: int) -> NDArray[np.float32]:
        noise = rng.standard_normal(rng.integers(min_resolution, max_resolution, 2), np.float32)
        return np.asarray(cv2.resize(noise, image.shape[1::-1], interpolation=cv2.INTER_CUBIC))

    leaf_alpha = cv2.blur(rasterize_polygon(polygon, image.shape[:2]).astype(np.float32), (7, 7)) ** 3
    brightness = image[..., 1].astype(np.float32)
    bump_map = generate_noise(5, 24)
    texture = (brightness - cv2.blur(brightness, (9, 9))).clip(-8, 8) / 16
    reflectance = generate_noise(2, 4) + 0.6 * bump_map + rng.uniform(0.05, 0.35) * generate_noise(40, 90) + texture
    matte_fraction = rng.uniform(0.55, 0.92)
    sharpness = rng.uniform(0.4, 1.5)
    highlights = ((reflectance - np.quantile(reflectance[::4, ::4], matte_fraction)) * sharpness).clip(0, 1)
    shaded = (image * (1 + rng.uniform(0, 0.13) * bump_map * leaf_alpha)[..., None]).clip(0, 255).astype(np.uint8)
    sky = np.full_like(image, rng.uniform((0.9, 0.95, 0.85), 1) * rng.uniform(215, 255))
    return _blend_images(sky, shaded, highlights * leaf_alpha * rng.uniform(0.3, 0.75))


def _blend_images(foreground: NDArray, background: ImageArray, alpha: NDArray[np.float32]) -> ImageArray:
    return np.asarray(cv2.blendLinear(foreground, background, alpha, 1 - alpha), np.uint8)


def _sample_box_corners(polygon: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return three corners of the rotated bounding box: along the leaf from a random end, then across it."""
    corners = cv2.boxPoints(cv2.minAreaRect(polygon))
    is_long_side_first = np.linalg.norm(corners[1] - corners[0]) > np.linalg.norm(corners[2] - corners[1])
    shift = random.choice((0, 2) if is_long_side_first else (1, 3))
    return np.asarray(np.roll(corners, shift, 0)[:3], np.float32)
