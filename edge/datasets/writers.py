"""Writing images and labels as a new YOLO, COCO or CSV dataset."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml

from edge.datasets.labels import MODEL_LABELLED, Labels, Sample, Shape
from edge.images import ImageArray, encode_jpeg, read_photo_size
from edge.utils.text import BYTE_ORDER_MARK, format_csv_line

UNLABELLED_DIRECTORY_NAME = "unlabelled"
_MAX_STEM_BYTES = 200


class YoloWriter:
    """Writes a YOLO dataset incrementally: `images/SPLIT/`, `labels/SPLIT/` and finally `data.yaml`."""

    def __init__(self, output_directory: Path, class_names: Sequence[str]) -> None:
        self._output_directory = output_directory
        self._class_names = list(class_names)
        self._image_directory_by_split: dict[str, str] = {}
        self._stem_counts: dict[str, int] = {}

    def add_image(self, split: str, name: str, image: Path | ImageArray) -> Path:
        """Copy an image file, or encode an array as JPEG, into `split`, and return the new file's path.

        The stem is `name`, with a numeric prefix if that is in use: class directories often repeat file names.
        """
        base_stem = name.encode(errors="replace")[:_MAX_STEM_BYTES].decode(errors="ignore")
        stem = base_stem
        while stem.casefold() in self._stem_counts:
            self._stem_counts[base_stem.casefold()] += 1
            stem = f"{self._stem_counts[base_stem.casefold()]}-{base_stem}"
        self._stem_counts[stem.casefold()] = 1
        directory = self._output_directory / self._image_directory_by_split.setdefault(split, f"images/{split}")
        directory.mkdir(parents=True, exist_ok=True)
        if isinstance(image, Path):
            return shutil.copyfile(image, directory / f"{stem}{image.suffix}")
        image_path = directory / f"{stem}.jpg"
        image_path.write_bytes(encode_jpeg(image))
        return image_path

    def add_sample(self, split: str, name: str, image: Path | ImageArray, shapes: Iterable[Shape]) -> None:
        """Add an image as `add_image` does, and write its label file from `shapes`."""
        image_path = self.add_image(split, name, image)
        label_path = self._output_directory / "labels" / split / f"{image_path.stem}.txt"
        label_path.parent.mkdir(parents=True, exist_ok=True)
        label_path.write_text("".join(map(_format_yolo_line, shapes)))

    def write_config(self, is_model_labelled: bool, labelled_by: str | None = None) -> None:
        """Write `data.yaml`. It lists only the train, val and test splits; `labelled_by` is the model's id."""
        config: dict[str, object] = {
            split: directory
            for split, directory in self._image_directory_by_split.items()
            if split in ("train", "val", "test")
        }
        config["names"] = self._class_names
        if is_model_labelled:
            config["labels"] = MODEL_LABELLED
        if labelled_by:
            config["labelled_by"] = labelled_by
        text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
        (self._output_directory / "data.yaml").write_text(text, "utf-8")


def write_dataset(
    output_directory: Path,
    splits: Mapping[str, Sequence[Sample]],
    class_names: list[str],
    is_model_labelled: bool,
    unlabelled_images: Sequence[Path] = (),
) -> None:
    """Copy the samples into `output_directory`, in the simplest format that can represent their labels.

    That is YOLO for boxes and polygons, COCO if there are ignored regions, CSV for image-level labels, and only the
    images if `class_names` is empty. `unlabelled_images` go to `images/unlabelled`, which is in no split.
    """
    writer = YoloWriter(output_directory, class_names)
    entries = [(split, sample) for split, samples in splits.items() for sample in samples]
    if not class_names:
        for split, sample in entries:
            writer.add_image(split, sample.image_path.stem, sample.image_path)
    elif any(sample.labels.is_image_level for _, sample in entries):
        _write_csv(output_directory, writer, entries, class_names)
    elif any(sample.labels.ignored for _, sample in entries):
        for split, samples in splits.items():
            _write_coco(output_directory, writer, split, samples, class_names)
    else:
        for split, sample in entries:
            writer.add_sample(split, sample.image_path.stem, sample.image_path, sample.labels.to_shapes())
        writer.write_config(is_model_labelled)
    for image_path in unlabelled_images:
        writer.add_image(UNLABELLED_DIRECTORY_NAME, image_path.stem, image_path)


def _format_yolo_line(shape: Shape) -> str:
    class_id, coordinates = shape
    if coordinates.ndim == 1:  # YOLO stores a box as its centre and size
        top_left, bottom_right = coordinates.reshape(2, 2)
        coordinates = np.concatenate([(top_left + bottom_right) / 2, bottom_right - top_left])
    return f"{class_id} {' '.join(f'{value:.6f}' for value in coordinates.flat)}\n"


def _write_csv(
    output_directory: Path, writer: YoloWriter, entries: list[tuple[str, Sample]], class_names: list[str]
) -> None:
    lines = [format_csv_line(["photo", "split", *class_names])]
    for split, sample in entries:
        image_path = writer.add_image(split, sample.image_path.stem, sample.image_path)
        multi_hot = [int(class_id in sample.labels.unique_class_ids) for class_id in range(len(class_names))]
        lines.append(format_csv_line([image_path.relative_to(output_directory).as_posix(), split, *multi_hot]))
    (output_directory / "labels.csv").write_text(BYTE_ORDER_MARK + "".join(lines), "utf-8", newline="")


def _write_coco(
    output_directory: Path, writer: YoloWriter, split: str, samples: Sequence[Sample], class_names: list[str]
) -> None:
    images = []
    annotations = []
    for image_id, sample in enumerate(samples, 1):
        image_path = writer.add_image(split, sample.image_path.stem, sample.image_path).relative_to(output_directory)
        width, height = read_photo_size(sample.image_path)
        images.append({"id": image_id, "file_name": image_path.as_posix(), "width": width, "height": height})
        for labels, is_crowd in ((sample.labels, 0), (sample.labels.ignored or Labels.create_empty(), 1)):
            annotations += [
                annotation | {"image_id": image_id, "iscrowd": is_crowd}
                for annotation in _build_coco_annotations(labels, width, height)
            ]
    document = {
        "images": images,
        "annotations": [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(class_names, 1)],
    }
    (output_directory / f"{split}.json").write_text(json.dumps(document))


def _build_coco_annotations(labels: Labels, width: int, height: int) -> Iterator[dict[str, object]]:
    for class_id, polygon in zip(labels.class_ids.tolist(), labels.polygons, strict=True):
        points = (polygon.astype(float) * (width, height)).round(2)
        size_wh = np.ptp(points, axis=0).round(2)
        yield {
            "category_id": class_id + 1,
            "bbox": [*points.min(0), *size_wh],
            "area": size_wh.prod(),
            "segmentation": [points.ravel().tolist()] if labels.has_segmentation else [],
        }
