"""Geometry of axis-aligned boxes, each given as xyxy: left, top, right, bottom. This module does not load OpenCV.

The functions of single boxes use plain Python arithmetic, which for four numbers is much faster than NumPy.
The functions of arrays take the shape (..., 4) and broadcast: pass `a[:, None]` and `b[None]` for a pairwise matrix.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Box = tuple[float, float, float, float]
"""Left, top, right, bottom."""
BoxLike = Sequence[float] | NDArray[Any]
"""One box, as a tuple, a list or an array of shape (4,)."""
_FloatT = TypeVar("_FloatT", bound=np.floating[Any])

# The lower bound of a denominator, so that empty boxes have an overlap of 0.
_MIN_AREA = 1e-9


def compute_area(box: BoxLike) -> float:
    """Return the width of `box` times its height."""
    return (box[2] - box[0]) * (box[3] - box[1])


def compute_intersection_area(box_a: BoxLike, box_b: BoxLike) -> float:
    """Return the area that two boxes share, which is 0 if they are disjoint."""
    if box_a[0] >= box_b[2] or box_b[0] >= box_a[2] or box_a[1] >= box_b[3] or box_b[1] >= box_a[3]:
        return 0.0
    width: float = min(box_a[2], box_b[2]) - max(box_a[0], box_b[0])
    height: float = min(box_a[3], box_b[3]) - max(box_a[1], box_b[1])
    return width * height


def compute_iou(box_a: BoxLike, box_b: BoxLike) -> float:
    """Return the intersection over union of two boxes, from 0 to 1."""
    intersection = compute_intersection_area(box_a, box_b)
    return intersection / (compute_area(box_a) + compute_area(box_b) - intersection) if intersection else 0.0


def compute_ios(box_a: BoxLike, box_b: BoxLike) -> float:
    """Return the intersection of two boxes over the smaller one's area, from 0 to 1."""
    intersection = compute_intersection_area(box_a, box_b)
    return intersection / min(compute_area(box_a), compute_area(box_b)) if intersection else 0.0


def contains_point(box: BoxLike, point_xy: Sequence[float]) -> bool:
    """Return whether `point_xy` lies inside `box` or on its edge."""
    return box[0] <= point_xy[0] <= box[2] and box[1] <= point_xy[1] <= box[3]


def get_pixel_bounds(box: BoxLike) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the whole pixels that `box` touches. The last two are exclusive."""
    return int(box[0]), int(box[1]), math.ceil(box[2]), math.ceil(box[3])


def compute_areas(xyxy: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return the area of each box, with the shape (...). A negative width or height counts as 0."""
    return np.asarray((xyxy[..., 2:] - xyxy[..., :2]).clip(0).prod(-1))


def intersect_boxes(xyxy_a: NDArray[_FloatT], xyxy_b: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return the intersection of each pair of boxes, (..., 4). That of disjoint boxes has a negative side."""
    top_left = np.maximum(xyxy_a[..., :2], xyxy_b[..., :2])
    bottom_right = np.minimum(xyxy_a[..., 2:], xyxy_b[..., 2:])
    return np.concatenate([top_left, bottom_right], axis=-1)


def compute_ious(xyxy_a: NDArray[_FloatT], xyxy_b: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return the intersection over union of each pair of boxes, with the shape (...). Two empty boxes give 0."""
    intersections = compute_areas(intersect_boxes(xyxy_a, xyxy_b))
    unions = compute_areas(xyxy_a) + compute_areas(xyxy_b) - intersections
    return np.asarray(intersections / unions.clip(_MIN_AREA))


def compute_ioas(xyxy_a: NDArray[_FloatT], xyxy_b: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return the fraction of each box of `xyxy_a` that lies inside that of `xyxy_b`, with the shape (...)."""
    intersections = compute_areas(intersect_boxes(xyxy_a, xyxy_b))
    return np.asarray(intersections / compute_areas(xyxy_a).clip(_MIN_AREA))


def convert_xyxy_to_xywh(xyxy: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return boxes in COCO's layout: left, top, width, height."""
    return np.concatenate([xyxy[..., :2], xyxy[..., 2:] - xyxy[..., :2]], axis=-1)


def convert_xywh_to_xyxy(xywh: NDArray[_FloatT]) -> NDArray[_FloatT]:
    """Return the corners of boxes that are in COCO's layout: left, top, width, height."""
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def normalize_boxes(xyxy: NDArray[_FloatT], size_wh: Sequence[float]) -> NDArray[_FloatT]:
    """Convert boxes from pixels to fractions of an image of `size_wh`. The dtype is kept."""
    return np.asarray(xyxy / np.array([*size_wh, *size_wh], xyxy.dtype))


def denormalize_boxes(xyxy: NDArray[_FloatT], size_wh: Sequence[float]) -> NDArray[_FloatT]:
    """Convert boxes from fractions of an image of `size_wh` to pixels. The dtype is kept."""
    return np.asarray(xyxy * np.array([*size_wh, *size_wh], xyxy.dtype))
