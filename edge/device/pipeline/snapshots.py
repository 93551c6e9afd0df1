"""Renders the small annotated JPEG that is sent with an alert."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from edge.images import ImageArray, encode_jpeg, shrink_to_fit
from edge.inference.detections import Detections
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import Box, contains_point, get_pixel_bounds
from edge.vision.drawing import annotate_image
from edge.vision.snapshots import embed_detections

_SNAPSHOT_SIDE = 640
_MAX_SNAPSHOT_BYTES = 50_000
_JPEG_QUALITIES = (70, 50, 30)
# A zoomed snapshot is this many times as wide as its first detection.
_ZOOM_CONTEXT_FACTOR = 2.5


def select_alert_detections(detections: Detections, disease: str, track_boxes: Sequence[Box]) -> Detections:
    """Return the detections of `disease`, with those on the normalized `track_boxes` first.

    Those may also be unidentified, since the model does not classify a lesion in every frame.
    """
    centers_xy = (detections.xyxy[:, :2] + detections.xyxy[:, 2:]) / 2 / detections.frame_wh
    tracked_indices = []
    other_indices = []
    for index, (label, center_xy) in enumerate(zip(detections.labels, centers_xy.tolist(), strict=True)):
        if label in (disease, UNIDENTIFIED) and any(contains_point(box, center_xy) for box in track_boxes):
            tracked_indices.append(index)
        elif label == disease:
            other_indices.append(index)
    return detections.select(tracked_indices + other_indices)


def render_snapshot(image: ImageArray, detections: Detections, diseases: list[str], zoom: bool = True) -> bytes:
    """Return a JPEG of `image` with `detections` drawn and embedded, at the highest quality that fits the size limit.

    See `crop_snapshot` for `zoom`.
    """
    snapshot, visible_detections = crop_snapshot(image, detections, zoom)
    annotated = annotate_image(snapshot, visible_detections, diseases)
    for quality in _JPEG_QUALITIES:
        jpeg = embed_detections(encode_jpeg(annotated, quality), visible_detections)
        if len(jpeg) <= _MAX_SNAPSHOT_BYTES:
            break
    return jpeg


def crop_snapshot(image: ImageArray, detections: Detections, zoom: bool) -> tuple[ImageArray, Detections]:
    """Return `image` reduced to the size of a snapshot, and the detections that are visible in it, in its pixels.

    With `zoom`, a large image is first cropped around the first detection, or no lesion would be visible.
    """
    left = top = 0
    side = max(detections.frame_wh)
    if zoom and len(detections):
        x1, y1, x2, y2 = detections.xyxy[0]
        side = min(side, round(max(_SNAPSHOT_SIDE, _ZOOM_CONTEXT_FACTOR * max(x2 - x1, y2 - y1))))
        max_origin_xy = (np.array(detections.frame_wh) - side).clip(0)
        left, top = (np.array([x1 + x2 - side, y1 + y2 - side]) / 2).clip(0, max_origin_xy).astype(int)
    crop = image[top : top + side, left : left + side]
    snapshot = shrink_to_fit(crop, _SNAPSHOT_SIDE)
    scale = max(snapshot.shape) / max(crop.shape)
    return snapshot, _transform_detections(detections, (left, top), scale, (snapshot.shape[1], snapshot.shape[0]))


def _transform_detections(
    detections: Detections, origin_xy: tuple[int, int], scale: float, size_wh: tuple[int, int]
) -> Detections:
    """Map `detections` into a crop that starts at `origin_xy` and is scaled to `size_wh`. Drop those outside it."""
    xyxy = ((detections.xyxy - origin_xy * 2) * scale).astype(np.float32)
    clipped_xyxy = xyxy.clip(0, size_wh * 2).astype(np.float32)
    visible_indices = np.flatnonzero((clipped_xyxy[:, 2:] > clipped_xyxy[:, :2]).all(axis=1)).tolist()
    masks = []
    if source_masks := detections.box_masks:
        for index in visible_indices:
            left, top, right, bottom = get_pixel_bounds(clipped_xyxy[index])
            matrix = np.array([[scale, 0, xyxy[index, 0] - left], [0, scale, xyxy[index, 1] - top]], np.float32)
            mask = source_masks[index].astype(np.uint8)
            masks.append(cv2.warpAffine(mask, matrix, (right - left, bottom - top), flags=cv2.INTER_NEAREST) > 0)
    return replace(
        detections.select(visible_indices),
        xyxy=clipped_xyxy[visible_indices],
        frame_wh=size_wh,
        box_masks=masks or None,
    )
