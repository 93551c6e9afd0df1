"""Runs the inference pipeline: letterbox, network, decoding and crop classification.

A single call spends all cores on one frame. A stream gives each core its own frame.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from edge.images import ImageArray
from edge.inference.classifier.crop_classifier import CropClassifier
from edge.inference.detections import Detections
from edge.inference.postprocessing import Decoder
from edge.inference.preprocessing import LetterboxTransform, letterbox
from edge.inference.runtimes.base import SessionFactory
from edge.inference.session_pool import DynamicSessionPool, SessionPool, get_worker_count
from edge.inference.tiling import Region, compute_window_input_hw, merge_region_detections, plan_regions, plan_windows
from edge.utils.concurrency import map_ordered
from edge.utils.errors import ImageError

_Job = Callable[[], Detections]


class Engine:
    """Detects objects with any session factory, PyTorch's included. It is thread-safe.

    With a `crop_classifier`, the decoder's detections are proposals for it. With a `dynamic_session_pool`, tiling uses
    large windows in place of tiles.
    """

    def __init__(
        self,
        session_factory: SessionFactory,
        decoder: Decoder,
        crop_classifier: CropClassifier | None = None,
        dynamic_session_pool: DynamicSessionPool | None = None,
    ) -> None:
        self.decoder = decoder
        self.crop_classifier = crop_classifier
        self.dynamic_session_pool = dynamic_session_pool
        self.session_pool = SessionPool(session_factory)
        self._executor = ThreadPoolExecutor(get_worker_count(), "inference")

    @property
    def prefetch_count(self) -> int:
        """The number of frames in flight that keeps every worker busy."""
        return 2 * get_worker_count()

    @property
    def decode_side(self) -> int | None:
        """The `target_side` at which to decode an untiled photo. It affects the scores, so every caller uses this.

        A single stage sees only a downscaled frame. A crop classifier needs the full resolution, which is None.
        """
        return None if self.crop_classifier else max(self.decoder.spec.input_hw)

    def __call__(self, frame: ImageArray, tile: bool = False) -> Detections:
        """Detect in one uint8 BGR frame of shape (height, width, 3), with the lowest latency.

        `tile` splits a large frame into overlapping regions, to find small objects.
        """
        if tile and len(regions := self._plan_regions(frame)) > 1:
            return self.classify_proposals(frame, self._submit_regions(frame, regions)(), len(regions))
        pixels, transform = self.preprocess(frame)
        with self.session_pool.acquire_multithreaded() as session:
            detections = self.decoder(session.run(pixels), transform)
        return self.classify_proposals(frame, detections)

    def stream(self, frames: Iterable[ImageArray], tile: bool = False) -> Iterator[Detections]:
        """Detect in many frames, with the highest throughput, and yield the results in order.

        `frames` is read on another thread.
        """
        submit_frame = partial(self.submit, tile=tile)
        for _, detections in map_ordered(submit_frame, frames, self.prefetch_count, _get_frame_size_bytes):
            yield detections

    def submit(
        self, frame: ImageArray, tile: bool = False, full_wh: tuple[int, int] | None = None, *, copy: bool = True
    ) -> Future[Detections]:
        """Queue one frame. The caller may reuse its buffer at once or, with `copy=False`, once the result is ready.

        `full_wh` is the original size of an untiled photo that was decoded at a reduced size. Boxes are scaled to it.
        """
        regions = self._plan_regions(frame) if tile else []
        # The executor starts jobs in order, so the job below never waits for a region that has no worker.
        detect = self._submit_regions(frame, regions) if len(regions) > 1 else self._create_job(frame, full_wh)
        if (classifier := self.crop_classifier) is None:
            return self._executor.submit(detect)
        owned_frame = frame.copy() if copy else frame
        return self._executor.submit(
            lambda: classifier.detect(owned_frame, detect(), len(regions), classifier.session_pool.get_thread_local())
        )

    def preprocess(self, frame: ImageArray) -> tuple[ImageArray, LetterboxTransform]:
        """Validate and letterbox `frame`. Return the network's input, and the transform to map boxes back."""
        _validate_frame(frame)
        return letterbox(frame, self.decoder.spec.input_hw)

    def classify_proposals(self, frame: ImageArray, proposals: Detections, region_count: int = 1) -> Detections:
        """Run the crop classifier on all cores. Without one, return `proposals` unchanged."""
        if self.crop_classifier is None or not len(proposals):
            return proposals
        with self.crop_classifier.session_pool.acquire_multithreaded() as session:
            return self.crop_classifier.detect(frame, proposals, region_count, session)

    def _plan_regions(self, frame: ImageArray) -> list[Region]:
        _validate_frame(frame)
        height, width = frame.shape[:2]
        return plan_regions((width, height), self.decoder.spec.tile_hw)

    def _submit_regions(self, frame: ImageArray, regions: list[Region]) -> _Job:
        """Queue the first stage of each region. Return a function that waits for all of them and merges the results."""
        spec = self.decoder.spec
        whole_frame, *tiles = regions
        windows = plan_windows(whole_frame[2:], spec)
        dynamic_pool = self.dynamic_session_pool
        if dynamic_pool and dynamic_pool.is_supported(compute_window_input_hw(windows[0], spec)):
            regions = [whole_frame, *windows]
            jobs = (self._create_window_job(frame, window, dynamic_pool) for window in windows)
        else:
            jobs = (self._create_job(frame[top:bottom, left:right]) for left, top, right, bottom in tiles)
        futures = [self._executor.submit(job) for job in jobs]
        # The whole frame is the smallest job. Queued last, it fills the time that a worker would wait for the others.
        futures.insert(0, self._executor.submit(self._create_job(frame)))
        return lambda: merge_region_detections(regions, [future.result() for future in futures], spec.photo_side)

    def _create_job(self, image: ImageArray, full_wh: tuple[int, int] | None = None) -> _Job:
        """Return the first stage for a frame or a tile, to run on a worker. The job owns a copy of its input."""
        pixels, transform = self.preprocess(image)
        pixels = _copy_if_shared(pixels, image)
        if full_wh:
            transform = replace(transform, frame_wh=full_wh)
        return lambda: self.decoder(self.session_pool.get_thread_local().run(pixels), transform)

    def _create_window_job(self, frame: ImageArray, window: Region, dynamic_pool: DynamicSessionPool) -> _Job:
        """Return the first stage for a window, as `_create_job` does for a tile."""
        left, top, right, bottom = window
        input_hw = compute_window_input_hw(window, self.decoder.spec)
        pixels, transform = letterbox(frame[top:bottom, left:right], input_hw)
        pixels = _copy_if_shared(pixels, frame)
        decoder = self.decoder.copy_for_input(input_hw)
        return lambda: decoder(dynamic_pool.get_thread_local().run(pixels), transform)


def _copy_if_shared(pixels: ImageArray, frame: ImageArray) -> ImageArray:
    return pixels.copy() if np.may_share_memory(pixels, frame) else pixels


def _validate_frame(frame: ImageArray) -> None:
    if not isinstance(frame, np.ndarray):
        raise ImageError(f"A frame must be an array, not {type(frame).__name__}. Use edge.images.read_photo.")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise ImageError(f"A frame must be uint8 (height, width, 3) in BGR order, not {frame.dtype} {frame.shape}.")


def _get_frame_size_bytes(frame: ImageArray) -> int:
    _validate_frame(frame)
    return frame.nbytes
