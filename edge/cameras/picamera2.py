"""A Raspberry Pi's CSI camera, through picamera2."""

import concurrent.futures
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edge.cameras.base import DEVICE_BUSY_HINT, Frame, Source
from edge.utils.errors import CameraError, summarize_error

_FRAME_TIMEOUT_S = 15
_AUTOFOCUS_TIMEOUT_S = 8
_AUTOFOCUS_INTERVAL_S = 60
_EXPOSURE_DELAY_S = 1.0
# libcamera's AfModeEnum.Manual and AfTriggerEnum.Cancel.
_AF_MODE_MANUAL = 0
_AF_TRIGGER_CANCEL = 1


class RaspberryPiCamera:
    """Captures focused stills, by default at the sensor's full resolution."""

    def __init__(self, source: Source) -> None:
        self._name = source.name
        try:
            from picamera2 import Picamera2
        except (ImportError, ValueError) as error:  # A build for another NumPy version raises ValueError.
            raise CameraError(
                f"Cannot load picamera2: {summarize_error(error)}. Run `sudo apt install python3-picamera2`, "
                "and make the environment with --system-site-packages."
            ) from None
        with self._translate_errors():
            self._camera = Picamera2(int(source.location))
            # libcamera names the channels in reverse order, so this is BGR in memory.
            main_stream = {"format": "RGB888", **({"size": source.size_wh} if source.size_wh else {})}
            # A queued frame can predate the request.
            self._still_config = self._camera.create_still_configuration(main_stream, queue=False)
            self._uses_autofocus = "AfMode" in self._camera.camera_controls and source.focus_m is None
            self._next_autofocus_s = 0.0
            if not self._uses_autofocus:
                self._start_camera(self._still_config, self._build_manual_focus_controls(source.focus_m))

    def read(self) -> Frame:
        """Capture and return a still, after an autofocus cycle if one is due."""
        with self._translate_errors():
            if self._uses_autofocus and time.monotonic() >= self._next_autofocus_s:
                self._run_autofocus()
                self._next_autofocus_s = time.monotonic() + _AUTOFOCUS_INTERVAL_S
            return Frame(self._camera.capture_array("main", wait=_FRAME_TIMEOUT_S), self._name)

    def close(self) -> None:
        """Release the sensor."""
        self._camera.close()

    def _build_manual_focus_controls(self, distance_m: float | None) -> dict[str, float]:
        if distance_m is None:
            return {}
        if "LensPosition" not in self._camera.camera_controls:
            raise CameraError(f"{self._name} has no focus motor. Remove `focus_metres`, and turn its lens by hand.")
        return {"AfMode": _AF_MODE_MANUAL, "LensPosition": 1 / distance_m}

    def _run_autofocus(self) -> None:
        """Focus in the fast preview mode, since a scan takes dozens of frames. The lens then keeps its position."""
        camera = self._camera
        camera.stop()
        self._start_camera(camera.create_preview_configuration(), {})
        controls: dict[str, float] = {}
        # A failed scan is not an error: the quality check measures sharpness in the frame itself.
        try:
            camera.autofocus_cycle(wait=_AUTOFOCUS_TIMEOUT_S)
        except concurrent.futures.TimeoutError:
            camera.cancel_all_and_flush()
            controls["AfTrigger"] = _AF_TRIGGER_CANCEL
        except (KeyError, RuntimeError):  # Some modules list AfMode, but never report AfState.
            self._uses_autofocus = False
        camera.stop()
        self._start_camera(self._still_config, controls)

    def _start_camera(self, config: dict[str, Any], controls: dict[str, float]) -> None:
        self._camera.configure(config)
        self._camera.set_controls(controls)
        self._camera.start()
        time.sleep(_EXPOSURE_DELAY_S)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except concurrent.futures.TimeoutError:
            # Otherwise `close` would queue behind the job that timed out.
            self._camera.cancel_all_and_flush()
            raise CameraError(f"{self._name} stopped sending frames. Reseat its ribbon cable.") from None
        except (RuntimeError, IndexError, OSError) as error:
            raise CameraError(
                f"Cannot use {self._name}: {summarize_error(error)}. {DEVICE_BUSY_HINT} Check its cable."
            ) from None
