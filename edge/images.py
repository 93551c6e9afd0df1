"""Image file input and output. Every command, the daemon, training and export read photos through this module."""

import io
import re
import stat
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps, UnidentifiedImageError
from PIL.Image import DecompressionBombError, Exif, Image
from PIL.Image import open as open_image  # Bound now: Ultralytics replaces it with one that installs packages.

from edge.utils import exif
from edge.utils.errors import ImageError, create_missing_extra_error, summarize_error
from edge.utils.files import find_unused_path
from edge.utils.jpeg import decode_jpeg

ImageArray = NDArray[np.uint8]
"""An upright BGR image, (height, width, 3)."""
_ValueT = TypeVar("_ValueT")

PHOTO_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".heif"})
MAX_PHOTO_PIXELS = 150_000_000
MAX_PHOTO_BYTES = 500_000_000
_PILLOW_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP"]
# A phone's JPEG that contains a second image is an MPO.
_JPEG_FORMATS = ("JPEG", "MPO")
# Created by file systems, recycle bins, zip tools and network drives. Some contain thumbnails or deleted photos.
_SYSTEM_DIRECTORIES = frozenset(
    {"lost+found", "System Volume Information", "$RECYCLE.BIN", "#recycle", "@Recycle", "@eaDir", "__MACOSX"}
)
# EXIF orientation → the argument of `cv2.flip`, which for orientations 5 to 8 follows a transpose.
_FLIP_CODE_BY_ORIENTATION = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}

# Pillow warns of large and corrupt files, for which this module raises ImageError.
warnings.filterwarnings("ignore", module=r"PIL\.")
if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    _PILLOW_FORMATS.append("HEIF")


def is_photo_name(name: str) -> bool:
    """Return whether `name` has a photo suffix and is not hidden, as macOS's `._*` files and partial uploads are."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in PHOTO_SUFFIXES


def is_user_directory(name: str) -> bool:
    """Return whether a directory called `name` is neither hidden nor a system directory."""
    return not name.startswith(".") and name not in _SYSTEM_DIRECTORIES


def list_photos(directory: Path, on_unreadable: Callable[[OSError], None] | None = None) -> list[Path]:
    """Return the photos in `directory` and its visible subdirectories, in name order.

    A directory that cannot be listed raises OSError. If `on_unreadable` is given, it receives the error instead.
    """
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        if not on_unreadable:
            raise
        on_unreadable(error)
        return []
    photos = []
    for path in paths:
        if is_photo_name(path.name):
            photos.append(path)
        elif is_user_directory(path.name) and path.is_dir() and not path.is_symlink():
            photos.extend(list_photos(path, on_unreadable))
    return photos


def read_photo(path: Path) -> ImageArray:
    """Return the photo at `path` as a BGR uint8 array, (height, width, 3), with its EXIF orientation applied.

    Raises ImageError if the file is unreadable, corrupt or too large.
    """
    return decode_image(_read_file(path), str(path))


def read_reduced_photo(path: Path, target_side: int | None) -> ImageArray:
    """Read a photo as `read_photo` does, but decode a large JPEG at 1/2, 1/4 or 1/8 scale, which is much faster.

    The longer side stays at least twice `target_side` pixels. None decodes at full size.
    """
    return decode_image(_read_file(path), str(path), target_side)


def decode_image(data: bytes, name: str, target_side: int | None = None) -> ImageArray:
    """Decode the image file in `data`. Errors call it `name`. See `read_reduced_photo` for `target_side`."""
    stream = io.BytesIO(data)
    try:
        with _open_header(stream, name) as header:
            if header.format in _JPEG_FORMATS:
                # Pillow has read the headers and no further.
                image = decode_jpeg(data, stream.tell(), header.size, _choose_reduction(max(header.size), target_side))
                if image is not None:
                    image = _apply_orientation(image, exif.get_orientation(_read_tags(header)))
            elif header.format in ("HEIF", "WEBP"):  # OpenCV cannot decode HEIF, and ignores WebP's orientation.
                image = np.ascontiguousarray(np.asarray(ImageOps.exif_transpose(header).convert("RGB"))[..., ::-1])
            else:
                header.verify()
                image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)  # type: ignore[assignment]
    except MemoryError:
        raise _create_memory_error(name) from None
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise _create_memory_error(name) from None
        raise _create_corruption_error(name) from None
    if image is None:
        raise _create_corruption_error(name)
    return image


def _choose_reduction(side: int, target_side: int | None) -> int:
    """Return the largest JPEG scale denominator that leaves `side` at least twice `target_side`."""
    return next((factor for factor in (8, 4, 2) if target_side and side / factor >= 2 * target_side), 1)


def _apply_orientation(image: ImageArray, orientation: int) -> ImageArray:
    if orientation in exif.TRANSPOSED_ORIENTATIONS:
        image = np.asarray(cv2.transpose(image), np.uint8)
    if orientation in _FLIP_CODE_BY_ORIENTATION:
        cv2.flip(image, _FLIP_CODE_BY_ORIENTATION[orientation], dst=image)
    return image


def read_photo_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height in pixels, from the header alone."""
    with _open_header(path, str(path)) as header:
        # Pillow already applies the orientation to a TIFF's size.
        if header.format != "TIFF" and exif.get_orientation(_read_tags(header)) in exif.TRANSPOSED_ORIENTATIONS:
            return header.height, header.width
        return header.size


