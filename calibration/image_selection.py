"""Selection of the calibration images from which INT8 quantization takes its activation ranges."""

import random
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Sample
from edge.images import read_reduced_photo
from edge.utils.errors import DataError
from edge.utils.files import compute_file_checksum

_CANDIDATES_PER_IMAGE = 6
_SELECTED_DISTANCE = -1  # marks a selected image, so that it is never the farthest
_THUMBNAIL_SIDE = 8


def select_calibration_images(
    train_samples: Sequence[Sample], evaluation_samples: Sequence[Sample], count: int
) -> list[Path]:
    """Select up to `count` diverse images from `train_samples`, deterministically.

    The classes are visited round-robin, and each contributes the image least like those already selected. An image
    whose file content also occurs in `evaluation_samples` is never selected.
    """
    paths_by_classes: dict[frozenset[int], list[Path]] = {}
    for sample in random.Random(0).sample(list(train_samples), len(train_samples)):
        paths_by_classes.setdefault(sample.labels.unique_class_ids, []).append(sample.image_path)
    round_robin = sorted(
        (round_index, group_id, path)
        for group_id, paths in enumerate(paths_by_classes.values())
        for round_index, path in enumerate(paths)
    )
    excluded_checksums = {compute_file_checksum(sample.image_path) for sample in evaluation_samples}
    candidate_paths = []
    group_ids = []
    for _, group_id, path in round_robin:
        if compute_file_checksum(path) not in excluded_checksums:
            candidate_paths.append(path)
            group_ids.append(group_id)
        if len(candidate_paths) == count * _CANDIDATES_PER_IMAGE:
            break
    if not candidate_paths:
        raise DataError("Every `train` photo is also in `val`. Split them, so that scores come from unseen photos.")
    features = np.stack([_compute_features(path) for path in candidate_paths])
    return [candidate_paths[index] for index in _sample_farthest_points(features, np.array(group_ids), count)]


def _sample_farthest_points(features: NDArray[np.float32], group_ids: NDArray[np.int64], count: int) -> list[int]:
    """Return row indices of `features`, (images, dimensions), by farthest-point sampling from each group in turn."""
    distances = np.full(len(features), np.inf)
    selected_indices: list[int] = []
    while len(selected_indices) < min(count, len(features)):
        for group_id in np.unique(group_ids[distances != _SELECTED_DISTANCE])[: count - len(selected_indices)]:
            index = int(np.where(group_ids == group_id, distances, _SELECTED_DISTANCE).argmax())
            selected_indices.append(index)
            distances = np.minimum(distances, np.linalg.norm(features - features[index], axis=1))
            distances[index] = _SELECTED_DISTANCE
    return selected_indices


def _compute_features(image_path: Path) -> NDArray[np.float32]:
    """Return a flattened colour thumbnail, which captures the image's exposure, colour and layout."""
    image = read_reduced_photo(image_path, 5 * _THUMBNAIL_SIDE)
    thumbnail = cv2.resize(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return thumbnail.astype(np.float32).ravel()
