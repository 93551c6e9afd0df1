"""Builds the MQTT payloads, and their text, from one camera's state and events."""

from collections.abc import Iterable
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from edge.alerts.engine import CameraNoticeKind
from edge.alerts.episodes import Episode, EpisodeEvent, ResolutionReason
from edge.alerts.state import COUNT_UNIT, AlertState, DailyCounts
from edge.alerts.track import TrackState
from edge.alerts.types import HOUR_S
from edge.device.clock import HeaderFactory
from edge.device.pipeline.inference_result import InferenceResult
from edge.geo import Position
from edge.inference.detections import Detections
from edge.inference.severity import compute_affected_area
from edge.protocol.messages.device import Notice
from edge.protocol.messages.events import MAX_TRACK_BOXES, Alert, CameraState, OpenEpisode, Sighting, Summary, TrackBox
from edge.protocol.topics import build_device_topic, build_evidence_topic
from edge.vision.boxes import Box

_UNOBSERVED_TEXT = "It may still be there."
_RESOLUTION_TEXTS: dict[ResolutionReason, str] = {
    "view_changed": f"the camera's view changed. {_UNOBSERVED_TEXT}",
    "zone_changed": f"the zones were changed. {_UNOBSERVED_TEXT}",
    "camera_removed": f"the camera was removed or renamed. {_UNOBSERVED_TEXT}",
    "scouting": f"the camera now scouts. {_UNOBSERVED_TEXT}",
    "model_changed": f"the model or its thresholds changed. {_UNOBSERVED_TEXT}",
    "marked_wrong": "its alert was marked wrong.",
    "other_name": "it was marked as damage of another kind.",
    "identified": "the damage now has a name, and an alert of its own.",
}


