import csv
import json
import os

import cv2
import numpy as np
import pytest

from edge import Detector
from edge.datasets.dataset import Dataset
from edge.images import read_photo
from edge.inference.bundle import STARTER_PATH
from tests.support.bundles import SINGLE_STAGE_BUNDLE
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import get_scene, write_dated_photo, write_geotagged_photo, write_photo, write_scenes


def run_detect(*arguments, **options):
    return assert_success(run_cli("edge", "detect", *arguments, **options))


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_detect_json_boxes_are_in_image_pixels(tmp_path):
    image = cv2.copyMakeBorder(cv2.resize(get_scene(0).render(1), (1280, 1280)), 0, 0, 200, 0, cv2.BORDER_CONSTANT)
    photo = write_photo(tmp_path / "wide.jpg", image)
    record = json.loads(run_detect(photo, "--json"))
    assert record["source"] == str(photo)
    assert record["width"] == 1480
    assert record["height"] == 1280
    assert record["detections"][0]["label"] == "mosquito_bug"
    assert record["detections"][0]["box"] == pytest.approx(get_scene(0).leaf_xyxy * 2 + [200, 0, 200, 0], abs=50)


def test_detect_reports_unreadable_photo_and_continues(tmp_path):
    write_scenes(tmp_path, [1, 0])
    (tmp_path / "000b.jpg").write_text("not a photo")
    result = run_cli("edge", "detect", tmp_path)
    assert "000b.jpg is not a readable photo" in get_error_line(result)
    assert "mosquito_bug" in result.stdout
    assert "Disease in 1 of 2 frames; 1 could not be read" in result.stdout


def test_detect_escapes_control_characters_in_file_names(tmp_path):
    write_photo(tmp_path / os.fsdecode(b"[red]\x1b[2J\xff.jpg"), get_scene(0).render(1))
    assert r"[red]\x1b[2J\udcff.jpg" in run_detect(tmp_path)


