"""Pascal VOC: one XML file for each image, beside it or in `Annotations`."""

import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from edge.datasets.formats.annotations import ObjectAnnotation, create_box_annotation, normalize_annotations
from edge.datasets.formats.files import (
    ImageResolver,
    create_background_sample,
    is_mask_image,
    read_label_bytes,
    read_label_lines,
)
from edge.datasets.formats.index import DatasetIndex, DatasetIndexBuilder
from edge.datasets.labels import Sample
from edge.datasets.splits import SPLIT_ALIASES, get_file_split
from edge.images import is_photo_name
from edge.utils.errors import DataError


def read_voc(xml_paths: list[Path], root: Path) -> DatasetIndex:
    """Read VOC files whose images are below `root`. Splits come from `ImageSets/Main`, or else from directories."""
    resolver = ImageResolver(root)
    builder = DatasetIndexBuilder(root)
    listed_splits = _read_image_sets(root, resolver, builder)
    has_train_list = any("train" in splits for splits in listed_splits.values())

    def get_splits(image_path: Path) -> list[str]:
        # If there is a list for `train`, an image on no list was excluded on purpose.
        if image_path in listed_splits or (has_train_list and is_photo_name(image_path.name)):
            return listed_splits.get(image_path, [])
        return [get_file_split(image_path, root)]

    for xml_path in xml_paths:
        image_path = xml_path  # identifies the sample if its image is not found
        try:
            document = _read_document(xml_path)
            image_path = resolver.resolve_label_file(xml_path, document.findtext("filename"))
            annotations = _parse_annotations(document, image_path)
            for split in get_splits(image_path):
                builder.add_objects(split, image_path, annotations)
        except DataError as error:
            for split in get_splits(image_path):
                builder.add_sample(split, Sample.from_error(image_path, f"{xml_path}: {error}"))
    added_paths = builder.get_image_paths()
    for image_path in resolver.image_paths:
        is_added = image_path in added_paths or image_path.with_suffix(".xml") in added_paths
        if not is_added and not is_mask_image(image_path):
            for split in get_splits(image_path):
                builder.add_sample(split, create_background_sample(image_path))
    return builder.build()


def _read_image_sets(root: Path, resolver: ImageResolver, builder: DatasetIndexBuilder) -> dict[Path, list[str]]:
    """Return the splits of each listed image. A line that names no image is added to `builder` as an error."""
    splits_by_image = defaultdict(list)
    for list_path in sorted(root.glob("**/ImageSets/Main/*.txt")):
        if split := SPLIT_ALIASES.get(list_path.stem.lower()):
            for line in filter(None, read_label_lines(list_path)):
                try:
                    # Resolve as from a file in `root`: the list's own location says nothing about the image's.
                    splits_by_image[resolver.resolve_reference(line, root / "list")].append(split)
                except DataError as error:
                    builder.add_sample(split, Sample.from_error(root / line, f"{list_path}: {error}"))
    return dict(splits_by_image)


def _read_document(path: Path) -> Element:
    content = read_label_bytes(path)
    if b"<!ENTITY" in content:
        raise DataError("it defines XML entities, which can expand without limit. Export it again.")
    try:
        document = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"it is not valid XML ({error}). Save it again, as UTF-8.") from None
    if document.tag != "annotation":
        raise DataError("it is not Pascal VOC, which starts with <annotation>. Export it in that format.")
    return document


def _parse_annotations(document: Element, image_path: Path) -> list[ObjectAnnotation]:
    """Return the document's objects in normalized coordinates."""
    annotations = []
    for number, element in enumerate(document.iterfind(".//object"), 1):
        try:
            if not _is_flag_set(element, "deleted"):
                annotations.append(replace(_parse_object(element), is_ignored=_is_flag_set(element, "difficult")))
        except DataError as error:
            raise DataError(f"object {number}: {error}") from None
    if not annotations and _is_flag_set(document, "segmented"):
        raise DataError("its labels are only in a mask image, which is not supported. Export as COCO.")
    declared_wh = (_parse_number(document, "size/width", "0"), _parse_number(document, "size/height", "0"))
    return normalize_annotations(annotations, image_path, declared_wh)


def _parse_object(element: Element) -> ObjectAnnotation:
    if not (class_name := (element.findtext("name") or "").strip()):
        raise DataError("it has no <name>. Add one.")
    # Roboflow writes <x1>, <y1>, <x2>…, and the LabelMe website a <pt> with <x> and <y> for each point.
    coordinates = [
        _parse_number(child, ".") for child in element.iterfind("polygon//*") if re.fullmatch(r"[xy]\d*", child.tag)
    ]
    if len(coordinates) >= 6 and len(coordinates) % 2 == 0:
        return ObjectAnnotation(class_name, np.array(coordinates, np.float32).reshape(-1, 2), is_segmentation=True)
    if element.find("robndbox") is not None:  # roLabelImg
        x, y, width, height, angle_radians = (
            _parse_number(element, f"robndbox/{tag}") for tag in ("cx", "cy", "w", "h", "angle")
        )
        xyxy = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return create_box_annotation(class_name, xyxy, math.degrees(angle_radians))
    if len(element.findall("bndbox")) != 1:
        raise DataError("it needs exactly one <bndbox>. Correct it.")
    xyxy = [_parse_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    rotation_degrees = _parse_number(element, "attributes/attribute[name='rotation']/value", "0")
    return create_box_annotation(class_name, xyxy, rotation_degrees)


def _is_flag_set(element: Element, tag: str) -> bool:
    return (element.findtext(tag) or "").strip().lower() in ("1", "true", "yes")


def _parse_number(element: Element, xpath: str, default: str = "") -> float:
    try:
        return float((element.findtext(xpath) or "").strip() or default)
    except ValueError:
        raise DataError(f"<{element.tag if xpath == '.' else xpath}> is not a number. Correct it.") from None
