"""Image quality checks: exposure, fog, lens cover, focus and frozen frames.

A frame that fails them gives no detections, which must not be reported as a healthy crop.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray

QualityIssue = Literal["dark", "washed_out", "fogged", "covered", "blurred", "frozen", "offline"]
QUALITY_HINTS: dict[QualityIssue, str] = {
    "dark": "Too dark. By day, look for something over the lens.",
    "washed_out": "Washed out. Turn it away from the sun, or shade the lens.",
    "fogged": "Fogged. If the air is clear, dry the housing.",
    "covered": "Covered. Clear the lens of mud, leaves or webs.",
    "blurred": "Blurred. Clean the lens, focus it and tighten the mount.",
    "frozen": "The picture does not change. Restart the camera.",
    "offline": "No frames arrive. Check its cable and power.",
}
"""What the user can do about each issue. Devices publish these texts as `advice`."""

MIN_SHARPNESS = 0.26
"""The sharpness that remains after a blur of about 4 pixels, at which a model has lost most of its detections."""
# This fraction of the cells must be sharp. A close-up is sharp only on its leaf, and a wire in focus covers less.
_SHARP_CELL_FRACTION = 0.12
# The noise level is this quantile of the cells' full-resolution detail.
_NOISE_QUANTILE = 0.1
# The fraction of the noise that remains after one pyramid level.
_PYRAMID_NOISE_GAIN = 0.2
# From 720p up, the top and bottom rows of cells are excluded: cameras overlay an always sharp timestamp there.
_MIN_ROWS_TO_TRIM = 6
_CELL_SIDE = 64

# Frames are measured at half size or less, which suppresses sensor noise, but are not reduced below `_MIN_SIDE`.
_REDUCTION = 2
_MIN_SIDE = 320
_OVERVIEW_SIDE = 960

# Levels are grey values from 0 to 255.
_DARK_LEVEL = 40  # If even the highlights are below it, sensor noise hides lesions.
_CLIPPED_LEVEL = 245
_MAX_CLIPPED_FRACTION = 0.9
# A leaf on white paper is also largely clipped, but unlike glare it has dark shadows.
_GLARE_CLIPPED_FRACTION = 0.25
_GLARE_SHADOW_LEVEL = 110
# Fog raises the black level and lowers the contrast.
_FOG_BLACK_LEVEL = 105
_FOG_CONTRAST_LEVELS = 95
_MIN_CONTRAST_LEVELS = 35
_MAX_BLANK_FRACTION = 0.6  # Fewer blank cells could be sky or soil.
_BLANK_DETAIL_LEVELS = 1.5
_BACKDROP_LEVEL = 150  # A blank cell this bright is a backdrop, not mud.
_NOISE_FLOOR_LEVELS = 3  # Added to the coarse detail, so that a blank cell's noise does not count as sharpness.

# Below 1, because a hung camera may still overlay a running clock.
_REPEATED_PIXEL_FRACTION = 0.97
_SAMPLE_GRID_SIDE = 32


@dataclass(frozen=True, eq=False)
class QualityMetrics:
    """Measurements of one frame. Levels are grey values from 0 to 255."""

    overview: NDArray[np.uint8]
    """The frame in greyscale, (height, width), subsampled to at most 960 pixels a side."""
    black_level: int
    """The 1st percentile."""
    shadow_level: int
    """The 5th percentile."""
    highlight_level: int
    """The 90th percentile."""
    white_level: int
    """The 99th percentile."""
    clipped_fraction: float
    """The fraction of pixels that are overexposed."""
    blank_fraction: float
    """The fraction of cells that have no detail, excluding a white backdrop."""
    sharpness: float
    """The ratio of fine to coarse detail in the sharpest cells, at the model's scale."""


def measure_quality(image: ImageArray, scale: float = 1.0) -> QualityMetrics:
    """Measure `image`. `scale` is its resize factor for the model: 1 if it is tiled, less if it is downscaled whole."""
    grey = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.uint8)
    # Not area-averaged, since sensor noise is what distinguishes a static scene from a frozen camera.
    overview = _downscale(grey, max(_REDUCTION, max(grey.shape) / _OVERVIEW_SIDE), cv2.INTER_LINEAR)
    half_size = cv2.pyrDown(overview)
    cumulative_histogram = cv2.calcHist([half_size], [0], None, [256], [0, 256]).ravel().cumsum() / half_size.size
    black, shadow, highlight, white = np.searchsorted(cumulative_histogram, [0.01, 0.05, 0.9, 0.99]).tolist()
    _, coarse_detail, brightness = _measure_cells(overview)
    return QualityMetrics(
        overview=overview,
        black_level=black,
        shadow_level=shadow,
        highlight_level=highlight,
        white_level=white,
        clipped_fraction=float(1 - cumulative_histogram[_CLIPPED_LEVEL]),
        blank_fraction=float(((coarse_detail < _BLANK_DETAIL_LEVELS) & (brightness < _BACKDROP_LEVEL)).mean()),
        sharpness=_measure_sharpness(_downscale(grey, _REDUCTION / scale, cv2.INTER_AREA)),
    )


