import cv2
import numpy as np
import pytest

from edge.vision.quality import find_quality_issue, is_repeated_frame, measure_quality, sample_pixels
from tests.support.photos import get_scene


@pytest.mark.parametrize(
    "get_samples", [lambda image: measure_quality(image).overview, sample_pixels], ids=["overview", "grid"]
)
def test_is_repeated_frame_ignores_clock_overlay_and_accepts_static_scene(get_samples):
    first_exposure = get_scene(0).render(0)
    second_exposure = get_scene(0).render(0)
    with_clock = cv2.putText(first_exposure.copy(), "12:00:01", (9, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3, 2)
    previous_samples = get_samples(first_exposure)
    assert is_repeated_frame(get_samples(first_exposure), previous_samples)
    assert is_repeated_frame(get_samples(with_clock), previous_samples)
    assert not is_repeated_frame(get_samples(second_exposure), previous_samples)


def test_is_repeated_frame_is_false_without_previous_samples():
    assert not is_repeated_frame(np.zeros(1024, np.uint8), np.zeros(0, np.uint8))


@pytest.mark.parametrize("size_hw", [(1, 1), (2, 900), (3000, 4000)])
def test_uniform_grey_frame_has_issue_at_any_size(size_hw):
    assert find_quality_issue(measure_quality(np.full((*size_hw, 3), 128, np.uint8))) is not None