class MessageBuilder:
    """Builds the messages of one camera. It reads the camera's state, and never modifies it."""

    def __init__(self, camera_name: str, state: AlertState, header_factory: HeaderFactory) -> None:
        """Create a builder whose messages take their id, device and time from `header_factory`."""
        self._camera_name = camera_name
        self._state = state
        self._header_factory = header_factory

    def build_alert(
        self, event: EpisodeEvent, detections: Detections | None = None, result: InferenceResult | None = None
    ) -> Alert:
        """Return the alert for `event`. `detections` are those of `result` in the event's zone.

        Without those two arguments, no frame caused the event, and the alert refers to no snapshot.
        """
        is_resolved = event.kind == "resolved"
        severity = 0.0 if event.reason == "clear" else event.episode.median_severity
        if not is_resolved and event.disease in self._state.zone_trackers[event.zone].episodes:
            severity = self._compute_severity(event.zone, event.disease)
        severity_fields = self._build_severity_fields(event.episode, severity)
        if not is_resolved or event.reason == "clear":
            severity_fields["trend"] = "falling" if is_resolved else "rising"
        return Alert(
            **self._build_detection_fields(event.zone, event.disease, detections, result, {"id": event.alert_id}),
            **severity_fields,
            text=self._format_alert_text(event, f"{severity_fields['measure']:g} {severity_fields['unit']}"),
            episode=event.episode.id,
            event=event.kind,
            reason=event.reason,
            spots=_build_track_boxes((event.disease, box) for box in event.boxes),
            confidence=round(event.confidence, 3),
            frames_seen=event.hit_count,
            frames_checked=event.frame_count,
        )

    def build_sighting(
        self,
        disease: str,
        detections: Detections,
        result: InferenceResult,
        position: Position | None,
        captured_s: float | None,
        skipped_count: int,
    ) -> Sighting:
        """Return a scouting camera's sighting. Its time is the photo's Unix time `captured_s`, if that is known."""
        location_text = f" at {position[0]:.5f}, {position[1]:.5f}" if position else ""
        header_overrides = {}
        if captured_s is not None:
            header_overrides = {"time": datetime.fromtimestamp(int(captured_s), timezone.utc), "time_trusted": True}
        return Sighting(
            **self._build_detection_fields("", disease, detections, result, header_overrides),
            text=f"{self._camera_name} saw {disease}{location_text}.",
            confidence=round(max(detections.get_scores(disease)), 3),
            latitude=position[0] if position else None,
            longitude=position[1] if position else None,
            skipped=skipped_count,
        )

    def build_notice(self, kind: CameraNoticeKind, hint: str | None) -> Notice:
        """Return the notice of an outage, its end or a scene change. `hint` says how to fix the camera."""
        hour_count = round(self._state.outage_monitor.unusable_s / HOUR_S)
        duration_text = "an hour" if hour_count == 1 else f"{hour_count} hours"
        texts = {
            "blind": f"{self._camera_name} has seen nothing usable for {duration_text}. {hint}",
            "sight_restored": f"{self._camera_name} can see again.",
            "view_changed": f"The view of {self._camera_name} has changed. {hint or 'Check its aim.'}",
        }
        header = self._header_factory.build_event_fields()
        return Notice(**header, kind=kind, camera=self._camera_name, text=texts[kind])

    def build_summary(self, counts: DailyCounts) -> Summary:
        """Return the summary of a day that had at least one frame."""
        usable_fraction = 1 - sum(counts.unusable_counts.values()) / counts.frame_count
        episode_count = len(self._state.list_episodes())
        return Summary(
            **self._header_factory.build_event_fields(),
            camera=self._camera_name,
            date=counts.date,
            frames=counts.frame_count,
            unusable=counts.unusable_counts,
            frames_with=counts.disease_frame_counts,
            usable_share=round(usable_fraction, 3),
            open_episodes=episode_count,
            text=f"{self._camera_name} on {counts.date}: {usable_fraction:.0%} of {counts.frame_count} frames usable; "
            f"{episode_count} open.",
        )

    def build_camera_state(self, hint: str | None, detection_counts: dict[str, int]) -> CameraState:
        """Return the camera's current status. `detection_counts` are those of the last frame, by disease."""
        state = self._state
        return CameraState(
            **self._header_factory.build_time_fields(),
            usable=not state.quality_issue,
            reason=state.quality_issue,
            advice=hint,
            blind=state.outage_monitor.is_reported,
            findings=detection_counts,
            episodes=[self._build_open_episode(*entry) for entry in state.list_episodes()],
            standing=self._build_boxes_in_state(TrackState.PREEXISTING),
            silenced=self._build_boxes_in_state(TrackState.SUPPRESSED),
        )

    def _build_boxes_in_state(self, track_state: TrackState) -> list[TrackBox]:
        tracks = self._state.list_tracks()
        return _build_track_boxes((track.disease, track.box) for track in tracks if track.state is track_state)

    def _build_open_episode(self, zone: str, disease: str, episode: Episode) -> OpenEpisode:
        tracks = self._state.zone_trackers[zone].get_episode_tracks(disease)
        return OpenEpisode(
            **self._build_severity_fields(episode, self._compute_severity(zone, disease)),
            episode=episode.id,
            zone=zone or None,
            disease=disease,
            spots=_build_track_boxes((disease, track.box) for track in tracks if track.state is not TrackState.LOST),
        )

    def _format_alert_text(self, event: EpisodeEvent, severity_text: str) -> str:
        location = f"{self._camera_name}, {event.zone}," if event.zone else self._camera_name
        disease = event.disease
        hits_text = f"{event.hit_count} of {event.frame_count} frames"
        if event.kind == "opened":
            return f"Inspect {location} for {disease}: {severity_text}, seen in {hits_text}."
        if event.reason is None:
            return (
                f"Inspect {location} again: {disease} has spread or returned. Now {severity_text}, seen in {hits_text}."
            )
        if event.reason == "clear":
            return f"{location} looks clear of {disease}: it showed in {hits_text}."
        return f"{location} is no longer followed for {disease}: {_RESOLUTION_TEXTS[event.reason]}"

    def _compute_severity(self, zone: str, disease: str) -> float:
        is_area = self._state.applied_config.severity_unit != COUNT_UNIT
        return self._state.zone_trackers[zone].compute_severity(disease, is_area)

    def _build_severity_fields(self, episode: Episode, severity: float) -> dict[str, Any]:
        """Return the fields of `SeverityTrend`."""
        return {
            "measure": round(severity, 2),
            "unit": self._state.applied_config.severity_unit,
            "trend": episode.trend,
            "daily": [round(daily_severity, 2) for daily_severity in episode.daily_severities],
        }

    def _build_detection_fields(
        self,
        zone: str,
        disease: str,
        detections: Detections | None,
        result: InferenceResult | None,
        header_overrides: dict[str, Any],
    ) -> dict[str, Any]:
        """Return the fields of `DetectionEvent`, except its text and confidence."""
        header = self._header_factory.build_event_fields() | header_overrides
        fields = header | {
            "camera": self._camera_name,
            "zone": zone or None,
            "disease": disease,
            "count": 0,
            "model": self._state.applied_config.model_id,
            "simulated": self._state.applied_config.is_simulated,
        }
        if detections is None or result is None:
            return fields
        area = compute_affected_area(detections, disease, result.manifest.leaf_classes)
        return fields | {
            "count": detections.labels.count(disease),
            "area_percent": area and round(area.percent, 2),
            "area_of": area and area.of,
            "evidence": build_device_topic(header["device"], build_evidence_topic(self._camera_name, header["id"])),
            "variant": result.variant,
        }


def _build_track_boxes(labeled_boxes: Iterable[tuple[str, Box]]) -> list[TrackBox]:
    """Return as many of the (disease, box) pairs as a message can hold, clipped to the frame and rounded."""
    return [
        TrackBox(disease=disease, box=tuple(round(min(max(edge, 0), 1), 3) for edge in box))
        for disease, box in islice(labeled_boxes, MAX_TRACK_BOXES)
    ]
