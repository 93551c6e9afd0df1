"""Scene analysis: whether a frame shows foliage in colour at a usable size, and how it differs from a reference."""

import base64
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.utils.concurrency import limit_blas_threads
from edge.vision.boxes import Box, get_pixel_bounds, normalize_boxes

SceneIssue = Literal["no_colour", "no_foliage", "leaves_too_small"]
SCENE_HINTS = {
    "no_colour": "The picture has no colour. If it stays so by day, turn off the camera's night mode.",
    "no_foliage": "It shows soil, not leaves. Aim it at the bush again and tighten the mount.",
    "leaves_too_small": "The leaves are too small to judge. Move closer, raise the resolution, or turn `tile` on.",
    "obscured": "Part of the picture has lost its detail. Wipe the lens, and shield it from rain.",
    "view_changed": "It no longer shows the same place. Check the mount, and what is in front of it.",
    "silent": "No frame has come lately. For a folder, check whatever fills it.",
}
"""What the user can do about each issue. Devices publish these texts as `advice`."""

SceneMap = NDArray[np.float32]
"""One value for each cell of a square grid over the frame."""
CellMask = NDArray[np.bool_]
"""One flag for each cell of the texture map, (32, 32)."""

LUMINANCE_MAP_SIDE = 64
TEXTURE_MAP_SIDE = 32
# The quantization steps of the stored maps, which have one signed byte for each cell.
LUMINANCE_STEP = 1 / 32
TEXTURE_STEP = 1 / 500
_ANALYSIS_SIDE = 512
# In log luminance, a change of exposure is a constant. The offset limits the noise in shadows.
_LOG_LUMINANCE_TABLE = np.log(np.arange(256, dtype=np.float32) + 20)

# In cells of the luminance map: about a fifth of the frame.
_MAX_SHIFT = 12
# Real canopy correlates by 0.5 to 0.9 with itself days later, and by at most 0.3 with other canopy.
_MIN_CORRELATION = 0.42

# In grey levels. Real canopy has at least 7 of chroma that brightness does not explain. Tinted infrared has none.
_MIN_CHROMA_LEVELS = 2.0
# Some cameras show leaves as purple, so foliage need not be green. Real canopy is at most half brown.
_SOIL_BROWN_FRACTION = 0.65
_SOIL_GREEN_FRACTION = 0.1
# In a brown pixel, red exceeds green, and green exceeds blue, by this ratio.
_BROWN_CHANNEL_RATIO = 1.04
# A small leaf on white paper may be the only colour in the frame.
_MIN_GREEN_FRACTION = 0.01

# With leaves under about 25 pixels, the contrast at scales from 32 pixels is below this ratio of that at 8 and 16.
_MIN_COARSE_CONTRAST_RATIO = 0.8
_LEAF_CROP_SIDE = 1024
_MIN_LEAF_CROP_SIDE = 256

# A cell is occluded below this fraction of its reference texture.
_OCCLUDED_TEXTURE_RATIO = 0.45
# A frame is obscured when this fraction of its cells is occluded.
_OBSCURED_FRACTION = 0.05
# One occluded region up to this fraction of the frame is a leaf near the lens. Raindrops form many regions.
_MAX_LEAF_FRACTION = 0.35
# Flat light or haze can lower the texture of the whole frame by this factor.
_MIN_TEXTURE_GAIN = 0.6


@dataclass(frozen=True, eq=False)
class SceneDescriptor:
    """A compact description of what a frame shows."""

    luminance_map: SceneMap
    """(64, 64) band-passed luminance at the scale of leaves, invariant to exposure and broad shadows."""
    texture_map: SceneMap
    """(32, 32) mean fine contrast."""
    issue: SceneIssue | None
    """Why the scene is unusable, or None."""


