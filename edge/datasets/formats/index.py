"""`DatasetIndex`, the result of every format's reader, and a builder for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.datasets.formats.annotations import ObjectAnnotation
from edge.datasets.formats.files import normalize_name
from edge.datasets.labels import Labels, Sample
from edge.datasets.splits import SplitLoader, create_split_loaders
from edge.utils.errors import DataError


@dataclass(frozen=True)
class DatasetIndex:
    """The classes and splits of a dataset."""

    root: Path
    class_names: list[str]
    split_loaders: Mapping[str, SplitLoader]
    """Splits are loaded on demand, so that an error in `test` does not stop training."""
    is_model_labelled: bool = False
    has_directory_labels: bool = False
    """Whether the classes are only directory names, which could equally be dates or locations."""
    requires_objects: bool = True
    """Whether a split with only background images is an error."""


class DatasetIndexBuilder:
    """Accumulates samples image by image, for the formats that identify classes by name."""

    def __init__(self, root: Path, declared_class_names: Sequence[str] = ()) -> None:
        """Start an empty index.

        Without `declared_class_names`, the names were typed for each object. They are then matched regardless of case
        and spacing, so that `Rust` and `rust` are one class, and numbered in sorted order.
        """
        self._root = root
        self._infers_classes = not declared_class_names
        self._class_ids = {name: class_id for class_id, name in enumerate(declared_class_names)}
        self._first_spellings: dict[str, str] = {}
        self._samples_by_split: dict[str, dict[Path, Sample]] = defaultdict(dict)

    def add_objects(self, split: str, image_path: Path, annotations: Sequence[ObjectAnnotation]) -> None:
        """Add an image with its objects. `annotations` must be in normalized coordinates."""
        labels = self._build_labels([annotation for annotation in annotations if not annotation.is_ignored])
        if ignored_annotations := [annotation for annotation in annotations if annotation.is_ignored]:
            labels = replace(labels, ignored=self._build_labels(ignored_annotations))
        self.add_sample(split, Sample(image_path, labels))

    def add_image_labels(self, split: str, image_path: Path, class_names: Iterable[str]) -> None:
        """Add an image with image-level labels."""
        class_ids = sorted(set(map(self._register_class, class_names)))
        self.add_sample(split, Sample(image_path, Labels.from_class_ids(class_ids)))

    def add_sample(self, split: str, sample: Sample) -> None:
        """Add `sample`. An image that is added twice with different labels becomes an error."""
        existing = self._samples_by_split[split].setdefault(sample.image_path, sample)
        if existing is sample or existing.error:
            return
        if sample.error or not existing.labels.is_equivalent(sample.labels):
            conflict = f"{sample.image_path} is labelled twice, in different ways. Keep one set of its labels."
            error_sample = Sample.from_error(sample.image_path, sample.error or conflict)
            self._samples_by_split[split][sample.image_path] = error_sample

    def get_image_paths(self) -> set[Path]:
        """Return the `image_path` of every sample added so far."""
        return {image_path for samples in self._samples_by_split.values() for image_path in samples}

    def build(self) -> DatasetIndex:
        """Return the index. Raise DataError if no class was found."""
        splits = {split: list(samples.values()) for split, samples in self._samples_by_split.items()}
        if not self._class_ids:
            errors = (sample.error for samples in splits.values() for sample in samples if sample.error)
            raise DataError(next(errors, f"The label files in {self._root} name no class. Label some photos."))
        class_names = list(self._class_ids)
        if self._infers_classes:
            class_names.sort()
            id_map = np.array([class_names.index(name) for name in self._class_ids], np.int64)
            for samples in splits.values():
                samples[:] = [replace(sample, labels=_remap_class_ids(sample.labels, id_map)) for sample in samples]
        return DatasetIndex(self._root, class_names, create_split_loaders(splits))

    def _register_class(self, name: str) -> int:
        """Return the id of the class `name`, and assign the next id if it is new."""
        if self._infers_classes:
            name = self._first_spellings.setdefault(normalize_name(name), name.strip())
        return self._class_ids.setdefault(name, len(self._class_ids))

    def _build_labels(self, annotations: Sequence[ObjectAnnotation]) -> Labels:
        """Convert `annotations`, counting an object that was saved twice only once."""
        polygons = {
            (self._register_class(annotation.class_name), annotation.polygon.tobytes()): annotation.polygon
            for annotation in annotations
        }
        class_ids = np.array([class_id for class_id, _ in polygons], np.int64)
        has_segmentation = any(annotation.is_segmentation for annotation in annotations)
        return Labels(class_ids, list(polygons.values()), has_segmentation)


def _remap_class_ids(labels: Labels, id_map: NDArray[np.int64]) -> Labels:
    class_ids = id_map[labels.class_ids]
    return replace(
        labels,
        class_ids=np.sort(class_ids) if labels.is_image_level else class_ids,
        ignored=labels.ignored and _remap_class_ids(labels.ignored, id_map),
    )
