"""Removes lesions from a leaf by inpainting.

A leaf and its inpainted copy differ only in the disease: not in focus, framing or camera. Images are BGR. Color
thresholds are in OpenCV's 8-bit Lab space: lightness, green to red, and blue to yellow, each from 0 to 255.
"""

import random

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray

Mask = NDArray[np.uint8]
"""(height, width), with 1 inside the region and 0 outside."""

# Lesions of any type.
_MAX_INPAINTED_FRACTION = 0.6
_NEUTRAL_CHROMA = 128
# Tissue is discolored if it has less than this fraction of the greenness at the given percentile of the leaf.
_MIN_GREENNESS_FRACTION = 0.68
_HEALTHY_GREENNESS_PERCENTILE = 70
# Differences in lightness from the local median, as fractions of it.
_DARK_CONTRAST = -0.25
_FLECK_CONTRAST = 0.13
_PALE_CONTRAST = 0.18
# Added to lightness before dividing by it, so that deep shade does not amplify noise.
_GREENNESS_OFFSET = 40
_CONTRAST_OFFSET = 30
# The weights of specular highlights and of distant tissue in the color that fills a lesion.
_SPECULAR_WEIGHT = 0.2
_DISTANT_TISSUE_WEIGHT = 0.02
_MAX_TEXTURE_AMPLITUDE = 6
_TEXTURE_SHIFT_YX = (7, 5)

# Small pale spots. A feature that is longer than this fraction of the leaf is a vein or a specular highlight.
_MAX_SPOT_LENGTH_FRACTION = 0.13
_LINE_DIRECTION_COUNT = 8
# A spot's top-hat response exceeds both weak thresholds, or one strong threshold.
_WEAK_REDNESS_THRESHOLD = 3
_WEAK_LIGHTNESS_THRESHOLD = 4
_STRONG_REDNESS_THRESHOLD = 6
_STRONG_LIGHTNESS_THRESHOLD = 22
_PALE_SPOT_THRESHOLD = 12
_DARK_SPOT_THRESHOLD = 35
_MAX_GREEN_CHROMA = 127
# Fractions of the leaf's center. If more of either remains after inpainting, the leaf has other lesions too.
_MAX_REDDISH_FRACTION = 0.02
_MAX_DARK_FRACTION = 0.012


def inpaint_lesions(image: ImageArray, leaf_mask: Mask) -> ImageArray | None:
    """Fill the lesions inside `leaf_mask` from the surrounding tissue. Return None if too little tissue is healthy."""
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2LAB)
    leaf_side = float(np.sqrt(leaf_mask.sum()))
    median_lab = cv2.medianBlur(lab, min(2 * int(leaf_side / 8) + 3, 255)).astype(np.float32)
    is_lesion, is_specular = _segment_lesions_and_highlights(lab.astype(np.float32), median_lab, leaf_mask)
    inpainting_mask = _build_inpainting_mask(is_lesion, leaf_mask, leaf_side)
    if (inpainting_mask * leaf_mask).sum() > _MAX_INPAINTED_FRACTION * leaf_mask.sum():
        return None
    healthy_mask = (leaf_mask * (1 - inpainting_mask)).astype(np.float32)
    tissue_weights = healthy_mask * np.where(is_specular, np.float32(_SPECULAR_WEIGHT), np.float32(1))
    fill_lab = _estimate_healthy_tissue(lab, tissue_weights, leaf_side)
    fill_lab[leaf_mask == 0] = median_lab[leaf_mask == 0]
    fill = cv2.cvtColor(fill_lab.clip(0, 255).astype(np.uint8), cv2.COLOR_LAB2BGR)
    alpha = (1.4 * _blur_gaussian(inpainting_mask.astype(np.float32), 0.8)).clip(0, 1)
    return np.asarray(cv2.blendLinear(fill, image, alpha, 1 - alpha), np.uint8)


