import numpy as np
import pytest

from calibration.evaluation.errors import match_predictions
from edge.datasets.labels import Labels, create_box_polygon
from edge.inference.detections import Detections

LEFT_BOX = [0, 0, 50, 100]
RIGHT_BOX = [50, 0, 100, 100]
LEFT_RUST_LABELS = Labels(np.array([0]), [create_box_polygon(0, 0, 0.5, 1)])


@pytest.mark.parametrize(
    ("predictions", "expected_pairs"),
    [
        ([], [("rust", None)]),
        ([("rust", LEFT_BOX), ("rust", LEFT_BOX)], [("rust", "rust"), (None, "rust")]),
        ([("mite", LEFT_BOX)], [("rust", "mite")]),
        ([("mite", LEFT_BOX), ("rust", LEFT_BOX)], [(None, "mite"), ("rust", "rust")]),
        ([("rust", RIGHT_BOX)], [(None, "rust"), ("rust", None)]),
    ],
)
def test_match_predictions_matches_each_label_at_most_once(predictions, expected_pairs):
    boxes = np.array([box for _, box in predictions], np.float32).reshape(-1, 4)
    detections = Detections(boxes, np.ones(len(boxes)), [label for label, _ in predictions], (100, 100))
    matches = match_predictions(LEFT_RUST_LABELS, ["rust"], detections)
    assert [(match.true_class, match.predicted_class) for match in matches] == expected_pairs


def test_match_predictions_drops_prediction_in_ignored_region_of_its_class():
    labels = Labels(np.zeros(0, int), [], ignored=LEFT_RUST_LABELS)
    detections = Detections(np.array([[10, 10, 20, 20]] * 2, np.float32), np.ones(2), ["rust", "mite"], (100, 100))
    assert [match.predicted_class for match in match_predictions(labels, ["rust"], detections)] == ["mite"]
