"""Owns one camera's alert state, and saves it in the same transaction as the messages that result from it."""

import logging
import threading

from edge.alerts.reconfiguration import resolve_all_episodes
from edge.alerts.serialization import parse_alert_state, serialize_alert_state
from edge.alerts.state import AlertState, DailyCounts
from edge.cameras.base import ProcessedFile
from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.config import AlertsConfig
from edge.device.pipeline.capture import Capture
from edge.device.pipeline.frame_processor import FrameEvents, FrameProcessor, generate_id
from edge.device.pipeline.inference_result import InferenceResult
from edge.device.pipeline.messages import MessageBuilder
from edge.device.storage.journal import OutboxMessage
from edge.device.storage.samples import SampleStore
from edge.device.storage.store import StateStore
from edge.protocol.messages.base import Event
from edge.protocol.messages.events import Alert, CameraState, DetectionEvent, Verdict
from edge.protocol.topics import build_evidence_topic

_MAX_SAVE_DELAY_S = 900

log = logging.getLogger(__name__)


def load_alert_state(camera_name: str, stored_state: str | None) -> AlertState:
    """Parse the JSON `stored_state`. Return an empty state if there is none or, with a warning, if it is invalid."""
    try:
        return parse_alert_state(stored_state) if stored_state else AlertState()
    except ValueError as error:
        log.warning("Camera %s: its stored episodes are damaged, so it starts afresh (%s)", camera_name, error)
        return AlertState()


def build_camera_removed_alerts(
    camera_name: str, stored_state: str | None, header_factory: HeaderFactory
) -> list[Alert]:
    """Return the alerts that resolve the open episodes of a camera that is no longer in the config."""
    state = load_alert_state(camera_name, stored_state)
    message_builder = MessageBuilder(camera_name, state, header_factory)
    return [message_builder.build_alert(event) for event in resolve_all_episodes(state, "camera_removed", generate_id)]


class EventRecorder:
    """Applies one camera's captures to its state, and persists the result. It is thread-safe."""

    def __init__(
        self,
        camera: CameraConfig,
        alerts_config: AlertsConfig,
        store: StateStore,
        sample_store: SampleStore,
        header_factory: HeaderFactory,
    ) -> None:
        """Load the camera's state from `store`, and apply the config to it."""
        self._camera_name = camera.name
        self._store = store
        self._sample_store = sample_store
        self._header_factory = header_factory
        self._lock = threading.Lock()
        self._state = load_alert_state(camera.name, store.get_alert_state(camera.name))
        self._message_builder = MessageBuilder(camera.name, self._state, header_factory)
        self._unsaved_files: list[ProcessedFile] = []
        self._unsaved_since_s: float | None = None
        self._has_observed = self._state.last_frame_wall_s is not None
        self.configure(camera, alerts_config)

    def configure(self, camera: CameraConfig, alerts_config: AlertsConfig) -> None:
        """Apply new zones, mode, interval or rules, and resolve the episodes that they no longer cover."""
        with self._lock:
            self._processor = FrameProcessor(camera, alerts_config, self._state, self._header_factory)
            if events := self._processor.apply_config():
                self._save_state(FrameEvents(events))

    def record_capture(self, capture: Capture, result: InferenceResult | None) -> list[Event]:
        """Apply `capture`, and return the resulting events, which are saved at once.

        `result` is None for an unusable frame. An on-demand capture is ignored.
        """
        if capture.is_on_demand:
            return []
        with self._lock:
            summaries = self._roll_over_day()
            output = self._processor.process_capture(capture, result)
            output.events[:0] = summaries
            frame = capture.frame
            if output.observed_s is not None:
                self._update_daily_counts()
                if frame and result and (output.snapshots or not self._state.quality_issue):
                    self._sample_store.save_if_due(
                        camera_name=self._camera_name,
                        state=self._state,
                        image=frame.image,
                        detections=result.detections,
                        manifest=result.manifest,
                        model_id=result.model_id,
                        events=[event for event in output.events if isinstance(event, DetectionEvent)],
                        observed_s=output.observed_s,
                    )
            if frame and frame.processed_file:
                self._unsaved_files.append(frame.processed_file)
            is_idle = capture.quality_issue == "silent"
            # An idle directory changes only the time at which it became idle, and that only before its first photo.
            if self._unsaved_since_s is None and not (is_idle and self._state.now_s):
                self._unsaved_since_s = capture.monotonic_s
            if output.events or not is_idle:
                self._has_observed = True
            if output.events:
                self._save_state(output)
            return output.events

    def apply_verdict(self, alert_id: str, episode_id: str, verdict: Verdict | None) -> list[Event]:
        """Suppress the tracks of one alert, or undo that if `verdict` is `right` or None. This is idempotent."""
        with self._lock:
            previous_state = serialize_alert_state(self._state)
            events = self._processor.apply_verdict(alert_id, episode_id, verdict)
            if serialize_alert_state(self._state) != previous_state:
                self._save_state(FrameEvents(events))
            return events

    def save_if_due(self, now_s: float, stopping: bool = False) -> None:
        """Save the effect of frames without events, and the summary of a day that has ended. `now_s` is monotonic.

        Such frames are saved in batches, to limit the wear on the SD card. A crash loses only their hits.
        """
        with self._lock:
            summaries = self._roll_over_day()
            unsaved_since_s = self._unsaved_since_s
            is_due = unsaved_since_s is not None and (
                stopping or self._unsaved_files or now_s - unsaved_since_s >= _MAX_SAVE_DELAY_S
            )
            if summaries or is_due:
                self._save_state(FrameEvents(summaries))

    def build_camera_state(self) -> CameraState | None:
        """Return the camera's status message, or None for a new camera that has had no frame yet."""
        with self._lock:
            return self._processor.build_camera_state() if self._has_observed or self._state.list_episodes() else None

    def _roll_over_day(self) -> list[Event]:
        """If the local date has changed, restart the daily counts, and return the summary of a day that had frames."""
        date = self._header_factory.get_local_date()
        counts = self._state.daily_counts
        if counts.date == date:
            return []
        self._state.daily_counts = DailyCounts(date)
        return [self._message_builder.build_summary(counts)] if counts.frame_count else []

    def _update_daily_counts(self) -> None:
        counts = self._state.daily_counts
        counts.frame_count += 1
        if quality_issue := self._state.quality_issue:
            counts.unusable_counts[quality_issue] = counts.unusable_counts.get(quality_issue, 0) + 1
        for disease, detection_count in self._processor.detection_counts.items():
            counts.disease_frame_counts[disease] = counts.disease_frame_counts.get(disease, 0) + min(detection_count, 1)

    def _save_state(self, output: FrameEvents) -> None:
        messages = [OutboxMessage.from_event(event) for event in output.events]
        for event_id, jpeg in output.snapshots.items():
            messages.append(OutboxMessage.from_photo(build_evidence_topic(self._camera_name, event_id), jpeg))
        self._store.save_camera(self._camera_name, serialize_alert_state(self._state), self._unsaved_files, messages)
        self._unsaved_files = []
        self._unsaved_since_s = None
