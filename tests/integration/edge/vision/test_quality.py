"""The quality checks on real photos, and at the scale that a model sets."""

import cv2
import numpy as np
import pytest

from edge.device.pipeline.frame_quality import compute_model_scale
from edge.images import list_photos, read_photo
from edge.inference.detector import Detector
from edge.vision.quality import find_quality_issue, measure_quality
from tests.support.photos import get_scene


def find_issue(image, scale=1.0):
    return find_quality_issue(measure_quality(image, scale))


def add_noise(image, sigma=2):
    noise = np.random.default_rng(0).normal(0, sigma, (*image.shape[:2], 1))
    return (image + noise).clip(0, 255).astype(np.uint8)


def cover_most_of_image(image):
    image = image.copy()
    image[:, : image.shape[1] * 17 // 20] = (45, 55, 65)
    return image


CORRUPTION_BY_ISSUE = {
    "dark": lambda image: image * 0.1,
    "washed_out": lambda image: image * 3.0 + 110,
    "fogged": lambda image: image * 0.25 + 150,
    "covered": cover_most_of_image,
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), 9),
}


@pytest.fixture(scope="module")
def detector():
    return Detector(variant="tflite-int8")


@pytest.fixture(scope="module")
def mosaic(real_data):
    """A 3840×3200 image of 30 photos."""
    photos = iter(list_photos(real_data / "tea-field/images/val")[::9])
    return np.vstack([np.hstack([read_photo(next(photos)) for _ in range(6)]) for _ in range(5)])


@pytest.mark.parametrize(
    "directory", ["tea-field/images/test", "tea-canopy/test", "coffee-lesions/images/test", "tea-voc-export"]
)
def test_real_photos_have_no_issue(real_data, directory):
    issues = {photo.name: find_issue(read_photo(photo)) for photo in list_photos(real_data / directory)}
    assert {name: issue for name, issue in issues.items() if issue} == {}


@pytest.mark.parametrize("issue", CORRUPTION_BY_ISSUE)
def test_corrupted_photos_have_matching_issue(real_data, issue):
    photos = list_photos(real_data / "tea-field/images/test")[::40] + list_photos(real_data / "tea-canopy/test")[::8]
    assert {find_issue(add_noise(CORRUPTION_BY_ISSUE[issue](read_photo(photo)))) for photo in photos} == {issue}


@pytest.mark.parametrize(
    ("blur_sigma", "tile", "expected_issue"),
    [(1, True, None), (6, True, "blurred"), (30, True, "blurred"), (6, False, None)],
)
def test_large_frame_is_assessed_at_model_scale(mosaic, detector, blur_sigma, tile, expected_issue):
    box_filter_side = round(3.5 * blur_sigma)  # A box filter of this side has that standard deviation.
    image = add_noise(cv2.blur(mosaic, (box_filter_side, box_filter_side)))
    assert find_issue(image, compute_model_scale(image, detector, tile)) == expected_issue


def test_large_close_up_is_usable_although_its_tiles_are_blurred(detector):
    image = cv2.resize(cv2.GaussianBlur(get_scene(0).render(1), (0, 0), 1.5), (3200, 3200))
    assert find_issue(image) == "blurred"
    assert find_issue(image, compute_model_scale(image, detector, tile=True)) is None


def test_sharpness_ignores_sensor_noise(real_data):
    images = [read_photo(photo) for photo in list_photos(real_data / "tea-field/images/val")[::14]]
    assert {find_issue(add_noise(cv2.GaussianBlur(image, (0, 0), 6), sigma=8)) for image in images} == {"blurred"}
    assert {find_issue(add_noise(image, sigma=8)) for image in images} == {None}


def test_sharpness_ignores_text_overlay(mosaic):
    image = cv2.GaussianBlur(mosaic[:1080, :1920], (0, 0), 6)
    for text, corner_xy in (("2027-01-04 Monday 12:00:01", (40, 80)), ("Camera 01, block 7 north", (1000, 1030))):
        cv2.putText(image, text, corner_xy, cv2.FONT_HERSHEY_SIMPLEX, 2, (255, 255, 255), 5)
    assert find_issue(image) == "blurred"
