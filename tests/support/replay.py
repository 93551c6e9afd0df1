"""A real recorder and state store, fed with scripted detections on a fake clock."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge import Detections
from edge.cameras.base import Frame
from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.config import AlertsConfig
from edge.device.pipeline.capture import Capture, create_capture
from edge.device.pipeline.inference_result import InferenceResult
from edge.device.pipeline.recorder import EventRecorder
from edge.device.storage.journal import Priority
from edge.device.storage.samples import SampleStore
from edge.device.storage.store import StateStore
from edge.inference.bundle import Bundle
from edge.inference.manifest import UNIDENTIFIED, ClassInfo
from edge.protocol.messages.events import Alert
from tests.support.photos import CLASS_NAMES

_CLASSES = [ClassInfo(name=name, is_disease=name != "healthy", threshold=0.5) for name in (*CLASS_NAMES, UNIDENTIFIED)]
MANIFEST = Bundle().manifest.model_copy(update={"classes": _CLASSES})
GREY_IMAGE = np.full((100, 100, 3), 90, np.uint8)
MIDNIGHT_S = 1_798_761_600
LEFT_BOX = (10, 10, 30, 30)
RIGHT_BOX = (70, 60, 90, 80)
HALF_FRAME_ZONES = [{"name": "left", "points": [[0, 0], [0.5, 1]]}, {"name": "right", "points": [[0.5, 0], [1, 1]]}]


class Replay:
    """One camera's recorder. `camera` overrides its config keys; `alerts_settings` take effect at `restart`."""

    def __init__(self, state_directory: Path, device_id="block-7", start_s=MIDNIGHT_S, max_sample_bytes=0, **camera):
        self.wall_s = start_s
        self.alerts_settings = {}
        self.manifest = MANIFEST
        self.model_id = "starter@1"
        self.sample_store = SampleStore(state_directory, max_sample_bytes)
        self._state_directory = state_directory
        self._monotonic_s = 1.0
        self._camera_settings = {"name": "north", "source": "simulated", "interval": 600} | camera
        self._header_factory = HeaderFactory(device_id, lambda: self.wall_s)
        self._noise_bit = 0
        self._open_recorder()

    def _open_recorder(self):
        self.store = StateStore(self._state_directory)
        camera = CameraConfig(**self._camera_settings)
        alerts_config = AlertsConfig(**self.alerts_settings)
        self.recorder = EventRecorder(camera, alerts_config, self.store, self.sample_store, self._header_factory)

    def restart(self, **camera):
        """Stop cleanly, and start again from the stored state with these changes to the camera's config."""
        self._camera_settings |= camera
        self.recorder.save_if_due(self._monotonic_s, stopping=True)
        self.store.close()
        self._open_recorder()

    def process_labels(
        self, *labels, quality_issue=None, box=LEFT_BOX, elapsed_s=600, frame=None, score=0.8, boxes=None, **capture
    ):
        """Process a frame with one detection for each label, and return its events. Its image is not assessed."""
        frame = frame or Frame(GREY_IMAGE, "synthetic")
        xyxy = np.array(boxes or [box] * len(labels), np.float32).reshape(-1, 4)
        detections = Detections(xyxy, np.full(len(labels), score, np.float32), list(labels), frame.image.shape[1::-1])
        if not quality_issue:
            self._noise_bit ^= 1  # Sensor noise: without it, the camera would count as frozen.
        frame = replace(frame, image=frame.image ^ np.uint8(self._noise_bit))
        return self.process_capture(
            Capture(0, frame, quality_issue, quality_issue, **capture), None if quality_issue else detections, elapsed_s
        )

    def process_lesions(self, *boxes, frame_count=12):
        """Process `frame_count` frames with leaf rust in each of `boxes`, and return their alerts."""
        labels = ["leaf_rust"] * len(boxes)
        events = [event for _ in range(frame_count) for event in self.process_labels(*labels, boxes=list(boxes))]
        return [event for event in events if isinstance(event, Alert)]

    def process_image(self, image, detect, elapsed_s=600, **frame):
        """Assess and process `image` with the detections that `detect(image)` returns, and return its events."""
        capture = create_capture(Frame(image, "image", **frame), 0)
        return self.process_capture(capture, None if capture.quality_issue else detect(image), elapsed_s)

    def process_capture(self, capture, detections, elapsed_s):
        """Advance both clocks by `elapsed_s`, record `capture`, and return its events."""
        self.wall_s += elapsed_s
        self._monotonic_s += elapsed_s
        result = None
        if detections is not None:
            result = InferenceResult(detections, self.manifest, self.model_id, "tflite-int8")
        return self.recorder.record_capture(replace(capture, monotonic_s=self._monotonic_s), result)

    def list_alert_outcomes(self):
        """Return the event of each alert in the outbox or, for a resolution, its reason."""
        return [alert["reason"] or alert["event"] for alert in read_outbox(self.store, "alert")]

    def list_notice_kinds(self):
        """Return the kind of each notice in the outbox."""
        return [notice["kind"] for notice in read_outbox(self.store, "notice")]


def read_outbox(store, topic=None, priority=Priority.ESSENTIAL):
    """Return the unsent payloads of one priority, oldest first: JPEG data for photos, otherwise parsed JSON."""
    position = 0
    payloads = []
    while unsent := store.get_next_unsent(priority, position):
        position, message = unsent
        if topic in (None, message.topic):
            payloads.append(message.payload if priority == Priority.PHOTO else json.loads(message.payload))
    return payloads