def compute_scene_descriptor(image: ImageArray, scale: float = 1.0) -> SceneDescriptor:
    """Describe `image`. `scale` is its resize factor for the model."""
    subsampled = _subsample(image, _ANALYSIS_SIDE)
    grey = _resize_to_square(np.asarray(cv2.cvtColor(subsampled, cv2.COLOR_BGR2GRAY), np.uint8), _ANALYSIS_SIDE)
    log_luminance = cv2.LUT(grey, _LOG_LUMINANCE_TABLE)

    coarse = cv2.resize(log_luminance, (LUMINANCE_MAP_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    band_pass = cv2.GaussianBlur(coarse, (0, 0), 0.7) - cv2.GaussianBlur(coarse, (0, 0), 4)
    luminance_map = band_pass / (np.sqrt(cv2.GaussianBlur(band_pass * band_pass, (0, 0), 5)) + 0.02)

    high_pass = cv2.absdiff(log_luminance, cv2.GaussianBlur(log_luminance, (0, 0), 1.5))
    texture_map = cv2.resize(high_pass, (TEXTURE_MAP_SIDE,) * 2, interpolation=cv2.INTER_AREA)

    thumbnail = np.asarray(cv2.resize(subsampled, (_ANALYSIS_SIDE,) * 2), np.uint8)
    issue = find_colour_issue(thumbnail) or ("leaves_too_small" if are_leaves_too_small(image, scale) else None)
    return SceneDescriptor(np.asarray(luminance_map, np.float32), np.asarray(texture_map, np.float32), issue)


def find_colour_issue(image: ImageArray) -> Literal["no_colour", "no_foliage"] | None:
    """Return `no_foliage` if `image` is mostly brown, `no_colour` if it is monochrome, and otherwise None."""
    blue, green, red = _resize_to_square(image, LUMINANCE_MAP_SIDE).reshape(-1, 3).astype(np.float32).T
    green_fraction = np.mean(green > np.maximum(red, blue) + _MIN_CHROMA_LEVELS)
    brown_fraction = np.mean((red > _BROWN_CHANNEL_RATIO * green) & (green > _BROWN_CHANNEL_RATIO * blue))
    if green_fraction < _SOIL_GREEN_FRACTION and brown_fraction > _SOIL_BROWN_FRACTION:
        return "no_foliage"
    if green_fraction >= _MIN_GREEN_FRACTION:
        return None
    brightness = (blue + green + red) / (3 * 255)
    chroma = np.stack([red - green, blue - green], axis=1)
    design_matrix = np.vander(brightness, 3)
    with limit_blas_threads():
        residuals = chroma - design_matrix @ np.linalg.lstsq(design_matrix, chroma, rcond=None)[0]
    return "no_colour" if residuals.std() < _MIN_CHROMA_LEVELS else None


def are_leaves_too_small(image: ImageArray, scale: float = 1.0) -> bool:
    """Return whether the centre of `image`, resized by `scale`, has its contrast mainly at scales under 32 pixels."""
    side = round(_LEAF_CROP_SIDE / scale)
    top, left = (max(0, (length - side) // 2) for length in image.shape[:2])
    grey = cv2.cvtColor(image[top : top + side, left : left + side], cv2.COLOR_BGR2GRAY)
    if min(grey.shape) * scale < _MIN_LEAF_CROP_SIDE:
        return False
    grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    level = cv2.pyrDown(cv2.pyrDown(grey)).astype(np.float32)
    contrasts = []
    for _scale_pixels in (8, 16, 32, 64, 128):
        next_level = cv2.pyrDown(level)
        contrasts.append(float(np.abs(level - cv2.pyrUp(next_level, dstsize=level.shape[::-1])).mean()))
        level = np.asarray(next_level, np.float32)
    return max(contrasts[2:]) < _MIN_COARSE_CONTRAST_RATIO * max(contrasts[:2])


def _resize_to_square(image: ImageArray, side: int) -> ImageArray:
    return np.asarray(cv2.resize(_subsample(image, side), (side, side), interpolation=cv2.INTER_AREA), np.uint8)


def _subsample(image: ImageArray, side: int) -> ImageArray:
    """Subsample a large image to twice `side`. Area-averaging all of it would cost more than the whole analysis."""
    if min(image.shape[:2]) <= 2 * side:
        return image
    return np.asarray(cv2.resize(image, (2 * side, 2 * side)), np.uint8)


def find_shift(reference_map: SceneMap, luminance_map: SceneMap) -> tuple[int, int] | None:
    """Return how many cells `luminance_map` has shifted right and down, or None if it shows a different scene."""
    centre = luminance_map[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    _, best_correlation, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(reference_map, centre, cv2.TM_CCOEFF_NORMED))
    # An object may cover the centre while the rest is aligned.
    aligned_correlation = cv2.matchTemplate(reference_map, luminance_map, cv2.TM_CCOEFF_NORMED)[0, 0]
    if aligned_correlation >= max(_MIN_CORRELATION, 0.9 * best_correlation):
        return 0, 0
    return (_MAX_SHIFT - x, _MAX_SHIFT - y) if best_correlation >= _MIN_CORRELATION else None


def find_occluded_cells(reference_texture: SceneMap, texture: SceneMap) -> CellMask:
    """Return the cells that have lost most of their texture, after compensating for a loss across the whole frame."""
    ratios = (texture + TEXTURE_STEP) / (reference_texture + TEXTURE_STEP)
    gain = np.clip(np.percentile(ratios, 75), _MIN_TEXTURE_GAIN, 1)
    # Lesions add texture, and their disappearance must not count as an occlusion.
    expected_texture = np.minimum(reference_texture, np.median(reference_texture))
    return np.asarray(texture + TEXTURE_STEP < _OCCLUDED_TEXTURE_RATIO * gain * (expected_texture + TEXTURE_STEP))


def is_obscured(occluded_cells: CellMask) -> bool:
    """Return whether `occluded_cells` cover more than one leaf near the lens could."""
    _, region_ids = cv2.connectedComponents(occluded_cells.astype(np.uint8))
    region_sizes = np.bincount(np.asarray(region_ids, np.intp).ravel())[1:]
    largest_fraction = region_sizes.max(initial=0) / occluded_cells.size
    return bool(largest_fraction > _MAX_LEAF_FRACTION or occluded_cells.mean() - largest_fraction >= _OBSCURED_FRACTION)


def is_obscured_by_rank(reference_texture: SceneMap, texture: SceneMap) -> bool:
    """Return whether a frame that is not aligned with the reference is obscured.

    The cells do not correspond, so they are compared in sorted order. That is less reliable, so the limit is doubled.
    """
    occluded_cells = find_occluded_cells(np.sort(reference_texture, None), np.sort(texture, None))
    return bool(occluded_cells.mean() >= 2 * _OBSCURED_FRACTION)


def mask_cells_in_boxes(xyxy: NDArray[np.float32], frame_wh: tuple[int, int]) -> CellMask:
    """Return the cells of the texture map that any box touches. `xyxy` is (n, 4), in pixels."""
    cells = np.zeros((TEXTURE_MAP_SIDE, TEXTURE_MAP_SIDE), np.bool_)
    for box in normalize_boxes(xyxy.astype(np.float64), frame_wh) * TEXTURE_MAP_SIDE:
        left, top, right, bottom = get_pixel_bounds(box)
        cells[top:bottom, left:right] = True
    return cells


def convert_cells_to_boxes(cells: CellMask) -> list[Box]:
    """Return the normalized box of each cell that is set."""
    side = TEXTURE_MAP_SIDE
    return [(x / side, y / side, (x + 1) / side, (y + 1) / side) for y, x in np.argwhere(cells).tolist()]


def encode_map(scene_map: SceneMap, step: float) -> str:
    """Return the stored form of `scene_map`: Base64 of one signed byte for each cell, in units of `step`."""
    return base64.b64encode(np.round(scene_map / step).clip(-127, 127).astype(np.int8).tobytes()).decode()


def decode_map(text: str, step: float) -> SceneMap:
    """Return the square map that `encode_map` stored as `text` with the same `step`."""
    cells = np.frombuffer(base64.b64decode(text), np.int8)
    side = round(len(cells) ** 0.5)
    return np.asarray(cells.reshape(side, side) * step, np.float32)
