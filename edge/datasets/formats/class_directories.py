"""Images sorted into one directory for each class, and unlabelled images.

`read_class_directories` indexes such a dataset for training and evaluation, with or without split directories.
`list_class_images` lists a small one for few-shot learning, with size limits and without duplicates.
"""

import logging
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from edge.datasets.formats.files import normalize_name
from edge.datasets.formats.index import DatasetIndex, DatasetIndexBuilder
from edge.datasets.labels import Labels, Sample
from edge.datasets.splits import SPLIT_ALIASES, create_split_loaders, get_file_split
from edge.images import is_photo_name, is_user_directory, list_photos
from edge.utils.errors import DataError, summarize_error
from edge.utils.files import compute_file_checksum

UNLABELLED_CLASS_NAMES = ("unlabeled", "unlabelled", "no_label")
"""The pseudo-classes that Roboflow and CVAT give to images that nobody has labelled."""
_MASK_DIRECTORY_NAMES = ("masks", "mask", "labels", "annotations", "segmentationclass", "segmentationobject")

# These apply only to `list_class_images`.
MAX_CLASSES = 30
MAX_IMAGES_PER_CLASS = 60
_DATASET_DIRECTORY_NAMES = {"train", "val", "valid", "test", "images", "labels"}
_SYSTEM_FILE_NAMES = {"thumbs.db", "desktop.ini"}

log = logging.getLogger(__name__)


@dataclass
class ClassImages:
    """The result of `list_class_images`."""

    images_by_class: dict[str, list[Path]]
    rejected: dict[Path, str]
    """The files that cannot be used, each with the reason."""


def read_class_directories(root: Path) -> DatasetIndex:
    """Read `root` as `CLASS/`, `SPLIT/CLASS/` or `CLASS/SPLIT/`. With fewer than two classes it is unlabelled."""
    split_directories = [
        (SPLIT_ALIASES[directory.name.lower()], directory)
        for directory in _list_subdirectories(root)
        if directory.name.lower() in SPLIT_ALIASES
    ]
    entries = [
        (split or _get_nested_split(class_directory, image_path), class_directory, image_path)
        for split, parent in split_directories or [("", root)]
        for class_directory in _list_subdirectories(parent)
        if class_directory.name.lower() not in UNLABELLED_CLASS_NAMES
        for image_path in list_photos(class_directory)
    ]
    class_directories = {class_directory for _, class_directory, _ in entries}
    if mask_directories := [path for path in class_directories if path.name.lower() in _MASK_DIRECTORY_NAMES]:
        raise DataError(
            f"{min(mask_directories)} holds labels as mask images, which are not supported. Export as COCO or YOLO."
        )
    if len({normalize_name(directory.name) for directory in class_directories}) < 2:
        return read_unlabelled_images(root)
    _warn_if_classes_are_ambiguous({(class_directory, image_path.parent) for _, class_directory, image_path in entries})
    builder = DatasetIndexBuilder(root)
    for split, class_directory, image_path in entries:
        builder.add_image_labels(split, image_path, [class_directory.name])
    return replace(builder.build(), has_directory_labels=True)


def read_unlabelled_images(root: Path) -> DatasetIndex:
    """Read all images below `root` as a dataset without classes."""
    splits = defaultdict(list)
    for image_path in list_photos(root):
        splits[get_file_split(image_path, root)].append(Sample(image_path, Labels.create_empty()))
    if not splits:
        raise DataError(f"{root} holds no photos. Give a dataset's directory.")
    split_loaders = create_split_loaders(splits if "train" in splits else {"train": [*chain(*splits.values())]})
    if "val" not in split_loaders:
        raise DataError(f"{root} holds only one photo. Give a few dozen or more.")
    return DatasetIndex(root, [], split_loaders, requires_objects=False)


def list_class_images(root: Path) -> ClassImages:
    """List the images in each subdirectory of `root`, by class name, and the files that cannot be used.

    A class with more than `MAX_IMAGES_PER_CLASS` images is subsampled evenly, with a note on stdout.
    """
    if not root.is_dir():
        raise DataError(f"{root} is not a directory. Give one that holds a subdirectory of photos for each class.")
    images_by_class: dict[str, list[Path]] = defaultdict(list)
    try:
        class_directories = _list_subdirectories(root)
        _validate_few_shot_layout(root, class_directories)
        rejected = dict.fromkeys(_list_user_files(root), "it is in no class directory")
        for directory in class_directories:
            other_files = [path for path in _list_user_files(directory) if not is_photo_name(path.name)]
            rejected |= dict.fromkeys(other_files, "it is not a JPEG, PNG, WebP, TIFF, BMP or HEIC photo")
            images_by_class[_parse_class_name(directory)] += _subsample_images(list_photos(directory), directory)
        rejected |= _find_duplicate_files(images_by_class)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {summarize_error(error)}. Check the directory.") from None
    usable_images = {name: [path for path in paths if path not in rejected] for name, paths in images_by_class.items()}
    return ClassImages(usable_images, rejected)


