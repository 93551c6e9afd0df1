"""Detection of a dataset's format from its files, and dispatch to that format's reader."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Literal

from edge.datasets.formats.class_directories import read_class_directories
from edge.datasets.formats.coco import read_coco
from edge.datasets.formats.csv import read_csv, read_csv_rows
from edge.datasets.formats.files import MAX_JSON_BYTES, list_visible_files, read_label_bytes
from edge.datasets.formats.index import DatasetIndex
from edge.datasets.formats.labelme import read_labelme
from edge.datasets.formats.voc import read_voc
from edge.datasets.formats.yolo import is_yolo_label_file, read_yolo, read_yolo_with_class_lists
from edge.datasets.formats.yolo_config import CLASS_LIST_NAMES
from edge.datasets.splits import find_split_in_path
from edge.utils.errors import DataError
from edge.utils.files import path_exists

# Label Studio, Create ML, VIA, Supervisely and others each have their own JSON format, with one of these keys.
_LABEL_KEY_PATTERN = re.compile(rb'"(annotations?|annotation_id|regions|objects|bbox|boxes|points|choices)"\s*:')
_UNSUPPORTED_SUFFIXES = (".jsonl", ".ndjson", ".tfrecord", ".xlsx", ".xls", ".ods")


def read_dataset_index(path: Path) -> DatasetIndex:
    """Read the dataset at `path`: a directory, a COCO file, a CSV file or a YOLO `data.yaml`."""
    if path.is_dir():
        return _read_directory(path)
    suffix = path.suffix.lower() if path_exists(path) else ""
    if suffix == ".json":
        directory = path.parent
        return read_coco([path], directory.parent if directory.name.lower() == "annotations" else directory)
    if suffix in (".csv", ".tsv"):
        return read_csv([path], path.parent)
    return read_yolo(path)


def _read_directory(root: Path) -> DatasetIndex:
    """Try the formats from the most to the least specific. Class directories, which any tree matches, come last."""
    if (root / "data.yaml").exists():
        return read_yolo(root / "data.yaml")
    paths = list_visible_files(root)

    def filter_by_suffix(*suffixes: str) -> list[Path]:
        return [path for path in paths if path.suffix.lower() in suffixes]

    if config_paths := [path for path in filter_by_suffix(".yaml", ".yml") if path.parent == root]:
        return read_yolo(_require_single_file(config_paths, root))
    json_formats = {path: _detect_json_format(path) for path in filter_by_suffix(".json")}
    if coco_paths := [path for path, json_format in json_formats.items() if json_format == "coco"]:
        return read_coco(coco_paths, root)
    if labelme_paths := [path for path, json_format in json_formats.items() if json_format == "labelme"]:
        return read_labelme(labelme_paths, root)
    if voc_paths := filter_by_suffix(".xml"):
        return read_voc(voc_paths, root)
    if any(path.name in CLASS_LIST_NAMES for path in paths) and any(map(is_yolo_label_file, paths)):
        return read_yolo_with_class_lists(paths, root)
    if config_paths := [path for path in paths if path.name == "data.yaml"]:
        return read_yolo(_require_single_file(config_paths, root))
    if csv_paths := [path for path in filter_by_suffix(".csv", ".tsv") if path.parent == root or _is_label_csv(path)]:
        return read_csv(_require_one_csv_per_split(csv_paths, root), root)
    if label_path := next(filter(is_yolo_label_file, paths), None):
        raise DataError(f"{root} has YOLO labels, such as {label_path.name}, but no data.yaml or classes.txt. Add one.")
    unsupported_paths = [path for path, json_format in json_formats.items() if json_format]
    unsupported_paths += filter_by_suffix(*_UNSUPPORTED_SUFFIXES)
    if unsupported_paths:
        raise DataError(
            f"{unsupported_paths[0]} may hold labels, in an unsupported format. "
            "Export them as YOLO, COCO, Pascal VOC or CSV. If it holds none, move it."
        )
    return read_class_directories(root)


def _detect_json_format(path: Path) -> Literal["labelme", "coco", "unsupported"] | None:
    """Return None for a file without labels, such as the metadata that tools leave beside images."""
    content = read_label_bytes(path, MAX_JSON_BYTES)
    if not content.strip(b"\0 \r\n"):
        raise DataError(f"{path} is empty, as a failed export leaves it. Export it again, or remove it.")
    if re.search(rb'"shapes"\s*:', content):
        return "labelme"
    if re.search(rb'"images"\s*:', content) or (b'"image_id"' in content and b'"annotations"' in content):
        return "coco"
    return "unsupported" if _LABEL_KEY_PATTERN.search(content) else None


def _is_label_csv(path: Path) -> bool:
    with suppress(DataError):
        next(read_csv_rows(path), None)
        return True
    return path.name.startswith("_")  # Roboflow's label files, whose errors must be reported


def _require_one_csv_per_split(csv_paths: list[Path], root: Path) -> list[Path]:
    """Allow one CSV file for each directory and split. Two could be an old and a new version."""
    groups = defaultdict(list)
    for path in csv_paths:
        groups[path.parent, find_split_in_path(path.relative_to(root)) or "train"].append(path)
    return [_require_single_file(paths, root) for paths in groups.values()]


def _require_single_file(paths: list[Path], root: Path) -> Path:
    if len(paths) > 1:
        raise DataError(f"{root} has both {paths[0]} and {paths[1]}. Give the one with the labels.")
    return paths[0]