def inpaint_one_side(image: ImageArray, inpainted: ImageArray) -> ImageArray:
    """Return `image` with a quarter to a half of its lesions replaced from `inpainted`, starting at a random side."""
    axis = random.randrange(2)
    direction = random.choice((1, -1))

    def get_oriented_view(array: NDArray) -> NDArray:
        return np.moveaxis(array, axis, 0)[::direction]

    cumulative_difference = get_oriented_view(cv2.absdiff(image, inpainted)[..., 1]).sum(1).cumsum()
    line_count = np.searchsorted(cumulative_difference, random.uniform(0.25, 0.5) * cumulative_difference[-1])
    result = image.copy()
    get_oriented_view(result)[:line_count] = get_oriented_view(inpainted)[:line_count]
    return result


def inpaint_pale_spots(image: ImageArray, leaf_xyxy: NDArray[np.float32]) -> ImageArray | None:
    """Inpaint only small pale spots, so that veins and specular highlights stay sharp.

    Return None if the leaf in `leaf_xyxy`, in pixels, has no pale spots or has other lesions too.
    """
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2LAB)
    leaf_side = np.sqrt(np.prod(leaf_xyxy[2:] - leaf_xyxy[:2]))
    spot_length = 2 * int(leaf_side * _MAX_SPOT_LENGTH_FRACTION / 2) + 3
    lightness_response = _apply_top_hat(lab[..., 0], spot_length)
    redness_response = _apply_top_hat(lab[..., 1], spot_length)
    is_spot = (
        ((redness_response > _WEAK_REDNESS_THRESHOLD) & (lightness_response > _WEAK_LIGHTNESS_THRESHOLD))
        | (redness_response > _STRONG_REDNESS_THRESHOLD)
        | (lightness_response > _STRONG_LIGHTNESS_THRESHOLD + lab[..., 0] // 8)  # bright tissue varies more
    )
    inpainting_mask = cv2.dilate(is_spot.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    inpainted = np.asarray(cv2.inpaint(image, inpainting_mask, 2, cv2.INPAINT_NS), np.uint8)

    center = _get_center_window(leaf_xyxy)
    is_pale = lightness_response[center][is_spot[center]] > _PALE_SPOT_THRESHOLD
    is_mostly_pale = np.count_nonzero(is_pale) > is_pale.size / 2
    return inpainted if is_mostly_pale and _is_lesion_free(inpainted, center, spot_length) else None


def _segment_lesions_and_highlights(
    lab: NDArray[np.float32], median_lab: NDArray[np.float32], leaf_mask: Mask
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the masks of lesions and of specular highlights.

    Highlights and veins must not be inpainted, or they would appear only on diseased leaves.
    """
    lightness, redness, yellowness = np.moveaxis(lab, 2, 0)
    median_lightness, median_redness, median_yellowness = np.moveaxis(median_lab, 2, 0)
    greenness = (_NEUTRAL_CHROMA - redness) / (lightness + _GREENNESS_OFFSET)
    contrast = (lightness - median_lightness) / (median_lightness + _CONTRAST_OFFSET)
    healthy_greenness = np.percentile(greenness[leaf_mask > 0], _HEALTHY_GREENNESS_PERCENTILE)
    is_discolored = greenness < _MIN_GREENNESS_FRACTION * healthy_greenness
    is_dark = contrast < _DARK_CONTRAST
    # A highlight reflects the sky, so it is bluer than the leaf. A pale lesion is yellower or pinker.
    is_pale = (contrast > _PALE_CONTRAST) & (redness > median_redness + 1)
    is_specular = (contrast > 0) & (yellowness < median_yellowness - 1) & (redness < _NEUTRAL_CHROMA - 1)
    # A bright fleck of any color is a lesion. Highlights and veins are longer.
    leaf_area = leaf_mask.sum()
    is_fleck = _select_small_components(
        contrast > _FLECK_CONTRAST, max_area=leaf_area / 300, max_length=leaf_area**0.5 / 9
    )
    return ((is_discolored | is_dark | is_pale) & ~is_specular) | is_fleck, is_specular


def _build_inpainting_mask(is_lesion: NDArray[np.bool_], leaf_mask: Mask, leaf_side: float) -> Mask:
    """Return the dilated lesions in `leaf_mask`, and small ones just outside it, since it often omits a spotted tip."""
    margin_px = leaf_side / 7
    is_small_lesion = _select_small_components(is_lesion, max_area=margin_px**2)
    inside = _dilate_mask(is_lesion, 1) * leaf_mask
    in_margin = _dilate_mask(is_small_lesion, 1) * _dilate_mask(leaf_mask, int(margin_px))
    return np.asarray(np.maximum(inside, in_margin), np.uint8)


def _estimate_healthy_tissue(lab: NDArray, weights: NDArray[np.float32], leaf_side: float) -> NDArray[np.float32]:
    """Return the Lab color of healthy tissue at each pixel, by normalized convolution with the pixel `weights`."""

    def smooth_values(values: NDArray[np.float32]) -> NDArray[np.float32]:
        # Nearby tissue dominates where there is any. Distant tissue fills the center of large lesions.
        return np.asarray(_blur_gaussian(values, leaf_side / 60) + _DISTANT_TISSUE_WEIGHT * _blur_coarsely(values))

    fill: NDArray[np.float32] = smooth_values(lab * weights[..., None]) / (smooth_values(weights)[..., None] + 1e-12)
    # Copy texture from healthy tissue, or a model would learn that smooth means healthy.
    lightness = lab[..., 0].astype(np.float32)
    smooth_lightness = _blur_gaussian(lightness * weights, 2) / (_blur_gaussian(weights, 2) + 1e-6)
    texture = (lightness - smooth_lightness).clip(-_MAX_TEXTURE_AMPLITUDE, _MAX_TEXTURE_AMPLITUDE) * weights
    fill[..., 0] += np.roll(texture, _TEXTURE_SHIFT_YX, (0, 1))
    return fill


def _get_center_window(xyxy: NDArray[np.float32]) -> tuple[slice, slice]:
    """Return the rows and columns of the central half of a leaf's box, which is certain to be leaf."""
    (left, top), (right, bottom) = (np.array([[0.75, 0.25], [0.25, 0.75]]) @ xyxy.reshape(2, 2)).astype(int)
    return slice(top, bottom + 1), slice(left, right + 1)


def _is_lesion_free(image: ImageArray, window: tuple[slice, slice], spot_length: int) -> bool:
    lab = cv2.cvtColor(image, cv2.COLOR_BGR2LAB)
    is_reddish = lab[..., 1] > _MAX_GREEN_CHROMA
    is_dark = _apply_top_hat(255 - lab[..., 0], spot_length) > _DARK_SPOT_THRESHOLD
    return bool(is_reddish[window].mean() < _MAX_REDDISH_FRACTION and is_dark[window].mean() < _MAX_DARK_FRACTION)


def _apply_top_hat(values: NDArray, length: int) -> NDArray[np.uint8]:
    """Return `values` minus the maximum of its openings by lines of `length` pixels in each direction."""
    openings = []
    center = length // 2
    for angle in np.linspace(0, np.pi, _LINE_DIRECTION_COUNT, endpoint=False):
        x = round(center * np.cos(angle))
        y = round(center * np.sin(angle))
        line = cv2.line(np.zeros((length, length), np.uint8), (center - x, center - y), (center + x, center + y), [1])
        openings.append(np.minimum(values, cv2.morphologyEx(values, cv2.MORPH_OPEN, line)))
    return np.asarray(values - np.max(openings, axis=0), np.uint8)


def _select_small_components(mask: NDArray[np.bool_], max_area: float, max_length: float = np.inf) -> NDArray[np.bool_]:
    """Return the connected components of `mask` that are below both limits, in pixels."""
    _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    lengths = statistics[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1)
    is_small = (statistics[:, cv2.CC_STAT_AREA] < max_area) & (lengths < max_length)
    return np.asarray(mask & is_small[np.asarray(component_ids, np.intp)])


def _dilate_mask(mask: NDArray, radius_px: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius_px + 1,) * 2, np.uint8)), np.uint8)


def _blur_gaussian(values: NDArray[np.float32], sigma: float) -> NDArray[np.float32]:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), max(sigma, 0.5)), np.float32)


def _blur_coarsely(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Approximate a very wide Gaussian blur by blurring a 12×12 thumbnail."""
    thumbnail = cv2.resize(values, (12, 12), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.resize(_blur_gaussian(np.asarray(thumbnail), 1.5), values.shape[1::-1]), np.float32)
