"""Renders kinds of lesion of which no public training photos exist, with exact masks.

The colors and shapes follow published descriptions of blister blight, powdery mildew and the necrotic blights.
"""

import random
from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from training.synthesis.leaf_extraction import rasterize_polygon
from training.synthesis.textures import Field, blend_overlay, blur_field, create_rng, generate_noise

# BGR: white, cream, pale yellow, pale green and pink.
_BLISTER_COLORS = [(232, 238, 236), (190, 228, 228), (125, 215, 205), (150, 220, 180), (185, 195, 220)]
# BGR: dark brown, red-brown, tan, ash gray and bleached.
_NECROSIS_COLORS = [(35, 50, 75), (45, 70, 135), (95, 135, 175), (150, 155, 165), (190, 200, 215)]
_MARGIN_COLORS = [(25, 30, 45), (35, 40, 90), (50, 45, 70)]
_CHLOROSIS_COLOR = (70, 195, 190)
_MIN_RADIUS_PX = 2.5

_Renderer = Callable[[np.random.Generator, ImageArray, Field, float], tuple[ImageArray, Field]]


def render_lesions(image: ImageArray, polygon: NDArray[np.float32]) -> tuple[ImageArray, Field]:
    """Draw lesions of one random kind on the leaf inside `polygon`, (points, 2) in pixels.

    Returns the new image and the lesion mask, (height, width) from 0 to 1.
    """
    renderers: list[_Renderer] = [_render_blisters, _render_mildew, _render_blight, _render_leaf_spots]
    return _render_in_polygon(image, polygon, random.choices(renderers, (56, 8, 22, 14))[0])


def render_blisters(image: ImageArray, polygon: NDArray[np.float32]) -> ImageArray:
    """Return `image` with blister blight on the leaf inside `polygon`, (points, 2) in pixels."""
    return _render_in_polygon(image, polygon, _render_blisters)[0]


def _render_in_polygon(image: ImageArray, polygon: NDArray[np.float32], render: _Renderer) -> tuple[ImageArray, Field]:
    left, top, width, height = cv2.boundingRect(polygon.clip(0, np.subtract(image.shape[1::-1], 1)).astype(np.int32))
    window = np.s_[top : top + height, left : left + width]
    leaf_mask = blur_field(rasterize_polygon(polygon - (left, top), (height, width)), 1)
    result = image.copy()
    lesion_mask = np.zeros(image.shape[:2], np.float32)
    leaf_size_px = float(np.sqrt(leaf_mask.sum()))
    result[window], lesion_mask[window] = render(create_rng(), image[window], leaf_mask, leaf_size_px)
    return result, lesion_mask


def _compute_spot_distances(
    rng: np.random.Generator, leaf_mask: Field, count: int, radius_px: float, roughness: float
) -> Field:
    """Return each pixel's distance to the nearest of `count` random spots, in units of that spot's radius."""
    rows, columns = np.indices(leaf_mask.shape, np.float32)
    centers = np.argwhere(leaf_mask >= 0.95 * leaf_mask.max())
    distances = np.full(leaf_mask.shape, np.inf, np.float32)
    for row, column in centers[rng.integers(len(centers), size=count)].tolist():
        radius = max(_MIN_RADIUS_PX, radius_px * rng.uniform(0.55, 1.3))
        aspect = rng.uniform(0.8, 1.25)
        distances = np.minimum(distances, np.hypot((rows - row) * aspect, (columns - column) / aspect) / radius)
    edge_noise = sum(generate_noise(rng, leaf_mask.shape, radius_px / octave) / octave for octave in (1, 3, 8))
    return np.asarray(distances * np.exp(roughness * edge_noise), np.float32)


def _fill_within(distances: Field, limit: float, softness: float) -> Field:
    """Return 1 where `distances` is under `limit`, falling to 0 over `softness`."""
    return np.asarray(((limit - distances) / softness + 0.5).clip(0, 1), np.float32)


def _shade_color(rng: np.random.Generator, color: tuple[int, ...], image: ImageArray, grain: float) -> NDArray:
    """Return an image of about `color` that keeps the leaf's own light and veins."""
    light = image[..., 1].astype(np.float32) + 40
    shading = (light / np.median(light)) ** rng.uniform(0.2, 0.6) * (np.median(light) / 190) ** rng.uniform(0, 0.5)
    texture = 1 + grain * (generate_noise(rng, image.shape, 2) + generate_noise(rng, image.shape, 7))
    return np.asarray((color + rng.normal(0, 7, 3)).astype(np.float32) * (shading * texture)[..., None])


def _choose_color(rng: np.random.Generator, colors: list[tuple[int, int, int]]) -> tuple[int, ...]:
    """Return a random mixture that is close to one of `colors`."""
    return tuple((rng.dirichlet([0.25] * len(colors)) @ colors).astype(int))


