"""One small dataset, written in each labelling tool's format."""

import json

import numpy as np

from edge.datasets.dataset import Dataset
from tests.support.photos import write_photo

CLASS_NAMES = ["red rust/old", "茶饼病"]
# By image stem: the split, the class id, and the xyxy box in pixels of a 200×100 image.
OBJECTS = {
    "a é": ("train", 0, (20, 10, 100, 50)),
    "b": ("train", 1, (0, 0, 200, 100)),
    "c": ("val", 1, (50, 25, 150, 75)),
}
EXPECTED_OBJECTS = {stem: (split, [(CLASS_NAMES[class_id], box)]) for stem, (split, class_id, box) in OBJECTS.items()}
"""What `read_objects` returns for each format."""

COCO_VAL_PATH = "val/_annotations.coco.json"
YOLO_CONFIG = "train: train/images\nval: val/images"
ROBOFLOW_YOLO_CONFIG = "train: ../train/images\nval: ../valid/images\ntest: ../test/images"


def write_file(path, text):
    """Write `text` as UTF-8 without translating newlines, creating the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def replace_in_file(path, old_text, new_text):
    """Replace `old_text`, which must occur in `path`."""
    assert old_text in path.read_text()
    write_file(path, path.read_text().replace(old_text, new_text))


def write_blank_image(path):
    """Write a black 200×100 image, and beside it the metadata files that macOS and Windows leave."""
    write_photo(path, np.zeros((100, 200, 3), np.uint8))
    for name in (".DS_Store", "Thumbs.db", f"._{path.name}", "._a.xml"):
        write_file(path.with_name(name), "junk")


def read_objects(dataset_path):
    """Return, by image stem, the split and a list of (class name, xyxy box in pixels)."""
    dataset = Dataset(dataset_path)
    return {
        sample.image_path.stem: (
            split,
            [
                (dataset.class_names[class_id], tuple((box * [200, 100, 200, 100]).round()))
                for class_id, box in zip(sample.labels.class_ids, sample.labels.xyxy, strict=True)
            ],
        )
        for split in dataset.split_names
        for sample in dataset.get_samples(split)
    }


def read_class_names_by_image(dataset, split):
    """Return the class names of each image in `split`, by file name."""
    return {
        sample.image_path.name: [dataset.class_names[class_id] for class_id in sample.labels.class_ids]
        for sample in dataset.get_samples(split)
    }


def write_yolo(root, config=YOLO_CONFIG, val_directory_name="val"):
    """Write YOLO labels with a `classes.txt` in each split, and a `data.yaml` unless `config` is None."""
    for stem, (split, class_id, (x1, y1, x2, y2)) in OBJECTS.items():
        directory = root / (val_directory_name if split == "val" else split)
        write_blank_image(directory / f"images/{stem}.JPG")
        line = f"{class_id} {(x1 + x2) / 400} {(y1 + y2) / 200} {(x2 - x1) / 200} {(y2 - y1) / 100}"
        write_file(directory / f"labels/{stem}.txt", line)
        write_file(directory / "labels/classes.txt", "\r\n".join(CLASS_NAMES))
    if config:
        write_file(root / "data.yaml", f"{config}\nnames: {CLASS_NAMES}")


def write_coco(
    root,
    json_template="{split}/_annotations.coco.json",
    image_template="{split}/{stem}.jpg",
    get_extra_fields=lambda box: {},
):
    """Write COCO files as Roboflow does. `get_extra_fields` returns further fields of a box's annotation."""
    categories = [{"id": 0, "name": "project", "supercategory": "none"}]
    categories += [
        {"id": 7 + index, "name": name, "supercategory": "project"} for index, name in enumerate(CLASS_NAMES)
    ]
    for split in ("train", "val"):
        document = {"images": [], "annotations": [], "categories": categories}
        for image_id, (stem, (image_split, class_id, (x1, y1, x2, y2))) in enumerate(OBJECTS.items()):
            if image_split == split:
                write_blank_image(root / image_template.format(split=split, stem=stem))
                document["images"].append({"id": image_id, "file_name": f"{stem}.jpg", "width": 200, "height": 100})
                annotation = {"image_id": image_id, "category_id": 7 + class_id, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                document["annotations"].append(annotation | get_extra_fields((x1, y1, x2, y2)))
        write_file(root / json_template.format(split=split), "\ufeff" + json.dumps(document))


def write_voc(root, xml_template="{split}/{stem}.xml", image_template="{split}/{stem}.jpg", declared_wh=(200, 100)):
    """Write Pascal VOC files whose <filename> is stale."""
    for stem, (split, class_id, box) in OBJECTS.items():
        write_blank_image(root / image_template.format(split=split, stem=stem))
        corners = "".join(
            f"<{tag}>{value}.0</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        write_file(
            root / xml_template.format(split=split, stem=stem),
            "<annotation><filename>old.jpg</filename>"
            f"<size><width>{declared_wh[0]}</width><height>{declared_wh[1]}</height></size>"
            f"<object><name>{CLASS_NAMES[class_id]}</name><bndbox>{corners}</bndbox></object></annotation>",
        )


def write_labelme(root):
    """Write LabelMe files with Windows paths, and rectangles drawn from the bottom right."""
    for stem, (split, class_id, box) in OBJECTS.items():
        write_blank_image(root / split / f"{stem}.jpg")
        shape = {"label": CLASS_NAMES[class_id], "points": [box[2:], box[:2]], "shape_type": "rectangle"}
        document = {"shapes": [shape], "imagePath": f"..\\{stem}.jpg", "imageWidth": 200, "imageHeight": 100}
        write_file(root / split / f"{stem}.json", json.dumps(document))


def write_box_csv(root):
    """Write a CSV of boxes in each split, as Roboflow does for TensorFlow."""
    lines = {split: ["filename,width,height,class,xmin,ymin,xmax,ymax"] for split in ("train", "val")}
    for stem, (split, class_id, box) in OBJECTS.items():
        write_blank_image(root / split / f"{stem}.jpg")
        lines[split].append(",".join(map(str, [f"{stem}.jpg", 200, 100, CLASS_NAMES[class_id], *box])))
        write_file(root / split / "_annotations.csv", "\n".join(lines[split]))
