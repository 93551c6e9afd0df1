"""Turns each capture into an observation for the alert rules, and their result into messages and snapshots."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

from edge.alerts import reconfiguration
from edge.alerts.engine import TRACKABLE_QUALITY_ISSUES, AlertEngine, AlertUpdate, CameraNoticeKind
from edge.alerts.episodes import EpisodeEvent
from edge.alerts.scouting import SightingThrottle
from edge.alerts.state import AlertState
from edge.alerts.types import HOUR_S, Observation
from edge.alerts.zones import split_by_zone
from edge.cameras.base import SIMULATED, Frame
from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.config import AlertsConfig
from edge.device.pipeline import reference_scene
from edge.device.pipeline.capture import Capture
from edge.device.pipeline.frame_clock import FrameClock, get_photo_time_s
from edge.device.pipeline.frame_quality import get_quality_hint
from edge.device.pipeline.inference_result import InferenceResult
from edge.device.pipeline.messages import MessageBuilder
from edge.device.pipeline.snapshots import render_snapshot, select_alert_detections
from edge.images import read_photo_position
from edge.inference.detections import Detections
from edge.protocol.messages.base import Event
from edge.protocol.messages.events import CameraState, Verdict
from edge.vision.scene import SceneDescriptor, mask_cells_in_boxes

# A camera may refresh its still image only every few minutes.
_FROZEN_TIMEOUT_S = 15 * 60
# A directory is `silent` after this many of its usual frame intervals, and at least an hour.
_IDLE_TIMEOUT_INTERVALS = 3


def generate_id() -> str:
    """Return a new id for an alert or an episode."""
    return str(uuid.uuid4())


@dataclass
class FrameEvents:
    """The messages that result from one capture."""

    events: list[Event] = field(default_factory=list)
    snapshots: dict[str, bytes] = field(default_factory=dict)
    """JPEG data, by the id of its event."""
    observed_s: float | None = None
    """The observation time that the frame represents. None if the frame was skipped."""


class FrameProcessor:
    """Applies the alert rules to the captures of one camera, under one config. It is not thread-safe."""

    def __init__(
        self, camera: CameraConfig, alerts_config: AlertsConfig, state: AlertState, header_factory: HeaderFactory
    ) -> None:
        """Create a processor that updates `state` in place. Call `apply_config` before the first capture."""
        source = camera.resolved_source
        self._camera = camera
        self._alerts_config = alerts_config
        self._state = state
        self._header_factory = header_factory
        self._is_scouting = camera.mode == "scouting"
        self._is_live = source.transport is not None
        self._engine = AlertEngine(
            state, alerts_config.rule, generate_id, self._is_live, source.interval_s, self._is_scouting
        )
        self._clock = FrameClock(state, source.interval_s)
        self._message_builder = MessageBuilder(camera.name, state, header_factory)
        self._capture_hint: str | None = None
        self.detection_counts: dict[str, int] = {}
        """By disease: the last frame's detections that are not muted. Empty if that frame was unusable."""

    def apply_config(self) -> list[Event]:
        """Adapt the state to the camera's mode and zones, and return the alerts of the episodes that this resolves."""
        state = self._state
        state.applied_config.is_simulated = self._camera.resolved_source.type == SIMULATED
        last_frame_wall_s = state.last_frame_wall_s
        if last_frame_wall_s is None or self._get_wall_time_s() - last_frame_wall_s >= self._get_idle_timeout_s():
            state.quality_issue = "silent"
        if not self._is_scouting:
            return self._build_alerts(reconfiguration.apply_zones(state, self._camera.zone, generate_id))
        events = reconfiguration.resolve_all_episodes(state, "scouting", generate_id)
        state.zone_trackers = {}
        state.applied_config.zone_signature = None
        return self._build_alerts(events)

    def apply_verdict(self, alert_id: str, episode_id: str, verdict: Verdict | None) -> list[Event]:
        """Apply a person's verdict on an alert, and return the alerts of the episodes that this resolves."""
        events = reconfiguration.apply_verdict(self._state, alert_id, episode_id, verdict, generate_id)
        return self._build_alerts(events)

    def build_camera_state(self) -> CameraState:
        """Return the camera's current status message."""
        return self._message_builder.build_camera_state(self._get_hint(), self.detection_counts)

    def process_capture(self, capture: Capture, result: InferenceResult | None) -> FrameEvents:
        """Apply `capture` to the state, and return the resulting messages. `result` is None for an unusable frame.

        A repeat of the last frame is skipped until the camera counts as frozen, and so is a frame that comes too soon.
        """
        frame = capture.frame
        wall_s = self._get_wall_time_s()
        if capture.quality_issue == "silent":
            return self._process_idle_period(self._clock.measure_idle_s(capture.monotonic_s, wall_s))
        elapsed_s = self._clock.measure_elapsed_s(capture.monotonic_s, wall_s, frame)
        quality_issue: str | None = capture.quality_issue
        if frame and not quality_issue:
            if reference_scene.register_distinct_frame(self._state.scene_reference, frame.image):
                if self._is_too_soon(elapsed_s):
                    return FrameEvents()
            elif self._is_frozen(elapsed_s):
                quality_issue = "frozen"
            else:
                return FrameEvents()
        self._clock.record_frame(capture.monotonic_s, wall_s, frame)
        self._capture_hint = capture.hint
        self.detection_counts = {}
        observation = Observation(elapsed_s, time.localtime(get_photo_time_s(frame) or wall_s).tm_hour, quality_issue)
        if frame and result and not quality_issue:
            return self._process_detections(frame, capture.scene, result, observation)
        update = self._engine.update(observation, self._state.daily_counts.date)
        return FrameEvents(self._build_notices(update.notices), observed_s=elapsed_s)

    def _process_detections(
        self, frame: Frame, scene: SceneDescriptor | None, result: InferenceResult, observation: Observation
    ) -> FrameEvents:
        diseases = result.manifest.diseases
        model_events = reconfiguration.apply_model(
            self._state, result.model_id, result.disease_thresholds, result.severity_unit, generate_id
        )
        output = FrameEvents(self._build_alerts(model_events))
        monitored_detections, detections_by_zone = split_by_zone(result.detections, self._camera.zone)
        update = self._update_engine(observation, scene, result, detections_by_zone)
        output.events += self._build_notices(update.notices)
        output.observed_s = self._engine.context.observed_s
        for event in update.events:
            zone_detections = detections_by_zone[event.zone]
            output.events.append(self._message_builder.build_alert(event, zone_detections, result))
            alert_detections = select_alert_detections(zone_detections, event.disease, event.boxes)
            output.snapshots[event.alert_id] = render_snapshot(frame.image, alert_detections, diseases)
        if self._is_scouting and update.quality_issue in TRACKABLE_QUALITY_ISSUES:
            self._add_sightings(output, frame, monitored_detections, result)
        if not update.quality_issue:
            self.detection_counts = {
                disease: self._count_unmuted_detections(disease, monitored_detections) for disease in diseases
            }
        return output

    def _update_engine(
        self,
        observation: Observation,
        scene: SceneDescriptor | None,
        result: InferenceResult,
        detections_by_zone: dict[str, Detections],
    ) -> AlertUpdate:
        """Complete `observation` from the frame's content, apply it, and update the reference scene."""
        zones = detections_by_zone.items()
        observation.detections_by_zone = {zone: result.extract_damage(detections) for zone, detections in zones}
        if result.has_masks:
            observation.areas_by_zone = {zone: result.compute_areas(detections) for zone, detections in zones}
        date = self._state.daily_counts.date
        if not scene:
            return self._engine.update(observation, date)
        reference = self._state.scene_reference
        detected_cells = mask_cells_in_boxes(result.detections.xyxy, result.detections.frame_wh)
        comparison = reference_scene.compare_with_reference(reference, scene, detected_cells)
        observation.comparison = comparison
        observation.quality_issue = None if self._is_close_up_on_brown_background(scene, result) else scene.issue
        update = self._engine.update(observation, date)
        if update.scene_status:
            reference_scene.update_reference(reference, scene, detected_cells, comparison, update.scene_status)
        return update

    def _add_sightings(
        self, output: FrameEvents, frame: Frame, detections: Detections, result: InferenceResult
    ) -> None:
        """Add to `output` a sighting and its snapshot for each disease in `detections` that is not throttled."""
        diseases = result.manifest.diseases
        detected_diseases = [disease for disease in diseases if disease in detections.labels]
        position = read_photo_position(frame.path) if frame.path and detected_diseases else None
        time_s = self._state.now_s if frame.captured_s is None else frame.captured_s
        for disease in detected_diseases:
            throttle = self._state.sighting_throttles.setdefault(disease, SightingThrottle())
            skipped_count = throttle.register_sighting(time_s, position, self._alerts_config.sighting_seconds)
            if skipped_count is None:
                continue
            sighting = self._message_builder.build_sighting(
                disease, detections, result, position, frame.captured_s, skipped_count
            )
            output.events.append(sighting)
            output.snapshots[sighting.id] = render_snapshot(frame.image, detections.filter_by_label(disease), diseases)

    def _process_idle_period(self, idle_s: float) -> FrameEvents:
        """Handle a directory that has had no new photo for `idle_s`."""
        frame_interval_s = self._engine.context.frame_interval_s
        outage_timeout_s = max(self._alerts_config.rule.outage_s, _IDLE_TIMEOUT_INTERVALS * frame_interval_s)
        if idle_s >= min(self._get_idle_timeout_s(), outage_timeout_s):
            self._state.quality_issue = "silent"
            self._capture_hint = None
            self.detection_counts = {}
        is_new_outage = self._state.outage_monitor.add_idle_period(idle_s, outage_timeout_s)
        return FrameEvents(self._build_notices(["blind"] if is_new_outage else []))

    def _is_close_up_on_brown_background(self, scene: SceneDescriptor, result: InferenceResult) -> bool:
        """Return whether the frame lacks foliage only because someone photographed a leaf on a table or over soil."""
        is_handheld = self._is_scouting or not (self._is_live or self._state.scene_monitor.is_fixed)
        if not is_handheld or scene.issue != "no_foliage":
            return False
        return any(detection.is_close_up for detection in result.extract_damage(result.detections))

    def _is_frozen(self, elapsed_s: float) -> bool:
        """Return whether a repeated frame means a frozen camera. Repeats are skipped, so `elapsed_s` is its age."""
        if self._state.quality_issue == "frozen":
            return True
        if self._engine.context.is_timed:
            return elapsed_s >= _FROZEN_TIMEOUT_S
        return not self._is_too_soon(elapsed_s)

    def _is_too_soon(self, elapsed_s: float) -> bool:
        """Frames in a burst are nearly identical, so they count once. After an unusable frame, the next one counts."""
        needs_spacing = self._is_live and not self._is_scouting and self._state.quality_issue is None
        return needs_spacing and elapsed_s < self._alerts_config.spacing_seconds

    def _count_unmuted_detections(self, disease: str, detections: Detections) -> int:
        muted_count = sum(tracker.muted_labels.count(disease) for tracker in self._state.zone_trackers.values())
        return max(0, detections.labels.count(disease) - muted_count)

    def _build_alerts(self, events: Iterable[EpisodeEvent]) -> list[Event]:
        return [self._message_builder.build_alert(event) for event in events]

    def _build_notices(self, kinds: Iterable[CameraNoticeKind]) -> list[Event]:
        return [self._message_builder.build_notice(kind, self._get_hint()) for kind in kinds]

    def _get_hint(self) -> str | None:
        return self._capture_hint or get_quality_hint(self._state.quality_issue)

    def _get_idle_timeout_s(self) -> float:
        return max(HOUR_S, _IDLE_TIMEOUT_INTERVALS * self._engine.context.frame_interval_s)

    def _get_wall_time_s(self) -> float:
        return float(self._header_factory.build_time_fields()["time"].timestamp())
