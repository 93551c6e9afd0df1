import random

import cv2
import numpy as np

from edge.datasets.labels import Labels
from training.data.examples import Example
from training.data.foreground import add_foreground_boxes, estimate_foreground_box


def render_close_up():
    """Return a sharp red rectangle, slightly off center, on blurred gray noise."""
    noise = np.random.default_rng(0).integers(0, 200, (200, 300, 1), np.uint8).repeat(3, 2)
    image = cv2.GaussianBlur(noise, (0, 0), 4)
    image[60:150, 130:190] = noise[60:150, 130:190]
    image[60:150, 130:190, 2] = 255
    return image


def test_estimate_foreground_box_finds_sharp_central_region():
    xyxy = estimate_foreground_box(render_close_up()) * ([300, 200] * 2)
    np.testing.assert_allclose(xyxy, [130, 60, 190, 150], atol=8)


def test_estimate_foreground_box_is_central_for_blank_image():
    left, top, right, bottom = estimate_foreground_box(np.zeros((9, 9, 3), np.uint8))
    assert 0 < left < 0.5 < right < 1
    assert 0 < top < 0.5 < bottom < 1


def test_add_foreground_boxes_keeps_labels_only_when_foreground_is_visible():
    close_up = render_close_up()
    random.seed(0)
    (example,) = add_foreground_boxes([Example(lambda: (close_up, Labels.from_class_ids([2])))])
    results = [example.load() for _ in range(100)]
    assert {image.shape for image, _ in results} == {close_up.shape}
    visibility_and_class_ids = {(image.max() > 220, tuple(labels.class_ids)) for image, labels in results}
    assert visibility_and_class_ids == {(True, (2,)), (False, ())}
