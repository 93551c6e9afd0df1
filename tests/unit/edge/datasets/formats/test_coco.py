import pytest

from edge.datasets.dataset import Dataset
from edge.utils.errors import DataError
from tests.support.datasets import CLASS_NAMES, COCO_VAL_PATH, read_objects, replace_in_file, write_coco

RLE_MASK = {"size": [100, 200], "counts": [5000, 10_000, 5000]}


def read_val_labels(root, **extra_fields):
    """Write a COCO dataset whose annotations have `extra_fields`, and return the labels of its `val` image."""
    write_coco(root, get_extra_fields=lambda _box: extra_fields)
    return Dataset(root).get_samples("val")[0].labels


def test_read_coco_converts_rle_mask_to_polygon(tmp_path):
    labels = read_val_labels(tmp_path, segmentation=RLE_MASK)
    assert labels.has_segmentation
    assert labels.xyxy[0].tolist() == pytest.approx([0.25, 0, 0.75, 1], abs=0.01)


def test_read_coco_treats_cvat_crowd_mask_as_one_object(tmp_path):
    labels = read_val_labels(tmp_path, segmentation=RLE_MASK, iscrowd=1, attributes={"occluded": False})
    assert labels.class_ids.tolist() == [1]
    assert labels.ignored is None


def test_read_coco_rotates_box_about_its_centre(tmp_path):
    write_coco(tmp_path)
    replace_in_file(tmp_path / COCO_VAL_PATH, '"bbox"', '"attributes": {"rotation": 90}, "bbox"')
    assert read_objects(tmp_path)["c"] == ("val", [(CLASS_NAMES[1], (75, 0, 125, 100))])


def test_read_coco_rotates_box_clockwise(tmp_path):
    labels = read_val_labels(tmp_path, attributes={"rotation": 30})
    top_left, top_right = labels.polygons[0][:2] * (200, 100)
    assert top_right - top_left == pytest.approx([86.6, 50], abs=0.1)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ('"category_id": 8', '"category_id": 9', r"image c\.jpg: category 9"),
        ("c.jpg", "z.jpg", "there is no photo 'z.jpg'"),
        ("c.jpg", "b.jpg", "there is no photo 'b.jpg'"),
        ('"annotations":', '"annotations"', "not COCO JSON.* line 1"),
        ("[50, 25, 100, 50]", "[0.25, 0.25, 0.5, 0.5]", "Give them in pixels"),
        ("[50, 25, 100, 50]", "[50, 25, 100, 50, 0.7]", "no `bbox` of"),
        ("[50, 25, 100, 50]", "[50, 25, NaN, 50]", "no `bbox` of"),
        ('"bbox"', '"bbox_mode": 0, "bbox"', "no `bbox` of"),
        ('"bbox"', '"segmentation": {"size": [100, 200], "counts": [5, 9]}, "bbox"', "is damaged"),
        ('"bbox"', '"segmentation": {"size": [20, 10], "counts": [5, 195]}, "bbox"', "unlike its photo"),
        ('"id": 8', '"id": 7', "two `categories` with the id 7"),
        ('"images": [', '"images": [{"id": 2, "file_name": "b.jpg"}, ', "two `images` with the id 2"),
        ('"images": [', '"images": [{"id": 9, "file_name": "c.jpg"}, ', "labelled twice"),
        ('"height": 100', '"height": 200', "rotated, cropped or stretched"),
    ],
)
def test_read_coco_rejects_invalid_document(tmp_path, old_text, new_text, expected_error):
    write_coco(tmp_path)
    replace_in_file(tmp_path / COCO_VAL_PATH, old_text, new_text)
    with pytest.raises(DataError, match=expected_error):
        read_objects(tmp_path)
