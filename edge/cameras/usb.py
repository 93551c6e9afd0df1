"""A USB camera, through Video4Linux."""

import os

import cv2

from edge.cameras.base import DEVICE_BUSY_HINT, Source
from edge.cameras.streaming import StreamingCamera, wait_for_exposure
from edge.utils.errors import CameraError, summarize_error

# The driver selects the nearest size that it supports.
_MAX_SIZE_WH = (10_000, 10_000)


class UsbCamera(StreamingCamera):
    """Streams at the configured resolution, by default the camera's highest."""

    def __init__(self, source: Source) -> None:
        device_path = source.location
        _check_device_access(device_path)
        capture = cv2.VideoCapture(os.path.realpath(device_path), cv2.CAP_V4L2)
        if not capture.isOpened():
            raise CameraError(
                f"{device_path} gives no video. {DEVICE_BUSY_HINT} In /dev/v4l/by-id/, choose its index0."
            )
        # Uncompressed, USB 2 carries only a few full-size frames a second.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        width, height = source.size_wh or _MAX_SIZE_WH
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        wait_for_exposure(capture)
        super().__init__(capture, device_path)


def _check_device_access(device_path: str) -> None:
    """Raise CameraError with the reason if the device cannot be opened. OpenCV does not report one."""
    try:
        os.close(os.open(device_path, os.O_RDWR | os.O_NONBLOCK))
    except FileNotFoundError:
        raise CameraError(
            f"There is no camera at {device_path}. Plug it in, or choose one from /dev/v4l/by-id/."
        ) from None
    except OSError as error:
        hint = "Join the `video` group." if isinstance(error, PermissionError) else "Plug it in again."
        raise CameraError(f"Cannot open {device_path}: {summarize_error(error)}. {hint}") from None