def estimate_decoded_bytes(path: Path, target_side: int | None = None) -> int:
    """Return the size of the array that `read_reduced_photo` gives, from the header alone, or 0 if it is unreadable."""
    try:
        with _open_header(path, str(path)) as header:
            reduction = _choose_reduction(max(header.size), target_side) if header.format in _JPEG_FORMATS else 1
            return 3 * header.width * header.height // reduction**2
    except ImageError:
        return 0


def read_photo_position(path: Path) -> tuple[float, float] | None:
    """Return the latitude and longitude in degrees, or None if the photo has no GPS fix or is unreadable."""
    return _read_exif_value(path, exif.get_position)


def read_photo_time(path: Path) -> datetime | None:
    """Return the timezone-aware capture time, or None if the photo has none or is unreadable."""
    return _read_exif_value(path, exif.get_capture_time)


def _read_exif_value(path: Path, get_value: Callable[[Exif], _ValueT | None]) -> _ValueT | None:
    try:
        with _open_header(path, str(path)) as header:
            return get_value(_read_tags(header))
    except ImageError:
        return None


def _read_tags(header: Image) -> Exif:
    try:
        return Image.getexif(header)  # The PNG subclass's override would decode the whole image.
    except (SyntaxError, ValueError, struct.error):  # Corrupt tags do not affect the image data.
        return Exif()


def _read_file(path: Path) -> bytes:
    try:
        _validate_file(path)
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read {path}: {summarize_error(error)}. Check the file.") from error
    except MemoryError:
        raise _create_memory_error(str(path)) from None


def _validate_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # Reading a pipe could block forever.
        raise ImageError(f"{path} is not a plain file. Give a photo.")
    if status.st_size > MAX_PHOTO_BYTES:
        raise _create_size_error(str(path))


@contextmanager
def _open_header(file: Path | io.BytesIO, name: str) -> Iterator[Image]:
    """Open an image without decoding it, so that an oversized one is rejected before it takes any memory."""
    try:
        if isinstance(file, Path):
            _validate_file(file)
        with open_image(file, formats=_PILLOW_FORMATS) as header:
            if header.width * header.height > MAX_PHOTO_PIXELS:
                raise _create_size_error(name)
            yield header
    except DecompressionBombError:
        raise _create_size_error(name) from None
    except UnidentifiedImageError:
        if name.lower().endswith((".heic", ".heif")) and "HEIF" not in _PILLOW_FORMATS:
            raise ImageError(f"Cannot read {name}: {create_missing_extra_error('heic', 'pillow_heif')}") from None
        raise ImageError(f"{name} is not a readable photo. Use JPEG, PNG, WebP, TIFF, BMP or HEIC.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError):
        raise _create_corruption_error(name) from None


def _create_size_error(name: str) -> ImageError:
    limits = f"{MAX_PHOTO_PIXELS // 10**6} megapixels or {MAX_PHOTO_BYTES // 10**6} MB"
    return ImageError(f"{name} is over the limit of {limits}. Cut it into smaller photos.")


def _create_memory_error(name: str) -> ImageError:
    return ImageError(f"There is not enough memory to decode {name}. Take smaller photos.")


def _create_corruption_error(name: str) -> ImageError:
    return ImageError(f"{name} is cut short or damaged. Copy it again from the camera.")


def shrink_to_fit(image: ImageArray, max_side: int) -> ImageArray:
    """Return `image` downscaled so that its longer side is `max_side` pixels, or `image` itself if it already fits."""
    height, width = image.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return image
    size_wh = (max(1, round(width * scale)), max(1, round(height * scale)))
    return np.asarray(cv2.resize(image, size_wh, interpolation=cv2.INTER_AREA), np.uint8)


def encode_jpeg(image: ImageArray, quality: int = 95) -> bytes:
    """Return `image` as a JPEG file. `quality` is from 0 to 100."""
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def get_output_stem(source: str) -> str:
    """Return the file name stem for a frame's output: `leaf` for `a/leaf.jpg`, and `walk-000007` for `walk.mp4#7`."""
    name = Path(source).name
    video_frame = re.fullmatch(r"(.*)\.\w+#(\d+)", name)
    return f"{video_frame[1]}-{int(video_frame[2]):06}" if video_frame else Path(name).stem


def save_jpeg(directory: Path, source: str, jpeg: bytes) -> Path:
    """Write `jpeg` to a new file in `directory`, named after `source`, and return its path.

    No file is overwritten: the directory may contain the user's photos, and sources may share a name.
    """
    directory.mkdir(parents=True, exist_ok=True)
    path = find_unused_path(directory, get_output_stem(source), ".jpg")
    path.write_bytes(jpeg)
    return path
