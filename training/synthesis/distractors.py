"""Renders things that are not damage: hands, baskets, cloth, printed matter and raindrops."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from training.synthesis.textures import Field, blend_overlay, blur_field, create_rng, generate_noise

# BGR, from dark to light.
_SKIN_COLORS = np.array([(45, 60, 95), (170, 185, 235)], np.float32)
_CANE_COLORS = np.array([(40, 70, 105), (140, 190, 220)], np.float32)

_Texture = Callable[[np.random.Generator, tuple[int, int]], NDArray]


def render_object(image: ImageArray) -> tuple[ImageArray, NDArray[np.float32]]:
    """Draw a hand, a basket, cloth or printed matter over `image`. Returns the new image and the object's xyxy box."""
    rng = create_rng()
    size_hw = (image.shape[0], image.shape[1])
    size_px = min(size_hw) * rng.uniform(0.25, 0.9)
    center_xy = rng.uniform(0.25, 0.75, 2) * size_hw[::-1]
    if rng.random() < 0.35:
        mask, texture = _draw_hand(rng, size_hw, center_xy, size_px)
    else:
        mask = _draw_sheet(rng, size_hw, center_xy, size_px)
        textures: list[_Texture] = [_generate_weave, _generate_fabric, _generate_print]
        texture = textures[rng.integers(len(textures))](rng, size_hw)
    folds = 1 + rng.uniform(0.03, 0.16) * generate_noise(rng, size_hw, size_px * rng.uniform(0.1, 0.4))
    grain = 1 + rng.uniform(0, 0.05) * generate_noise(rng, size_hw, 2)
    shadow = np.roll(cv2.blur(mask, (15, 15)), rng.integers(-12, 13, 2), (0, 1))
    image = blend_overlay(image, (0, 0, 0), shadow * rng.uniform(0, 0.6))
    shaded = cv2.GaussianBlur((texture * (folds * grain)[..., None]).astype(np.float32), (0, 0), rng.uniform(0.4, 1.3))
    left, top, width, height = cv2.boundingRect((mask > 0.5).astype(np.uint8))
    xyxy = np.array([left, top, left + width, top + height], np.float32)
    return blend_overlay(image, shaded, blur_field(mask, rng.uniform(0.5, 2))), xyxy


def render_raindrops(image: ImageArray, leaf_size_px: float) -> ImageArray:
    """Scatter drops over `image`, sized for leaves of `leaf_size_px`. Each is a lens with a rim and a highlight."""
    rng = create_rng()
    result = image.copy()
    typical_radius = max(2, leaf_size_px * rng.uniform(0.012, 0.045))
    count = min(500, int(rng.uniform(0.02, 0.14) * image[..., 0].size / (np.pi * typical_radius**2)))
    light_angle = rng.uniform(0, 2 * np.pi)
    contrast = rng.uniform(0.2, 0.65)
    sheen = rng.uniform(0, 0.3)
    for _ in range(count):
        radii_xy = typical_radius * np.exp(rng.normal(0, 0.4) + rng.normal(0, 0.15, 2))
        width, height = (2 * radii_xy + 3).astype(int).clip(0, image.shape[1::-1])
        left, top = rng.integers(np.subtract(image.shape[1::-1], (width, height)) + 1)
        window = np.s_[top : top + height, left : left + width]
        rows, columns = np.indices((height, width), np.float32)
        x = (columns - width / 2 + 0.5) / radii_xy[0]
        y = (rows - height / 2 + 0.5) / radii_xy[1]
        distance = np.hypot(x, y)
        facing = x * np.cos(light_angle) + y * np.sin(light_angle)
        refracted = image[window][::-1, ::-1] * (1 - contrast * (distance**4 * 0.7 + 0.6 * facing))[..., None]
        glint = np.exp(-((x - 0.45 * np.cos(light_angle)) ** 2 + (y - 0.45 * np.sin(light_angle)) ** 2) / 0.06)
        drop = (
            refracted + (250 - refracted) * (sheen * distance**2 + glint * rng.uniform(0.4, 1.3)).clip(0, 1)[..., None]
        )
        result[window] = blend_overlay(result[window], drop, (1 - distance) * radii_xy.min() + 0.5)
    return result


def _draw_hand(
    rng: np.random.Generator, size_hw: tuple[int, int], center_xy: NDArray, size_px: float
) -> tuple[Field, NDArray]:
    """Return the mask and the colors of a palm with fingers, nails and a forearm."""
    mask = np.zeros(size_hw, np.uint8)
    nails = np.zeros(size_hw, np.uint8)
    heading = rng.uniform(0, 2 * np.pi)
    finger_px = max(2, round(0.12 * size_px))

    def locate_point(angle: float, distance: float) -> list[int]:
        offset_xy = size_px * distance * np.array([np.cos(heading + angle), np.sin(heading + angle)])
        return [round(value) for value in center_xy + offset_xy]

    cv2.circle(mask, locate_point(0, 0), round(0.24 * size_px), [1], -1)
    cv2.line(mask, locate_point(0, 0), locate_point(np.pi, rng.uniform(0.3, 1.5)), [1], 3 * finger_px)
    for angle in np.array([-1.5, -0.5, -0.17, 0.17, 0.5]) * rng.uniform(0.8, 1.2):
        length = rng.uniform(0.45, 0.7)
        cv2.line(mask, locate_point(2 * angle, 0.15), locate_point(angle, length), [1], finger_px)
        cv2.line(
            nails, locate_point(angle, length - 0.04), locate_point(angle, length), [1], max(1, round(0.6 * finger_px))
        )
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    roundness = 0.6 + 0.4 * (depth / (0.5 * finger_px)).clip(0, 1) ** 0.5
    creases = 1 - rng.uniform(0, 0.25) * (np.abs(generate_noise(rng, size_hw, finger_px)) < 0.05)
    skin = _mix_colors(rng, _SKIN_COLORS) * (roundness * creases)[..., None]
    return mask.astype(np.float32), skin + nails[..., None] * rng.uniform(0, 45)


