"""A grid of images with their labels drawn, for checking by eye that the labels fit."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import cv2
import numpy as np

from calibration.thresholds import select_diseases
from edge.datasets.labels import Sample
from edge.images import ImageArray, read_reduced_photo, shrink_to_fit
from edge.inference.detections import Detections
from edge.inference.preprocessing import letterbox
from edge.vision.boxes import denormalize_boxes
from edge.vision.drawing import annotate_image

_CELL_SIDE = 320
_COLUMN_COUNT = 6
_MAX_CELL_COUNT = 4 * _COLUMN_COUNT
_LABEL_HEIGHT_PIXELS = 20
_YELLOW_BGR = (0, 255, 255)


def render_contact_sheet(samples: Sequence[Sample], class_names: list[str]) -> ImageArray:
    """Return a BGR grid of up to 24 of `samples`, taken evenly from each combination of classes."""
    samples_by_classes = defaultdict(list)
    for sample in samples:
        samples_by_classes[sample.labels.unique_class_ids].append(sample)
    cells_per_group = max(1, _MAX_CELL_COUNT // len(samples_by_classes))
    groups = [group[:: max(1, len(group) // cells_per_group)] for group in samples_by_classes.values()]
    interleaved_samples = [sample for round_samples in zip_longest(*groups) for sample in round_samples if sample]
    cells = [_render_cell(sample, class_names) for sample in interleaved_samples[:_MAX_CELL_COUNT]]
    while len(cells) % _COLUMN_COUNT:
        cells.append(np.zeros_like(cells[0]))
    return np.vstack([np.hstack(cells[start : start + _COLUMN_COUNT]) for start in range(0, len(cells), _COLUMN_COUNT)])


def _render_cell(sample: Sample, class_names: list[str]) -> ImageArray:
    image = shrink_to_fit(read_reduced_photo(sample.image_path, _CELL_SIDE), _CELL_SIDE).copy()
    labels = sample.labels
    size_wh = (image.shape[1], image.shape[0])
    if labels.has_segmentation:
        cv2.polylines(image, [(polygon * size_wh).astype(np.int32) for polygon in labels.polygons], True, _YELLOW_BGR)
    xyxy = denormalize_boxes(labels.xyxy.astype(float), size_wh)
    xyxy[:, 2:] = np.maximum(xyxy[:, 2:], xyxy[:, :2] + 1)
    if labels.is_image_level:  # the boxes coincide, so offset them to keep each class name visible
        xyxy[:, 1] = np.minimum(_LABEL_HEIGHT_PIXELS * np.arange(1, len(xyxy) + 1), size_wh[1] - 1)
    detections = replace(
        Detections.empty(size_wh),
        xyxy=xyxy,
        scores=np.ones(len(xyxy), np.float32),
        labels=[class_names[class_id] for class_id in labels.class_ids],
    )
    annotated_image = annotate_image(image, detections, select_diseases(class_names, None), show_scores=False)
    batch, _ = letterbox(annotated_image, (_CELL_SIDE, _CELL_SIDE))
    return np.asarray(batch[0])
