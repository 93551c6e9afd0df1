import numpy as np
import pytest

from edge import Detections
from edge.inference.severity import AffectedArea, compute_affected_area

LEAF = ("leaf", [0, 0, 50, 40])
LESION = ("lesion", [10, 10, 20, 20])
OFF_LEAF_LESION = ("lesion", [80, 80, 90, 90])


def build_detections(*objects):
    """Return detections whose masks fill their boxes."""
    boxes = np.array([box for _, box in objects], np.float32).reshape(-1, 4)
    masks = [np.ones((y2 - y1, x2 - x1), bool) for _, (x1, y1, x2, y2) in objects]
    return Detections(boxes, np.ones(len(boxes)), [label for label, _ in objects], (100, 100), masks)


@pytest.mark.parametrize(
    ("objects", "leaf_classes", "expected"),
    [
        ([LEAF, LESION], ["leaf"], AffectedArea(5, "leaf")),
        ([LEAF, LEAF, LESION, LESION], ["leaf"], AffectedArea(5, "leaf")),
        ([LEAF, LESION, OFF_LEAF_LESION], ["leaf"], AffectedArea(5, "leaf")),
        ([LEAF], ["leaf"], AffectedArea(0, "leaf")),
        ([LESION, OFF_LEAF_LESION], ["leaf"], AffectedArea(2, "frame")),
        ([LEAF, LESION], [], AffectedArea(1, "frame")),
        ([], ["leaf"], AffectedArea(0, "frame")),
    ],
)
def test_affected_area_is_relative_to_leaf_only_when_one_is_detected(objects, leaf_classes, expected):
    assert compute_affected_area(build_detections(*objects), "lesion", leaf_classes) == expected
