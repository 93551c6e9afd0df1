import numpy as np
import pytest

from calibration.evaluation.corruptions import downscale_objects, occlude_objects
from edge.datasets.labels import Labels, create_box_polygon

LEFT_HALF_LABELS = Labels(np.array([0]), [create_box_polygon(0, 0, 0.5, 1)])


@pytest.fixture
def half_white_image():
    image = np.zeros((120, 120, 3), np.uint8)
    image[:, :60] = 255
    return image


def test_occlude_objects_covers_a_third_of_each_box(half_white_image):
    image, _ = occlude_objects(half_white_image, LEFT_HALF_LABELS, np.random.default_rng(0))
    assert (image[:, :60] < 255).mean() == pytest.approx(1 / 3, abs=0.02)


def test_downscale_objects_keeps_labels_aligned(half_white_image):
    image, labels = downscale_objects(half_white_image, LEFT_HALF_LABELS, np.random.default_rng(0))
    rows, columns, _ = np.nonzero(image == 255)
    assert (labels.xyxy[0] * 120).tolist() == [0, 0, columns.max() + 1, rows.max() + 1]