def _downscale(grey: NDArray[np.uint8], reduction: float, interpolation: int) -> NDArray[np.uint8]:
    height, width = grey.shape
    reduction = max(1, min(reduction, max(height, width) / _MIN_SIDE))
    size_wh = (max(1, round(width / reduction)), max(1, round(height / reduction)))
    return np.asarray(cv2.resize(grey, size_wh, interpolation=interpolation), np.uint8)


def _measure_cells(grey: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
    """Return each cell's fine detail, coarse detail and brightness, in grey levels. Each is (rows, columns)."""
    half_size = cv2.pyrDown(grey)
    eighth_size = cv2.pyrDown(cv2.pyrDown(half_size))
    grid_wh = [max(1, round(length / _CELL_SIDE)) for length in grey.shape[::-1]]
    maps = (np.abs(cv2.Laplacian(half_size, cv2.CV_32F)), np.abs(cv2.Laplacian(eighth_size, cv2.CV_32F)), eighth_size)
    return [np.asarray(cv2.resize(values, grid_wh, interpolation=cv2.INTER_AREA), np.float32) for values in maps]


def _measure_sharpness(grey: NDArray[np.uint8]) -> float:
    fine_detail, coarse_detail, _ = _measure_cells(grey)
    # At dusk, sensor noise would count as detail. It is estimated from the smoothest cells and subtracted.
    laplacian = np.abs(cv2.Laplacian(grey, cv2.CV_32F))
    pixel_detail = cv2.resize(laplacian, fine_detail.shape[::-1], interpolation=cv2.INTER_AREA)
    noise = _PYRAMID_NOISE_GAIN * np.quantile(np.asarray(pixel_detail, np.float32), _NOISE_QUANTILE)
    ratios = np.sqrt((fine_detail**2 - noise**2).clip(0)) / (coarse_detail + _NOISE_FLOOR_LEVELS)
    if len(ratios) >= _MIN_ROWS_TO_TRIM:
        ratios = ratios[1:-1]
    return float(np.quantile(ratios, 1 - _SHARP_CELL_FRACTION, method="higher"))


def find_quality_issue(metrics: QualityMetrics) -> QualityIssue | None:
    """Return the first issue that makes the measured frame unusable, or None."""
    contrast = metrics.white_level - metrics.black_level
    if metrics.highlight_level < _DARK_LEVEL:
        return "dark"
    has_glare = metrics.clipped_fraction > _GLARE_CLIPPED_FRACTION and metrics.shadow_level > _GLARE_SHADOW_LEVEL
    if has_glare or metrics.clipped_fraction > _MAX_CLIPPED_FRACTION:
        return "washed_out"
    if metrics.black_level > _FOG_BLACK_LEVEL and contrast < _FOG_CONTRAST_LEVELS:
        return "fogged"
    if contrast < _MIN_CONTRAST_LEVELS or metrics.blank_fraction > _MAX_BLANK_FRACTION:
        return "covered"
    if metrics.sharpness < MIN_SHARPNESS:
        return "blurred"
    return None


def sample_pixels(image: ImageArray) -> NDArray[np.uint8]:
    """Return the green values on a 32×32 grid, (1024,). Sensor noise changes them between any two exposures."""
    rows, columns = (np.linspace(0, length - 1, _SAMPLE_GRID_SIDE + 2).astype(int)[1:-1] for length in image.shape[:2])
    return np.asarray(image[rows[:, None], columns, 1].ravel())


def is_repeated_frame(samples: NDArray[np.uint8], previous_samples: NDArray[np.uint8]) -> bool:
    """Return whether two frames are the same exposure, as from a frozen camera.

    Both arrays are from `sample_pixels`, or both are a `QualityMetrics.overview`.
    """
    if samples.shape != previous_samples.shape:
        return False
    return int(np.count_nonzero(samples == previous_samples)) >= _REPEATED_PIXEL_FRACTION * samples.size
