"""The detections of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.vision.boxes import get_pixel_bounds

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects detected in one frame, in descending order of score. Coordinates are frame pixels."""

    xyxy: NDArray[np.float32]
    """Boxes of shape (n, 4): left, top, right, bottom."""
    scores: NDArray[np.float32]
    """Scores of shape (n,), from 0 to 1."""
    labels: list[str]
    """The class name of each detection."""
    frame_wh: tuple[int, int]
    """The frame's width and height."""
    box_masks: list[Mask] | None = None
    """From a segmentation model: one mask for each detection, covering only the pixels that its box touches."""

    @classmethod
    def empty(cls, frame_wh: Sequence[int], with_masks: bool = False) -> "Detections":
        """Return no detections, for a frame of size `frame_wh`."""
        xyxy = np.zeros((0, 4), np.float32)
        return cls(xyxy, np.zeros(0, np.float32), [], (frame_wh[0], frame_wh[1]), [] if with_masks else None)

    def __len__(self) -> int:
        return len(self.labels)

    def get_scores(self, label: str) -> list[float]:
        """Return the scores of the detections of class `label`."""
        return [score for name, score in zip(self.labels, self.scores.tolist(), strict=True) if name == label]

    def select(self, indices: Sequence[int]) -> "Detections":
        """Return the detections at `indices`, in that order."""
        rows = np.array(indices, np.intp)
        masks = None if self.box_masks is None else [self.box_masks[index] for index in indices]
        labels = [self.labels[index] for index in indices]
        return Detections(self.xyxy[rows], self.scores[rows], labels, self.frame_wh, masks)

    def filter_by_label(self, label: str) -> "Detections":
        """Return the detections of class `label`."""
        return self.select([index for index, name in enumerate(self.labels) if name == label])

    def get_polygon(self, index: int) -> NDArray[np.int32]:
        """Return the contour of the largest component of one mask, as (points, 2). An empty mask has no points."""
        # Imported here, because the alert rules use this class and must not load OpenCV.
        import cv2

        mask = self._get_box_mask(index).astype(np.uint8)
        offset_xy = get_pixel_bounds(self.xyxy[index])[:2]
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_L1, offset=offset_xy)
        return np.asarray(max(contours, key=cv2.contourArea, default=[]), np.int32).reshape(-1, 2)

    def frame_mask(self, index: int) -> Mask:
        """Return one detection's mask at the size of the frame, as (height, width)."""
        box_mask = self._get_box_mask(index)
        left, top, right, bottom = get_pixel_bounds(self.xyxy[index])
        mask = np.zeros(self.frame_wh[::-1], np.bool_)
        mask[top:bottom, left:right] = box_mask
        return mask

    def records(self) -> list[dict[str, Any]]:
        """Return a dictionary for each detection: `label`, `score`, `box`, and for a mask `mask_pixels`, `outline`."""
        records: list[dict[str, Any]] = [
            {"label": label, "score": round(score, 4), "box": [round(value, 1) for value in box]}
            for label, score, box in zip(self.labels, self.scores.tolist(), self.xyxy.tolist(), strict=True)
        ]
        for index, mask in enumerate(self.box_masks or []):
            records[index] |= {"mask_pixels": int(np.count_nonzero(mask)), "outline": self.get_polygon(index).tolist()}
        return records

    def _get_box_mask(self, index: int) -> Mask:
        if self.box_masks is None:
            raise ValueError("These detections have no masks: the model outputs boxes only.")
        return self.box_masks[index]
