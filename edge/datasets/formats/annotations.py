"""Objects as labelling tools store them, in pixels, and their validation and normalization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import MAX_OBJECTS_PER_IMAGE, Polygon, create_box_polygon
from edge.images import read_photo_size
from edge.utils.errors import DataError, ImageError

# Labelling tools round, so a box may pass the image's edge slightly. Far past it, the coordinates are in other units.
EDGE_TOLERANCE = 0.05
# Rounding changes the aspect ratio of a downscaled image by less than this.
_ASPECT_RATIO_TOLERANCE = 0.02


@dataclass(frozen=True, slots=True)
class ObjectAnnotation:
    """One labelled object. Its polygon is in pixels until `normalize_annotations` converts it."""

    class_name: str
    polygon: Polygon
    is_segmentation: bool = False
    is_ignored: bool = False
    may_exceed_image: bool = False
    """Tools keep a box inside the image, but not a circle or the corners of a rotated box."""


def create_box_annotation(class_name: str, xyxy: Sequence[float], rotation_degrees: float = 0) -> ObjectAnnotation:
    """Create the annotation of the box `xyxy`, rotated clockwise about its centre, as CVAT defines `rotation`."""
    corners = create_box_polygon(*xyxy)
    if not math.isfinite(rotation_degrees):
        raise DataError("its rotation is not a number. Correct it.")
    if rotation_degrees % 360 == 0:
        return ObjectAnnotation(class_name, corners)
    rotation = cv2.getRotationMatrix2D(corners.mean(0).tolist(), -rotation_degrees, 1)
    rotated_corners = np.asarray(cv2.transform(corners[None], rotation)[0], np.float32)
    return ObjectAnnotation(class_name, rotated_corners, may_exceed_image=True)


def merge_polygons(parts: Sequence[Polygon]) -> Polygon:
    """Return one polygon for an object with several parts or holes. Zero-area edges join each part to the first."""
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([np.concatenate([part, part[:1], parts[0][:1]]) for part in parts])


def convert_mask_to_polygons(mask: NDArray[np.uint8]) -> list[Polygon]:
    """Return the contours of the parts and holes of a (height, width) mask, through the centres of its edge pixels."""
    contours, _ = cv2.findContours(np.ascontiguousarray(mask), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [np.asarray(contour.reshape(-1, 2) + 0.5, np.float32) for contour in contours if len(contour) >= 3]


def normalize_annotations(
    annotations: Sequence[ObjectAnnotation], image_path: Path, declared_wh: tuple[float, float]
) -> list[ObjectAnnotation]:
    """Convert `annotations` from pixels to normalized coordinates. Raise DataError if one is invalid.

    `declared_wh` is the image size that the label file states, or zeros if it states none.
    """
    if len(annotations) > MAX_OBJECTS_PER_IMAGE:
        raise DataError(f"it is over the limit of {MAX_OBJECTS_PER_IMAGE:,} objects. Cut the photo into tiles.")
    if not annotations or not (size_wh := _resolve_labelled_size(image_path, declared_wh)):
        return list(annotations)
    normalized_annotations = []
    for number, annotation in enumerate(annotations, 1):
        try:
            normalized_annotations.append(replace(annotation, polygon=_normalize_polygon(annotation, size_wh)))
        except DataError as error:
            raise DataError(f"object {number}: {error}") from None
    return normalized_annotations


def clip_polygon(normalized_polygon: Polygon) -> Polygon:
    """Clip a normalized polygon to the image. Raise DataError if that leaves it no width or no height."""
    clipped_polygon = normalized_polygon.clip(0, 1)
    if (clipped_polygon == clipped_polygon[0]).all(axis=0).any():
        raise DataError("it has no width or no height. Draw it again, or remove it.")
    return clipped_polygon


def _resolve_labelled_size(image_path: Path, declared_wh: tuple[float, float]) -> tuple[float, float] | None:
    """Return the image size that the coordinates refer to, or None if it is unknown.

    Images are often downscaled after labelling, which moves no normalized label. Rotating or cropping them does.
    """
    is_declared = all(0 < side < math.inf for side in declared_wh)
    try:
        width, height = read_photo_size(image_path)
    except ImageError:  # the image is reported and excluded when it is decoded
        return declared_wh if is_declared else None
    if not is_declared:
        return width, height
    if not math.isclose(declared_wh[0] / declared_wh[1], width / height, rel_tol=_ASPECT_RATIO_TOLERANCE):
        raise DataError(
            f"it was labelled as {declared_wh[0]:g}×{declared_wh[1]:g}, but {image_path.name} is {width}×{height} "
            "when upright, so it has been rotated, cropped or stretched. "
            "Export it again with the photos' orientation applied."
        )
    return declared_wh


def _normalize_polygon(annotation: ObjectAnnotation, size_wh: tuple[float, float]) -> Polygon:
    polygon = np.asarray(annotation.polygon / np.array(size_wh, np.float32), np.float32)
    checked_points = polygon.mean(0) if annotation.may_exceed_image else polygon
    if not (checked_points.min() >= -EDGE_TOLERANCE and checked_points.max() <= 1 + EDGE_TOLERANCE):
        raise DataError(f"its coordinates lie outside the photo's {size_wh[0]:g}×{size_wh[1]:g} pixels. Correct them.")
    if annotation.polygon.max() <= 1:
        raise DataError("its coordinates are all from 0 to 1. Give them in pixels.")
    return clip_polygon(polygon)
