"""Runs one camera's stages: capture, inference and recording."""

import logging
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import Protocol

from edge.cameras.base import Frame
from edge.device.camera_config import CameraConfig
from edge.device.config import AlertsConfig
from edge.device.pipeline.capture import Capture, CaptureLoop
from edge.device.pipeline.inference_result import InferenceResult
from edge.device.pipeline.recorder import EventRecorder
from edge.device.pipeline.snapshots import crop_snapshot, render_snapshot
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.concurrency import map_ordered
from edge.utils.errors import CameraError

_SNAPSHOT_TIMEOUT_S = 90
_MAX_RETAINED_FRAME_BYTES = 10e6

_ProcessedCapture = tuple[Capture, InferenceResult | None]

log = logging.getLogger(__name__)


class Model(Protocol):
    """A loaded model and its effective thresholds."""

    @property
    def detector(self) -> Detector:
        """The detector, which reports from the lowest threshold of any camera."""

    def merge_thresholds(self, camera_thresholds: Mapping[str, float], /) -> dict[str, float]:
        """Return the threshold of each class for a camera that has its own `camera_thresholds`."""


class ModelProvider(Protocol):
    """The source of the model that all cameras share. An update can replace the model between frames."""

    @property
    def active_model(self) -> Model:
        """The model for the next frame."""

    def record_success(self, detector: Detector, /) -> None:
        """Record that `detector` has processed a frame."""


class ProgressMonitor(Protocol):
    """The watchdog, which detects a component that has started a task and makes no progress."""

    def start_task(self, component: str, /) -> None:
        """Record that `component` has started a task."""

    def record_progress(self, component: str, /, finished: bool = False) -> None:
        """Record that `component` has made progress, or has `finished` a task."""


@dataclass(frozen=True)
class FrameTotals:
    """One camera's cumulative counters since the daemon started."""

    frame_count: int = 0
    inference_count: int = 0
    """The number of frames that were usable, and so went through the model."""
    latency_s: float = 0.0
    """The sum, over those frames, of the time from capture to recording."""


