import shutil

import pytest

from edge.datasets.dataset import Dataset
from edge.utils.errors import DataError
from tests.support.datasets import (
    CLASS_NAMES,
    EXPECTED_OBJECTS,
    ROBOFLOW_YOLO_CONFIG,
    read_objects,
    replace_in_file,
    write_blank_image,
    write_file,
    write_yolo,
)


@pytest.mark.parametrize(
    ("config", "expected_names"),
    [
        ("val: images/val\nnames: {1: 007, 0: no}", ["no", "007"]),
        ("\ufeffval: ../images/val\r\nnames: [茶饼病]\r\n", ["茶饼病"]),
        ("path: images\nval: [val]\ntest: null\nnames:\n- a b", ["a b"]),
    ],
)
def test_yolo_config_accepts_syntax_variants(synthetic_dataset, tmp_path, config, expected_names):
    root = shutil.copytree(synthetic_dataset, tmp_path / "dataset")
    write_file(root / "data.yaml", config)
    dataset = Dataset(root)
    assert dataset.class_names == expected_names
    assert len(dataset.get_samples("val")) == 6
    assert not dataset.has_split("test")


@pytest.mark.parametrize(
    ("config", "expected_error"),
    [
        ("val: [", "not valid YAML"),
        ("val: images/val", "needs `names`"),
        ("names: [a, a]", "a class twice"),
        ("names: [a]", "has no `val` split"),
        ("val: nowhere\nnames: [a]", "not a directory"),
        ("val: images\nnames: [a]", "have no labels"),
    ],
)
def test_yolo_config_rejects_incomplete_file(tmp_path, config, expected_error):
    write_blank_image(tmp_path / "images/a.jpg")
    write_file(tmp_path / "data.yaml", config)
    with pytest.raises(DataError, match=expected_error):
        Dataset(tmp_path).get_samples("val")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("val/images", "D:/tea/test/images", "`val` names D:/tea/test/images, which is not a directory"),
        ("val/images", "[[a]]", "must be paths"),
        ("names:", "kpt_shape: [2, 2]\nnames:", "its labels are keypoints"),
        ("names:", "nc: 3\nnames:", "`nc: 3` but 2 `names`"),
        ("names:", "train: val/images\nnames:", "a key is given twice"),
        ("names:", "Week2: Week2.txt\nnames:", "`week2` is not a split"),
    ],
)
def test_yolo_config_rejects_invalid_key(tmp_path, old_text, new_text, expected_error):
    write_yolo(tmp_path)
    replace_in_file(tmp_path / "data.yaml", old_text, new_text)
    with pytest.raises(DataError, match=expected_error):
        read_objects(tmp_path)


def test_yolo_config_rejects_class_list_with_other_ids(tmp_path):
    write_yolo(tmp_path)
    replace_in_file(tmp_path / "val/labels/classes.txt", "red rust/old", "dog\r\nred rust/old")
    with pytest.raises(DataError, match=r"red rust/old is class 0 in .* but 1 in"):
        read_objects(tmp_path)


def test_yolo_config_never_follows_roboflow_paths_into_parent_dataset(tmp_path):
    write_yolo(tmp_path / "new", ROBOFLOW_YOLO_CONFIG, "valid")
    for split in ("train", "valid", "test"):
        write_blank_image(tmp_path / split / "images/old.jpg")
        write_file(tmp_path / split / "labels/old.txt", "0 0.5 0.5 0.1 0.1")
    assert read_objects(tmp_path / "new") == EXPECTED_OBJECTS

    shutil.rmtree(tmp_path / "new/valid")
    samples = Dataset(tmp_path / "new").get_raw_samples("train")
    assert sorted(sample.image_path.stem for sample in samples) == ["a é", "b"]


def test_yolo_config_follows_parent_paths_from_own_directory(tmp_path):
    write_yolo(tmp_path, None)
    write_file(tmp_path / "config/tea.yaml", f"train: ../train/images\nval: ../val/images\nnames: {CLASS_NAMES}")
    assert read_objects(tmp_path / "config/tea.yaml") == EXPECTED_OBJECTS