def _list_subdirectories(parent: Path) -> list[Path]:
    return sorted(path for path in parent.iterdir() if is_user_directory(path.name) and path.is_dir())


def _get_nested_split(class_directory: Path, image_path: Path) -> str:
    """Return the split of a path such as `rust/val/a.jpg`. The default is `train`."""
    return SPLIT_ALIASES.get(image_path.relative_to(class_directory).parts[0].lower(), "train")


def _warn_if_classes_are_ambiguous(directory_pairs: set[tuple[Path, Path]]) -> None:
    """Say which level is read as the classes, because `monday/rust` cannot be told from `rust/monday`.

    Each pair is a class directory, and a directory at or below it that holds images.
    """
    classes_by_subdirectory = defaultdict(set)
    for class_directory, image_directory in directory_pairs:
        if image_directory != class_directory and image_directory.name.lower() not in SPLIT_ALIASES:
            classes_by_subdirectory[image_directory.name].add(class_directory.name)
    if repeated_names := sorted(name for name, classes in classes_by_subdirectory.items() if len(classes) > 1):
        log.warning(
            "Warning: the classes are taken to be %s, and not the directories inside them, such as %s.",
            ", ".join(sorted(classes_by_subdirectory[repeated_names[0]])),
            repeated_names[0],
        )


def _validate_few_shot_layout(root: Path, class_directories: list[Path]) -> None:
    if not class_directories:
        raise DataError(
            f"{root} has no subdirectories. Sort the photos into one for each class, such as {root}/blight."
        )
    for directory in class_directories:
        if directory.name.lower() in _DATASET_DIRECTORY_NAMES:
            raise DataError(
                f"{directory} is part of a dataset, not a class. Give the directory that holds the classes."
            )
    if len(class_directories) > MAX_CLASSES:
        raise DataError(f"{root} has {len(class_directories)} subdirectories, over the limit of {MAX_CLASSES} classes.")


def _list_user_files(directory: Path) -> list[Path]:
    """Return the files directly in `directory`, except hidden and system files."""
    paths = (path for path in sorted(directory.iterdir()) if not path.is_dir())
    return [path for path in paths if not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILE_NAMES]


def _parse_class_name(directory: Path) -> str:
    name = unicodedata.normalize("NFC", " ".join(directory.name.split()))
    # Zero-width joiners are not printable, but Sinhala needs them.
    if not name or not name.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise DataError(f"The name of {directory} cannot be a label. Rename it.")
    return name


def _subsample_images(image_paths: list[Path], directory: Path) -> list[Path]:
    if len(image_paths) <= MAX_IMAGES_PER_CLASS:
        return image_paths
    print(f"Using {MAX_IMAGES_PER_CLASS} of the {len(image_paths)} photos in {directory.name!r}, evenly spread.")
    return [image_paths[index * len(image_paths) // MAX_IMAGES_PER_CLASS] for index in range(MAX_IMAGES_PER_CLASS)]


def _find_duplicate_files(images_by_class: dict[str, list[Path]]) -> dict[Path, str]:
    """Return the byte-identical files to reject, each with the reason.

    A duplicate within a class would inflate cross-validation accuracy, and one across classes is contradictory.
    """
    entries_by_checksum: dict[str, list[tuple[str, Path]]] = defaultdict(list)
    for class_name, image_paths in images_by_class.items():
        for path in image_paths:
            # An empty or special file gets its own error when it is decoded.
            if path.is_file() and path.stat().st_size:
                entries_by_checksum[compute_file_checksum(path)].append((class_name, path))
    reasons: dict[Path, str] = {}
    for entries in entries_by_checksum.values():
        class_names = sorted({class_name for class_name, _ in entries})
        paths = [path for _, path in entries]
        if len(class_names) > 1:
            reasons |= dict.fromkeys(paths, f"the same file is in {' and '.join(class_names)}")
        else:
            reasons |= dict.fromkeys(paths[1:], f"it is a copy of {paths[0].name}")
    return reasons
