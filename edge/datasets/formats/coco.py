"""COCO JSON: one file, or one for each split."""

import json
from array import array
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from pydantic.dataclasses import dataclass

from edge.datasets.formats.annotations import (
    ObjectAnnotation,
    convert_mask_to_polygons,
    create_box_annotation,
    merge_polygons,
    normalize_annotations,
)
from edge.datasets.formats.files import MAX_JSON_BYTES, ImageResolver, read_label_text
from edge.datasets.formats.index import DatasetIndex, DatasetIndexBuilder
from edge.datasets.labels import Polygon, Sample
from edge.datasets.splits import find_split_in_path
from edge.images import MAX_PHOTO_PIXELS
from edge.utils.errors import DataError, summarize_error, summarize_validation_error

_BBOX_MODE_XYWH = 1  # Detectron2's `bbox_mode` for standard COCO boxes
_COERCE_IDS = ConfigDict(coerce_numbers_to_str=True)  # an id may be a number or a string
# In an array a coordinate takes 4 bytes, and in a list 32.
_Coordinates = Annotated[list[float], AfterValidator(partial(array, "f"))]


# These classes declare only the COCO fields that affect the labels, under COCO's own names.
@dataclass(slots=True, config=_COERCE_IDS)
class _CocoImage:
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None


@dataclass(slots=True, config=_COERCE_IDS)
class _CocoCategory:
    id: str
    name: str
    supercategory: str | None = None


@dataclass(slots=True)
class _RleMask:
    size: tuple[int, int]
    counts: list[int] | str


@dataclass(slots=True)
class _CvatAttributes:
    rotation: float = 0


@dataclass(slots=True, config=_COERCE_IDS)
class _CocoAnnotation:
    image_id: str
    category_id: str
    id: int | str | None = None
    bbox: _Coordinates = ()  # type: ignore[assignment]
    bbox_mode: int | None = None
    segmentation: tuple[_Coordinates, ...] | _RleMask | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None
    score: float | None = None
    attributes: _CvatAttributes | None = None


@dataclass
class _CocoDocument:
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation]


_ANNOTATION_ADAPTER = TypeAdapter(_CocoAnnotation)
_DOCUMENT_ADAPTER = TypeAdapter(_CocoDocument)


def read_coco(json_paths: list[Path], root: Path) -> DatasetIndex:
    """Read COCO files whose images are below `root`. An annotation with a `score` marks the dataset model-labelled."""
    documents = {path: _read_document(path) for path in json_paths}
    resolver = ImageResolver(root)
    class_names = list(
        dict.fromkeys(name for document in documents.values() for name in _get_category_names(document).values())
    )
    if not class_names:
        raise DataError(f"{json_paths[0]} has no `categories`. Export it again with its classes.")
    has_scores = any(
        annotation.score is not None for document in documents.values() for annotation in document.annotations
    )
    builder = DatasetIndexBuilder(root, class_names)
    for json_path, document in documents.items():
        category_names = _get_category_names(document)
        annotations_by_image = _pop_annotations(json_path, document)
        split = find_split_in_path(json_path.relative_to(root)) or "train"
        for image in document.images:
            image_path = root / image.file_name
            try:
                image_path = resolver.resolve_reference(image.file_name, json_path)
                annotations = [
                    _convert_annotation(annotation, category_names, image)
                    for annotation in annotations_by_image.pop(image.id, [])
                ]
                declared_wh = (image.width or 0, image.height or 0)
                builder.add_objects(split, image_path, normalize_annotations(annotations, image_path, declared_wh))
            except DataError as error:
                message = f"{json_path}, image {image.file_name}: {error}"
                builder.add_sample(split, Sample.from_error(image_path, message))
    return replace(builder.build(), is_model_labelled=has_scores)


