"""A network camera's RTSP stream."""

import os
import time

import cv2

from edge.cameras.base import Source
from edge.cameras.streaming import StreamingCamera
from edge.utils.errors import CameraError

# Cameras that save bandwidth leave ten seconds or more between keyframes.
KEYFRAME_TIMEOUT_S = 40
_OPEN_TIMEOUT_MS = 15_000
# A packet that cannot be decoded yet fails one grab. A stream that has ended fails every grab, immediately.
_MAX_FAILED_GRABS = 5000
_KEYFRAME_TYPE = ord("I")
_H264_FOURCC = cv2.VideoWriter.fourcc(*"h264")


class RtspCamera(StreamingCamera):
    """Streams over TCP, starting from the first complete frame."""

    def __init__(self, source: Source) -> None:
        # Over UDP, lost packets become smears that look like lesions. Probing for audio would only delay the start.
        os.environ["OPENCV_FFMPEG_CAPTURE_OPTIONS"] = "rtsp_transport;tcp|allowed_media_types;video"
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _OPEN_TIMEOUT_MS]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * KEYFRAME_TIMEOUT_S]
        capture = cv2.VideoCapture(source.location, cv2.CAP_FFMPEG, timeouts)
        if not capture.isOpened():
            raise CameraError(f"{source.name} gives no stream. Check its power, address and path.")
        _wait_for_keyframe(capture, source.name)
        super().__init__(capture, source.name)


def _wait_for_keyframe(capture: cv2.VideoCapture, name: str) -> None:
    """Discard the frames before the first keyframe. They lack their reference frame, so H.265 decodes them on grey."""
    # The H.264 decoder drops such frames itself, and so also handles cameras that use intra refresh and no keyframes.
    drops_incomplete_frames = capture.get(cv2.CAP_PROP_FOURCC) == _H264_FOURCC
    deadline_s = time.monotonic() + KEYFRAME_TIMEOUT_S
    failed_grab_count = 0
    while time.monotonic() < deadline_s:
        if not capture.grab():
            failed_grab_count += 1
            if failed_grab_count > _MAX_FAILED_GRABS:
                raise CameraError(f"{name} stopped sending frames. Check its cable and power.")
        elif drops_incomplete_frames or capture.get(cv2.CAP_PROP_FRAME_TYPE) == _KEYFRAME_TYPE:
            return
    raise CameraError(
        f"{name} sent no keyframe in {KEYFRAME_TIMEOUT_S} s. In its video settings, shorten the I-frame interval, "
        "and turn off any smart codec."
    )
