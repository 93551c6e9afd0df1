"""YOLO's `data.yaml` and class lists: the class names, and the paths of each split."""

import json
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from edge.datasets.formats.files import read_label_bytes, read_label_lines, read_label_text
from edge.datasets.splits import SPLIT_ALIASES, find_split_in_path
from edge.utils.errors import DataError

MAX_YAML_BYTES = 1_000_000
CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_NULL_VALUES = ("", "null", "None", "~")


class _StringLoader(yaml.BaseLoader):
    """Loads every scalar as a string, so that a class called `no` or `007` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Construct a mapping, and reject duplicate keys, which PyYAML would silently overwrite."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is given twice", problem_mark=node.start_mark)
        return mapping


def read_yolo_config(config_path: Path) -> dict[str, Any]:
    """Read a `data.yaml`. Null values are dropped, and keys are in lower case because CVAT writes `Train`."""
    if not config_path.is_file():
        raise DataError(
            f"Cannot read {config_path}: No such file or directory. Give a YOLO data.yaml or its directory."
        )
    try:
        config = yaml.load(read_label_bytes(config_path, MAX_YAML_BYTES), _StringLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{config_path} is not valid YAML: {' '.join(str(error).split())[:200]}") from None
    if not isinstance(config, dict):
        raise DataError(f"{config_path} is not a YOLO data.yaml. It needs `train`, `val` and `names`.")
    config = {key.lower(): value for key, value in config.items() if value not in _NULL_VALUES}
    if "kpt_shape" in config:
        raise DataError(f"{config_path} has `kpt_shape`, so its labels are keypoints. Export boxes or polygons.")
    return config


def parse_class_names(config_path: Path, config: dict[str, Any]) -> list[str]:
    """Return the `names` of `config`, indexed by class id."""
    names = config.get("names")
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not (isinstance(names, list) and names and all(name and isinstance(name, str) for name in names)):
        raise DataError(f"{config_path} needs `names`: a list of classes, or a map numbered from 0.")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise DataError(f"{config_path} has `nc: {config['nc']}` but {len(names)} `names`. Make them agree.")
    _require_unique_names(config_path, names)
    return names


def read_class_list(path: Path) -> list[str]:
    """Read a file with one class name on each line, such as `classes.txt`."""
    class_names = read_label_lines(path)
    if not (class_names and all(class_names)):
        raise DataError(f"{path} needs a class on every line, since the line numbers are the class ids.")
    # Label Studio allows any id for a class, and records it only in this file.
    if (notes_path := path.with_name("notes.json")).is_file():
        try:
            categories = json.loads(read_label_text(notes_path))["categories"]
            class_ids = {category["name"]: int(category["id"]) for category in categories}
        except (ValueError, TypeError, KeyError):  # not Label Studio's file
            class_ids = {}
        require_same_class_ids(path, class_names, notes_path, class_ids)
    _require_unique_names(path, class_names)
    return class_names


def require_same_class_ids(
    path: Path, class_names: list[str], other_path: Path, other_class_ids: dict[str, int]
) -> None:
    """Raise DataError if a class has one id in `class_names` and another in `other_class_ids`."""
    for class_id, name in enumerate(class_names):
        if other_class_ids.get(name, class_id) != class_id:
            raise DataError(
                f"{name} is class {class_id} in {path}, but {other_class_ids[name]} in {other_path}. "
                "Correct the one that the labels do not follow."
            )


def parse_split_entries(config_path: Path, config: dict[str, Any]) -> dict[str, list[str]]:
    """Return the image directories and image list files of each split, each joined to the `path` of `config`."""
    base_path = config.get("path", "")
    entries_by_split: dict[str, list[str]] = {}
    for key, value in config.items():
        entries = value if isinstance(value, list) else [value]
        if key in SPLIT_ALIASES:
            if not all(isinstance(entry, str) for entry in (base_path, *entries)):
                raise DataError(f"{config_path}: `path` and `{key}` must be paths. Correct them.")
            split_entries = entries_by_split.setdefault(SPLIT_ALIASES[key], [])
            split_entries.extend(PureWindowsPath(base_path, entry).as_posix() for entry in entries)
        elif isinstance(value, str) and value.lower() == f"{key}.txt":  # a CVAT subset
            raise DataError(f"{config_path}: `{key}` is not a split. Name it train, val or test, or list it under one.")
    if not entries_by_split:
        raise DataError(f"{config_path} has no `val` split, nor a `train`. Add their paths.")
    return _correct_roboflow_paths(config_path.parent, entries_by_split)


def resolve_entry(directory: Path, entry: str) -> Path | None:
    """Return the existing path that `entry` refers to from `directory`, or None.

    `entry` may be a path on the machine that exported the dataset.
    """
    return next(filter(os.path.exists, _generate_candidate_paths(directory, PureWindowsPath(entry))), None)


def _require_unique_names(path: Path, class_names: list[str]) -> None:
    if len(set(class_names)) < len(class_names):
        raise DataError(f"{path} has a class twice in its names. Give each class its own name.")


def _correct_roboflow_paths(directory: Path, entries_by_split: dict[str, list[str]]) -> dict[str, list[str]]:
    """Strip the `../` that Roboflow writes before directories that are beside the `data.yaml`.

    Such a path must not be followed, because the parent directory may hold another dataset.
    """
    all_entries = {entry for entries in entries_by_split.values() for entry in entries}
    stripped_entries = {entry.removeprefix("../") for entry in all_entries} - all_entries
    if not any(os.path.exists(directory / entry) for entry in stripped_entries if not entry.startswith("..")):
        return entries_by_split
    corrected = {split: [entry.removeprefix("../") for entry in entries] for split, entries in entries_by_split.items()}
    # Roboflow also lists a `val` whether or not it wrote one.
    if not any(resolve_entry(directory, entry) for entry in corrected.get("val", ())) and "train" in corrected:
        corrected.pop("val", None)
    return corrected


def _generate_candidate_paths(directory: Path, entry: PureWindowsPath) -> Iterator[Path]:
    """Yield `entry` as written, and then ever shorter suffixes of it inside `directory`."""
    yield directory / entry.as_posix()
    parts = [part for part in entry.parts if part not in ("..", entry.anchor)]
    # Without its split's name, `D:/tea/val/images` would match a directory that holds every split.
    max_start = max(
        (index for index, part in enumerate(parts) if find_split_in_path(Path(part))), default=len(parts) - 1
    )
    for start in range(max_start + 1):
        for substitutions in ({}, {"val": "valid"}, {"valid": "val"}):
            yield directory.joinpath(*(substitutions.get(part, part) for part in parts[start:]))
