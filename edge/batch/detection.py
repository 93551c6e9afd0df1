"""Runs a detector over image and video files, with decoding and inference overlapped."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from edge.cameras.base import Frame
from edge.cameras.inputs import ErrorHandler, expand_input_paths, read_frames
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.concurrency import map_ordered


def detect_in_files(
    detector: Detector, sources: Sequence[Path], tile: bool, on_error: ErrorHandler
) -> Iterator[tuple[Frame, Detections]]:
    """Yield each frame of `sources` with its detections, in order. An unreadable input goes to `on_error`.

    Boxes are in the pixels of the original image, even where `Frame.image` was decoded at a reduced size.
    """

    def submit_frame(frame: Frame) -> Future[Detections]:
        return detector.submit(frame.image, tile, frame.original_wh, copy=False)

    frames = read_frames(expand_input_paths(sources, on_error), on_error, None if tile else detector.decode_side)
    return map_ordered(submit_frame, frames, detector.prefetch_count, lambda frame: frame.image.nbytes)
