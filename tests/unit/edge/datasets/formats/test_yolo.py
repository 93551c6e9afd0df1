import pytest

from edge.datasets.formats.yolo import read_yolo_labels
from edge.utils.errors import DataError
from tests.support.datasets import (
    CLASS_NAMES,
    EXPECTED_OBJECTS,
    YOLO_CONFIG,
    read_objects,
    replace_in_file,
    write_blank_image,
    write_file,
    write_yolo,
)


def parse_labels(directory, text):
    write_file(directory / "a.txt", text)
    return read_yolo_labels(directory / "a.txt", class_count=2)


@pytest.mark.parametrize(
    "text",
    [
        "1 0.75 0.5 0.5 0.2",
        "\ufeff1 0.75 0.5 0.5 0.2\r\n\r\n",
        " 1.0\t.75\t0.5  0.5 2e-1 \n",
        "1 0.5 0.4 1.001 0.5 0.7 0.6",
    ],
)
def test_read_yolo_labels_accepts_formatting_variants(tmp_path, text):
    labels = parse_labels(tmp_path, text)
    assert labels.class_ids.tolist() == [1]
    assert labels.xyxy[0] == pytest.approx([0.5, 0.4, 1, 0.6])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not among the 2 names"),
        ("0 320 240 50 60", "coordinates are outside 0 to 1"),
        ("0 nan 0.5 0.1 0.1", "coordinates are outside 0 to 1"),
        ("0 0,5 0,5 0,1 0,1", "is not a row of numbers"),
        ("0 0.5 0.5 0.1", "3 coordinates make neither"),
    ],
)
def test_read_yolo_labels_error_names_file_line_and_cause(tmp_path, line, cause):
    with pytest.raises(DataError, match=rf"a\.txt, line 2: .*{cause}"):
        parse_labels(tmp_path, f"0 0.5 0.5 0.1 0.1\n{line}")


def test_read_yolo_treats_empty_label_file_as_background(tmp_path):
    write_yolo(tmp_path)
    write_file(tmp_path / "train/labels/b.txt", "")
    assert read_objects(tmp_path)["b"][1] == []


def test_read_yolo_accepts_boxes_mixed_with_polygons(tmp_path):
    write_yolo(tmp_path)
    write_file(tmp_path / "val/labels/c.txt", "1 0.5 0.5 0.5 0.5\n0 0.1 0.1 0.5 0.1 0.3 0.5")
    assert read_objects(tmp_path)["c"][1] == [*EXPECTED_OBJECTS["c"][1], (CLASS_NAMES[0], (20, 10, 100, 50))]


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("1 0.5 0.5 0.5 0.5", "", "The `val` photos have no labels"),
        ("0.5 0.5 0.5 0.5", "0.5 0.5 0.5 0.5 0.93", "a fifth number"),
        ("0.5 0.5 0.5 0.5", "0.1 0.1 0.9 0.9", "centre and size, not its corners"),
        ("0.5 0.5 0.5 0.5", "0.5 0.5 0 0.5", "no width or no height"),
    ],
)
def test_read_yolo_rejects_invalid_label_file(tmp_path, old_text, new_text, expected_error):
    write_yolo(tmp_path)
    replace_in_file(tmp_path / "val/labels/c.txt", old_text, new_text)
    with pytest.raises(DataError, match=expected_error):
        read_objects(tmp_path)


def test_read_yolo_rejects_too_many_objects(tmp_path):
    write_yolo(tmp_path)
    write_file(tmp_path / "val/labels/c.txt", "1 0.5 0.5 0.5 0.5\n" * 10_001)
    with pytest.raises(DataError, match="over the limit of 10,000 objects"):
        read_objects(tmp_path)


def test_read_yolo_rejects_oversized_label_file_without_reading_it(tmp_path):
    write_yolo(tmp_path)
    with (tmp_path / "val/labels/c.txt").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(DataError, match="over the limit of 20 MB"):
        read_objects(tmp_path)


@pytest.mark.parametrize("config", [YOLO_CONFIG, None])
@pytest.mark.parametrize("new_name", ["b (1).txt", "day 2/b.txt"])
def test_read_yolo_rejects_unmatched_label_file_when_an_image_has_none(tmp_path, config, new_name):
    write_yolo(tmp_path, config)
    write_file(tmp_path / "train/labels" / new_name, (tmp_path / "train/labels/b.txt").read_text())
    (tmp_path / "train/labels/b.txt").unlink()
    with pytest.raises(DataError, match="txt belongs to no photo"):
        read_objects(tmp_path)


def test_read_yolo_only_warns_of_label_file_of_removed_image(tmp_path, caplog):
    write_yolo(tmp_path)
    (tmp_path / "train/images/b.JPG").unlink()
    assert sorted(read_objects(tmp_path)) == ["a é", "c"]
    assert "b.txt" in caplog.text


def test_read_yolo_rejects_label_file_that_matches_two_images(tmp_path):
    write_yolo(tmp_path)
    write_blank_image(tmp_path / "train/images/b.png")
    with pytest.raises(DataError, match=r"b\.txt could belong to"):
        read_objects(tmp_path)