def _read_document(path: Path) -> _CocoDocument:
    try:
        fields = json.loads(read_label_text(path, MAX_JSON_BYTES), object_hook=_parse_json_object)
        document = _DOCUMENT_ADAPTER.validate_python({"annotations": []} | fields)
    except ValidationError as error:
        raise DataError(f"{path} is not COCO JSON ({summarize_validation_error(error)}). Export it again.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise DataError(f"{path} is not COCO JSON ({summarize_error(error)}). Export it again.") from None
    for key, entries in (("images", document.images), ("categories", document.categories)):
        for entry_id, count in Counter(entry.id for entry in entries).items():
            if count > 1:
                raise DataError(f"{path} has two `{key}` with the id {entry_id}. Give each a unique id.")
    return document


def _parse_json_object(fields: dict[str, Any]) -> object:
    """Convert each annotation as soon as it is parsed, so that the whole file is never held as dicts and lists."""
    if "image_id" in fields and "category_id" in fields:
        return _ANNOTATION_ADAPTER.validate_python({key: value for key, value in fields.items() if value is not None})
    return fields


def _get_category_names(document: _CocoDocument) -> dict[str, str]:
    """Return the names by category id, without unused supercategories: Roboflow lists the project itself as one."""
    used_ids = {annotation.category_id for annotation in document.annotations}
    parent_names = {
        category.supercategory for category in document.categories if category.supercategory != category.name
    }
    return {
        category.id: category.name
        for category in document.categories
        if category.id in used_ids or category.name not in parent_names
    }


def _pop_annotations(path: Path, document: _CocoDocument) -> dict[str, list[_CocoAnnotation]]:
    """Move the annotations out of `document`, grouped by image id, so that each is freed once it is converted."""
    annotations_by_image = defaultdict(list)
    for annotation in document.annotations:
        annotations_by_image[annotation.image_id].append(annotation)
    document.annotations.clear()
    if unknown_ids := annotations_by_image.keys() - {image.id for image in document.images}:
        raise DataError(
            f"{path} has an annotation for image {min(unknown_ids)}, which it does not list. Export it again."
        )
    return annotations_by_image


def _convert_annotation(
    annotation: _CocoAnnotation, category_names: dict[str, str], image: _CocoImage
) -> ObjectAnnotation:
    if not (class_name := category_names.get(annotation.category_id)):
        raise DataError(f"category {annotation.category_id} is not among the `categories`. Add it.")
    bbox = annotation.bbox
    if polygons := _parse_segmentation(annotation, image):
        converted = ObjectAnnotation(class_name, merge_polygons(polygons), is_segmentation=True)
    elif len(bbox) == 4 and min(bbox[2:]) >= 0 and annotation.bbox_mode in (None, _BBOX_MODE_XYWH):
        x, y, width, height = bbox
        rotation_degrees = annotation.attributes.rotation if annotation.attributes else 0
        converted = create_box_annotation(class_name, (x, y, x + width, y + height), rotation_degrees)
    else:
        raise DataError(f"annotation {annotation.id} has no `bbox` of [x, y, width, height]. Correct it.")
    # CVAT, which alone writes `attributes`, sets `iscrowd` on every mask, although each is a single object.
    is_cvat_mask = annotation.attributes is not None and isinstance(annotation.segmentation, _RleMask)
    is_crowd = annotation.iscrowd and not is_cvat_mask
    return replace(converted, is_ignored=True) if is_crowd or annotation.ignore else converted


def _parse_segmentation(annotation: _CocoAnnotation, image: _CocoImage) -> list[Polygon]:
    if isinstance(annotation.segmentation, _RleMask):
        try:
            return _convert_rle_to_polygons(annotation.segmentation, image)
        except DataError as error:
            raise DataError(f"the mask of annotation {annotation.id} {error}. Export it again.") from None
    parts = annotation.segmentation or ()
    if any(len(part) % 2 for part in parts):
        raise DataError(f"a polygon of annotation {annotation.id} has an odd number of coordinates. Correct it.")
    return [np.array(part, np.float32).reshape(-1, 2) for part in parts if len(part) >= 6]


def _convert_rle_to_polygons(mask: _RleMask, image: _CocoImage) -> list[Polygon]:
    from faster_coco_eval.core import mask as rle  # only the `export` extra installs it

    height, width = mask.size
    if min(mask.size) <= 0 or height * width > MAX_PHOTO_PIXELS:
        raise DataError("is empty or over the limit for a photo")
    if image.width and image.height and (width, height) != (image.width, image.height):
        raise DataError(f"is {width}×{height}, unlike its photo")
    encoded_mask = {"size": [height, width], "counts": mask.counts}
    try:
        if isinstance(mask.counts, str):
            return convert_mask_to_polygons(rle.decode(encoded_mask))
        if sum(mask.counts) == height * width:
            return convert_mask_to_polygons(rle.decode(rle.frPyObjects(encoded_mask, height, width)))
    except (ValueError, RuntimeError, TypeError):
        pass
    raise DataError("is damaged")
