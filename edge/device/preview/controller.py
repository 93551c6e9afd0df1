"""The state of the preview page: the streams and zones of all cameras, and the images of the selected one."""

import base64
import math
import threading
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edge.alerts.zones import split_by_zone
from edge.device.camera_config import CameraConfig, ZoneConfig
from edge.device.config import load_config
from edge.device.management.overrides import read_effective_cameras, read_overrides
from edge.device.preview import zone_editor
from edge.device.preview.stream import PreviewFrame, PreviewStream
from edge.images import ImageArray, encode_jpeg, shrink_to_fit
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.errors import ConfigError
from edge.vision.drawing import annotate_image

_PAGE_IDLE_TIMEOUT_S = 5.0
_MAX_IMAGE_SIDE = 1024
# It fits a phone's screen without being downscaled.
_CROP_WIDTH = 320
_CROP_HEIGHT = 240


class PreviewController:
    """Runs a stream for each camera, until it is closed, and saves zone edits to `config_file`."""

    def __init__(self, config_file: Path, cameras: list[CameraConfig], detector: Detector) -> None:
        self.streams = {
            camera.name: PreviewStream(camera, detector, self._can_poll_in_background) for camera in cameras
        }
        self._config_file = config_file
        self._diseases = detector.bundle.manifest.diseases
        self._zones = {camera.name: camera.zone for camera in cameras}
        overrides = read_overrides(load_config(config_file))
        self._cameras_with_zone_overrides = {name for name, keys in overrides.items() if "zone" in keys}
        self._edit_count = 0
        self._edit_lock = threading.Lock()
        self._last_poll_s = -math.inf
        for stream in self.streams.values():
            stream.start()

    def poll_state(self, camera_name: str, known_version: str, crop_centre_xy: tuple[float, float]) -> dict[str, Any]:
        """Return the JSON state of a page that shows `camera_name`. It never waits for a camera.

        The images are omitted if the page has their `known_version`. `crop_centre_xy` is normalized to 0 to 1.
        """
        stream = self.streams[camera_name]
        zones = self._zones[camera_name]
        stream.mark_displayed()
        self._last_poll_s = time.monotonic()
        frame = stream.frame
        detections = stream.get_detections()
        state: dict[str, Any] = {
            "cameras": list(map(_serialize_status, self.streams.values())),
            "zones": [{"name": zone.name, "polygon": zone.polygon, "ignore": zone.ignore} for zone in zones],
            "restart_needed": self._edit_count > 0,
        }
        if frame:
            version = f"{frame.read_s} {id(detections)} {self._edit_count} {crop_centre_xy}"
            if version != known_version:
                monitored = None if detections is None else split_by_zone(detections, zones)[0]
                state |= {"version": version, **_serialize_frame(frame, monitored, self._diseases, crop_centre_xy)}
        return state

    def add_zone(self, camera_name: str, zone: ZoneConfig) -> None:
        """Add `zone` to a camera in the config file."""
        with self._edit_lock:
            self._require_editable_zones(camera_name)
            zone_editor.add_zone(self._config_file, camera_name, zone)
            self._reload_zones()

    def remove_zone(self, camera_name: str, zone_name: str) -> None:
        """Remove a zone from a camera in the config file."""
        with self._edit_lock:
            self._require_editable_zones(camera_name)
            zone_editor.remove_zone(self._config_file, camera_name, zone_name)
            self._reload_zones()

    def close(self) -> None:
        """Stop all streams."""
        for stream in self.streams.values():
            stream.stop()

    def _require_editable_zones(self, camera_name: str) -> None:
        """Reject an edit of overridden zones, since any edit in the file would discard the whole override."""
        if camera_name in self._cameras_with_zone_overrides:
            raise ConfigError("These zones were set from the farm. Change them there, or run `edge fleet set --reset`.")

    def _reload_zones(self) -> None:
        """Read the zones back from the file, so that the page shows what the daemon will load."""
        self._zones |= {camera.name: camera.zone for camera in read_effective_cameras(load_config(self._config_file))}
        self._edit_count += 1

    def _can_poll_in_background(self, stream: PreviewStream) -> bool:
        if time.monotonic() - self._last_poll_s > _PAGE_IDLE_TIMEOUT_S:
            return False
        # Two USB or CSI cameras at full resolution can exceed a board's bandwidth.
        local_streams = [candidate for candidate in self.streams.values() if candidate.source.transport == "local"]
        return stream not in local_streams or not any(local.is_displayed or local.is_open for local in local_streams)


def _serialize_status(stream: PreviewStream) -> dict[str, Any]:
    now_s = time.monotonic()
    frame = stream.frame
    age_s = now_s - frame.changed_s if frame and stream.source.is_live else None
    return {"name": stream.config.name, "age_s": age_s, **asdict(stream.get_status(now_s))}


def _serialize_frame(
    frame: PreviewFrame, detections: Detections | None, diseases: list[str], crop_centre_xy: tuple[float, float]
) -> dict[str, Any]:
    """Return the annotated image, a crop at the scale at which the model sees it, and the quality metrics."""
    height, width = frame.image.shape[:2]
    metrics = frame.assessment.metrics
    scale = min(frame.assessment.scale, 1)
    if detections is not None and tuple(detections.frame_wh) == (width, height):
        # Half the side gives small labels.
        image = annotate_image(frame.image, detections, diseases, display_side=max(width, height) // 2)
        counts = ", ".join(f"{count} {label}" for label, count in Counter(detections.labels).items())
        summary = f"Found: {counts or 'nothing'}."
    else:
        image = frame.image
        summary = "The model is still looking."
    left, right = _compute_crop_range(crop_centre_xy[0], _CROP_WIDTH / scale, width)
    top, bottom = _compute_crop_range(crop_centre_xy[1], _CROP_HEIGHT / scale, height)
    crop = frame.image[top:bottom, left:right]
    return {
        "image": _encode_data_url(shrink_to_fit(image, _MAX_IMAGE_SIDE), quality=80),
        "crop": _encode_data_url(shrink_to_fit(crop, max(1, round(max(crop.shape[:2]) * scale))), quality=95),
        "crop_box": [left / width, top / height, right / width, bottom / height],
        "crop_scale": scale,
        "summary": f"{width}×{height} pixels. {summary}",
        "sharpness": metrics.sharpness,
        "highlight_level": metrics.highlight_level,
        "clipped_percent": round(100 * metrics.clipped_fraction),
    }


def _compute_crop_range(normalized_centre: float, crop_length: float, image_length: int) -> tuple[int, int]:
    """Return the start and end of the crop along one axis, in pixels, moved to lie inside the image."""
    length = min(round(crop_length), image_length)
    start = round(min(max(normalized_centre * image_length - length / 2, 0), image_length - length))
    return start, start + length


def _encode_data_url(image: ImageArray, quality: int) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image, quality)).decode()}"
