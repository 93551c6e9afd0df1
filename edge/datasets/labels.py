"""The ground truth of one image, independent of the dataset's file format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.inference.preprocessing import PAD_VALUE
from edge.vision.boxes import denormalize_boxes, get_pixel_bounds

MAX_OBJECTS_PER_IMAGE = 10_000
MODEL_LABELLED = "model-labelled"
"""The value of `labels` in the `data.yaml` of a dataset whose labels are a model's predictions."""
_EQUIVALENCE_TOLERANCE = 0.01  # in normalized coordinates

Polygon = NDArray[np.float32]
"""(points, 2), as x and y. A box is its four corners."""
Shape = tuple[int, NDArray[np.floating]]
"""A class id, and either an xyxy box (4,) or a polygon (points, 2), in normalized coordinates."""


@dataclass(frozen=True, slots=True)
class Labels:
    """The objects in one image. Coordinates are normalized: fractions of the image's width and height."""

    class_ids: NDArray[np.int64]
    """(objects,)"""
    polygons: list[Polygon]
    """One for each object."""
    has_segmentation: bool = False
    """Whether any polygon is an instance's contour, and not the four corners of a box."""
    is_image_level: bool = False
    """Whether only the classes are known. Each polygon then covers the whole image."""
    ignored: "Labels | None" = None
    """COCO's crowds and VOC's difficult objects, which count as neither positives nor background."""

    @classmethod
    def from_class_ids(cls, class_ids: Sequence[int]) -> "Labels":
        """Create image-level labels for an image that contains `class_ids`."""
        polygons = [create_box_polygon(0, 0, 1, 1)] * len(class_ids)
        return cls(np.array(class_ids, np.int64), polygons, is_image_level=True)

    @classmethod
    def create_empty(cls) -> "Labels":
        """Create the labels of a background image."""
        return cls(np.zeros(0, np.int64), [])

    @property
    def unique_class_ids(self) -> frozenset[int]:
        """The classes in the image, including those of ignored regions."""
        return frozenset(self.class_ids.tolist()).union(self.ignored.unique_class_ids if self.ignored else ())

    @property
    def xyxy(self) -> NDArray[np.float32]:
        """The normalized bounding box of each polygon, (objects, 4)."""
        if not self.polygons:
            return np.zeros((0, 4), np.float32)
        points = np.concatenate(self.polygons)
        starts = np.cumsum([0, *map(len, self.polygons[:-1])])
        return np.hstack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)], dtype=np.float32)

    def to_image_level(self) -> "Labels":
        """Return image-level labels with the same classes."""
        return Labels.from_class_ids(sorted(self.unique_class_ids))

    def to_shapes(self) -> list[Shape]:
        """Return the objects as polygons if there is a segmentation, and otherwise as boxes."""
        return list(zip(self.class_ids.tolist(), self.polygons if self.has_segmentation else self.xyxy, strict=True))

    def is_equivalent(self, other: "Labels") -> bool:
        """Return whether `other` has the same classes and boxes, in any order, to within 1% of the image's size."""
        if sorted(self.class_ids) != sorted(other.class_ids):
            return False
        rows = sorted(np.column_stack([self.class_ids, self.xyxy]).tolist())
        other_rows = sorted(np.column_stack([other.class_ids, other.xyxy]).tolist())
        return bool(np.allclose(rows, other_rows, atol=_EQUIVALENCE_TOLERANCE))

    def mask_ignored_regions(self, image: ImageArray) -> ImageArray:
        """Return `image` with its ignored regions filled with the padding value, except where objects lie in them.

        Training then learns nothing from those regions. `image` is not modified.
        """
        if not self.ignored:
            return image
        masked_image = image.copy()
        size_wh = (image.shape[1], image.shape[0])
        for box in denormalize_boxes(self.ignored.xyxy.astype(float), size_wh):
            left, top, right, bottom = get_pixel_bounds(box)
            masked_image[top:bottom, left:right] = PAD_VALUE
        for box in denormalize_boxes(self.xyxy.astype(float), size_wh):
            left, top, right, bottom = get_pixel_bounds(box)
            masked_image[top:bottom, left:right] = image[top:bottom, left:right]
        return masked_image


@dataclass(frozen=True, slots=True)
class Sample:
    """An image file and its labels."""

    image_path: Path
    labels: Labels
    error: str | None = None
    """Why the labels could not be read, or None if they were."""
    has_label_file: bool = True
    """An image without one is background, unless no image of its split has one."""
    is_orphan: bool = False
    """Whether `error` is only that a label file's image was removed, which does not affect training."""

    @classmethod
    def from_error(cls, image_path: Path, error: str) -> "Sample":
        """Create a sample whose labels could not be read."""
        return cls(image_path, Labels.create_empty(), error)

    def to_image_level(self) -> "Sample":
        """Return a sample of the same image with image-level labels."""
        return Sample(self.image_path, self.labels.to_image_level())


def create_box_polygon(x1: float, y1: float, x2: float, y2: float) -> Polygon:
    """Return the corners of a box, (4, 2), clockwise from the top left."""
    return np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]], np.float32)