def _render_blisters(
    rng: np.random.Generator, image: ImageArray, leaf_mask: Field, size_px: float
) -> tuple[ImageArray, Field]:
    """Draw round, pale, domed or sunken spots. Old ones turn brown from the center."""
    radius_px = size_px * rng.uniform(0.05, 0.17)
    count = int(rng.integers(1, 3 + int(0.6 * size_px / radius_px)))
    distances = _compute_spot_distances(rng, leaf_mask, count, radius_px, rng.uniform(0.02, 0.13))
    halo = _fill_within(distances, rng.uniform(1.1, 1.5), 0.6) * leaf_mask
    image = blend_overlay(image, _shade_color(rng, _CHLOROSIS_COLOR, image, 0.01), halo * rng.uniform(0, 0.55))
    core = _fill_within(distances, 1, rng.uniform(0.12, 0.6)) * leaf_mask
    color = _shade_color(rng, _choose_color(rng, _BLISTER_COLORS), image, rng.uniform(0.005, 0.04))
    image = blend_overlay(image, color, core * rng.uniform(0.6, 1))
    if rng.random() < 0.3:
        center = _fill_within(distances + 0.15 * generate_noise(rng, image.shape, 4), rng.uniform(0.25, 0.7), 0.4)
        brown = _shade_color(rng, _choose_color(rng, _NECROSIS_COLORS[:3]), image, 0.06)
        image = blend_overlay(image, brown, center * leaf_mask * rng.uniform(0.3, 0.9))
    dome = blur_field((1 - (distances / 1.15) ** 2).clip(0), 0.12 * radius_px)
    slope = np.tensordot(rng.normal(size=2), np.gradient(dome), 1) * radius_px * leaf_mask
    return np.asarray((image * (1 + rng.uniform(0.02, 0.12) * slope)[..., None]).clip(0, 255), np.uint8), core


def _render_mildew(
    rng: np.random.Generator, image: ImageArray, leaf_mask: Field, size_px: float
) -> tuple[ImageArray, Field]:
    """Draw grainy white colonies with diffuse edges."""
    distances = _compute_spot_distances(rng, leaf_mask, int(rng.integers(3, 14)), size_px * rng.uniform(0.06, 0.2), 0.3)
    colonies = _fill_within(distances, 1, rng.uniform(0.5, 1.1)) * leaf_mask
    powder = colonies * (rng.uniform(0.65, 0.95) + 0.2 * generate_noise(rng, image.shape, 1.6))
    return blend_overlay(image, _shade_color(rng, _BLISTER_COLORS[0], image, 0.02), powder), colonies


def _render_blight(
    rng: np.random.Generator, image: ImageArray, leaf_mask: Field, size_px: float
) -> tuple[ImageArray, Field]:
    """Draw one to three large, irregular dead patches."""
    radius_px = size_px * rng.uniform(0.14, 0.42)
    distances = _compute_spot_distances(rng, leaf_mask, int(rng.integers(1, 4)), radius_px, rng.uniform(0.1, 0.3))
    return _render_necrosis(rng, image, leaf_mask, distances, 2 / radius_px)


def _render_leaf_spots(
    rng: np.random.Generator, image: ImageArray, leaf_mask: Field, size_px: float
) -> tuple[ImageArray, Field]:
    """Draw several small dead spots."""
    radius_px = size_px * rng.uniform(0.04, 0.1)
    distances = _compute_spot_distances(rng, leaf_mask, int(rng.integers(2, 10)), radius_px, rng.uniform(0.05, 0.2))
    return _render_necrosis(rng, image, leaf_mask, distances, 0.3)


def _render_necrosis(
    rng: np.random.Generator, image: ImageArray, leaf_mask: Field, distances: Field, softness: float
) -> tuple[ImageArray, Field]:
    """Draw dead tissue where `distances` is under 1: mottled and ringed, with a dark margin and a yellow halo."""
    halo = _fill_within(distances, rng.uniform(1.05, 1.4), 0.5) * leaf_mask * rng.uniform(-0.4, 0.7)
    result = blend_overlay(image, _shade_color(rng, _CHLOROSIS_COLOR, image, 0.02), halo)
    lesion_mask = _fill_within(distances, 1, softness * rng.uniform(0.7, 2)) * leaf_mask
    result = blend_overlay(result, _shade_color(rng, _choose_color(rng, _MARGIN_COLORS), image, 0.06), lesion_mask)
    interior = _fill_within(distances, rng.uniform(0.65, 0.98), rng.uniform(0.08, 0.4)) * leaf_mask
    rings = 1 + rng.uniform(0, 0.1) * np.sin(distances * rng.uniform(10, 30))
    for opacity in (1, 0.4 + 0.4 * generate_noise(rng, image.shape, rng.uniform(8, 30))):
        tissue = _shade_color(rng, _choose_color(rng, _NECROSIS_COLORS), image, rng.uniform(0.02, 0.08))
        result = blend_overlay(result, tissue * rings[..., None], interior * opacity)
    return result, lesion_mask
