"""Each layout in which a tool saves a dataset is detected, and reads as the same objects."""

import shutil
from functools import partial

import pytest

from edge.datasets.dataset import Dataset
from edge.utils.errors import DataError
from tests.support.datasets import (
    CLASS_NAMES,
    COCO_VAL_PATH,
    EXPECTED_OBJECTS,
    ROBOFLOW_YOLO_CONFIG,
    read_objects,
    replace_in_file,
    write_blank_image,
    write_box_csv,
    write_coco,
    write_file,
    write_labelme,
    write_voc,
    write_yolo,
)


def write_classic_voc(root):
    write_voc(root, "Annotations/{stem}.xml", "JPEGImages/{stem}.jpg", declared_wh=(0, 0))
    write_file(root / "ImageSets/Main/train.txt", "a é\nb\n")
    write_file(root / "ImageSets/Main/val.txt", "c\r\n")


def write_cvat_voc(root):
    write_voc(root, "Annotations/{stem}.xml", "JPEGImages/{stem}.jpg")
    write_blank_image(root / "SegmentationClass/c.png")
    write_blank_image(root / "JPEGImages/unlisted.jpg")
    write_file(root / "ImageSets/Main/Train.txt", "a é\nb\n")
    write_file(root / "ImageSets/Main/Validation.txt", "c")


def write_yolo_with_image_list(root):
    write_yolo(root, "train: train.txt\nval: val/images")
    write_file(root / "train.txt", "data/train/images/a é.JPG\r\n\r\n./train/images/b.JPG")


def write_cvat_yolo(root):
    write_yolo(root, "Train: Train.txt\nValidation: Validation.txt\npath: .")
    write_file(root / "Train.txt", "data/train/images/a é.JPG\ndata/train/images/b.JPG")
    write_file(root / "Validation.txt", "data/val/images/c.JPG")


def write_darknet(root):
    """Write all files into one directory, with an image that no list names."""
    write_yolo(root / "staging", None)
    (root / "obj").mkdir()
    for path in root.glob("staging/*/*/[a-c]*.*"):
        path.rename(root / "obj" / path.name)
    shutil.rmtree(root / "staging")
    (root / "obj/classes.txt").rename(root / "obj.names")
    write_blank_image(root / "obj/unlisted.jpg")
    write_file(root / "obj/unlisted.txt", "0 0.5 0.5 0.1 0.1")
    write_file(root / "train.txt", "data/obj/a é.JPG\ndata/obj/b.JPG")
    write_file(root / "valid.txt", "data/obj/c.JPG")


def write_yolo_with_renamed_label(root, name):
    write_yolo(root)
    (root / "train/labels/a é.txt").rename(root / "train/labels" / name)


def write_labelimg_with_different_class_lists(root):
    write_yolo(root, None)
    write_file(root / "val/labels/classes.txt", "\n".join(CLASS_NAMES[::-1]))
    replace_in_file(root / "val/labels/c.txt", "1 0.5", "0 0.5")


def write_yolo_with_repeated_line(root):
    write_yolo(root)
    replace_in_file(root / "val/labels/c.txt", "1 0.5 0.5 0.5 0.5", "1 0.5 0.5 0.5 0.5\n" * 2)


def write_label_studio_coco(root):
    write_coco(root, "{split}/result.json", "{split}/images/{stem}.jpg")
    replace_in_file(root / "train/result.json", "a \\u00e9.jpg", "/data/upload/3/0a1b2c3d-a%20%C3%A9.jpg")
    replace_in_file(root / "val/result.json", "c.jpg", "/data/local-files/?d=tea%5Cc.jpg")


def write_coco_2017(root):
    def segment_into_triangles(box):
        x1, y1, x2, y2 = box
        return {"segmentation": [[x1, y1, x2, y1, x1, y2], [x2, y2, x2, y1, x1, y2]]}

    write_coco(root, "annotations/instances_{split}2017.json", "{split}2017/{stem}.jpg", segment_into_triangles)


