"""Error analysis: matching predictions to ground truth, and selecting each class's most informative errors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from calibration.evaluation.evaluator import MATCH_IOU
from edge.datasets.labels import Labels, Sample
from edge.datasets.splits import get_natural_sort_key
from edge.images import read_reduced_photo, shrink_to_fit
from edge.inference.detections import Detections
from edge.vision.boxes import compute_ioas, compute_ious, normalize_boxes

# A false positive costs its score, so a confident one is worse than a false negative, and an uncertain one is not.
_FALSE_NEGATIVE_COST = 0.6

_MAX_EXAMPLES_PER_CLASS = 4
_MAX_CANDIDATE_COUNT = 40
# Keypoint matching may miss a leaf that is seen from another side, but such photos are consecutive.
_MAX_NEIGHBOUR_DISTANCE = 12  # in images, in name order
_MAX_NEIGHBOUR_FRACTION = 0.05  # of the images, or a small dataset would show only one example

_KEYPOINT_IMAGE_SIDE = 640
_MAX_KEYPOINT_COUNT = 1000
_LOWE_RATIO = 0.75
_RANSAC_THRESHOLD_PIXELS = 12  # leaves are not flat, and they move
_MIN_INLIER_COUNT = 8  # different bushes reach about 4 by chance


@dataclass(frozen=True)
class Match:
    """A ground-truth object, a prediction, or a pair of both."""

    true_class: str | None
    """None for a false positive."""
    predicted_class: str | None
    """None for a false negative."""
    xyxy: NDArray[np.floating]
    """The normalized box of the ground truth, or without any, of the prediction."""
    score: float = 0.0

    @property
    def cost(self) -> float:
        """The severity of the error, from 0 for a true positive to 1."""
        if self.true_class == self.predicted_class:
            return 0.0
        return self.score if self.predicted_class else _FALSE_NEGATIVE_COST


@dataclass(frozen=True)
class SampleMatches:
    """The matches of one image."""

    sample: Sample
    matches: list[Match]


@dataclass(frozen=True)
class ErrorExample:
    """One error, and the image that it occurs in."""

    sample: Sample
    match: Match
    image_index: int
    """The image's index in name order."""


@dataclass(frozen=True)
class ClassSummary:
    """One class's outcomes, counted in objects, and examples of its errors."""

    image_count: int
    """The number of images with ground truth of the class."""
    detected_count: int
    missed_count: int
    misclassified_count: int
    false_positive_count: int
    worst_errors: list[ErrorExample]

    @property
    def label_count(self) -> int:
        """The number of ground-truth objects."""
        return self.detected_count + self.missed_count + self.misclassified_count


def match_predictions(labels: Labels, class_names: Sequence[str], predictions: Detections) -> list[Match]:
    """Match `predictions` to `labels` greedily, in descending order of score, each to the label with the highest IoU.

    Matches within a class are made first, and then those across classes. An unmatched prediction inside an ignored
    region of its class is dropped. `class_names` is indexed by the class ids of `labels`.
    """
    true_classes = [class_names[class_id] for class_id in labels.class_ids]
    true_xyxy = labels.xyxy
    predicted_xyxy = normalize_boxes(predictions.xyxy.astype(float), predictions.frame_wh)
    ious = compute_ious(predicted_xyxy[:, None], true_xyxy.astype(float)[None])
    label_by_prediction: dict[int, int] = {}
    for requires_same_class in (True, False):
        for prediction_index, predicted_class in enumerate(predictions.labels):
            candidate_indices = [
                label_index
                for label_index in np.flatnonzero(ious[prediction_index] >= MATCH_IOU).tolist()
                if label_index not in label_by_prediction.values()
                and (true_classes[label_index] == predicted_class) == requires_same_class
            ]
            if candidate_indices and prediction_index not in label_by_prediction:
                label_by_prediction[prediction_index] = max(candidate_indices, key=ious[prediction_index].__getitem__)
    matches = []
    for prediction_index, predicted_class in enumerate(predictions.labels):
        score = float(predictions.scores[prediction_index])
        if (label_index := label_by_prediction.get(prediction_index)) is not None:
            matches.append(Match(true_classes[label_index], predicted_class, true_xyxy[label_index], score))
        elif not _is_in_ignored_region(predicted_xyxy[prediction_index], predicted_class, labels, class_names):
            matches.append(Match(None, predicted_class, predicted_xyxy[prediction_index], score))
    missed_indices = [index for index in range(len(true_classes)) if index not in label_by_prediction.values()]
    return matches + [Match(true_classes[index], None, true_xyxy[index]) for index in missed_indices]


def compute_confusion_matrix(results: Sequence[SampleMatches]) -> Counter[tuple[str | None, str | None]]:
    """Count the matches by true class and predicted class. None stands for background."""
    return Counter((match.true_class, match.predicted_class) for result in results for match in result.matches)