def test_detect_escapes_unicode_on_ascii_terminal(tmp_path):
    write_photo(tmp_path / "茶.jpg", get_scene(0).render(1))
    assert r"\u8336.jpg" in run_detect(tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_detect_saves_annotated_image_without_overwriting(tmp_path):
    (photo,) = write_scenes(tmp_path, [1])
    original = photo.read_bytes()
    run_detect(photo, "--save", tmp_path)
    assert photo.read_bytes() == original
    red_increase = read_photo(tmp_path / "000-2.jpg")[..., 2].astype(int) - read_photo(photo)[..., 2]
    assert (red_increase > 90).sum() > 1000


def test_detect_reports_and_saves_each_video_frame(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "walk.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 5, (640, 640))
    for damage in (0, 0, 1):
        video.write(get_scene(0).render(damage))
    video.release()
    output = run_detect("walk.avi", "--json", "--save", "out", cwd=tmp_path)
    records = [json.loads(line) for line in output.splitlines()]
    assert [record["source"] for record in records] == ["walk.avi#0", "walk.avi#1", "walk.avi#2"]
    assert ["mosquito_bug" in str(record["detections"]) for record in records] == [False, False, True]
    saved_video = cv2.VideoCapture(str(tmp_path / "out/walk.mp4"))
    assert saved_video.get(cv2.CAP_PROP_FRAME_COUNT) == 3
    assert saved_video.get(cv2.CAP_PROP_FPS) == 5


@pytest.fixture(scope="module")
def large_photo(tmp_path_factory):
    """A JPEG that is large enough to be decoded at a reduced size."""
    image = cv2.resize(get_scene(0).render(1), (3201, 3201))
    return write_photo(tmp_path_factory.mktemp("large") / "large.jpg", image)


@pytest.mark.parametrize("model", [STARTER_PATH, SINGLE_STAGE_BUNDLE], ids=["two stages", "single stage"])
def test_detect_output_options_do_not_change_detections(tmp_path, large_photo, model):
    arguments = [large_photo, "--model", model, "--json"]
    output_options = ["--save", "out", "--csv", "a.csv", "--geojson", "a.geojson", "--labels", "set"]
    record = json.loads(run_detect(*arguments))
    assert record["width"] == 3201
    assert record["detections"][0]["box"] == pytest.approx(get_scene(0).leaf_xyxy * 5, abs=125)
    assert json.loads(run_detect(*arguments, *output_options, cwd=tmp_path)) == record
    assert read_photo(tmp_path / "out/large.jpg").shape == (3201, 3201, 3)


def test_detect_matches_python_api_with_two_stage_model(large_photo):
    record = json.loads(run_detect(large_photo, "--variant", "tflite-int8", "--json"))
    (expected,) = Detector(variant="tflite-int8").stream([read_photo(large_photo)])
    assert record["detections"] == expected.records()


def test_detect_csv_geojson_and_labels_agree(tmp_path):
    write_geotagged_photo(tmp_path / "=cmd.jpg", get_scene(0).render(1), -0.375, 35.25)
    write_photo(tmp_path / "茶.jpg", get_scene(0).render(0))
    options = ["--csv", "a.csv", "--geojson", "a.geojson", "--labels", "set", "--conf", "0.5"]
    run_detect("=cmd.jpg", "茶.jpg", *options, cwd=tmp_path)

    diseased_row, healthy_row = read_csv_rows(tmp_path / "a.csv")
    assert diseased_row["source"] == "'=cmd.jpg"
    assert diseased_row["label"] == "mosquito_bug"
    assert diseased_row["latitude"] == "-0.375"
    assert healthy_row["source"] == "茶.jpg"
    assert healthy_row["disease"] == "0"
    assert healthy_row["latitude"] == ""

    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"] == [35.25, -0.375]
    assert feature["properties"]["disease"] == "mosquito_bug"

    dataset = Dataset(tmp_path / "set")
    expected_box = [float(diseased_row[key]) for key in ("x1", "y1", "x2", "y2")]
    assert dataset.is_model_labelled
    assert dataset.get_samples("train")[0].labels.xyxy[0] * 640 == pytest.approx(expected_box, abs=0.1)


def test_detect_csv_and_geojson_include_capture_time(tmp_path):
    write_dated_photo(tmp_path / "a.jpg", get_scene(0).render(0), "2025:06:01 08:00:00", "+05:30")
    os.utime(write_geotagged_photo(tmp_path / "b.jpg", get_scene(0).render(0), 1, 1), (86_400, 86_400))
    run_detect(".", "--csv", "a.csv", "--geojson", "a.geojson", cwd=tmp_path, env=os.environ | {"TZ": "UTC"})
    assert {row["source"]: (row["taken"], row["taken_from"]) for row in read_csv_rows(tmp_path / "a.csv")} == {
        "a.jpg": ("2025-06-01T08:00:00+05:30", "camera"),
        "b.jpg": ("1970-01-02T00:00:00+00:00", "file"),
    }
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert feature["properties"]["taken"] == "1970-01-02T00:00:00+00:00"


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["missing.jpg"], "missing.jpg does not exist"),
        (["empty"], "empty holds no photos"),
        (["junk.mp4"], "junk.mp4 is not a readable video"),
        (["a.png", "--model", "missing.teawatch"], "No such file or directory. Give a .teawatch file"),
        (["a.png", "--model", "a.png"], "a.png is damaged or is not a bundle"),
        (["a.png", "--variant", "ncnn"], "Use one of: onnx-fp32"),
        (["a.png", "--csv", "a.png"], "Give a file name that ends in .csv"),
        (["a.png", "--conf", "40"], "Give a score from 0 to 1"),
        (["a.png", "--save", "a.png/out"], "a.png/out: Not a directory"),
    ],
)
def test_detect_prints_one_error_line_for_invalid_input(tmp_path, arguments, expected_error):
    write_photo(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "junk.mp4").write_text("junk")
    (tmp_path / "empty").mkdir()
    assert expected_error in get_error_line(run_cli("edge", "detect", *arguments, cwd=tmp_path))
