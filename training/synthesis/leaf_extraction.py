"""Segments single leaves: from their boxes in labeled photos, and without labels from background frames.

A dataset has few healthy leaves, often many photos of the same one. Background frames contain thousands, with real
veins and specular highlights. Polygons are (points, 2) and boxes are xyxy, both in pixels.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray, shrink_to_fit
from training.synthesis.inpainting import Mask, inpaint_lesions, inpaint_pale_spots

_CROP_MARGIN_FRACTION = 0.15
_MIN_LEAF_SIDE_PX = 16

# GrabCut is slow, so it runs on a square copy with this side.
_GRABCUT_SIDE = 48
# A segment that spans less than this fraction of its box has missed part of the leaf, and of its lesions.
_MIN_BOX_SPAN_FRACTION = 0.68
# In a box that is scaled to the unit square, a leaf is round or diagonal: two half axes and an angle in degrees.
_ELLIPSE_PRIORS = ((0.44, 0.40, 0), (0.58, 0.30, 45), (0.58, 0.30, -45))
# The scales of that ellipse that initialize GrabCut's probable and definite foreground.
_PROBABLE_FOREGROUND_SCALE = 0.95
_DEFINITE_FOREGROUND_SCALE = 0.45
# `cv2.ellipse2Poly` works in integers.
_ELLIPSE_RESOLUTION = 1000

_MSER_IMAGE_SIDE = 320
_MIN_LEAF_LENGTH_PX = 70
_MAX_ASPECT_RATIO = 3.2
# The fraction of its convex hull that a region fills.
_MIN_SOLIDITY = 0.88
# The fraction of its rotated bounding box that the hull fills. An ellipse fills 0.79.
_EXTENT_RANGE = (0.64, 0.8)
# Some cameras have a purple cast, so a leaf may be slightly more blue than green.
_MIN_GREEN_TO_BLUE_RATIO = 0.9


@dataclass(frozen=True)
class LeafCrop:
    """One leaf, cropped from its photo with a margin."""

    class_id: int
    window: tuple[slice, slice]
    """The rows and columns of `pixels` in the photo."""
    pixels: ImageArray
    xyxy: NDArray[np.float32]
    """The leaf's box in `pixels`."""
    polygon: NDArray[np.float32] | None
    """The leaf's convex hull in `pixels`, or None if segmentation failed."""
    inpainted: ImageArray | None
    """`pixels` without lesions, or None if inpainting failed or was not run."""


def rasterize_polygon(polygon: NDArray[np.float32], size_hw: tuple[int, ...]) -> Mask:
    """Return a mask of shape `size_hw` that is 1 inside `polygon`."""
    mask = np.zeros(size_hw, np.uint8)
    cv2.fillPoly(mask, [polygon.astype(np.int32)], [1])
    return mask


def extract_leaf_by_box(photo: ImageArray, class_id: int, xyxy: NDArray[np.float32]) -> LeafCrop | None:
    """Crop, segment and inpaint the leaf in `xyxy`. Return None if the box is too small."""
    if (xyxy[2:] - xyxy[:2]).min() < _MIN_LEAF_SIDE_PX:
        return None
    leaf = _crop_with_margin(photo, class_id, xyxy)
    polygon = _segment_leaf(leaf.pixels, leaf.xyxy)
    inpainted = inpaint_pale_spots(leaf.pixels, leaf.xyxy)
    if inpainted is None and polygon is not None:
        inpainted = inpaint_lesions(leaf.pixels, rasterize_polygon(polygon, leaf.pixels.shape[:2]))
    return replace(leaf, polygon=polygon, inpainted=inpainted)


def extract_leaf_by_polygon(photo: ImageArray, class_id: int, polygon: NDArray[np.float32]) -> LeafCrop:
    """Crop the leaf in `polygon`, without inpainting it."""
    leaf = _crop_with_margin(photo, class_id, np.concatenate([polygon.min(0), polygon.max(0)]))
    return replace(leaf, polygon=polygon - polygon.min(0) + leaf.xyxy[:2])


