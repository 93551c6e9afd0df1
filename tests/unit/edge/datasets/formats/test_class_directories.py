import numpy as np
import pytest

from edge.datasets.dataset import Dataset
from edge.datasets.formats.class_directories import list_class_images
from edge.utils.errors import DataError
from tests.support.datasets import read_class_names_by_image
from tests.support.photos import write_photo


def write_images(root, *relative_paths, grey_level=99):
    for relative_path in relative_paths:
        write_photo(root / relative_path, np.full((8, 8, 3), grey_level, np.uint8))


def test_read_class_directories_holds_out_last_images_of_each_class(tmp_path):
    write_images(tmp_path, *(f"{name}/{name}{index}.jpg" for name in ("rust", "茶 ok") for index in range(7)))
    dataset = Dataset(tmp_path)
    assert read_class_names_by_image(dataset, "val") == {"rust6.jpg": ["rust"], "茶 ok6.jpg": ["茶 ok"]}
    assert len(dataset.get_samples("train")) == 12


def test_read_class_directories_uses_splits_above_classes(tmp_path):
    write_images(tmp_path, "Train/rust/a.jpg", "Train/ok/b.jpg", "valid/rust/c.jpg")
    assert read_class_names_by_image(Dataset(tmp_path), "val") == {"c.jpg": ["rust"]}


def test_read_class_directories_uses_splits_inside_classes_and_ignores_case(tmp_path):
    write_images(tmp_path, "rust/train/a.jpg", "Rust /val/b.jpg", "ok/train/c.jpg")
    write_images(tmp_path, "Unlabeled/d.jpg", "@eaDir/e.jpg", "f.jpg")
    dataset = Dataset(tmp_path)
    assert dataset.class_names == ["Rust", "ok"]
    assert read_class_names_by_image(dataset, "val") == {"b.jpg": ["Rust"]}
    assert [path.name for path in dataset.find_unused_images()] == ["d.jpg", "f.jpg"]


def test_list_class_images_rejects_duplicates_and_other_files(tmp_path):
    write_images(tmp_path, "a/1.jpg", "a/2.jpg", grey_level=0)
    write_images(tmp_path, "a/3.jpg", "b/3.jpg", grey_level=60)
    write_images(tmp_path, "b/4.JPG", grey_level=120)
    write_images(tmp_path, "5.jpg", grey_level=180)
    for name in ("b/walk.mov", "b/Thumbs.db", "b/._4.JPG"):
        (tmp_path / name).write_text("x")
    listing = list_class_images(tmp_path)
    assert listing.images_by_class == {"a": [tmp_path / "a/1.jpg"], "b": [tmp_path / "b/4.JPG"]}
    assert {str(path.relative_to(tmp_path)): reason for path, reason in listing.rejected.items()} == {
        "a/2.jpg": "it is a copy of 1.jpg",
        "a/3.jpg": "the same file is in a and b",
        "b/3.jpg": "the same file is in a and b",
        "5.jpg": "it is in no class directory",
        "b/walk.mov": "it is not a JPEG, PNG, WebP, TIFF, BMP or HEIC photo",
    }


@pytest.mark.parametrize(
    ("image_path", "expected_error"), [("1.jpg", "has no subdirectories"), ("train/a/1.jpg", "not a class")]
)
def test_list_class_images_rejects_other_layouts(tmp_path, image_path, expected_error):
    write_images(tmp_path, image_path)
    with pytest.raises(DataError, match=expected_error):
        list_class_images(tmp_path)
