from pathlib import Path

import numpy as np
import pytest

from calibration.evaluation.evaluator import Evaluator
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.inference.detections import Detections
from edge.inference.manifest import ModelSpec
from tests.support.evaluation import FALSE_BOX, TRUE_BOX, evaluate_predictions


@pytest.mark.parametrize(
    ("predictions", "expected_ap50"),
    [
        ([None], 0),
        ([(FALSE_BOX, 0.9)], 0),
        ([(TRUE_BOX, 0.9)], 1),
        ([(TRUE_BOX, 0.9), None], 51 / 101),
        ([(FALSE_BOX, 0.9), (TRUE_BOX, 0.8)], 0.5 * 51 / 101),
    ],
)
def test_evaluator_averages_only_classes_with_ground_truth(predictions, expected_ap50):
    accuracy = evaluate_predictions(predictions).accuracy
    assert accuracy.ap50_by_class == {"rust": pytest.approx(expected_ap50)}
    assert accuracy.map50 == pytest.approx(expected_ap50)


def test_evaluator_penalizes_wrong_mask_in_correct_box():
    full_mask = np.ones((40, 80), bool)
    stripe_mask = np.zeros((40, 80), bool)
    stripe_mask[:8] = True
    reference = evaluate_predictions([(TRUE_BOX, 0.9)], "segment", full_mask).accuracy
    candidate = evaluate_predictions([(TRUE_BOX, 0.9)], "segment", stripe_mask).accuracy
    assert reference.mask_map50 == pytest.approx(1)
    assert candidate.map50 == pytest.approx(1)
    assert candidate.mask_map50 == pytest.approx(0)
    assert candidate.compute_drop_points(reference) == pytest.approx(100)


@pytest.mark.parametrize("boxes", [[[0, 0, 50, 50]], [[70, 70, 90, 90], [0, 0, 50, 50]]])
def test_evaluator_counts_no_error_in_ignored_region(boxes):
    crowd = Labels(np.array([0]), [create_box_polygon(0.25, 0, 1, 1)])
    labels = Labels(np.array([0]), [create_box_polygon(0, 0, 0.5, 0.5)], ignored=crowd)
    spec = ModelSpec(task="detect", input_hw=(32, 32), strides=[8], box_bins=1)
    evaluator = Evaluator(spec, ["rust"], ["rust"], [Sample(Path(), labels)])
    scores = np.linspace(0.9, 0.8, len(boxes), dtype=np.float32)
    detections = Detections(np.array(boxes, np.float32), scores, ["rust"] * len(boxes), (100, 100))
    assert evaluator.evaluate_detections([detections]).accuracy.map50 == pytest.approx(1)
