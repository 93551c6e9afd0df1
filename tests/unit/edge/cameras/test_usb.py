import os
import time

import cv2
import numpy as np
import pytest

from edge.cameras.base import Source
from edge.cameras.factory import open_in_process
from edge.utils.errors import CameraError


class FakeV4l2Capture:
    """Has four buffers, each filled with `scene_level` when it is requeued. None means unplugged."""

    scene_level = 100

    def __init__(self, *_):
        self.buffers = [0] * 4

    def grab(self):
        time.sleep(0.001)
        self.grabbed_level = self.buffers.pop(0)
        self.buffers.append(self.scene_level)
        return self.scene_level is not None

    def retrieve(self):
        return True, np.full((8, 8, 3), self.grabbed_level, np.uint8)

    def read(self):
        return self.retrieve() if self.grab() else (False, None)

    def isOpened(self):  # noqa: N802
        return True

    def set(self, *_):
        pass

    def release(self):
        pass


def test_usb_camera_returns_latest_frames_until_unplugged(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", FakeV4l2Capture)
    camera = open_in_process(Source("usb", os.devnull))
    for level in (1, 2):
        monkeypatch.setattr(FakeV4l2Capture, "scene_level", level)
        time.sleep(0.5)
        assert camera.read().image.max() == level
    monkeypatch.setattr(FakeV4l2Capture, "scene_level", None)
    time.sleep(0.5)
    with pytest.raises(CameraError, match="stopped sending frames"):
        camera.read()
