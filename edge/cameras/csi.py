"""A Jetson's CSI camera. OpenCV's wheels have no GStreamer, so `gst-launch-1.0` sends the frames through a pipe."""

import os
import signal
import subprocess

import cv2

from edge.cameras.base import DEVICE_BUSY_HINT, Source
from edge.cameras.streaming import StreamingCamera, wait_for_exposure
from edge.utils.errors import CameraError

_DEFAULT_SIZE_WH = (1920, 1080)
# Argus defaults to 30 and fails if the sensor mode is slower: at full size, IMX219 gives 21 and IMX708 gives 14.
_DEFAULT_FPS = 10


class JetsonCamera(StreamingCamera):
    """Streams from the sensor whose index is the source's location."""

    def __init__(self, source: Source) -> None:
        width, height = source.size_wh or _DEFAULT_SIZE_WH
        # Not standard output, where Argus prints its own messages.
        read_descriptor, write_descriptor = os.pipe()
        pipeline = (
            f"nvarguscamerasrc sensor-id={source.location} "
            f"! video/x-raw(memory:NVMM),width={width},height={height},framerate={source.fps or _DEFAULT_FPS}/1 "
            f"! nvvidconv ! video/x-raw,format=I420 ! y4menc ! fdsink fd={write_descriptor} sync=false"
        )
        command = ["gst-launch-1.0", "-q", "-e", *pipeline.split()]
        try:
            self._gstreamer_process = subprocess.Popen(command, pass_fds=[write_descriptor])
        except FileNotFoundError:
            raise CameraError("GStreamer is missing. Run `sudo apt install gstreamer1.0-tools`.") from None
        finally:
            os.close(write_descriptor)
        capture = cv2.VideoCapture(f"pipe:{read_descriptor}", cv2.CAP_FFMPEG)
        if not capture.isOpened():
            self._gstreamer_process.send_signal(signal.SIGINT)
            raise CameraError(
                f"{source.name} gives no frames. {DEVICE_BUSY_HINT} "
                "Check its cable, `resolution` and `fps`, and restart nvargus-daemon."
            )
        wait_for_exposure(capture)
        super().__init__(capture, source.name)

    def close(self) -> None:
        """Stop GStreamer with SIGINT. SIGKILL would leave the sensor locked in nvargus-daemon."""
        self._gstreamer_process.send_signal(signal.SIGINT)
        self._gstreamer_process.wait()
        super().close()
