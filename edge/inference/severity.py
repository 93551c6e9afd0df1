"""Disease severity: the percentage of the leaf area, or of the frame, that a disease's masks cover."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge.inference.detections import Detections, Mask
from edge.vision.boxes import get_pixel_bounds


@dataclass(frozen=True)
class AffectedArea:
    """The area that one disease covers."""

    percent: float
    """From 0 to 100."""
    of: Literal["leaf", "frame"]
    """The denominator. Only a percentage of the leaf is a severity: that of the frame depends on camera distance."""


def compute_affected_area(detections: Detections, disease: str, leaf_classes: Collection[str]) -> AffectedArea | None:
    """Return the area that `disease` covers, or None without masks. A pixel under several masks counts once."""
    if (masks := detections.box_masks) is None:
        return None

    def get_slices(index: int) -> tuple[slice, slice]:
        left, top, right, bottom = get_pixel_bounds(detections.xyxy[index])
        return slice(top, bottom), slice(left, right)

    def merge_masks(indices: Iterable[int]) -> Mask:
        union = np.zeros(detections.frame_wh[::-1], np.bool_)
        for index in indices:
            union[get_slices(index)] |= masks[index]
        return union

    lesion_indices = [index for index, label in enumerate(detections.labels) if label == disease]
    leaf_mask = merge_masks(index for index, label in enumerate(detections.labels) if label in leaf_classes)
    # A lesion on an undetected leaf has no denominator.
    on_leaf_indices = [index for index in lesion_indices if (leaf_mask[get_slices(index)] & masks[index]).any()]
    if on_leaf_indices or (not lesion_indices and leaf_mask.any()):
        lesion_mask = merge_masks(on_leaf_indices)
        leaf_pixel_count = int(np.count_nonzero(lesion_mask | leaf_mask))
        return AffectedArea(100 * int(np.count_nonzero(lesion_mask)) / leaf_pixel_count, "leaf")
    return AffectedArea(100 * int(np.count_nonzero(merge_masks(lesion_indices))) / leaf_mask.size, "frame")
