import shutil
from typing import NamedTuple

import pytest

from edge import Detector
from edge.images import list_photos
from edge.inference.manifest import UNIDENTIFIED
from tests.support.bundles import SINGLE_STAGE_BUNDLE
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import get_scene, write_photo
from tests.support.trials import predict_top_diseases


class TeachResult(NamedTuple):
    detector: Detector
    output: str


@pytest.fixture(scope="module")
def teach_result(real_data, tmp_path_factory):
    """Teach a disease with a Chinese name, and rusted beans as a healthy class. One photo is truncated."""
    directory = tmp_path_factory.mktemp("teach")
    sources = {"叶枯病": "tea-other-farm/blight", "Healthy weeds": "bean-field/train/bean_rust"}
    for name, source in sources.items():
        (directory / "photos" / name).mkdir(parents=True)
        for photo in list_photos(real_data / source)[:40:4]:
            shutil.copy(photo, directory / "photos" / name)
    (directory / "photos/叶枯病/cut.jpg").write_bytes(photo.read_bytes()[:3000])
    output = assert_success(run_cli("edge", "teach", directory / "photos", "--out", directory / "farm.teawatch"))
    return TeachResult(Detector(directory / "farm.teawatch", "tflite-int8"), output)


def test_teach_generalizes_to_other_photos_of_the_disease(teach_result, real_data):
    labels = predict_top_diseases(teach_result.detector, list_photos(real_data / "tea-other-farm/blight")[45::4])
    assert labels.count("叶枯病") >= 0.7 * len(labels)


@pytest.mark.parametrize(
    ("directory", "step", "expected"),
    [("tea-other-farm/mosquito_bug", 5, "mosquito_bug"), ("tea-voc-export", 8, UNIDENTIFIED)],
)
def test_teach_keeps_labels_of_other_damage(teach_result, real_data, directory, step, expected):
    labels = predict_top_diseases(teach_result.detector, list_photos(real_data / directory)[::step])
    assert labels.count(expected) >= 0.7 * len(labels)


def test_teach_suppresses_damage_in_a_healthy_class(teach_result, real_data):
    photos = list_photos(real_data / "bean-field/val/bean_rust")[::3]
    assert predict_top_diseases(Detector(variant="tflite-int8"), photos).count(None) <= 0.3 * len(photos)
    assert predict_top_diseases(teach_result.detector, photos).count(None) >= 0.7 * len(photos)


def test_teach_reports_unusable_photo(teach_result):
    assert "cut.jpg is cut short" in teach_result.output


def test_teach_stores_reported_accuracy_as_recall(teach_result):
    (row,) = (row for row in map(str.split, teach_result.output.splitlines()) if row[:2] == ["叶枯病", "10"])
    assert teach_result.detector.bundle.manifest.classes[-1].recall == pytest.approx(float(row[2]) / 100)


def test_teach_detects_a_photo_that_the_damage_head_misses(real_data, tmp_path):
    starter = Detector(variant="tflite-int8")
    healthy_photos = list_photos(real_data / "bean-field/val/healthy")[:12]
    missed_photo, *other_photos = (
        photo for photo in healthy_photos if predict_top_diseases(starter, [photo]) == [None]
    )
    (tmp_path / "photos/blister").mkdir(parents=True)
    for photo in [missed_photo, *list_photos(real_data / "tea-other-farm/blight")[:36:4]]:
        shutil.copy(photo, tmp_path / "photos/blister")
    output = assert_success(run_cli("edge", "teach", tmp_path / "photos", "--out", tmp_path / "farm.teawatch"))
    detector = Detector(tmp_path / "farm.teawatch", "tflite-int8")
    assert predict_top_diseases(detector, [missed_photo]) == ["blister"]
    assert predict_top_diseases(detector, other_photos).count(None) >= 0.8 * len(other_photos)
    assert f"{missed_photo.name} is classified as healthy" in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [([], "at least 5 usable photos, but blight has 1"), (["--model", SINGLE_STAGE_BUNDLE], "no crop classifier")],
    ids=["too few photos", "single-stage model"],
)
def test_teach_writes_nothing_on_error(tmp_path, options, expected):
    write_photo(tmp_path / "photos/blight/1.jpg", get_scene(0).render(1))
    output_path = tmp_path / "farm.teawatch"
    assert expected in get_error_line(run_cli("edge", "teach", tmp_path / "photos", "--out", output_path, *options))
    assert not output_path.exists()
