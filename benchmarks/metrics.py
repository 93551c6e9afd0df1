"""Measurements that several benchmarks share: disease mAP50, leaf matching, throughput and CPU time."""

import time
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from calibration.evaluation.evaluator import MATCH_IOU
from edge.datasets.labels import Labels
from edge.images import ImageArray
from edge.inference.detections import Detections
from edge.inference.manifest import Accuracy
from edge.vision.boxes import compute_ious, denormalize_boxes

HEALTHY_CLASS = "healthy"
THREAD_IDLE_DELAY_S = 0.2
"""The delay before a timed run, in which the previous run's threads stop spinning."""
# The other classes of tea-field come from too few scenes for their AP to be meaningful.
_MAP50_DISEASES = ("mosquito_bug", "leaf_rust")


class LeafCounts(NamedTuple):
    """The result of matching one frame's detections to its diseased leaves."""

    diseased: int
    matched_count: int
    false_positives: int


class ElapsedTime(NamedTuple):
    """The duration of one operation. `cpu_s` is the sum over all threads of this process."""

    wall_s: float
    cpu_s: float


def compute_disease_map50(accuracy: Accuracy) -> float:
    """Return the mean AP50 of `mosquito_bug` and `leaf_rust`, from 0 to 1."""
    return fmean(accuracy.ap50_by_class[name] for name in _MAP50_DISEASES)


def match_diseased_leaves(
    detections: Detections, labels: Labels, class_names: Sequence[str], *, match_class: bool = True
) -> LeafCounts:
    """Match detections to the diseased leaves in `labels`, one to one, at IoU 0.5.

    With `match_class`, a detection matches only a leaf of its own class, and is ignored if `labels` lacks that class.
    """
    leaf_names = [class_names[class_id] for class_id in labels.class_ids]
    leaf_xyxy = denormalize_boxes(labels.xyxy.astype(float), detections.frame_wh)
    is_diseased = np.array([name != HEALTHY_CLASS for name in leaf_names], np.bool_)
    matched_indices = set()
    false_positive_count = 0
    for label, xyxy in zip(detections.labels, detections.xyxy, strict=True):
        if label == HEALTHY_CLASS or (match_class and label not in leaf_names):
            continue
        is_candidate = np.array([name == label for name in leaf_names]) if match_class else is_diseased
        ious = compute_ious(leaf_xyxy, xyxy[None]) * is_candidate
        if ious.max(initial=0) >= MATCH_IOU and (index := int(ious.argmax())) not in matched_indices:
            matched_indices.add(index)
        else:
            false_positive_count += 1
    return LeafCounts(int(is_diseased.sum()), len(matched_indices), false_positive_count)


def measure_throughput(
    process_frames: Callable[[Sequence[ImageArray]], Iterable[object]], frames: Sequence[ImageArray], duration_s: float
) -> float:
    """Return the frames per second of `process_frames`, which yields one result for each frame.

    It runs whole passes over `frames` for at least `duration_s`, since a crop classifier's time depends on the frame.
    """
    start_s = time.perf_counter()
    frame_count = 0
    while (elapsed_s := time.perf_counter() - start_s) < duration_s:
        frame_count += sum(1 for _ in process_frames(frames))
    return frame_count / elapsed_s


def measure_elapsed_time(operation: Callable[[], object]) -> ElapsedTime:
    """Wait for `THREAD_IDLE_DELAY_S`, and then return the wall and CPU time of one call of `operation`."""
    time.sleep(THREAD_IDLE_DELAY_S)
    wall_start_s = time.perf_counter()
    cpu_start_s = time.process_time()
    operation()
    return ElapsedTime(time.perf_counter() - wall_start_s, time.process_time() - cpu_start_s)
