"""What streaming cameras share: waiting for auto-exposure, and discarding buffered frames."""

import threading
import time
from queue import SimpleQueue

import cv2
import numpy as np

from edge.cameras.base import Frame
from edge.images import ImageArray
from edge.utils.errors import CameraError

# At night, or under fast clouds, exposure never converges.
EXPOSURE_TIMEOUT_S = 8.0
# Exposure and white balance have converged once each channel's mean stays within the tolerance for both of these.
_MIN_STABLE_S = 1.0
_MIN_STABLE_FRAMES = 8
_STABLE_TOLERANCE_LEVELS = 3
# A sensor may start black or white, and stay so for a while.
_MIN_EXPOSED_LEVEL = 20
_MAX_EXPOSED_LEVEL = 235
_READ_RETRY_DELAY_S = 0.05


def wait_for_exposure(capture: cv2.VideoCapture) -> None:
    """Discard frames until exposure and white balance converge, or for at most `EXPOSURE_TIMEOUT_S`."""
    started_s = time.monotonic()
    stable_since_s = started_s
    stable_bgr = np.zeros(3)
    stable_frame_count = 0
    while time.monotonic() - started_s < EXPOSURE_TIMEOUT_S:
        is_decoded, image = capture.read()
        if not is_decoded:  # USB cameras often start with a corrupt frame.
            time.sleep(_READ_RETRY_DELAY_S)
            continue
        mean_bgr = np.array(cv2.mean(image)[:3])
        is_exposed = _MIN_EXPOSED_LEVEL < mean_bgr.mean() < _MAX_EXPOSED_LEVEL
        if not is_exposed or np.abs(mean_bgr - stable_bgr).max() > _STABLE_TOLERANCE_LEVELS:
            stable_bgr = mean_bgr
            stable_since_s = time.monotonic()
            stable_frame_count = 0
        stable_frame_count += 1
        if stable_frame_count >= _MIN_STABLE_FRAMES and time.monotonic() - stable_since_s >= _MIN_STABLE_S:
            return


class StreamingCamera:
    """Returns a stream's latest frame. A thread drains OpenCV's buffer, which would give a slow reader stale frames."""

    def __init__(self, capture: cv2.VideoCapture, name: str) -> None:
        self._capture = capture
        self._name = name
        self._frame_requested = threading.Event()
        self._close_requested = threading.Event()
        self._images: SimpleQueue[ImageArray | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._grab_frames, daemon=True)
        self._thread.start()

    def read(self) -> Frame:
        """Wait for the stream's next frame and return it."""
        self._frame_requested.set()
        if (image := self._images.get()) is None:
            raise CameraError(f"{self._name} stopped sending frames. Check its cable and power.")
        return Frame(image, self._name)

    def close(self) -> None:
        """Stop the thread, which releases the capture."""
        self._close_requested.set()
        self._thread.join(1)

    def _grab_frames(self) -> None:
        while not self._close_requested.is_set() and self._capture.grab():
            if self._frame_requested.is_set():
                self._frame_requested.clear()
                is_decoded, image = self._capture.retrieve()
                if not is_decoded:
                    break
                self._images.put(np.asarray(image, np.uint8))
        self._capture.release()
        self._images.put(None)