class CameraPipeline:
    """One camera's path from frames to stored messages. `run` blocks; other threads may call the other methods."""

    def __init__(
        self,
        camera: CameraConfig,
        capture_loop: CaptureLoop,
        recorder: EventRecorder,
        models: ModelProvider,
        watchdog: ProgressMonitor,
        camera_count: int = 1,
        once: bool = False,
    ) -> None:
        """Connect the stages.

        Args:
            camera: The camera's settings.
            capture_loop: Yields its frames.
            recorder: Applies the alert rules to them, and stores the messages.
            models: Provides the detector.
            watchdog: Is notified of the start and end of each frame.
            camera_count: The number of cameras that share the detector.
            once: Whether `run` makes one pass over the camera and returns.
        """
        self.camera = camera
        self.recorder = recorder
        self.totals = FrameTotals()
        self.last_result_s = -math.inf
        """The monotonic time of the last inference result."""
        self._capture_loop = capture_loop
        self._models = models
        self._watchdog = watchdog
        self._camera_count = camera_count
        self._once = once
        self._can_capture_on_demand = camera.resolved_source.is_live and not once
        self._finished = threading.Event()
        self._last_capture: _ProcessedCapture | None = None
        self._snapshot_request: SimpleQueue[_ProcessedCapture] | None = None

    def configure(self, camera: CameraConfig, alerts_config: AlertsConfig) -> None:
        """Apply new settings to every stage."""
        self.camera = camera
        self.recorder.configure(camera, alerts_config)
        self._capture_loop.configure(camera)

    def stop(self) -> None:
        """Make `run` return once the frames in flight are recorded."""
        self._capture_loop.stop()

    def run(self) -> None:
        """Process frames until `stop` or the end of the source."""
        component = f"camera {self.camera.name}"
        submitted_models: SimpleQueue[Model] = SimpleQueue()

        def submit_capture(capture: Capture) -> Future[Detections | None]:
            self._watchdog.start_task(component)
            model = self._models.active_model
            submitted_models.put(model)
            if capture.frame and not capture.quality_issue:
                return model.detector.submit(capture.frame.image, self.camera.tile)  # type: ignore[return-value]
            skipped: Future[Detections | None] = Future()
            skipped.set_result(None)
            return skipped

        prefetch_count = self._compute_prefetch_count()
        captures = self._capture_loop.capture_once() if self._once else self._capture_loop
        for capture, detections in map_ordered(submit_capture, captures, prefetch_count, _get_frame_bytes):
            model = submitted_models.get()
            result = None if detections is None else self._build_result(detections, model)
            self._record_capture(capture, result)
            if result:
                self.last_result_s = time.monotonic()
                self._models.record_success(model.detector)
            self._watchdog.record_progress(component, finished=True)
            del capture  # Release a large frame before the next is read.
        self._finished.set()

    def capture_snapshot(self) -> tuple[bytes, Capture]:
        """Return a JPEG of the whole frame with its detections, and its capture. Raise CameraError without a frame.

        A live camera that runs continuously captures a new frame. Otherwise it is the last frame that was read.
        """
        if self._once:
            self._finished.wait(_SNAPSHOT_TIMEOUT_S)
        processed = self._wait_for_next_capture() if self._can_capture_on_demand else self._last_capture
        capture, result = processed or (None, None)
        if not capture or not capture.frame:
            raise CameraError((capture and capture.hint) or f"{self.camera.name} has given no frame yet.")
        diseases = result.manifest.diseases if result else []
        detections = _get_detections(capture.frame, result)
        return render_snapshot(capture.frame.image, detections, diseases, zoom=False), capture

    def _wait_for_next_capture(self) -> _ProcessedCapture | None:
        request: SimpleQueue[_ProcessedCapture] = SimpleQueue()
        self._snapshot_request = request
        self._capture_loop.trigger_capture()
        try:
            return request.get(timeout=_SNAPSHOT_TIMEOUT_S)
        except Empty:
            return None

    def _compute_prefetch_count(self) -> int:
        """Return this camera's limit of frames in the detector's queue. Equal limits make the cameras alternate."""
        queue_length: float = self._models.active_model.detector.prefetch_count
        # A live frame that waited behind another would be stale when it is processed.
        if self.camera.resolved_source.is_live:
            queue_length /= 2
        return math.ceil(queue_length / self._camera_count)

    def _build_result(self, detections: Detections, model: Model) -> InferenceResult:
        """Filter `detections` by this camera's thresholds, since the detector uses the lowest of any camera."""
        detector = model.detector
        thresholds = model.merge_thresholds(self.camera.thresholds)
        if thresholds != detector.thresholds:
            rows = enumerate(zip(detections.labels, detections.scores.tolist(), strict=True))
            indices = [index for index, (label, score) in rows if score >= thresholds.get(label, 0)]
            detections = detections.select(indices)
        bundle = detector.bundle
        return InferenceResult(detections, bundle.manifest, bundle.model_id, detector.variant, thresholds)

    def _record_capture(self, capture: Capture, result: InferenceResult | None) -> None:
        for event in self.recorder.record_capture(capture, result):
            log.info("%s", event.text)
        totals = self.totals
        if result:
            latency_s = time.monotonic() - capture.monotonic_s
            self.totals = FrameTotals(totals.frame_count + 1, totals.inference_count + 1, totals.latency_s + latency_s)
        elif capture.frame:
            self.totals = replace(totals, frame_count=totals.frame_count + 1)
        if request := self._snapshot_request:
            self._snapshot_request = None
            request.put((capture, result))
        elif not self._can_capture_on_demand and capture.quality_issue != "silent":
            self._last_capture = _shrink_large_capture(capture, result)


def _get_frame_bytes(capture: Capture) -> int:
    return capture.frame.image.nbytes if capture.frame else 0


def _get_detections(frame: Frame, result: InferenceResult | None) -> Detections:
    return result.detections if result else Detections.empty(frame.image.shape[1::-1])


def _shrink_large_capture(capture: Capture, result: InferenceResult | None) -> _ProcessedCapture:
    """Reduce a large frame to the size of a snapshot, so that retaining it takes little memory."""
    frame = capture.frame
    if not frame or _get_frame_bytes(capture) <= _MAX_RETAINED_FRAME_BYTES:
        return capture, result
    image, detections = crop_snapshot(frame.image, _get_detections(frame, result), zoom=False)
    return replace(capture, frame=replace(frame, image=image)), result and replace(result, detections=detections)
