"""The dataset reader that training, export and evaluation share."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

from edge.datasets.archive import extract_archive
from edge.datasets.formats.class_directories import read_unlabelled_images
from edge.datasets.formats.files import is_mask_image, list_visible_files
from edge.datasets.formats.registry import read_dataset_index
from edge.datasets.labels import Sample
from edge.images import PHOTO_SUFFIXES
from edge.utils.errors import DataError

_SUPPORTED_FORMATS = (
    "YOLO, COCO, Pascal VOC or LabelMe data, class directories, a CSV of labels, or a zip of any of them"
)
DATASET_HELP = f"The dataset: {_SUPPORTED_FORMATS}."
SPLIT_NAMES = ("train", "val", "test")
# Includes formats that cannot be decoded, so that their files are reported as unused.
_IMAGE_SUFFIXES = PHOTO_SUFFIXES | {".avif", ".gif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw"}

log = logging.getLogger(__name__)


class Dataset:
    """A read-only dataset in any supported format. The format is detected from the files.

    Attributes:
        path: The directory, label file or zip archive that the dataset was opened from.
        class_names: Indexed by class id. Empty if the images are unlabelled.
        is_model_labelled: Whether the labels are a model's predictions.
        excluded_images: Images that could not be decoded, and that `get_samples` therefore omits.
    """

    def __init__(self, path: Path) -> None:
        """Open the dataset at `path`. A zip is extracted into a temporary directory that lives as long as `self`."""
        self.path = path
        if path.suffix.lower() == ".zip" and path.is_file():
            temporary_directory = Path(tempfile.mkdtemp(prefix="teawatch-"))
            weakref.finalize(self, shutil.rmtree, temporary_directory, ignore_errors=True)
            path = extract_archive(path, temporary_directory / path.name)
        try:
            self._index = read_dataset_index(path)
        except MemoryError:
            raise DataError(f"The labels of {self.path} do not fit into memory. Divide the dataset.") from None
        self.class_names = self._index.class_names
        self.is_model_labelled = self._index.is_model_labelled
        self.excluded_images: set[Path] = set()
        self._samples_by_split: dict[str, list[Sample]] = {}
        self._orphan_warned_splits: set[str] = set()

    @property
    def split_names(self) -> list[str]:
        """The splits that the dataset has, in the order train, val, test."""
        return [split for split in SPLIT_NAMES if self.has_split(split)]

    def has_split(self, split: str) -> bool:
        """Return whether the dataset has `split`."""
        return split in self._index.split_loaders

    def get_samples(self, split: str) -> list[Sample]:
        """Return the usable samples of `split`. Raise DataError if it has none, or if any label is invalid."""
        samples = self.get_valid_samples(split)
        self.require_objects(split)
        if not samples:
            raise DataError(f"No `{split}` photo of {self.path} can be read. Copy them again.")
        return samples

    def get_valid_samples(self, split: str) -> list[Sample]:
        """Return the same samples as `get_samples`, but allow `split` to be empty or to have no labels."""
        samples = self.get_raw_samples(split)
        if errors := [sample.error for sample in samples if sample.error and not sample.is_orphan]:
            hint = f" `edge-data check` lists {len(errors) - 1} more." if len(errors) > 1 else ""
            raise DataError(errors[0] + hint)
        orphans = [sample for sample in samples if sample.is_orphan]
        if orphans and split not in self._orphan_warned_splits:
            log.warning("Warning: %d label files have no photo, such as %s.", len(orphans), orphans[0].image_path)
            self._orphan_warned_splits.add(split)
        return [sample for sample in samples if not sample.error and sample.image_path not in self.excluded_images]

    def get_raw_samples(self, split: str) -> list[Sample]:
        """Return every sample of `split`, including excluded ones and those with an `error`."""
        if not self.has_split(split):
            available_splits = ", ".join(self._index.split_loaders) or "none"
            raise DataError(f"{self.path} has no `{split}` split. Add one; it has {available_splits}.")
        if split not in self._samples_by_split:
            self._samples_by_split[split] = self._index.split_loaders[split]()
        return self._samples_by_split[split]

    def get_available_test_samples(self) -> list[Sample]:
        """Return the `test` samples whose image exists, or none if the split is missing or invalid.

        For callers that only need to avoid the test images, and that an error in their labels must not stop.
        """
        try:
            samples = self.get_raw_samples("test")
        except DataError:
            return []
        return [
            sample
            for sample in samples
            if sample.image_path.suffix.lower() in PHOTO_SUFFIXES
            and sample.image_path.is_file()
            and sample.image_path not in self.excluded_images
        ]

    def find_unused_images(self) -> list[Path]:
        """Return the images in the dataset's directory that are in no split, or in an unsupported format."""
        used_paths = {
            os.path.abspath(sample.image_path) for split in self.split_names for sample in self.get_raw_samples(split)
        }
        image_paths = (path for path in list_visible_files(self._index.root) if path.suffix.lower() in _IMAGE_SUFFIXES)
        return [path for path in image_paths if os.path.abspath(path) not in used_paths and not is_mask_image(path)]

    def drop_unmatched_directory_labels(self, model_class_names: list[str]) -> None:
        """Treat the images as unlabelled if their classes are directory names, and none is in `model_class_names`."""
        if self._index.has_directory_labels and not set(model_class_names) & set(self.class_names):
            self._index = read_unlabelled_images(self._index.root)
            self.class_names = []
            self._samples_by_split = {}

    def exclude_images(self, image_paths: Collection[Path]) -> None:
        """Omit the samples of `image_paths` from later calls to `get_samples`."""
        self.excluded_images.update(image_paths)

    def require_labels(self) -> None:
        """Raise DataError if the dataset has no classes."""
        if not self.class_names:
            raise DataError(f"{self.path} has photos but no labels. Give {_SUPPORTED_FORMATS}.")

    def require_objects(self, split: str) -> None:
        """Raise DataError if `split` is empty, or has only background images in a format that does not allow that."""
        samples = self.get_raw_samples(split)
        if not samples:
            raise DataError(f"`{split}` of {self.path} has no photos. Correct its path, or run `edge-data split`.")
        has_labels = any(sample.labels.unique_class_ids or sample.error for sample in samples)
        if self._index.requires_objects and not has_labels:
            raise DataError(
                f"The `{split}` photos have no labels. Label those in {samples[0].image_path.parent}, "
                "or make new splits with `edge-data split`."
            )

    def require_external_output(self, output_directory: Path) -> None:
        """Raise DataError if `output_directory` is inside the dataset."""
        if self.path.is_dir() and output_directory.resolve().is_relative_to(self.path.resolve()):
            raise DataError(f"{output_directory} lies inside the dataset {self.path}. Choose an --out outside it.")
