from pathlib import Path

import numpy as np
import pytest

from calibration.evaluation.evaluator import Evaluator
from calibration.evaluation.standard_error import compute_paired_standard_error
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.inference.detections import Detections
from edge.inference.manifest import ModelSpec

IMAGE_COUNT = 30
TRUE_AND_FALSE_BOXES = np.array([[10, 10, 50, 50], [60, 60, 90, 90]], np.float32)


@pytest.fixture
def evaluator():
    labels = Labels(np.array([0]), [create_box_polygon(0.1, 0.1, 0.5, 0.5)])
    samples = [Sample(Path(f"{index}.jpg"), labels) for index in range(IMAGE_COUNT)]
    return Evaluator(ModelSpec(task="detect", input_hw=(64, 64), strides=[8], box_bins=1), ["rust"], ["rust"], samples)


def create_detections(scores):
    """Return a true and a false positive for each image. `scores` is (images, 2)."""
    return [Detections(TRUE_AND_FALSE_BOXES, pair.astype(np.float32), ["rust"] * 2, (100, 100)) for pair in scores]


def test_paired_standard_error_approximates_empirical_deviation(evaluator):
    drops = []
    standard_errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        scores = rng.normal([0.6, 0.45], 0.1, (IMAGE_COUNT, 2))
        reference = create_detections(scores)
        variant = create_detections(scores + rng.normal(0, 0.02, scores.shape))
        reference_accuracy = evaluator.evaluate_detections(reference).accuracy
        drops.append(evaluator.evaluate_detections(variant).accuracy.compute_drop_points(reference_accuracy))
        standard_errors.append(compute_paired_standard_error(evaluator, variant, reference))
    assert np.mean(standard_errors) == pytest.approx(np.std(drops), rel=0.4)


def test_paired_standard_error_is_zero_for_identical_detections(evaluator):
    detections = create_detections(np.random.default_rng(0).uniform(size=(IMAGE_COUNT, 2)))
    assert compute_paired_standard_error(evaluator, detections, detections) == 0
