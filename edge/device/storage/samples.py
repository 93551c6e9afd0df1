"""A size-limited store of full frames for retraining: those of alerts, near misses, and ordinary frames.

Each sample is a JPEG file and a JSON `SampleRecord` with the same stem, `KIND-TIME-RANDOM`.
"""

import json
import logging
import shutil
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from edge.alerts.serialization import validate_stored_keys
from edge.alerts.state import AlertState
from edge.images import ImageArray, encode_jpeg
from edge.inference.detections import Detections
from edge.inference.manifest import Manifest
from edge.protocol.messages.events import Alert, DetectionEvent
from edge.utils.errors import DataError, summarize_error, validate_format_version
from edge.utils.files import write_atomically
from edge.vision.boxes import Box

DIRECTORY_NAME = "frames"
FORMAT_VERSION = 2
SampleKind = Literal["alert", "near_miss", "ordinary"]
# The observation time between two samples of a kind. A day has about twelve hours of usable frames.
_SAMPLE_INTERVALS_S = {"near_miss": 4 * 3600, "ordinary": 6 * 3600}
_JPEG_QUALITY = 90
# The last of the disk is reserved for alerts.
_MIN_FREE_BYTES = 100e6

STORED_KEYS = {
    "format_version": "format_version",
    "kind": "kind",
    "camera": "camera",
    "model_id": "model",
    "classes": "classes",
    "diseases": "diseases",
    "tile_hw": "tile_hw",
    "detections": "detections",
    "alerts": "alerts",
    "alert_boxes": "spots",
}
"""The file format of `SampleRecord`: Python field name → stored key."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SampleRecord:
    """The metadata of one sample."""

    format_version: int
    kind: SampleKind
    camera: str
    model_id: str
    classes: list[str]
    diseases: list[str]
    tile_hw: tuple[int, int]
    detections: list[dict[str, Any]]
    """As `Detections.records` gives them."""
    alerts: dict[str, str]
    """The disease of each alert or sighting that the frame raised, by its id."""
    alert_boxes: dict[str, list[Box]]
    """The normalized boxes that each alert reported, by its id. One without any covers all boxes of its disease."""

    def to_bytes(self) -> bytes:
        """Return the content of the record's JSON file."""
        stored = {key: getattr(self, field_name) for field_name, key in STORED_KEYS.items()}
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":")).encode()


_RECORD_ADAPTER = TypeAdapter(SampleRecord)


def read_sample_record(image_path: Path) -> SampleRecord:
    """Read the record beside the sample `image_path`.

    Raise DataError if a later release wrote it, OSError if it cannot be read, and ValueError if it is invalid.
    """
    record_path = image_path.with_suffix(".json")
    stored = json.loads(record_path.read_bytes())
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int):
        validate_format_version(image_path, version, FORMAT_VERSION, DataError)
    if version == 1:
        stored.setdefault(STORED_KEYS["alert_boxes"], {})
    validate_stored_keys(stored, STORED_KEYS.values(), str(record_path))
    return _RECORD_ADAPTER.validate_python({field_name: stored[key] for field_name, key in STORED_KEYS.items()})


