"""Splits a large frame into overlapping regions at the model's training scale, and merges their detections.

A region is the whole frame, a tile or a window. A tile fills the network's exported input at that scale. A network
that supports dynamic input shapes gets windows of about three tiles in area, so that far less of the frame lies in
overlaps and is computed twice.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.inference.detections import Detections, Mask
from edge.inference.manifest import ModelSpec
from edge.vision.boxes import compute_ious, get_pixel_bounds, intersect_boxes

Region = tuple[int, int, int, int]
"""Left, top, right and bottom in frame pixels, the last two exclusive."""
_Span = tuple[int, int]
"""A region's start and end along one axis."""

# The lengths below are in tile sides.
# Up to this size, a whole frame is within the scale augmentation of training.
_MAX_UNTILED_SIDE = 1.4
_MIN_TILE_OVERLAP = 0.25
# Windows have few borders, so their overlaps can be narrow.
_MIN_WINDOW_OVERLAP = 0.1
# A worker's memory grows with the window.
_MAX_WINDOW_SIDE = 1.75
# A box this close to a border between regions counts as truncated.
_BORDER_MARGIN = 0.015
# The whole-frame pass contributes only the boxes that are longer than this.
_MIN_WHOLE_FRAME_BOX_SIDE = 0.6

_MERGE_IOU = 0.45
_WHOLE_FRAME_INDEX = 0


def plan_regions(frame_wh: tuple[int, int], tile_hw: tuple[int, int]) -> list[Region]:
    """Return the whole frame, for objects larger than a tile, and then its tiles if it is large enough to need any."""
    whole_frame = (0, 0, *frame_wh)
    axes = list(zip(frame_wh, tile_hw[::-1], strict=True))
    if all(length <= _MAX_UNTILED_SIDE * tile_side for length, tile_side in axes):
        return [whole_frame]
    return [whole_frame, *_build_grid(*(_plan_tile_spans(length, tile_side) for length, tile_side in axes))]


def plan_windows(frame_wh: tuple[int, int], spec: ModelSpec) -> list[Region]:
    """Return the equal-sized windows that replace a frame's tiles."""
    return _build_grid(*(_plan_window_spans(length, spec) for length in frame_wh))


def compute_window_input_hw(window: Region, spec: ModelSpec) -> tuple[int, int]:
    """Return the smallest input size that holds `window` at a tile's scale."""
    left, top, right, bottom = window
    step = _compute_window_step(spec)
    height, width = (spec.size_step * math.ceil(side / step) for side in (bottom - top, right - left))
    return height, width


def _compute_window_step(spec: ModelSpec) -> float:
    """Return `spec.size_step` in frame pixels: the difference between consecutive window sizes."""
    return spec.size_step * spec.photo_side / max(spec.input_hw)


def _plan_window_spans(length: int, spec: ModelSpec) -> list[_Span]:
    step = _compute_window_step(spec)
    overlap = _MIN_WINDOW_OVERLAP * spec.photo_side
    max_side = step * math.ceil(_MAX_WINDOW_SIDE * max(spec.input_hw) / spec.size_step)
    min_count = max(1, math.ceil((length - overlap) / (max_side - overlap)))

    def compute_side(count: int) -> int:
        return min(length, int(step * math.ceil((overlap + (length - overlap) / count) / step)))

    # Sides are rounded up to a step, so one more window sometimes covers less total area.
    window_count = min(min_count, min_count + 1, key=lambda count: count * compute_side(count))
    return _distribute_spans(length, compute_side(window_count), window_count)


def _plan_tile_spans(length: int, tile_side: int) -> list[_Span]:
    if length <= (1 + _MIN_TILE_OVERLAP) * tile_side:
        return [(0, length)]
    tile_count = math.ceil((length - tile_side) / (tile_side * (1 - _MIN_TILE_OVERLAP))) + 1
    return _distribute_spans(length, tile_side, tile_count)


def _distribute_spans(length: int, side: int, count: int) -> list[_Span]:
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def _build_grid(columns: list[_Span], rows: list[_Span]) -> list[Region]:
    return [(left, top, right, bottom) for top, bottom in rows for left, right in columns]


@dataclass
class _RegionDetection:
    """One region's detection, in frame pixels."""

    label: str
    score: float
    xyxy: NDArray[np.float32]
    mask: Mask | None
    region_index: int
    is_truncated: bool
    """Whether the box touches a border of its region that is not a border of the frame."""


def merge_region_detections(
    regions: Sequence[Region], detections_by_region: Sequence[Detections], tile_side: int
) -> Detections:
    """Return one detection for each object, in frame pixels.

    `regions` starts with the whole frame. Each of `detections_by_region` is in the pixels of its own region.
    """
    region_xyxy = np.array(regions, np.float32)
    candidates = [
        candidate
        for region_index, detections in enumerate(detections_by_region)
        for candidate in _collect_candidates(region_xyxy, region_index, detections, tile_side)
    ]
    # A complete box needs no merging, so complete boxes lead their groups.
    candidates.sort(key=lambda candidate: (candidate.is_truncated, -candidate.score))
    merged = [_merge_group(group) for group in _group_by_object(candidates, region_xyxy)]
    merged.sort(key=lambda detection: -detection.score)
    whole_frame = detections_by_region[_WHOLE_FRAME_INDEX]
    masks = [detection.mask for detection in merged if detection.mask is not None]
    return Detections(
        np.array([detection.xyxy for detection in merged], np.float32).reshape(-1, 4),
        np.array([detection.score for detection in merged], np.float32),
        [detection.label for detection in merged],
        whole_frame.frame_wh,
        None if whole_frame.box_masks is None else masks,
    )


