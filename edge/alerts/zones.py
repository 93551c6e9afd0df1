"""Assigns detections to zones, the named regions of a camera's frame."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edge.inference.detections import Detections

FULL_FRAME_ZONE = ""
"""The name of the only zone of a camera that has no monitored zone in its config."""

Point = tuple[float, float]


class Zone(Protocol):
    """What the rules need to know about a configured zone."""

    name: str
    ignore: bool

    @property
    def polygon(self) -> list[Point]:
        """The vertices in order, as (x, y) normalized to the frame."""


def list_monitored_zones(zones: Sequence[Zone]) -> list[str]:
    """Return the names of the zones that are not ignored, or `FULL_FRAME_ZONE` if there are none."""
    return [zone.name for zone in zones if not zone.ignore] or [FULL_FRAME_ZONE]


def find_zones(point_xy: Point, zones: Sequence[Zone]) -> list[str]:
    """Return the names of the monitored zones that contain the normalized `point_xy`. Ignored zones take priority."""
    return [name for name, mask in _mask_points_by_zone(np.array([point_xy]), zones).items() if mask[0]]


def compute_zone_signature(zones: Sequence[Zone]) -> str:
    """Return a string that changes when `zones` do. It is stored, so its format must not change."""
    return repr(sorted((zone.name, zone.ignore, zone.polygon) for zone in zones))


def split_by_zone(detections: Detections, zones: Sequence[Zone]) -> tuple[Detections, dict[str, Detections]]:
    """Return the detections whose center is in any monitored zone, and those in each monitored zone by its name."""
    if not zones:
        return detections, {FULL_FRAME_ZONE: detections}
    centers_xy = (detections.xyxy[:, :2] + detections.xyxy[:, 2:]) / 2 / detections.frame_wh
    masks = _mask_points_by_zone(centers_xy, zones)
    monitored = detections.select(np.flatnonzero(np.any(list(masks.values()), axis=0)).tolist())
    return monitored, {name: detections.select(np.flatnonzero(mask).tolist()) for name, mask in masks.items()}


def _mask_points_by_zone(points_xy: NDArray[np.floating], zones: Sequence[Zone]) -> dict[str, NDArray[np.bool_]]:
    """Return, for each monitored zone, the (N,) mask of the (N, 2) points that are in it and in no ignored zone."""
    is_monitored = np.ones(len(points_xy), np.bool_)
    for zone in zones:
        if zone.ignore:
            is_monitored &= ~_mask_points_in_polygon(points_xy, zone.polygon)
    masks = {
        zone.name: is_monitored & _mask_points_in_polygon(points_xy, zone.polygon) for zone in zones if not zone.ignore
    }
    return masks or {FULL_FRAME_ZONE: is_monitored}


def _mask_points_in_polygon(points_xy: NDArray[np.floating], polygon: Sequence[Point]) -> NDArray[np.bool_]:
    """Return the (N,) mask of the (N, 2) points that are inside `polygon` or on its boundary, by the even-odd rule.

    Coordinates are rounded to float32, so that a point within rounding error of the boundary counts as on it.
    """
    x, y = points_xy.astype(np.float32).T[:, :, None]
    vertices = np.array(polygon, np.float32)
    end_x, end_y = vertices.T
    start_x, start_y = np.roll(vertices, 1, axis=0).T
    # The arrays below are (points, edges).
    cross = (y - start_y).astype(float) * (end_x - start_x) - (x - start_x).astype(float) * (end_y - start_y)
    is_within_x = (np.minimum(start_x, end_x) <= x) & (x <= np.maximum(start_x, end_x))
    is_within_y = (np.minimum(start_y, end_y) <= y) & (y <= np.maximum(start_y, end_y))
    is_on_edge = (cross == 0) & is_within_x & is_within_y
    crosses_ray = ((start_y <= y) != (end_y <= y)) & ((cross > 0) == (end_y > start_y))
    return np.asarray(is_on_edge.any(axis=1) | (crosses_ray.sum(axis=1) % 2 == 1))
