"""Decodes a network's raw outputs into detections. Only the cells that pass the threshold are decoded."""

import copy
import math
from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.inference.detections import Detections, Mask
from edge.inference.manifest import ModelSpec
from edge.inference.preprocessing import LetterboxTransform
from edge.inference.runtimes.base import Outputs
from edge.utils.concurrency import limit_blas_threads
from edge.vision.boxes import convert_xywh_to_xyxy, convert_xyxy_to_xywh, get_pixel_bounds

MAX_DETECTIONS = 300
_MAX_NMS_CANDIDATES = 5000
# NMS is quadratic in its candidates, and the best few hundred usually yield `MAX_DETECTIONS` already.
_NMS_CANDIDATE_LIMITS = (700, 1800, _MAX_NMS_CANDIDATES)

# As fractions of a class activation map's peak: where a region ends, and the least peak of a further region.
_CAM_REGION_THRESHOLD = 0.45
_CAM_MIN_PEAK = 0.6
_CAM_UPSAMPLING = 4

Floats = NDArray[np.float32]
Candidates = list[NDArray]
"""Parallel arrays: boxes in input pixels, scores, class ids and, from a segmentation model, mask coefficients."""


class Decoder:
    """Applies thresholds, box decoding, NMS and mask decoding.

    `thresholds` maps every class name to its lowest score, in the order of the network's channels.
    """

    def __init__(self, spec: ModelSpec, thresholds: Mapping[str, float]) -> None:
        self.spec = spec
        self._class_names = list(thresholds)
        probabilities = np.clip(list(thresholds.values()), 1e-12, 1 - 1e-12)
        self._logit_thresholds = np.log(probabilities / (1 - probabilities)).astype(np.float32)
        self._min_logit = self._logit_thresholds.min()
        self._max_detections = MAX_DETECTIONS

    def copy_for_input(self, input_hw: tuple[int, int]) -> "Decoder":
        """Return a decoder for the same network at another input size. The detection limit grows with the area."""
        decoder = copy.copy(self)
        decoder.spec = self.spec.model_copy(update={"input_hw": input_hw})
        decoder._max_detections *= math.ceil(math.prod(input_hw) / math.prod(self.spec.input_hw))
        return decoder

    def __call__(self, outputs: Outputs, transform: LetterboxTransform) -> Detections:
        """Decode the outputs for one frame, into frame pixels."""
        has_masks = self.spec.task == "segment"
        if not (groups := self._decode_candidates(outputs, transform)):
            return Detections.empty(transform.frame_wh, has_masks)
        input_xyxy, scores, class_ids, *coefficients = (np.concatenate(parts) for parts in zip(*groups, strict=True))
        for limit in _NMS_CANDIDATE_LIMITS:
            kept = apply_nms(input_xyxy, scores, class_ids, self.spec.nms_iou, limit)
            xyxy = transform.to_frame(input_xyxy[kept])
            # A box that lies entirely in the padding has been clipped to zero area.
            visible = np.flatnonzero((xyxy[:, 2:] > xyxy[:, :2]).all(axis=1))[: self._max_detections]
            if len(visible) == self._max_detections or len(scores) <= limit:
                break
        kept = kept[visible]
        xyxy = xyxy[visible]
        masks = None
        if has_masks:
            prototypes = self._get_prototypes(outputs)
            stride = self.spec.input_hw[0] / len(prototypes)
            masks = decode_masks(prototypes, stride, coefficients[0][kept], xyxy, transform)
        labels = [self._class_names[class_id] for class_id in class_ids[kept].tolist()]
        return Detections(xyxy, scores[kept], labels, transform.frame_wh, masks)

    def _decode_candidates(self, outputs: Outputs, transform: LetterboxTransform) -> list[Candidates]:
        """Return the candidates for NMS, in any number of groups. A subclass overrides this for another layout."""
        if self.spec.task == "classify":
            return self._decode_cams(outputs, transform)
        return [level for stride in self.spec.strides if (level := self._decode_level(outputs, stride))]

    def _get_prototypes(self, outputs: Outputs) -> Floats:
        """Return the mask prototypes as (height, width, k). A subclass overrides this for another layout."""
        prototypes: Floats = outputs["prototypes"][0]
        return prototypes

    def _decode_level(self, outputs: Outputs, stride: int) -> Candidates:
        """Decode one feature level. Return an empty list if no cell passes the lowest threshold."""
        grid = outputs[f"scores_{stride}"][0]
        passing = np.flatnonzero(grid >= self._min_logit)
        if not len(passing):
            return []
        rows, columns = np.divmod(np.unique(passing // grid.shape[2]), grid.shape[1])
        # A cell counts only for its top class, so a leaf that looks healthy is not reported as its second class.
        class_ids = grid[rows, columns].argmax(axis=1)
        logits = grid[rows, columns, class_ids]
        is_confident = logits >= self._logit_thresholds[class_ids]
        rows = rows[is_confident]
        columns = columns[is_confident]
        distances = decode_dfl(outputs[f"boxes_{stride}"][0, rows, columns], self.spec.box_bins)
        centres = np.stack([columns, rows], axis=1).astype(np.float32) + 0.5
        xyxy = np.concatenate([centres - distances[:, :2], centres + distances[:, 2:]], axis=1) * stride
        candidates = [xyxy, _apply_sigmoid(logits[is_confident]), class_ids[is_confident]]
        if self.spec.task == "segment":
            candidates.append(outputs[f"coefficients_{stride}"][0, rows, columns])
        return candidates

    def _decode_cams(self, outputs: Outputs, transform: LetterboxTransform) -> list[Candidates]:
        """Decode the activation map of each class that passes its threshold. Its best box gets the class's score."""
        (stride,) = self.spec.strides
        cams = outputs[f"scores_{stride}"][0]
        logits = cams.mean((0, 1))
        left, top = np.floor_divide(transform.offset_xy, stride)
        right, bottom = np.ceil(np.add(transform.offset_xy, transform.resized_wh) / stride).astype(int)
        groups = []
        for class_id in np.flatnonzero(logits >= self._logit_thresholds):
            cell_xyxy, peaks = extract_cam_boxes(cams[top:bottom, left:right, class_id])
            scores = _apply_sigmoid(logits[class_id]) * peaks
            is_confident = (peaks == peaks.max()) | (scores >= _apply_sigmoid(self._logit_thresholds[class_id]))
            xyxy = (cell_xyxy[is_confident] + np.array([left, top] * 2, np.float32)) * stride
            groups.append([xyxy, scores[is_confident], np.full(len(xyxy), class_id)])
        return groups


def decode_dfl(box_outputs: Floats, bin_count: int) -> Floats:
    """Convert DFL logits (n, 4 · bin_count) to distances (n, 4) in cells, to the left, top, right and bottom sides."""
    if bin_count == 1:
        return box_outputs
    logits = box_outputs.reshape(-1, 4, bin_count)
    weights = np.exp(logits - logits.max(axis=2, keepdims=True))
    return np.asarray(weights @ np.arange(bin_count, dtype=np.float32) / weights.sum(axis=2), np.float32)


def apply_nms(
    xyxy: Floats,
    scores: Floats,
    class_ids: NDArray[np.intp],
    iou_threshold: float,
    max_candidates: int = _MAX_NMS_CANDIDATES,
) -> NDArray[np.intp]:
    """Apply per-class non-maximum suppression to the best `max_candidates` boxes. Return kept indices, best first."""
    if not len(scores):
        return np.zeros(0, np.intp)
    xywh = convert_xyxy_to_xywh(xyxy).astype(np.float64)
    # Offsetting each class into its own region lets one pass serve all classes.
    xywh[:, 0] += class_ids * float(np.ptp(xyxy) + 1)
    kept = cv2.dnn.NMSBoxes(xywh, scores, 0.0, iou_threshold, top_k=max_candidates)  # type: ignore[arg-type]
    return np.asarray(kept, np.intp)


@limit_blas_threads()
def decode_masks(
    prototypes: Floats, stride: float, coefficients: Floats, xyxy: Floats, transform: LetterboxTransform
) -> list[Mask]:
    """Compute each mask in frame pixels, only inside its box. `prototypes` is (h, w, k) and `coefficients` (n, k)."""
    bounds = np.array([get_pixel_bounds(box) for box in xyxy], np.intp).reshape(-1, 4)
    sizes_wh = bounds[:, 2:] - bounds[:, :2]
    cells_per_pixel = np.divide(transform.scale_xy, stride)
    scale_x, scale_y = cells_per_pixel
    # The centres of each box's first and last pixels, in prototype cells.
    first_xy = (bounds[:, :2] + 0.5) * cells_per_pixel + np.divide(transform.offset_xy, stride) - 0.5
    last_xy = first_xy + (sizes_wh - 1) * cells_per_pixel
    cell_bounds = np.hstack([first_xy.clip(0).astype(int), last_xy.clip(0).astype(int) + 2])
    masks = []
    for index, (x1, y1, x2, y2) in enumerate(cell_bounds.tolist()):
        pixel_to_cell = np.array([[scale_x, 0, first_xy[index, 0] - x1], [0, scale_y, first_xy[index, 1] - y1]])
        logits = cv2.warpAffine(
            prototypes[y1:y2, x1:x2] @ coefficients[index],
            pixel_to_cell,
            sizes_wh[index].tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        masks.append(np.asarray(logits > 0))
    return masks


def extract_cam_boxes(cam: Floats) -> tuple[Floats, Floats]:
    """Find the regions of one class activation map of shape (height, width).

    Return their boxes (n, 4) in cells, and their peaks (n,) relative to the highest.
    """
    upsampled = cv2.resize(cam, None, fx=_CAM_UPSAMPLING, fy=_CAM_UPSAMPLING)
    baseline = min(float(np.median(upsampled)), 0.0) if upsampled.max() <= 0 else 0.0
    heatmap = (upsampled - baseline) / max(float(upsampled.max()) - baseline, 1e-6)
    if heatmap.max() < _CAM_MIN_PEAK:  # a flat map localizes nothing
        return np.array([[0, 0, *cam.shape[::-1]]], np.float32), np.ones(1, np.float32)
    kernel = np.ones((_CAM_UPSAMPLING + 1,) * 2, np.uint8)
    foreground = cv2.morphologyEx((heatmap > _CAM_REGION_THRESHOLD).astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    component_count, component_ids, stats, _ = cv2.connectedComponentsWithStats(foreground)
    peaks = np.array([heatmap[component_ids == index].max() for index in range(1, component_count)], np.float32)
    is_kept = peaks >= _CAM_MIN_PEAK
    xywh = (stats[1:, :4][is_kept] / _CAM_UPSAMPLING).astype(np.float32)
    return convert_xywh_to_xyxy(xywh), peaks[is_kept]


def _apply_sigmoid(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-logits)), np.float32)
