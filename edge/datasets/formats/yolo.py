"""YOLO: a `data.yaml` or a class list, and one text file of boxes or polygons for each image."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from edge.datasets.formats.annotations import EDGE_TOLERANCE, clip_polygon
from edge.datasets.formats.files import (
    create_background_sample,
    list_name_keys,
    list_visible_files,
    normalize_name,
    read_label_lines,
    read_label_text,
)
from edge.datasets.formats.index import DatasetIndex
from edge.datasets.formats.yolo_config import (
    CLASS_LIST_NAMES,
    parse_class_names,
    parse_split_entries,
    read_class_list,
    read_yolo_config,
    require_same_class_ids,
    resolve_entry,
)
from edge.datasets.labels import MAX_OBJECTS_PER_IMAGE, MODEL_LABELLED, Labels, Polygon, Sample, create_box_polygon
from edge.datasets.splits import SPLIT_ALIASES, SplitLoader, create_split_loaders, get_file_split
from edge.images import is_photo_name, list_photos
from edge.utils.errors import DataError

_FORMAT_HINT = "Write `class cx cy w h` or `class x y x y x y …`, with spaces and decimal points."
_LABEL_LINE_PATTERN = re.compile(rb"(\xef\xbb\xbf)?\s*\S+([ \t,]+-?[\d.][\d.e-]*){4}")

_ClassListLookup = Callable[[Path], list[str]]
"""Returns the class names that the ids in a directory's label files index."""


def read_yolo(config_path: Path) -> DatasetIndex:
    """Read the dataset that a `data.yaml` describes. Label files are read when their split is loaded."""
    config = read_yolo_config(config_path)
    class_names = parse_class_names(config_path, config)

    @cache
    def get_class_list(directory: Path) -> list[str]:
        if (list_path := directory / "classes.txt").is_file():  # LabelImg's, by which it numbered the labels
            class_ids = {name: class_id for class_id, name in enumerate(read_class_list(list_path))}
            require_same_class_ids(config_path, class_names, list_path, class_ids)
        return class_names

    def load_split(split: str, entries: list[str]) -> list[Sample]:
        sources = [_require_entry(config_path, split, entry) for entry in entries]
        image_paths = [image_path for source in sources for image_path in _list_images(source)]
        image_directories = {source for source in sources if source.is_dir()} or {path.parent for path in image_paths}
        paths = {
            path
            for image_directory in image_directories
            for label_directory in _list_label_directories(image_directory)
            for path in list_visible_files(label_directory)
        }
        return _read_samples(image_paths, sorted(paths), class_names, get_class_list)

    split_loaders: dict[str, SplitLoader] = {
        split: partial(load_split, split, entries)
        for split, entries in parse_split_entries(config_path, config).items()
        # Roboflow lists a `test` whether or not it wrote one.
        if split != "test" or any(resolve_entry(config_path.parent, entry) for entry in entries)
    }
    if "train" in split_loaders and "val" not in split_loaders:
        split_loaders |= _add_lazy_val_split(split_loaders["train"])
    is_model_labelled = config.get("labels") == MODEL_LABELLED
    return DatasetIndex(config_path.parent, class_names, split_loaders, is_model_labelled)


def read_yolo_with_class_lists(paths: list[Path], root: Path) -> DatasetIndex:
    """Read a dataset without a `data.yaml`, as LabelImg, Label Studio and Darknet save it.

    `paths` are all files below `root`. LabelImg numbers each directory's labels by that directory's own class list.
    """
    class_lists = {path.parent.absolute(): read_class_list(path) for path in paths if path.name in CLASS_LIST_NAMES}
    class_names = list(dict.fromkeys(name for class_list in class_lists.values() for name in class_list))

    def get_class_list(directory: Path) -> list[str]:
        for ancestor in (directory, *directory.parents):
            if ancestor in class_lists:
                return class_lists[ancestor]
        if any(class_list != class_names for class_list in class_lists.values()):
            raise DataError(f"{directory} has no classes.txt, and those in other directories differ. Add its own.")
        return class_names

    listed_splits: dict[Path, list[str]] = defaultdict(list)
    for path in paths:
        if path.parent == root and path.suffix == ".txt" and path.stem.lower() in SPLIT_ALIASES:
            for image_path in _list_images(path):
                listed_splits[image_path].append(SPLIT_ALIASES[path.stem.lower()])
    has_train_list = any("train" in splits for splits in listed_splits.values())
    image_paths = list(listed_splits) if has_train_list else list_photos(root)
    samples_by_split = defaultdict(list)
    for sample in _read_samples(image_paths, paths, class_names, get_class_list):
        for split in listed_splits.get(sample.image_path) or [get_file_split(sample.image_path, root)]:
            samples_by_split[split].append(sample)
    return DatasetIndex(root, class_names, create_split_loaders(samples_by_split))


