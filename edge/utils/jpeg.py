"""JPEG decoding that detects corrupt scan data, which OpenCV and Pillow silently fill with grey."""

import math
import re

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

_IMREAD_MODE_BY_REDUCTION = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}
# libjpeg's warnings about headers that working cameras write, such as Samsung's phones.
_HARMLESS_WARNING = re.compile("Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color|bad ICC|subsampling")
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0x(\w\w)")
# The restart markers and the end-of-image marker.
_SCAN_DATA_MARKERS = range(0xD0, 0xDA)
_END_OF_IMAGE = b"\xff\xd9"
# Webcams leave a few bytes after the scan. Many more mean that the decoder lost synchronization and finished early.
_MAX_EXTRANEOUS_BYTES = 64
# What a failing SD card or an unfinished download leaves.
_ZEROED_SECTOR = bytes(256)
_FILL_GREY = 128


def decode_jpeg(data: bytes, scan_offset: int, size_wh: tuple[int, int], reduction: int) -> NDArray[np.uint8] | None:
    """Return the BGR image in its stored orientation, (height, width, 3), or None if it is corrupt.

    `scan_offset` is where the headers end in `data`. Each side of `size_wh` is divided by `reduction`: 1, 2, 4 or 8.
    """
    width, height = (math.ceil(side / reduction) for side in size_wh)
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, "BGR", min_width=width, min_height=height, strict=True))
    except ValueError as error:
        warning = str(error)
    if "memory" in warning.lower():
        raise MemoryError(warning)
    if not _is_warning_harmless(warning, data[scan_offset:]):
        return None
    flags = _IMREAD_MODE_BY_REDUCTION[reduction] | cv2.IMREAD_IGNORE_ORIENTATION
    image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    # libjpeg reports only its first warning. If the data ran out later, the last block is filled with grey.
    if image is None or (image[-1, -1] == _FILL_GREY).all():
        return None
    return np.asarray(image, np.uint8)


def _is_warning_harmless(warning: str, data_after_headers: bytes) -> bool:
    match = _EXTRANEOUS_BYTES_WARNING.search(warning)
    if not match:
        return bool(_HARMLESS_WARNING.search(warning))
    extraneous_bytes = int(match[1])
    next_marker = int(match[2], 16)
    if next_marker not in _SCAN_DATA_MARKERS:
        return True
    padded_scan = data_after_headers.partition(_END_OF_IMAGE)[0]
    scan = padded_scan.rstrip(b"\0")
    padding_bytes = len(padded_scan) - len(scan)
    if padding_bytes > extraneous_bytes + _MAX_EXTRANEOUS_BYTES:  # Zeros were decoded as scan data.
        return False
    return extraneous_bytes - padding_bytes <= _MAX_EXTRANEOUS_BYTES and _ZEROED_SECTOR not in scan
