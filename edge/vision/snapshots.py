"""Detection metadata in an alert's snapshot, from which a crop without the drawn annotations is recovered later.

The metadata is a JPEG comment: a JSON list of `[label, score, left, top, right, bottom]`, the alert's detection first.
"""

import io
import struct
from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, TypeAdapter, ValidationError

from edge.images import ImageArray, decode_image
from edge.vision.boxes import get_pixel_bounds
from edge.vision.drawing import DetectionsLike, draw_detections

MIN_CROP_SIDE = 100
"""In pixels. A smaller crop has too little detail to train on."""
_MAX_SNAPSHOT_SIDE = 2048
_MAX_EMBEDDED_DETECTIONS = 30
_START_OF_IMAGE = b"\xff\xd8"
_JFIF_HEADER = _START_OF_IMAGE + b"\xff\xe0"
_COMMENT_MARKER = b"\xff\xfe"
# JPEG compression spreads a line's colour this far.
_COLOUR_BLEED_PIXELS = 2

_Label = Annotated[str, Field(max_length=200)]
_Score = Annotated[float, Field(ge=0, le=1)]
_Coordinate = Annotated[int, Field(ge=0, le=_MAX_SNAPSHOT_SIDE)]
_Record = tuple[_Label, _Score, _Coordinate, _Coordinate, _Coordinate, _Coordinate]
_RECORDS_ADAPTER: TypeAdapter[list[_Record]] = TypeAdapter(
    Annotated[list[_Record], Field(min_length=1, max_length=_MAX_EMBEDDED_DETECTIONS)]
)


@dataclass(frozen=True, eq=False)
class _EmbeddedDetections:
    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: list[str]
    box_masks: None = None


def embed_detections(jpeg: bytes, detections: DetectionsLike) -> bytes:
    """Return `jpeg` with a comment that lists the `detections` drawn on it, up to 30."""
    rows = list(zip(detections.labels, detections.scores.tolist(), detections.xyxy, strict=True))
    comment = _RECORDS_ADAPTER.dump_json(
        [(label, round(score, 2), *get_pixel_bounds(box)) for label, score, box in rows[:_MAX_EMBEDDED_DETECTIONS]]
    )
    # The JFIF segment must stay first. A segment's length includes its own two bytes.
    offset = len(_START_OF_IMAGE)
    if jpeg.startswith(_JFIF_HEADER):
        offset = len(_JFIF_HEADER) + struct.unpack_from(">H", jpeg, len(_JFIF_HEADER))[0]
    return jpeg[:offset] + _COMMENT_MARKER + struct.pack(">H", len(comment) + 2) + comment + jpeg[offset:]


def crop_first_detection(jpeg: bytes) -> ImageArray:
    """Return the crop of the first embedded detection, with the drawn boxes and labels inpainted.

    A snapshot without valid metadata is returned whole.
    """
    image = decode_image(jpeg, "The alert's photo", _MAX_SNAPSHOT_SIDE)
    try:
        records = _RECORDS_ADAPTER.validate_json(Image.open(io.BytesIO(jpeg)).info.get("comment", b""))
    except ValidationError:
        return image
    detections = _EmbeddedDetections(
        xyxy=np.array([record[2:] for record in records], np.float32),
        scores=np.array([record[1] for record in records], np.float32),
        labels=[record[0] for record in records],
    )
    annotations = cv2.cvtColor(draw_detections(np.zeros_like(image), detections, ()), cv2.COLOR_BGR2GRAY)
    inpaint_mask = cv2.dilate(annotations, np.ones((3, 3), np.uint8), iterations=_COLOUR_BLEED_PIXELS)
    inpainted = cv2.inpaint(image, inpaint_mask, _COLOUR_BLEED_PIXELS + 1, cv2.INPAINT_TELEA)
    height, width = image.shape[:2]
    left, top, right, bottom = records[0][2:]
    return np.asarray(inpainted[_expand_range(top, bottom, height), _expand_range(left, right, width)], np.uint8)


def _expand_range(start: int, end: int, limit: int) -> slice:
    """Expand a range about its centre to at least `MIN_CROP_SIDE`, and shift it to lie between 0 and `limit`."""
    length = min(max(end - start, MIN_CROP_SIDE), limit)
    new_start = min(max((start + end - length) // 2, 0), limit - length)
    return slice(new_start, new_start + length)