def read_yolo_labels(path: Path, class_count: int) -> Labels:
    """Read one label file, counting a repeated line once. Raise DataError, with the line number, if it is invalid."""
    lines = read_label_text(path).splitlines()
    if len(lines) > MAX_OBJECTS_PER_IMAGE:
        raise DataError(f"{path} is over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects. Cut the photo into tiles.")
    polygons: dict[tuple[int, bytes], Polygon] = {}
    has_segmentation = False
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            try:
                class_id, coordinates = _parse_line(line, class_count)
                polygon = _create_polygon(coordinates)
            except DataError as error:
                raise DataError(f"{path}, line {line_number}: {error}") from None
            polygons[class_id, polygon.tobytes()] = polygon
            has_segmentation = has_segmentation or len(coordinates) > 4
    class_ids = np.array([class_id for class_id, _ in polygons], np.int64)
    return Labels(class_ids, list(polygons.values()), has_segmentation)


def is_yolo_label_file(path: Path) -> bool:
    """Return whether `path` is a text file that starts with a label line, unlike a class list or a README."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_LABEL_LINE_PATTERN.match(file.read(1000)))


def _add_lazy_val_split(load_train: SplitLoader) -> dict[str, SplitLoader]:
    """Return loaders of `train` and a `val` held out from it, which call `load_train` only on first use."""
    get_loaders = cache(lambda: create_split_loaders({"train": load_train()}))

    def load_split(split: str) -> list[Sample]:
        return get_loaders().get(split, list)()

    return {split: partial(load_split, split) for split in ("train", "val")}


def _require_entry(config_path: Path, split: str, entry: str) -> Path:
    if not (path := resolve_entry(config_path.parent, entry)):
        raise DataError(f"{config_path}: `{split}` names {entry}, which is not a directory here. Correct the path.")
    return path


def _list_images(source: Path) -> list[Path]:
    """Return the images of `source`: a directory, or a text file with one image path on each line."""
    if source.is_dir():
        return list_photos(source)
    image_paths = []
    for line_number, line in enumerate(read_label_lines(source), 1):
        if line:
            if not (image_path := resolve_entry(source.parent, line)):
                raise DataError(f"{source}, line {line_number}: there is no photo {line[:200]}. Correct it.")
            image_paths.append(image_path)
    return image_paths


def _read_samples(
    image_paths: list[Path], nearby_paths: list[Path], class_names: list[str], get_class_list: _ClassListLookup
) -> list[Sample]:
    """Return a sample for each image, and an error sample for each label file in `nearby_paths` that has no image."""
    # An image that the split's list omits still owns its label file.
    image_directories = {path.parent.absolute() for path in image_paths}
    image_directories |= {path.parent.absolute() for path in nearby_paths if is_photo_name(path.name)}
    matches_by_directory = {directory: _match_label_files(directory) for directory in image_directories}
    owner_counts = Counter(
        label_path
        for matches in matches_by_directory.values()
        for label_paths in matches.values()
        for label_path in label_paths
    )
    label_paths_by_image = {
        path: matches_by_directory[path.parent.absolute()].get(path.name, []) for path in image_paths
    }
    samples = []
    for image_path, label_paths in label_paths_by_image.items():
        try:
            if not label_paths:
                samples.append(create_background_sample(image_path))
            elif len(label_paths) > 1:
                raise DataError(
                    f"Both {label_paths[0]} and {label_paths[1]} are named after {image_path.name}. Keep one."
                )
            elif owner_counts[label_paths[0]] > 1:
                raise DataError(
                    f"{label_paths[0]} could belong to {image_path.name} or to another of that name. Rename one."
                )
            else:
                samples.append(_read_sample(image_path, label_paths[0], class_names, get_class_list))
        except DataError as error:
            samples.append(Sample.from_error(image_path, str(error)))
    # If an image has no label file, an unmatched one may be its own, and it would wrongly be trained as background.
    is_orphan = all(label_paths_by_image.values())
    for path in nearby_paths:
        if path.absolute() not in owner_counts and is_yolo_label_file(path):
            message = f"{path} belongs to no photo. Name it after its photo, or remove it."
            samples.append(replace(Sample.from_error(path, message), is_orphan=is_orphan))
    return samples


def _read_sample(
    image_path: Path, label_path: Path, class_names: list[str], get_class_list: _ClassListLookup
) -> Sample:
    local_class_names = get_class_list(label_path.parent)
    labels = read_yolo_labels(label_path, len(local_class_names))
    if local_class_names is not class_names:
        class_ids = [class_names.index(local_class_names[class_id]) for class_id in labels.class_ids]
        labels = replace(labels, class_ids=np.array(class_ids, np.int64))
    return Sample(image_path, labels)


def _list_label_directories(image_directory: Path) -> list[Path]:
    """Return where the label files may be, in order of precedence: `…/labels/…` for `…/images/…`, then beside them."""
    parts = image_directory.absolute().parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in ("images", "jpegimages"):
            mirrors = (Path(*parts[:index], name, *parts[index + 1 :]) for name in ("labels", "Labels"))
            return [*filter(Path.is_dir, mirrors), image_directory.absolute()]
    return [image_directory.absolute()]


def _match_label_files(image_directory: Path) -> dict[str, list[Path]]:
    """Return the label files of each image in `image_directory`, by its file name. More than one is a conflict."""
    images_by_exact_name = defaultdict(list)
    images_by_name_key = defaultdict(list)
    for image_name in filter(is_photo_name, os.listdir(image_directory)):
        for label_stem in (image_name, Path(image_name).stem):  # some tools write a.jpg.txt
            images_by_exact_name[label_stem].append(image_name)
            for key in list_name_keys(label_stem)[:2]:
                images_by_name_key[key].append(image_name)
    matches: dict[str, list[Path]] = {}
    for label_directory in _list_label_directories(image_directory):
        directory_matches = defaultdict(list)
        for label_path in _list_text_files(label_directory):
            image_names = images_by_exact_name.get(label_path.stem) or next(
                filter(None, map(images_by_name_key.get, list_name_keys(label_path.stem))), []
            )
            for image_name in image_names:
                directory_matches[image_name].append(label_path)
        matches = directory_matches | matches
    return matches


def _list_text_files(directory: Path) -> list[Path]:
    names = sorted(os.listdir(directory))
    return [directory / name for name in names if normalize_name(name).endswith(".txt") and not name.startswith(".")]


def _parse_line(line: str, class_count: int) -> tuple[int, list[float]]:
    try:
        class_id, *coordinates = map(float, line.split())
    except ValueError:
        raise DataError(f"{line.strip()[:40]!r} is not a row of numbers. {_FORMAT_HINT}") from None
    if len(coordinates) == 5:
        raise DataError("a box has a fifth number, such as a score, a track id or an angle. Export it without.")
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise DataError(f"{len(coordinates)} coordinates make neither a box nor a polygon. {_FORMAT_HINT}")
    if not (class_id.is_integer() and 0 <= class_id < class_count):
        raise DataError(f"class {class_id:g} is not among the {class_count} names. Use 0 to {class_count - 1}.")
    if not all(map(_is_inside_image, coordinates)):
        raise DataError("coordinates are outside 0 to 1. Divide pixels by the photo's width and height.")
    return int(class_id), coordinates


def _create_polygon(coordinates: list[float]) -> Polygon:
    if len(coordinates) > 4:
        return clip_polygon(np.array(coordinates, np.float32).reshape(-1, 2))
    centre_x, centre_y, width, height = coordinates
    if min(width, height) < 0:
        raise DataError("a box's width or height is negative. Write `class cx cy w h`.")
    xyxy = (centre_x - width / 2, centre_y - height / 2, centre_x + width / 2, centre_y + height / 2)
    if not all(map(_is_inside_image, xyxy)):
        raise DataError("a box lies partly outside the photo. Give its centre and size, not its corners.")
    return clip_polygon(create_box_polygon(*xyxy))


def _is_inside_image(normalized_coordinate: float) -> bool:
    return -EDGE_TOLERANCE <= normalized_coordinate <= 1 + EDGE_TOLERANCE