WRITERS = {
    "yolo": write_yolo,
    "roboflow": partial(write_yolo, config=ROBOFLOW_YOLO_CONFIG, val_directory_name="valid"),
    "windows paths": partial(write_yolo, config="train: D:/tea/train/images\nval: D:\\tea\\val\\images"),
    "colab paths": partial(write_yolo, config="train: /content/tea-1/train/images\nval: /content/tea-1/valid/images"),
    "missing path": partial(write_yolo, config="path: ../datasets/tea\ntrain: train\\images\nvalid: val/images"),
    "classes.txt": partial(write_yolo, config=None),
    "image list": write_yolo_with_image_list,
    "cvat yolo": write_cvat_yolo,
    "darknet": write_darknet,
    "url-encoded name": partial(write_yolo_with_renamed_label, name="a%20%C3%A9.txt"),
    "upload prefix": partial(write_yolo_with_renamed_label, name="0a1b2c3d-a é.txt"),
    "decomposed accent and upper case": partial(write_yolo_with_renamed_label, name="A e\u0301.TXT"),
    "double suffix": partial(write_yolo_with_renamed_label, name="a é.JPG.txt"),
    "labelimg": write_labelimg_with_different_class_lists,
    "repeated line": write_yolo_with_repeated_line,
    "coco": write_coco,
    "coco 2017": write_coco_2017,
    "label studio coco": write_label_studio_coco,
    "voc": write_voc,
    "classic voc": write_classic_voc,
    "cvat voc": write_cvat_voc,
    "labelme": write_labelme,
    "box csv": write_box_csv,
}


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("layout", WRITERS)
def test_registry_reads_every_layout_without_writing(tmp_path, layout, is_zipped):
    dataset_path = tmp_path / "outer/tea"
    WRITERS[layout](dataset_path)
    if is_zipped:
        write_file(tmp_path / "outer/__MACOSX/tea/._data.yaml", "junk")
        dataset_path = tmp_path / shutil.make_archive(tmp_path / "tea", "zip", tmp_path / "outer")
    original_paths = sorted(tmp_path.rglob("*"))
    assert read_objects(dataset_path) == EXPECTED_OBJECTS
    assert Dataset(dataset_path).class_names == CLASS_NAMES
    assert sorted(tmp_path.rglob("*")) == original_paths


@pytest.mark.parametrize(
    ("write_format", "label_path", "text"),
    [
        (write_coco, COCO_VAL_PATH, ""),
        (write_labelme, "train/b.json", ""),
        (write_box_csv, "val/_annotations.csv", "filename,class\n"),
    ],
)
def test_registry_rejects_empty_export(tmp_path, write_format, label_path, text):
    write_format(tmp_path)
    write_file(tmp_path / label_path, text)
    with pytest.raises(DataError, match=f"{label_path} .* Export it again"):
        read_objects(tmp_path)


@pytest.mark.parametrize(
    ("label_path", "text", "expected_error"),
    [
        ("monday/a.txt", "0 0.5 0.5 0.1 0.1", "YOLO labels, such as a.txt, but no data.yaml"),
        ("monday/a.json", '[{"image": "a.jpg", "annotations": []}]', r"a\.json may hold labels"),
        ("via.json", '{"a.jpg1": {"filename": "a.jpg", "regions": []}}', r"via\.json may hold labels"),
        ("labels.xlsx", "PK", r"labels\.xlsx may hold labels"),
        ("annotations.xml", "<annotations><image/></annotations>", "not Pascal VOC"),
        ("masks/a.png", "", "holds labels as mask images"),
    ],
)
def test_registry_rejects_class_directories_beside_unsupported_labels(tmp_path, label_path, text, expected_error):
    for day in ("monday", "tuesday"):
        write_blank_image(tmp_path / day / "a.jpg")
    write_file(tmp_path / label_path, text)
    with pytest.raises(DataError, match=expected_error):
        Dataset(tmp_path)
