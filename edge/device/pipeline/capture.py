"""Captures one camera's frames on its schedule, assesses their quality, and reopens the camera when it fails."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from edge.cameras.base import HARDWARE_SOURCE_TYPES, Camera, Frame
from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.device.clock import is_clock_synchronized
from edge.device.pipeline.frame_quality import assess_frame_quality, get_quality_hint
from edge.inference.detector import Detector
from edge.utils.errors import CameraError
from edge.vision.quality import QualityIssue
from edge.vision.scene import SceneDescriptor

_POLL_INTERVAL_S = 0.5
_OFF_HOURS_POLL_INTERVAL_S = 20.0
_IDLE_REPORT_INTERVAL_S = 5.0
_REOPEN_DELAY_RANGE_S = (2.0, 60.0)
_REOPEN_BACKOFF_FACTOR = 1.5
_MAX_BACKOFF_EXPONENT = 30
# From this interval on, a camera is closed between frames. That saves its power, its process and a stream's decoding.
_MIN_CLOSE_INTERVAL_S = 20.0
_HOT_DELAY_FACTOR = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capture:
    """The result of one attempt to read a frame."""

    monotonic_s: float
    frame: Frame | None
    quality_issue: QualityIssue | Literal["silent"] | None = None
    """`silent` means only that a directory has no new photo."""
    hint: str | None = None
    """How to fix `quality_issue`."""
    scene: SceneDescriptor | None = None
    """Present for a frame without a `quality_issue`."""
    is_on_demand: bool = False
    """It was triggered by a command, outside the schedule."""


def create_capture(frame: Frame, monotonic_s: float, detector: Detector | None = None, tile: bool = True) -> Capture:
    """Return the capture of `frame`, with its quality assessed at the scale at which `detector` sees it."""
    assessment = assess_frame_quality(frame.image, detector, tile)
    quality_issue = assessment.quality_issue
    return Capture(monotonic_s, frame, quality_issue, get_quality_hint(quality_issue), assessment.scene)


def open_configured_camera(camera: CameraConfig, processed_files: dict[bytes, str], once: bool = False) -> Camera:
    """Open the source of `camera`. It skips `processed_files`, and with `once` it does not wait for new files."""
    return open_camera(
        replace(camera.resolved_source, reader_id=camera.name, processed_versions=processed_files, once=once)
    )


class CaptureLoop:
    """An iterable of one camera's captures. Other threads may call `trigger_capture`, `configure` and `stop`."""

    def __init__(
        self,
        camera: CameraConfig,
        open_camera: Callable[[CameraConfig], Camera],
        get_detector: Callable[[], Detector | None],
        is_hot: Callable[[], bool],
    ) -> None:
        """Create the loop. The camera is opened at the first capture.

        Args:
            camera: The camera's settings.
            open_camera: Opens the camera with its current settings, or raises CameraError.
            get_detector: Returns the active detector, which sets the scale at which frames are assessed.
            is_hot: Returns whether the device is too hot. Captures are then less frequent.
        """
        self._config = camera
        self._open_camera = open_camera
        self._get_detector = get_detector
        self._is_hot = is_hot
        self._camera: Camera | None = None
        self._interrupt = threading.Event()
        self._is_triggered = False
        self._is_reconfigured = False
        self._is_stopping = False
        self._next_idle_report_s = 0.0
        self._last_error = ""
        self._failure_count = 0

    def trigger_capture(self) -> None:
        """Capture a frame now, even outside the camera's hours."""
        self._is_triggered = True
        self._interrupt.set()

    def configure(self, camera: CameraConfig) -> None:
        """Apply new settings, and restart the schedule from now."""
        self._config = camera
        self._is_reconfigured = True
        self._interrupt.set()

    def stop(self) -> None:
        """End the iteration before the next capture."""
        self._is_stopping = True
        self._interrupt.set()

    def capture_once(self) -> Iterator[Capture]:
        """Yield one frame of a live camera, if it is within its hours, or all the frames that are waiting in files."""
        is_live = self._config.resolved_source.is_live
        if is_live and not self._is_within_hours():
            return
        has_captured = False
        with self._close_at_end_of_stream():
            while not self._is_stopping and (capture := self._capture_frame()):
                has_captured = True
                is_last = is_live or capture.frame is None
                yield capture
                del capture  # Release a large frame before the next is read.
                if is_last:
                    break
        if not has_captured and (idle_capture := self._create_idle_capture()):
            yield idle_capture

    def __iter__(self) -> Iterator[Capture]:
        """Yield captures on schedule, until `stop` or the end of the source. No frame is read before it is needed."""
        due_s = 0.0
        with self._close_at_end_of_stream():
            while True:
                is_interrupted = self._interrupt.wait(max(0.0, due_s - time.monotonic()))
                self._interrupt.clear()
                start_s = time.monotonic()
                # Each flag is cleared only if it was set, or a concurrent request could be lost.
                if is_triggered := self._is_triggered:
                    self._is_triggered = False
                if self._is_reconfigured:
                    self._is_reconfigured = False
                    due_s = start_s
                if self._is_stopping:
                    return
                is_scheduled = not is_interrupted or start_s >= due_s
                if is_scheduled and not self._is_within_hours():
                    self._close_hardware()
                    due_s = start_s + _OFF_HOURS_POLL_INTERVAL_S
                    is_scheduled = False
                if not (is_scheduled or is_triggered):
                    continue
                capture = self._capture_frame()
                if self._config.resolved_source.interval_s >= _MIN_CLOSE_INTERVAL_S:
                    self._close_hardware()
                if capture:
                    yield capture if is_scheduled else replace(capture, is_on_demand=True)
                # An on-demand capture leaves the schedule unchanged.
                if is_scheduled:
                    due_s = time.monotonic() + self._compute_delay_s(capture, time.monotonic() - start_s)
                del capture  # Release a large frame before the next is read.

    @contextmanager
    def _close_at_end_of_stream(self) -> Iterator[None]:
        """Treat EOFError as the normal end of the source, and close the camera on any exit."""
        try:
            yield
        except EOFError as error:
            if str(error):
                log.warning("Camera %s: %s", self._config.name, error)
            log.info("Camera %s has no more frames", self._config.name)
        finally:
            self._close_camera()

    def _capture_frame(self) -> Capture | None:
        """Read one frame. A failure gives an `offline` capture, and is logged only if it differs from the last."""
        try:
            self._camera = self._camera or self._open_camera(self._config)
            frame = self._camera.read()
        except CameraError as error:
            self._close_camera()
            if str(error) != self._last_error:
                log.warning("Camera %s: %s", self._config.name, error)
            self._last_error = str(error)
            self._failure_count += 1
            return Capture(time.monotonic(), None, "offline", self._last_error)
        if self._last_error:
            log.info("Camera %s is back", self._config.name)
        self._last_error = ""
        self._failure_count = 0
        if frame is None:
            return self._create_idle_capture()
        return create_capture(frame, time.monotonic(), self._get_detector(), self._config.tile)

    def _create_idle_capture(self) -> Capture | None:
        """Return a `silent` capture for a directory without new photos, at most once in the report interval."""
        now_s = time.monotonic()
        if self._config.resolved_source.is_live or now_s < self._next_idle_report_s:
            return None
        self._next_idle_report_s = now_s + _IDLE_REPORT_INTERVAL_S
        return Capture(now_s, None, "silent")

    def _compute_delay_s(self, capture: Capture | None, duration_s: float) -> float:
        """Return the delay before the next capture, given the last `capture` and how long it took."""
        interval_s = self._config.resolved_source.interval_s
        if capture is None or capture.quality_issue == "silent":
            return _POLL_INTERVAL_S
        if capture.frame is None:
            min_delay_s, max_delay_s = _REOPEN_DELAY_RANGE_S
            backoff_s = min_delay_s * _REOPEN_BACKOFF_FACTOR ** min(self._failure_count - 1, _MAX_BACKOFF_EXPONENT)
            return float(min(backoff_s, max(max_delay_s, interval_s)))
        if self._is_hot():
            return _HOT_DELAY_FACTOR * max(interval_s, duration_s, _POLL_INTERVAL_S)
        return max(0.0, interval_s - duration_s)

    def _is_within_hours(self) -> bool:
        # By an unsynchronized clock the hours could fall entirely at night, whereas dark frames do no harm.
        now = time.localtime()
        return self._config.is_active(60 * now.tm_hour + now.tm_min) or not is_clock_synchronized()

    def _close_hardware(self) -> None:
        if self._config.resolved_source.type in HARDWARE_SOURCE_TYPES:
            self._close_camera()

    def _close_camera(self) -> None:
        if self._camera:
            self._camera.close()
        self._camera = None