def find_leaf_polygons(frame: ImageArray) -> list[NDArray[np.float32]]:
    """Return the convex hulls of the green, leaf-shaped MSER regions of `frame` that do not touch its border."""
    thumbnail = cv2.medianBlur(shrink_to_fit(frame, _MSER_IMAGE_SIDE), 3)
    if min(thumbnail.shape[:2]) < 3:  # MSER's minimum image size
        return []
    scale = frame.shape[1] / thumbnail.shape[1]
    min_length = _MIN_LEAF_LENGTH_PX / scale
    mser = cv2.MSER.create(
        delta=2, min_area=round(min_length**2 / 5), max_area=thumbnail[..., 0].size // 6, max_variation=0.5
    )
    mser.setPass2Only(True)  # only regions brighter than their surroundings; darker ones are gaps between leaves
    is_assigned = np.zeros(thumbnail.shape[:2], np.bool_)
    polygons = []
    for region in sorted(mser.detectRegions(thumbnail[..., 1].copy())[0], key=len, reverse=True):
        columns, rows = np.transpose(region)
        hull = cv2.convexHull(np.asarray(region)).reshape(-1, 2)
        touches_border = hull.min() == 0 or (hull.max(0) + 1 == thumbnail.shape[1::-1]).any()
        if touches_border or is_assigned[rows, columns].any():
            continue
        blue, green, red = thumbnail[rows, columns].mean(0)
        if green > max(red, _MIN_GREEN_TO_BLUE_RATIO * blue) and _is_leaf_shaped(hull, len(region), min_length):
            is_assigned[rows, columns] = True
            polygons.append(((hull + 0.5) * scale).astype(np.float32))
    return polygons


def _is_leaf_shaped(hull: NDArray, pixel_count: int, min_length: float) -> bool:
    width, length = sorted(cv2.minAreaRect(hull)[1])
    hull_area = cv2.contourArea(hull)
    # The hull runs through the centers of its boundary pixels.
    hull_pixel_count = hull_area + cv2.arcLength(hull, True) / 2
    return (
        min_length <= length <= _MAX_ASPECT_RATIO * width
        and pixel_count > _MIN_SOLIDITY * hull_pixel_count
        and _EXTENT_RANGE[0] < hull_area / (width * length) < _EXTENT_RANGE[1]
    )


def _crop_with_margin(photo: ImageArray, class_id: int, xyxy: NDArray[np.float32]) -> LeafCrop:
    margin_xy = _CROP_MARGIN_FRACTION * (xyxy[2:] - xyxy[:2])
    left, top = (xyxy[:2] - margin_xy).clip(0).astype(int)
    right, bottom = (xyxy[2:] + margin_xy).astype(int)
    window = (slice(top, bottom), slice(left, right))
    crop_xyxy = (xyxy - (left, top, left, top)).astype(np.float32)
    return LeafCrop(class_id, window, photo[window].copy(), crop_xyxy, polygon=None, inpainted=None)


def _segment_leaf(image: ImageArray, xyxy: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """Run GrabCut from the best-fitting ellipse, and return the convex hull, which includes lesions at the edge."""
    scale_xy = np.divide(_GRABCUT_SIDE, image.shape[1::-1])
    thumbnail = cv2.medianBlur(cv2.resize(image, (_GRABCUT_SIDE,) * 2, interpolation=cv2.INTER_AREA), 3)
    x1, y1, x2, y2 = (xyxy * np.tile(scale_xy, 2)).round().astype(int).tolist()

    def rasterize_ellipse(prior: tuple[float, float, int], scale: float) -> NDArray[np.bool_]:
        half_length, half_width, angle = prior
        half_axes = (int(_ELLIPSE_RESOLUTION * half_length * scale), int(_ELLIPSE_RESOLUTION * half_width * scale))
        points = cv2.ellipse2Poly((0, 0), half_axes, angle, 0, 360, 15)
        polygon = (np.array(points) / _ELLIPSE_RESOLUTION + 0.5) * (x2 - x1, y2 - y1) + (x1, y1)
        return rasterize_polygon(polygon, thumbnail.shape[:2]) > 0

    def compute_contrast(prior: tuple[float, float, int]) -> float:
        is_inside = rasterize_ellipse(prior, 1)
        return float(np.linalg.norm(thumbnail[is_inside].mean(0) - thumbnail[~is_inside].mean(0)))

    best_prior = max(_ELLIPSE_PRIORS, key=compute_contrast)
    grabcut_mask = np.full(thumbnail.shape[:2], cv2.GC_BGD, np.uint8)
    grabcut_mask[y1:y2, x1:x2] = cv2.GC_PR_BGD
    grabcut_mask[rasterize_ellipse(best_prior, _PROBABLE_FOREGROUND_SCALE)] = cv2.GC_PR_FGD
    grabcut_mask[rasterize_ellipse(best_prior, _DEFINITE_FOREGROUND_SCALE)] = cv2.GC_FGD
    cv2.setRNGSeed(0)
    cv2.grabCut(thumbnail, grabcut_mask, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    foreground = np.isin(grabcut_mask, (cv2.GC_FGD, cv2.GC_PR_FGD)).astype(np.uint8)
    leaf_mask = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    contour = max(cv2.findContours(leaf_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    if (np.divide(cv2.boundingRect(contour)[2:], (x2 - x1, y2 - y1)) < _MIN_BOX_SPAN_FRACTION).any():
        return None
    return np.asarray((cv2.convexHull(contour).reshape(-1, 2) + 0.5) / scale_xy, np.float32)
