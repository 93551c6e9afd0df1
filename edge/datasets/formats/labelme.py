"""LabelMe and X-AnyLabeling: one JSON file for each image."""

import base64
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from edge.datasets.formats.annotations import (
    ObjectAnnotation,
    convert_mask_to_polygons,
    create_box_annotation,
    merge_polygons,
    normalize_annotations,
)
from edge.datasets.formats.files import MAX_JSON_BYTES, ImageResolver, create_background_sample, read_label_text
from edge.datasets.formats.index import DatasetIndex, DatasetIndexBuilder
from edge.datasets.labels import Polygon, Sample
from edge.datasets.splits import get_file_split
from edge.images import decode_image
from edge.utils.errors import DataError, ImageError, summarize_validation_error

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_RESERVED_LABELS = ("__ignore__", "_background_")


class _LabelMeShape(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    label: str = Field(min_length=1)
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: int | None = None
    difficult: bool = False
    mask: str | None = None


class _LabelMeDocument(BaseModel):
    shapes: list[_LabelMeShape]
    flags: dict[str, bool] | None = None
    image_path: str | None = Field(None, alias="imagePath")
    width: float | None = Field(None, alias="imageWidth")
    height: float | None = Field(None, alias="imageHeight")

    @property
    def flagged_classes(self) -> list[str]:
        """The image-level labels."""
        return [name for name, is_set in (self.flags or {}).items() if is_set and name not in _RESERVED_LABELS]


def read_labelme(json_paths: list[Path], root: Path) -> DatasetIndex:
    """Read LabelMe files whose images are below `root`. If none has a shape, their `flags` are image-level labels."""
    resolver = ImageResolver(root)
    builder = DatasetIndexBuilder(root)
    documents = {}
    for json_path in json_paths:
        try:
            documents[json_path] = _LabelMeDocument.model_validate_json(read_label_text(json_path, MAX_JSON_BYTES))
        except ValidationError as error:
            message = f"{json_path} is not LabelMe JSON ({summarize_validation_error(error)}). Save it again."
            builder.add_sample(get_file_split(json_path, root), Sample.from_error(json_path, message))
    is_image_level = not any(document.shapes for document in documents.values())
    for json_path, document in documents.items():
        image_path = json_path  # identifies the sample if its image is not found
        try:
            image_path = resolver.resolve_label_file(json_path, document.image_path)
            split = get_file_split(image_path, root)
            if is_image_level:
                builder.add_image_labels(split, image_path, document.flagged_classes)
            else:
                declared_wh = (document.width or 0, document.height or 0)
                annotations = normalize_annotations(_parse_annotations(document), image_path, declared_wh)
                builder.add_objects(split, image_path, annotations)
        except DataError as error:
            builder.add_sample(get_file_split(json_path, root), Sample.from_error(image_path, f"{json_path}: {error}"))
    if not is_image_level:
        added_paths = builder.get_image_paths()
        for image_path in resolver.image_paths:
            if image_path not in added_paths and image_path.with_suffix(".json") not in added_paths:
                builder.add_sample(get_file_split(image_path, root), create_background_sample(image_path))
    return builder.build()


def _parse_annotations(document: _LabelMeDocument) -> list[ObjectAnnotation]:
    """Convert the shapes. Polygons with the same `label` and `group_id` are merged into one object."""
    if document.flagged_classes and not document.shapes:
        raise DataError(f"it is flagged {document.flagged_classes[0]} but has no shape, unlike the others. Draw one.")
    parts_by_object: dict[object, list[ObjectAnnotation]] = defaultdict(list)
    for number, shape in enumerate(document.shapes, 1):
        try:
            annotation = replace(_convert_shape(shape), is_ignored=shape.difficult)
        except DataError as error:
            raise DataError(f"shape {number}: {error}") from None
        is_grouped = annotation.is_segmentation and shape.group_id is not None
        parts_by_object[(shape.label, shape.group_id) if is_grouped else number].append(annotation)
    return [
        replace(parts[0], polygon=merge_polygons([part.polygon for part in parts]))
        for parts in parts_by_object.values()
    ]


def _convert_shape(shape: _LabelMeShape) -> ObjectAnnotation:
    points = np.array(shape.points, np.float32)
    shape_type = (shape.shape_type or "polygon").lower()
    if shape.label in _RESERVED_LABELS:
        raise DataError(f"{shape.label} erases a part of other shapes, which is not supported. Draw them without it.")
    if shape_type == "rectangle" and len(points) in (2, 4):
        return create_box_annotation(shape.label, [*points.min(0), *points.max(0)])
    if shape_type in ("oriented_rectangle", "rotation") and len(points) == 4:
        return ObjectAnnotation(shape.label, points, may_exceed_image=True)
    if shape_type == "polygon" and len(points) >= 3:
        return ObjectAnnotation(shape.label, points, is_segmentation=True)
    if shape_type == "circle" and len(points) == 2:
        centre = points[0]
        radius = np.linalg.norm(points[1] - centre)
        polygon = centre + radius * np.column_stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)])
        return ObjectAnnotation(shape.label, polygon.astype(np.float32), is_segmentation=True, may_exceed_image=True)
    if shape_type == "mask" and (parts := _decode_mask_polygons(shape.mask or "")):
        return ObjectAnnotation(shape.label, merge_polygons(parts) + points.min(0), is_segmentation=True)
    raise DataError(f"a {shape_type} of {len(points)} points encloses nothing. Draw a rectangle, circle or polygon.")


def _decode_mask_polygons(encoded_mask: str) -> list[Polygon]:
    """Return the contours of a Base64 PNG mask, relative to the shape's box, which is all that the mask covers."""
    try:
        return convert_mask_to_polygons(decode_image(base64.b64decode(encoded_mask), "mask")[..., 0])
    except (ValueError, ImageError):
        raise DataError("its mask is damaged. Draw it again.") from None
