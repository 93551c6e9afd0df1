"""A fake of picamera2 0.3.38, with the behaviour of the real one that a caller must handle. It captures a red card.

Camera 0 has a focus motor, and camera 1 has none. PICAMERA_FAILURE selects a failure mode.
"""

import concurrent.futures
import os
import sys
import time

import numpy as np

CARD_DIOPTRES = 2.0
FULL_SIZE_SCAN_S = 25
FAST_SCAN_S = 1


class Picamera2:
    sensor_resolution = (64, 48)

    def __init__(self, camera_num=0):
        self._failure = os.environ.get("PICAMERA_FAILURE")
        print("[0:12:01.500] [812] \x1b[1;32m INFO Camera camera_manager.cpp:327 libcamera v0.5.0", file=sys.stderr)
        if camera_num >= 2:
            raise RuntimeError(f"No camera number {camera_num} found")
        if self._failure == "busy":
            line = "ERROR \x1b[1;37mCamera \x1b[1;34mcamera.cpp:1008 \x1b[0mPipeline handler in use by another process"
            print(f"[0:12:{time.time() % 60:.6f}] [{os.getpid()}] \x1b[1;31m{line}", file=sys.stderr)
            raise RuntimeError("Camera __init__ sequence did not complete.")
        if self._failure == "unexpected_exception":
            raise ZeroDivisionError("a bug in the driver")
        self.camera_controls = {"AfMode": (0, 2, 0), "LensPosition": (0, 15, 1)} if camera_num == 0 else {}
        # Where a scan cannot finish, the lens starts in focus.
        self._dioptres = CARD_DIOPTRES if camera_num or self._failure in ("endless_scan", "no_af_state") else 1.0
        self._started = False
        self._scanning = False
        self._pending_job_count = 0

    def create_still_configuration(self, main=None, queue=True):
        return {"main": {"format": "BGR888", "size": self.sensor_resolution} | (main or {}), "queue": queue}

    def create_preview_configuration(self):
        return {"main": {"format": "BGR888", "size": (16, 12)}, "queue": True}

    def configure(self, config):
        if self._started:
            raise RuntimeError("Camera must be stopped before configuring")
        self._config = config

    def set_controls(self, controls):
        for name in controls:
            if "AfMode" not in self.camera_controls:
                raise RuntimeError(f"Control {name} is not advertised by libcamera")
        self._dioptres = controls.get("LensPosition", self._dioptres)
        if controls.get("AfTrigger") == 1:
            self._scanning = False

    def start(self):
        self._started = True

    def stop(self):
        time.sleep(3600 * self._pending_job_count)  # It queues behind any unfinished job.
        self._started = False

    close = stop

    def autofocus_cycle(self, wait=None):
        self.set_controls({"AfMode": 1, "AfTrigger": 0})
        if self._failure == "no_af_state":
            raise KeyError("AfState")
        self._scanning = True
        scan_s = FULL_SIZE_SCAN_S if self._config["main"]["size"] == self.sensor_resolution else FAST_SCAN_S
        self._dispatch(wait, 3600 if self._failure == "endless_scan" else scan_s)
        self._scanning = False
        self._dioptres = CARD_DIOPTRES
        return True

    def capture_array(self, name="main", wait=None):
        self._dispatch(wait, 0)
        stream = self._config[name]
        red = {"RGB888": (0, 0, 255), "BGR888": (255, 0, 0)}[stream["format"]]
        is_fresh_and_sharp = self._dioptres == CARD_DIOPTRES and not (self._scanning or self._config["queue"])
        return np.full((*stream["size"][::-1], 3), red if is_fresh_and_sharp else 128, np.uint8)

    def cancel_all_and_flush(self):
        self._pending_job_count = 0

    def _dispatch(self, wait, duration_s):
        assert wait not in (None, True), "a call without a timeout could block forever"
        if self._pending_job_count or not self._started or self._failure == "loose_ribbon" or duration_s > wait:
            self._pending_job_count += 1
            raise concurrent.futures.TimeoutError