def _collect_candidates(
    region_xyxy: NDArray[np.float32], region_index: int, detections: Detections, tile_side: int
) -> list[_RegionDetection]:
    """Move one region's detections to frame pixels, and drop those that another region shows better."""
    if not len(detections):
        return []
    region = region_xyxy[region_index]
    frame = region_xyxy[_WHOLE_FRAME_INDEX]
    margin = _BORDER_MARGIN * tile_side
    xyxy = detections.xyxy + np.tile(region[:2], 2)
    truncated_sides = (np.abs(xyxy - region) < margin) & (region != frame)
    if region_index == _WHOLE_FRAME_INDEX:
        is_kept = (xyxy[:, 2:] - xyxy[:, :2]).max(1) > _MIN_WHOLE_FRAME_BOX_SIDE * tile_side
    else:
        # A truncated box is dropped if another region contains all of it and some of what lies beyond the border.
        expanded = xyxy + np.where(truncated_sides, 2 * margin, 0) * np.array([-1, -1, 1, 1])
        insets = np.where(region_xyxy[1:] != frame, margin * np.array([1, 1, -1, -1]), 0)
        interiors = np.delete(region_xyxy[1:] + insets, region_index - 1, 0)
        is_inside = ((interiors[:, :2] <= expanded[:, None, :2]) & (expanded[:, None, 2:] <= interiors[:, 2:])).all(2)
        is_kept = ~(truncated_sides.any(1) & is_inside.any(1))
    return [
        _RegionDetection(
            detections.labels[index],
            float(detections.scores[index]),
            xyxy[index],
            None if detections.box_masks is None else _fit_mask_to_box(detections.box_masks[index], xyxy[index]),
            region_index,
            bool(truncated_sides[index].any()),
        )
        for index in np.flatnonzero(is_kept).tolist()
    ]


def _fit_mask_to_box(mask: Mask, xyxy: NDArray[np.float32]) -> Mask:
    """Pad or crop `mask` by a pixel. float32 is coarser far from the origin, which can change a box's pixel bounds."""
    left, top, right, bottom = get_pixel_bounds(xyxy)
    if mask.shape == (bottom - top, right - left):
        return mask
    return np.pad(mask, ((0, 1), (0, 1)))[: bottom - top, : right - left]


def _group_by_object(
    candidates: list[_RegionDetection], region_xyxy: NDArray[np.float32]
) -> list[list[_RegionDetection]]:
    """Group the boxes of one class, from different regions, that match within the overlap of their regions."""
    xyxy = np.array([candidate.xyxy for candidate in candidates]).reshape(-1, 4)
    labels = np.array([candidate.label for candidate in candidates])
    region_indices = np.array([candidate.region_index for candidate in candidates], np.intp)
    group_ids = np.full(len(candidates), -1)
    groups: list[list[_RegionDetection]] = []
    for leader in range(len(candidates)):
        if group_ids[leader] >= 0:
            continue
        group_id = len(groups)
        group_ids[leader] = group_id
        queue = [leader]
        for index in queue:  # a breadth-first search, so that a long leaf is followed from region to region
            intersects = ((xyxy[:, :2] < xyxy[index, 2:]) & (xyxy[:, 2:] > xyxy[index, :2])).all(1)
            others = np.flatnonzero(intersects & (group_ids < 0))
            others = others[(labels[others] == labels[index]) & (region_indices[others] != region_indices[index])]
            overlaps = intersect_boxes(region_xyxy[region_indices[others]], region_xyxy[region_indices[index]])
            ious = compute_ious(intersect_boxes(overlaps, xyxy[index]), intersect_boxes(overlaps, xyxy[others]))
            matches = others[ious > _MERGE_IOU]
            group_ids[matches] = group_id
            if candidates[leader].is_truncated:
                queue += matches.tolist()
        groups.append([candidates[index] for index in np.flatnonzero(group_ids == group_id)])
    return groups


def _merge_group(group: list[_RegionDetection]) -> _RegionDetection:
    """Return the group's leader if it is complete, and otherwise the union of all parts, with the best score."""
    leader = group[0]
    parts = group if leader.is_truncated else [leader]
    part_xyxy = np.array([part.xyxy for part in parts])
    xyxy = np.concatenate([part_xyxy[:, :2].min(0), part_xyxy[:, 2:].max(0)])
    mask = leader.mask
    if mask is not None and len(parts) > 1:
        left, top, right, bottom = get_pixel_bounds(xyxy)
        mask = np.zeros((bottom - top, right - left), np.bool_)
        for part in parts:
            x1, y1, x2, y2 = get_pixel_bounds(part.xyxy)
            mask[y1 - top : y2 - top, x1 - left : x2 - left] |= np.asarray(part.mask)
    score = max(detection.score for detection in group)
    return _RegionDetection(leader.label, score, xyxy, mask, leader.region_index, is_truncated=False)
