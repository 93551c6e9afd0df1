"""Reads frames from the photos, directories and videos on a command line. One bad file does not stop the rest."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import groupby
from pathlib import Path

from edge.cameras.base import VIDEO_SUFFIXES, Frame, Source
from edge.cameras.video import DamagedVideoError, VideoCamera
from edge.images import estimate_decoded_bytes, list_photos, read_photo_size, read_reduced_photo
from edge.utils.concurrency import map_ordered
from edge.utils.errors import CameraError, ImageError, TeawatchError, summarize_error
from edge.utils.files import path_exists
from edge.utils.system import count_usable_cores

ErrorHandler = Callable[[TeawatchError], None]
"""Receives the error of each input that is skipped."""
_MAX_DECODER_THREADS = 4


def expand_input_paths(paths: Iterable[Path], on_error: ErrorHandler) -> list[Path]:
    """Return the files in `paths`, with each directory replaced by the photos in its tree."""

    def report_unreadable(error: OSError) -> None:
        on_error(ImageError(f"Cannot list {error.filename}: {summarize_error(error)}. Check the directory."))

    files = []
    for path in paths:
        if not path_exists(path):
            on_error(ImageError(f"{path} does not exist. Give a photo, a directory of photos or a video."))
        elif not path.is_dir():
            files.append(path)
        elif photos := list_photos(path, report_unreadable):
            files += photos
        elif os.access(path, os.R_OK):
            on_error(
                ImageError(f"{path} holds no photos. Give a directory of JPEG, PNG, WebP, TIFF, BMP or HEIC files.")
            )
    return files


def read_frames(files: list[Path], on_error: ErrorHandler, target_side: int | None = None) -> Iterator[Frame]:
    """Yield the frames of `files`, in order. With `target_side`, large JPEGs are reduced as by `read_reduced_photo`."""
    for is_video, group in groupby(files, lambda path: path.suffix.lower() in VIDEO_SUFFIXES):
        if is_video:
            yield from _read_video_frames(list(group), on_error)
        else:
            yield from _read_photo_frames(list(group), on_error, target_side)


def _read_photo_frames(photos: list[Path], on_error: ErrorHandler, target_side: int | None) -> Iterator[Frame]:
    def load_frame(photo: Path) -> Frame | ImageError:
        try:
            image = read_reduced_photo(photo, target_side)
            may_be_reduced = target_side and max(image.shape) >= 2 * target_side
            return Frame(image, str(photo), path=photo, original_wh=read_photo_size(photo) if may_be_reduced else None)
        except ImageError as error:
            return error

    # Decoding a large JPEG takes far longer than running the detector on it.
    thread_count = min(count_usable_cores(), _MAX_DECODER_THREADS)
    get_size_bytes = partial(estimate_decoded_bytes, target_side=target_side)
    with ThreadPoolExecutor(thread_count, "decode") as pool:
        results = map_ordered(lambda photo: pool.submit(load_frame, photo), photos, thread_count + 1, get_size_bytes)
        for _, result in results:
            if isinstance(result, Frame):
                yield result
            else:
                on_error(result)
            del result  # Otherwise it stays in memory while the next photo is decoded.


def _read_video_frames(videos: list[Path], on_error: ErrorHandler) -> Iterator[Frame]:
    for video in videos:
        try:
            with closing(VideoCamera(Source("video", str(video)))) as camera:
                yield from iter(camera.read, None)
        except (CameraError, DamagedVideoError) as error:
            on_error(CameraError(str(error)))
        except EOFError:
            continue