def _draw_sheet(rng: np.random.Generator, size_hw: tuple[int, int], center_xy: NDArray, size_px: float) -> Field:
    """Return the mask of a quadrilateral or a rounded blob."""
    corner_count = rng.choice((4, 7, 30))
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False) + rng.uniform(0, 2 * np.pi)
    radii = size_px * 0.7 * (1 + rng.normal(0, 0.8 / corner_count, (corner_count, 1))) * rng.uniform(0.6, 1, 2)
    corners = center_xy + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    return np.asarray(cv2.fillPoly(np.zeros(size_hw, np.float32), [corners.astype(np.int32)], [1]), np.float32)


def _mix_colors(rng: np.random.Generator, extremes: NDArray) -> NDArray:
    return np.asarray(extremes[0] + rng.random() * (extremes[1] - extremes[0]) + rng.normal(0, 7, 3), np.float32)


def _generate_palette(rng: np.random.Generator, count: int) -> NDArray:
    """Return `count` random BGR colors, from gray to saturated."""
    colors = rng.uniform(0, 255, (count, 3))
    grays = rng.uniform(20, 255, (count, 1))
    return np.asarray(grays + (colors - grays) * rng.uniform(0, 1.5, (count, 1)).clip(0, 1), np.float32)


def _generate_grid(rng: np.random.Generator, size_hw: tuple[int, int], period_px: float) -> tuple[Field, Field]:
    """Return the two coordinates of a rotated, slightly warped grid, in units of `period_px`."""
    rows, columns = np.indices(size_hw, np.float32)
    angle = rng.uniform(0, np.pi)
    warp_px = rng.uniform(0, 8)
    u = columns * np.cos(angle) + rows * np.sin(angle) + warp_px * generate_noise(rng, size_hw, 90)
    v = rows * np.cos(angle) - columns * np.sin(angle) + warp_px * generate_noise(rng, size_hw, 90)
    return (u / period_px).astype(np.float32), (v / period_px * rng.uniform(0.35, 1)).astype(np.float32)


def _generate_weave(rng: np.random.Generator, size_hw: tuple[int, int]) -> NDArray:
    """Return the texture of a basket or a sack: strips that pass over and under, with gaps."""
    u, v = _generate_grid(rng, size_hw, rng.uniform(5, 26))
    is_warp = (np.floor(u) + np.floor(v)) % 2 == 0
    across = np.where(is_warp, u, v)
    along = np.where(is_warp, v, u)
    relief = np.abs(np.sin(np.pi * across)) ** rng.uniform(0.2, 0.8) * (0.7 + 0.3 * np.abs(np.sin(np.pi * along)))
    strip_tones = rng.normal(1, 0.1, 64)[np.floor(across).astype(int) % 64]
    color = _mix_colors(rng, _CANE_COLORS) if rng.random() < 0.75 else _generate_palette(rng, 1)[0]
    return np.asarray(color * (1.1 * relief * strip_tones)[..., None])


def _generate_fabric(rng: np.random.Generator, size_hw: tuple[int, int]) -> NDArray:
    """Return plain, striped, checked or dotted cloth."""
    u, v = _generate_grid(rng, size_hw, rng.uniform(5, 40))
    palette = _generate_palette(rng, int(rng.integers(1, 5)))
    if rng.random() < 0.3:
        return np.asarray(palette[(np.hypot(u % 1 - 0.5, v % 1 - 0.5) < rng.uniform(0.15, 0.4)) * (len(palette) - 1)])
    warp, weft = (palette[np.floor(axis).astype(int) % len(palette)] for axis in (u, v))
    return np.asarray(warp + (weft - warp) * rng.choice((0, 0.5)))


def _generate_print(rng: np.random.Generator, size_hw: tuple[int, int]) -> NDArray:
    """Return random color blocks, or overlapping shapes and lettering."""
    if rng.random() < 0.35:
        blocks = rng.uniform(0, 255, (*rng.integers(4, 60, 2), 3)).astype(np.float32)
        return np.asarray(cv2.resize(blocks, size_hw[::-1], interpolation=cv2.INTER_NEAREST))
    palette = _generate_palette(rng, int(rng.integers(2, 9)))
    canvas = np.full((*size_hw, 3), palette[0], np.uint8)
    for _ in range(rng.integers(10, 200)):
        color = rng.choice(palette).tolist()
        point = rng.integers(size_hw[::-1]).tolist()
        extent = (min(size_hw) * 0.2 * rng.uniform(0.15, 1) ** 2 * rng.uniform(0.4, 1, 2)).astype(int).tolist()
        if (shape := rng.integers(3)) == 0:
            cv2.ellipse(canvas, point, extent, rng.uniform(0, 180), 0, 360, color, -1)
        elif shape == 1:
            cv2.rectangle(canvas, [*point, *extent], color, -1)
        else:
            cv2.putText(
                canvas, f"{rng.integers(2**24):X}", point, cv2.FONT_HERSHEY_SIMPLEX, 0.4 + extent[0] / 40, color, 2
            )
    return canvas