class SampleStore:
    """The samples of all cameras of one device. It is thread-safe."""

    def __init__(self, state_directory: Path, max_bytes: float) -> None:
        """Create a store of up to `max_bytes` under `state_directory`. With a limit of 0, nothing is saved."""
        self._directory = state_directory / DIRECTORY_NAME
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self.requested_counts: dict[str, int] = {}
        """The remaining requested samples, by camera. It is replaced, never modified, so any thread may read it."""

    def request_samples(self, counts: Mapping[str, int]) -> None:
        """Save each camera's next `counts[camera]` frames as ordinary samples, except while it has an open episode."""
        with self._lock:
            self.requested_counts = self.requested_counts | dict(counts)

    def save_if_due(
        self,
        *,
        camera_name: str,
        state: AlertState,
        image: ImageArray,
        detections: Detections,
        manifest: Manifest,
        model_id: str,
        events: Sequence[DetectionEvent],
        observed_s: float,
    ) -> None:
        """Save `image` if it raised one of `events`, or if a sample of its kind is due. A write error is only logged.

        The countdowns in `state` are reduced by `observed_s`, the observation time that the frame represents.
        """
        countdowns_s = {kind: state.sample_countdowns_s.get(kind, 0) - observed_s for kind in _SAMPLE_INTERVALS_S}
        state.sample_countdowns_s = countdowns_s
        alert_boxes = {
            event.id: [track_box.box for track_box in event.spots]
            for event in events
            if isinstance(event, Alert) and event.spots
        }
        # An alert without boxes is a resolution, which the frame does not illustrate.
        alerts = {
            event.id: event.disease for event in events if event.id in alert_boxes or not isinstance(event, Alert)
        }
        has_disease = any(label in manifest.diseases for label in detections.labels)
        kind: SampleKind = "alert" if alerts else "near_miss" if has_disease else "ordinary"
        is_requested = kind != "alert" and self.requested_counts.get(camera_name, 0) > 0
        if is_requested:
            # Calibration needs the frames with false positives too.
            kind = "ordinary"
            countdowns_s[kind] = 0
        # During an episode, a frame without detections is more likely a false negative than ordinary.
        if not self._max_bytes or (kind != "alert" and (countdowns_s[kind] > 0 or state.list_episodes())):
            return
        countdowns_s[kind] = _SAMPLE_INTERVALS_S.get(kind, 0)
        record = SampleRecord(
            format_version=FORMAT_VERSION,
            kind=kind,
            camera=camera_name,
            model_id=model_id,
            classes=manifest.class_names,
            diseases=manifest.diseases,
            tile_hw=manifest.spec.tile_hw,
            detections=detections.records(),
            alerts=alerts,
            alert_boxes=alert_boxes,
        )
        try:
            self._write_sample(image, record, is_requested)
        except OSError as error:
            log.warning("Cannot keep a frame in %s: %s", self._directory, summarize_error(error))

    def get_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file, by name. Within a kind, the oldest is first."""
        with self._lock:
            return {path.name: path.stat().st_size for path in sorted(self._directory.glob("[!.]*"))}

    def read_chunk(self, name: str, offset: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `offset` in the file `name`, which must be from `get_file_sizes`."""
        with (self._directory / name).open("rb") as file:
            file.seek(offset)
            return file.read(byte_count)

    def free_disk_space(self) -> None:
        """Delete samples if the disk is nearly full."""
        with self._lock, suppress(OSError):
            if shutil.disk_usage(self._directory).free < _MIN_FREE_BYTES:
                self._evict_samples(0)

    def _write_sample(self, image: ImageArray, record: SampleRecord, is_requested: bool) -> None:
        stem = f"{record.kind}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        data_by_suffix = {".jpg": encode_jpeg(image, _JPEG_QUALITY), ".json": record.to_bytes()}
        with self._lock:
            if not self._evict_samples(sum(map(len, data_by_suffix.values()))):
                return
            for suffix, data in data_by_suffix.items():
                with write_atomically(self._directory / f"{stem}{suffix}") as temporary_path:
                    temporary_path.write_bytes(data)
            if is_requested:
                remaining_count = max(0, self.requested_counts[record.camera] - 1)
                self.requested_counts = self.requested_counts | {record.camera: remaining_count}

    def _evict_samples(self, required_bytes: int) -> bool:
        """Delete the oldest samples of the largest kind until `required_bytes` fit, and return whether they can."""
        sizes_by_kind = self._scan_directory()
        total_bytes = {kind: sum(sizes.values()) for kind, sizes in sizes_by_kind.items()}
        available_bytes = sum(total_bytes.values()) + shutil.disk_usage(self._directory).free - _MIN_FREE_BYTES
        capacity_bytes = min(self._max_bytes, available_bytes)
        can_fit = required_bytes <= capacity_bytes
        target_bytes = capacity_bytes - required_bytes if can_fit else capacity_bytes
        while any(total_bytes.values()) and sum(total_bytes.values()) > target_bytes:
            kind = max(total_bytes, key=total_bytes.__getitem__)
            oldest_stem = next(iter(sizes_by_kind[kind]))
            total_bytes[kind] -= sizes_by_kind[kind].pop(oldest_stem)
            for suffix in (".json", ".jpg"):
                (self._directory / f"{oldest_stem}{suffix}").unlink(missing_ok=True)
        return can_fit

    def _scan_directory(self) -> dict[str, dict[str, int]]:
        """Return the bytes of each sample by kind and stem, oldest first. Delete temporary files of a power cut."""
        self._directory.mkdir(exist_ok=True)
        sizes_by_kind: dict[str, dict[str, int]] = {}
        for path in sorted(self._directory.iterdir()):
            if path.name.startswith("."):
                path.unlink()
            else:
                sizes = sizes_by_kind.setdefault(path.name.partition("-")[0], {})
                sizes[path.stem] = sizes.get(path.stem, 0) + path.stat().st_size
        return sizes_by_kind
