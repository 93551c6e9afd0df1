"""The public datasets that the starter is trained on, under one list of classes. docs/models.md credits them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edge.datasets.dataset import Dataset
from edge.datasets.labels import Labels, Polygon, Sample, create_box_polygon
from edge.images import list_photos
from edge.inference.manifest import UNIDENTIFIED

HEALTHY = "healthy"
CLASS_NAMES = ["mosquito_bug", "leaf_rust", "red_spider", HEALTHY, UNIDENTIFIED]
HEALTHY_ID = CLASS_NAMES.index(HEALTHY)
UNIDENTIFIED_ID = CLASS_NAMES.index(UNIDENTIFIED)
# The bean photos have no boxes, but their leaf nearly always fills about this one.
_BEAN_LEAF_BOX = create_box_polygon(0.14, 0.1, 0.86, 0.9)


@dataclass(frozen=True)
class CoffeeLeaf:
    """A photo of one coffee leaf. Its polygons are normalized."""

    image_path: Path
    polygon: Polygon
    lesion_polygons: list[Polygon]

    def to_sample(self) -> Sample:
        """Return the leaf's box, as unidentified damage if it has lesions and as healthy otherwise."""
        class_id = UNIDENTIFIED_ID if self.lesion_polygons else HEALTHY_ID
        box = create_box_polygon(*self.polygon.min(0), *self.polygon.max(0))
        return Sample(self.image_path, Labels(np.array([class_id]), [box]))


@dataclass(frozen=True)
class StarterDatasets:
    """Reads the datasets under `directory`. All class IDs index `CLASS_NAMES`."""

    directory: Path

    def load_tea(self, split: str) -> list[Sample]:
        """Return close-ups of the named tea diseases, and of healthy leaves."""
        dataset = Dataset(self.directory / "tea-field")
        class_ids = np.array([CLASS_NAMES.index(name) for name in dataset.class_names])
        return [remap_classes(sample, class_ids) for sample in dataset.get_samples(split)]

    def load_other_tea(self) -> list[Sample]:
        """Return, as unidentified damage, the conditions that are on too few leaves to learn their classes."""
        dataset = Dataset(self.directory / "tea-field-more")
        class_ids = np.full(len(dataset.class_names), UNIDENTIFIED_ID)
        return [remap_classes(sample, class_ids) for sample in dataset.get_samples("train")]

    def load_beans(self, split: str) -> list[Sample]:
        """Return diseased and healthy bean leaves from the same cameras, with soil and hands."""
        samples = []
        for class_directory in sorted((self.directory / "bean-field" / split).iterdir()):
            class_id = HEALTHY_ID if class_directory.name == HEALTHY else UNIDENTIFIED_ID
            labels = Labels(np.array([class_id]), [_BEAN_LEAF_BOX])
            samples += [Sample(image_path, labels) for image_path in list_photos(class_directory)]
        return samples

    def load_coffee(self, split: str) -> list[CoffeeLeaf]:
        """Return the only training photos in which people outlined the lesions."""
        dataset = Dataset(self.directory / "coffee-lesions")
        leaves = []
        for sample in dataset.get_samples(split):
            polygons: dict[str, list[Polygon]] = {name: [] for name in dataset.class_names}
            for class_id, polygon in zip(sample.labels.class_ids, sample.labels.polygons, strict=True):
                polygons[dataset.class_names[class_id]].append(polygon)
            if len(polygons["leaf"]) == 1:
                leaves.append(CoffeeLeaf(sample.image_path, polygons["leaf"][0], polygons["lesion"]))
        return leaves

    def get_canopy_directory(self, split: str) -> Path:
        """Return the directory of unlabeled frames from fixed cameras."""
        return self.directory / "tea-canopy" / split


def remap_classes(sample: Sample, new_class_ids: np.ndarray) -> Sample:
    """Return `sample` with each class ID replaced by the entry of `new_class_ids` at that index."""
    return replace(sample, labels=replace(sample.labels, class_ids=new_class_ids[sample.labels.class_ids]))


def filter_by_class(samples: list[Sample], class_name: str) -> list[Sample]:
    """Return the samples that contain an object of `class_name`."""
    return [sample for sample in samples if CLASS_NAMES.index(class_name) in sample.labels.class_ids]
