"""Raises a bundle's thresholds until disease-free frames of a site give at most a target false positive rate."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.cameras.inputs import expand_input_paths, read_frames
from edge.inference.detector import Detector
from edge.inference.manifest import ClassInfo, Manifest, SiteCalibration
from edge.utils.errors import TeawatchError

# A threshold is set this far above the score that it suppresses, since other variants and CPUs round differently.
_THRESHOLD_MARGIN = 0.02
# A calibration is rejected if a class keeps less than this fraction of its recall.
_MIN_RECALL_FRACTION = 0.7
# The limit for a class whose recall is unknown.
_MAX_UNMEASURED_THRESHOLD = 0.8
_NO_DETECTION_SCORE = -1
# The file names of a device's sample store.
_ALERT_RELATED_FILE_NAME = re.compile(r"(?P<kind>alert|near_miss)-\d{8}T\d{6}-[0-9a-f]+")


@dataclass(frozen=True)
class CalibrationResult:
    """A calibrated manifest, and the measurements that it is based on."""

    manifest: Manifest
    diseases: list[ClassInfo]
    """The disease classes, with their original thresholds."""
    scores: NDArray[np.float64]
    """Each frame's highest score for each disease, (frames, diseases). Negative where it has no detection."""
    thresholds: NDArray[np.float64]
    """The new thresholds, (diseases,)."""


def list_calibration_files(sources: Sequence[Path]) -> tuple[list[Path], int]:
    """Return the files in `sources` that may be assumed disease-free, and the number of files excluded.

    A device's alert frames are excluded. So are near misses in the same directory, which may show the outbreak's start.
    """
    files = expand_input_paths(sources, _raise_error)
    kinds = {file: match["kind"] for file in files if (match := _ALERT_RELATED_FILE_NAME.match(file.name))}
    directories_with_alerts = {file.parent for file, kind in kinds.items() if kind == "alert"}
    included = [file for file in files if file not in kinds or file.parent not in directories_with_alerts]
    if not included:
        raise TeawatchError("All of these frames are from around alerts, so they may show disease. Give ordinary ones.")
    return included, len(files) - len(included)


def calibrate_to_site(
    detector: Detector, files: list[Path], false_positive_rate: float, tile: bool
) -> CalibrationResult:
    """Compute thresholds at which at most `false_positive_rate`, from 0 to 1, of frames like `files` are flagged.

    Raise `TeawatchError` if a file is unreadable, or if the thresholds would cost a class too much recall.
    """
    bundle = detector.bundle
    diseases = [info for info in bundle.manifest.classes if info.is_disease]
    images = (frame.image for frame in read_frames(files, _raise_error))
    scores = np.array(
        [
            [max(detections.get_scores(info.name), default=_NO_DETECTION_SCORE) for info in diseases]
            for detections in detector.stream(images, tile)
        ]
    )
    thresholds = compute_site_thresholds(scores, diseases, false_positive_rate)
    _validate_recall(diseases, thresholds)

    manifest = bundle.manifest.model_copy(deep=True)
    for info, threshold in zip((info for info in manifest.classes if info.is_disease), thresholds, strict=True):
        info.threshold = round(float(threshold), 3)
    manifest.site_calibration = SiteCalibration(
        frame_count=len(scores), false_alarm_rate=false_positive_rate, calibrated_from=bundle.model_id
    )
    return CalibrationResult(manifest, diseases, scores, thresholds)


def compute_site_thresholds(
    scores: NDArray[np.float64], diseases: Sequence[ClassInfo], false_positive_rate: float
) -> NDArray[np.float64]:
    """Return a threshold for each disease, none lower than its current one.

    `scores` is each frame's highest score for each disease, (frames, diseases). Frames are suppressed greedily, the
    one that costs the least recall first, until the expected rate on new frames is at most `false_positive_rate`.
    """
    thresholds = np.array([info.threshold for info in diseases])
    # A new frame exceeds the highest of n scores once in n + 1, so each threshold uses up one allowed false positive.
    max_flagged_count = max(0, math.floor(false_positive_rate * (len(scores) + 1)) - len(diseases))
    while len(flagged_scores := scores[(scores >= thresholds).any(1)]) > max_flagged_count:
        candidates = np.where(flagged_scores >= thresholds, flagged_scores + _THRESHOLD_MARGIN, thresholds)
        total_recalls = sum(info.compute_recall(candidates[:, index]) for index, info in enumerate(diseases))
        thresholds = candidates[np.lexsort((candidates.sum(1), -np.asarray(total_recalls)))[0]]
    return thresholds


def count_required_frames(disease_count: int, false_positive_rate: float) -> int:
    """Return the fewest frames with which a calibration can reach `false_positive_rate`."""
    return math.ceil(disease_count / false_positive_rate) - 1


def compute_achievable_rate(disease_count: int, frame_count: int) -> float:
    """Return the lowest false positive rate, from 0 to 1, that a calibration on `frame_count` frames can reach."""
    return min(1, disease_count / (frame_count + 1))


def _validate_recall(diseases: Sequence[ClassInfo], thresholds: NDArray[np.float64]) -> None:
    losses = [_describe_excessive_loss(info, threshold) for info, threshold in zip(diseases, thresholds, strict=True)]
    if any(losses):
        raise TeawatchError(
            f"Silencing these frames would blind the model to {' and '.join(filter(None, losses))}, "
            "so nothing was written. Check them with edge detect --tile. Leave out those with real disease, "
            "and give leaves that it mistakes to edge teach as healthy."
        )


def _describe_excessive_loss(info: ClassInfo, threshold: float) -> str | None:
    """Return the recall that `threshold` would cost the class, as text, or None if that is acceptable."""
    if threshold <= info.threshold:
        return None
    if info.recall:
        recall = float(info.compute_recall(threshold))
        is_excessive = recall < _MIN_RECALL_FRACTION * info.recall
        return f"{info.name} (recall {info.recall:.0%} → {recall:.0%})" if is_excessive else None
    return f"{info.name} (threshold {threshold:.2f})" if threshold > _MAX_UNMEASURED_THRESHOLD else None


def _raise_error(error: TeawatchError) -> None:
    raise error