def summarize_classes(results: Sequence[SampleMatches], class_names: Sequence[str]) -> dict[str, ClassSummary]:
    """Return a summary of each class. An error belongs to its true class, or a false positive to its predicted one."""
    results = sorted(results, key=lambda result: get_natural_sort_key(str(result.sample.image_path)))
    errors = [
        ErrorExample(result.sample, match, image_index)
        for image_index, result in enumerate(results)
        for match in result.matches
        if match.cost
    ]
    confusion_matrix = compute_confusion_matrix(results)
    neighbour_distance = min(_MAX_NEIGHBOUR_DISTANCE, int(_MAX_NEIGHBOUR_FRACTION * len(results)))
    summaries = {}
    for name in class_names:
        class_errors = [error for error in errors if name == (error.match.true_class or error.match.predicted_class)]
        summaries[name] = ClassSummary(
            image_count=sum(any(match.true_class == name for match in result.matches) for result in results),
            detected_count=confusion_matrix[name, name],
            missed_count=confusion_matrix[name, None],
            misclassified_count=sum(
                confusion_matrix[name, other_name] for other_name in class_names if other_name != name
            ),
            false_positive_count=confusion_matrix[None, name],
            worst_errors=_select_worst_errors(class_errors, neighbour_distance),
        )
    return summaries


def _is_in_ignored_region(
    xyxy: NDArray[np.floating], class_name: str, labels: Labels, class_names: Sequence[str]
) -> bool:
    if not labels.ignored:
        return False
    region_xyxy = labels.ignored.xyxy[[class_names[class_id] == class_name for class_id in labels.ignored.class_ids]]
    return bool((compute_ioas(xyxy[None], region_xyxy.astype(float)) >= MATCH_IOU).any())


def _select_worst_errors(errors: list[ErrorExample], neighbour_distance: int) -> list[ErrorExample]:
    """Select errors from distinct scenes: first those of a confusion not yet selected, and then the most costly."""
    selected_errors: list[ErrorExample] = []
    selected_scenes: list[_SceneFeatures] = []

    def get_sort_key(error: ErrorExample) -> tuple[bool, float]:
        confusions = [(selected.match.true_class, selected.match.predicted_class) for selected in selected_errors]
        return (error.match.true_class, error.match.predicted_class) in confusions, -error.match.cost

    for _ in range(_MAX_CANDIDATE_COUNT):
        if not errors or len(selected_errors) == _MAX_EXAMPLES_PER_CLASS:
            break
        candidate = min(errors, key=get_sort_key)
        errors = [error for error in errors if abs(error.image_index - candidate.image_index) > neighbour_distance]
        scene = _SceneFeatures(candidate.sample.image_path)
        if not any(selected_scene.is_same_scene(scene) for selected_scene in selected_scenes):
            selected_errors.append(candidate)
            selected_scenes.append(scene)
    return selected_errors


@dataclass(frozen=True)
class _Keypoints:
    xy: NDArray[np.float32]
    descriptors: NDArray[np.float32]


class _SceneFeatures:
    """The SIFT keypoints of an image, which recognize its leaves from another distance or angle, or mirrored."""

    def __init__(self, image_path: Path) -> None:
        image = shrink_to_fit(read_reduced_photo(image_path, _KEYPOINT_IMAGE_SIDE), _KEYPOINT_IMAGE_SIDE)
        self._grey_image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        self._keypoints = _detect_keypoints(self._grey_image)

    @cached_property
    def _mirrored_keypoints(self) -> _Keypoints:
        return _detect_keypoints(cv2.flip(self._grey_image, 1))

    def is_same_scene(self, other: "_SceneFeatures") -> bool:
        """Return whether `other` shows the same leaves."""
        if _has_similarity_transform(self._keypoints, other._keypoints):
            return True
        return _has_similarity_transform(self._mirrored_keypoints, other._keypoints)


def _detect_keypoints(grey_image: cv2.typing.MatLike) -> _Keypoints:
    points, descriptors = cv2.SIFT.create(_MAX_KEYPOINT_COUNT).detectAndCompute(grey_image, None)
    return _Keypoints(np.array([point.pt for point in points], np.float32), np.asarray(descriptors, np.float32))


def _has_similarity_transform(source: _Keypoints, target: _Keypoints) -> bool:
    """Return whether one translation, rotation and scale maps enough keypoints of `source` to their matches."""
    if min(len(source.xy), len(target.xy)) < _MIN_INLIER_COUNT:
        return False
    source_by_target = {
        best.trainIdx: best.queryIdx
        for best, second_best in cv2.BFMatcher().knnMatch(source.descriptors, target.descriptors, 2)
        if best.distance < _LOWE_RATIO * second_best.distance
    }
    if len(source_by_target) < _MIN_INLIER_COUNT:
        return False
    source_xy = source.xy[list(source_by_target.values())]
    target_xy = target.xy[list(source_by_target)]
    _, inlier_mask = cv2.estimateAffinePartial2D(source_xy, target_xy, ransacReprojThreshold=_RANSAC_THRESHOLD_PIXELS)
    return cv2.countNonZero(inlier_mask) >= _MIN_INLIER_COUNT
