"""Reads one camera while the preview page is open, on its own thread so that a hung camera blocks no other."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Literal

from edge.cameras.auth import clear_auth_backoff
from edge.cameras.base import Camera
from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.device.pipeline.frame_quality import QualityAssessment, assess_frame_quality
from edge.images import ImageArray
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.errors import CameraError, summarize_error
from edge.vision.quality import QUALITY_HINTS, is_repeated_frame

STALE_TIMEOUT_S = 5.0
"""The age beyond which a frame, or the page's last response, no longer shows that a camera works."""
# A camera that is not on screen is opened for one frame at this interval.
_BACKGROUND_INTERVAL_S = 30.0
# The page polls several times a second. After this long without a poll, it is closed or shows another camera.
_IDLE_TIMEOUT_S = 3.0
# A CSI camera focuses first, and a video stream waits for a keyframe.
_STARTUP_TIMEOUT_S = 15.0
_LOOP_DELAY_S = 0.2
_RETRY_DELAY_S = 3.0
# Focusing needs prompt frames, so slower inference is not waited for. Its boxes are then drawn on a later frame.
_INFERENCE_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class PreviewFrame:
    """A frame and its quality assessment. Times are on the monotonic clock."""

    image: ImageArray
    assessment: QualityAssessment
    read_s: float
    changed_s: float
    """When a frame last differed from its predecessor."""


@dataclass(frozen=True)
class PreviewStatus:
    """A camera's status on the page."""

    level: Literal["good", "warn", "bad"]
    """The CSS class."""
    label: str
    """One or two words, for the list of cameras."""
    message: str


class PreviewStream:
    """The latest frame, detections and status of one camera.

    `can_poll_in_background` returns whether the camera may be opened while it is not on screen.
    """

    def __init__(
        self, config: CameraConfig, detector: Detector, can_poll_in_background: Callable[["PreviewStream"], bool]
    ) -> None:
        self.config = config
        self.source = config.resolved_source
        self.frame: PreviewFrame | None = None
        self._detector = detector
        self._can_poll_in_background = can_poll_in_background
        self._camera: Camera | None = None
        self._error: str | None = None
        self._read_started_s: float | None = None
        """The start of the read that is in progress, if any."""
        self._pending_inference: Future[Detections] | None = None
        self._detections: Detections | None = None
        self._displayed_s = -math.inf
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_capture_loop, daemon=True)

    @property
    def is_displayed(self) -> bool:
        """Whether a page has recently polled this camera."""
        return time.monotonic() - self._displayed_s < _IDLE_TIMEOUT_S

    @property
    def is_open(self) -> bool:
        """Whether the camera is open."""
        return self._camera is not None

    def start(self) -> None:
        """Start the capture thread."""
        clear_auth_backoff(self.source)
        self._thread.start()

    def stop(self) -> None:
        """Stop the capture thread. A hung camera is not waited for."""
        self._stop_event.set()
        self._thread.join(_IDLE_TIMEOUT_S)

    def mark_displayed(self) -> None:
        """Record that a page shows this camera now."""
        self._displayed_s = time.monotonic()

    def get_detections(self) -> Detections | None:
        """Return the latest detections, which may be those of an earlier frame."""
        inference = self._pending_inference
        if inference and inference.done() and not inference.exception():
            self._detections = inference.result()
        return self._detections

    def get_status(self, now_s: float) -> PreviewStatus:
        """Return the status at monotonic time `now_s`. A live camera is good only while new, usable frames arrive."""
        frame = self.frame
        if error := self._error:
            return PreviewStatus("bad", "failed", error)
        max_age_s = STALE_TIMEOUT_S if self.is_displayed else _BACKGROUND_INTERVAL_S + _STARTUP_TIMEOUT_S
        if not frame or (self.source.is_live and now_s - frame.read_s > max_age_s):
            return self._get_stale_status(now_s)
        if hint := frame.assessment.hint:
            return PreviewStatus("bad", "unusable", hint)
        if not self.source.is_live:
            return PreviewStatus("good", "usable", "This stored picture is usable")
        if frame.read_s - frame.changed_s > STALE_TIMEOUT_S:
            return PreviewStatus("bad", "frozen", f"Frozen. {QUALITY_HINTS['frozen']}")
        return PreviewStatus("good", "usable", "The view is usable")

    def _get_stale_status(self, now_s: float) -> PreviewStatus:
        read_started_s = self._read_started_s
        if read_started_s is None and not self.is_displayed:
            return PreviewStatus("warn", "not checked", "Choose this camera to check it.")
        if read_started_s is not None and now_s - read_started_s > _STARTUP_TIMEOUT_S:
            return PreviewStatus("bad", "no answer", QUALITY_HINTS["offline"])
        return PreviewStatus("warn", "waiting", "Waiting for a new frame…" if self.frame else "Starting the camera…")

    def _run_capture_loop(self) -> None:
        last_attempt_s = -math.inf
        while not self._stop_event.wait(_LOOP_DELAY_S):
            elapsed_s = time.monotonic() - last_attempt_s
            if self.is_displayed:
                is_due = not self._error or elapsed_s > _RETRY_DELAY_S
            else:
                is_due = elapsed_s > _BACKGROUND_INTERVAL_S and self._can_poll_in_background(self)
            if is_due:
                self._read_frame()
                last_attempt_s = time.monotonic()
            if not self.is_displayed and self.source.transport:
                self._close_camera()
        self._close_camera()

    def _read_frame(self) -> None:
        self._read_started_s = time.monotonic()
        try:
            self._camera = self._camera or open_camera(self.source)
            if frame := self._camera.read():
                self._process_image(frame.image)
            elif not self.frame:
                raise CameraError(f"{self.source.name} has no photos yet.")
            self._error = None
        except EOFError:  # the last frame of a video stays on screen
            pass
        except Exception as error:  # the page must report every failure
            is_expected = isinstance(error, CameraError)
            self._error = str(error) if is_expected else f"The preview failed: {summarize_error(error)}."
            self._close_camera()
        self._read_started_s = None

    def _process_image(self, image: ImageArray) -> None:
        read_s = time.monotonic()
        assessment = assess_frame_quality(image, self._detector, self.config.tile)
        if self._pending_inference and self._pending_inference.done():
            inference = self._pending_inference
            self._pending_inference = None
            self._detections = inference.result()
        if not self._pending_inference and (self.is_displayed or not self.source.is_live):
            self._pending_inference = self._detector.submit(image, self.config.tile)
            wait([self._pending_inference], _INFERENCE_TIMEOUT_S if self.source.is_live else None)
        changed_s = read_s
        if self.frame and is_repeated_frame(assessment.metrics.overview, self.frame.assessment.metrics.overview):
            changed_s = self.frame.changed_s
        self.frame = PreviewFrame(image, assessment, read_s, changed_s)

    def _close_camera(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None
