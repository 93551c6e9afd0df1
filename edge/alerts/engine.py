"""The entry point of the alert rules: applies one observation at a time to a camera's state."""

from dataclasses import dataclass, field
from statistics import median_low
from typing import Literal

from edge.alerts import reconfiguration
from edge.alerts.episodes import EpisodeEvent
from edge.alerts.scene_change import SceneStatus
from edge.alerts.state import AlertState
from edge.alerts.types import DAY_S, HOUR_S, AlertRules, FrameContext, IdGenerator, Observation

CameraNoticeKind = Literal["blind", "sight_restored", "view_changed"]
"""The start of an outage, its end, and a lasting scene change."""
TRACKABLE_QUALITY_ISSUES = (None, "leaves_too_small")
"""The detections of a frame with one of these issues still count. With small leaves, only their absence does not."""

_INTERVAL_WINDOW_FRAMES = 5
# A view that becomes fixed later than this has been aimed again, so its preexisting damage is learned again.
_STARTUP_FRAME_COUNT = 10
# After a gap this long, growth and plucking explain a mismatch with the reference scene.
_MIN_GROWTH_GAP_S = 2 * DAY_S


@dataclass(slots=True)
class AlertUpdate:
    """The result of applying one observation."""

    quality_issue: str | None = None
    """That of the observation, or one that the comparison with the reference scene revealed."""
    scene_status: SceneStatus | None = None
    """None if the frame was not compared with the reference scene."""
    events: list[EpisodeEvent] = field(default_factory=list)
    notices: list[CameraNoticeKind] = field(default_factory=list)


class AlertEngine:
    """Applies the alert rules to the observations of one camera."""

    def __init__(
        self,
        state: AlertState,
        rules: AlertRules,
        generate_id: IdGenerator,
        is_live: bool,
        interval_s: float,
        is_scouting: bool = False,
    ) -> None:
        """Create an engine that updates `state` in place.

        Args:
            state: The camera's persistent state.
            rules: The user's parameters.
            generate_id: Returns a unique id for each alert and episode.
            is_live: Whether the frames come from a real camera.
            interval_s: The configured frame interval, which is used until one has been measured.
            is_scouting: Whether the camera is carried around. It then has no tracks or episodes.
        """
        self.state = state
        self.context = FrameContext(rules, generate_id, is_live, frame_interval_s=interval_s)
        self._is_scouting = is_scouting
        # A longer gap counts towards an absence only up to this, since nothing was observed during it.
        self._max_observed_s = max(HOUR_S, interval_s)
        self._update_frame_interval()

    def update(self, observation: Observation, date: str) -> AlertUpdate:
        """Apply `observation`, which is from the local day `date`, and return the resulting events and notices."""
        state = self.state
        context = self.context
        result = AlertUpdate(observation.quality_issue)
        state.now_s += observation.elapsed_s
        context.now_s = state.now_s
        context.observed_s = min(observation.elapsed_s, self._max_observed_s)
        context.date = date
        if observation.quality_issue in TRACKABLE_QUALITY_ISSUES:
            if state.frame_index:
                earlier_intervals_s = state.recent_intervals_s[1 - _INTERVAL_WINDOW_FRAMES :]
                state.recent_intervals_s = [*earlier_intervals_s, observation.elapsed_s]
                self._update_frame_interval()
            if self._is_scouting:
                state.frame_index += 1
            else:
                self._update_scene(observation, result)
                if result.scene_status != "obscured":
                    self._update_trackers(observation, result)
        elif observation.quality_issue == "no_foliage" and not self._is_scouting:
            self._handle_soil_frame(result)
        state.quality_issue = result.quality_issue
        self._update_outage(observation, result)
        return result

    def _update_scene(self, observation: Observation, result: AlertUpdate) -> None:
        """Set `result.scene_status`, and adapt the tracks to any camera motion."""
        state = self.state
        context = self.context
        monitor = state.scene_monitor
        comparison = observation.comparison
        was_fixed = monitor.is_fixed
        was_off_crop = monitor.is_off_crop
        mismatched_frame_count = monitor.mismatched_frame_count
        has_close_up = not comparison.matches_reference and any(
            detection.is_close_up for detections in observation.detections_by_zone.values() for detection in detections
        )
        result.scene_status = monitor.update(comparison, has_close_up, context)
        if result.scene_status == "obscured":
            result.quality_issue = "obscured"
        elif result.scene_status == "uncertain":
            result.quality_issue = "view_changed"
            if not mismatched_frame_count:
                monitor.is_mismatch_after_gap = observation.elapsed_s >= _MIN_GROWTH_GAP_S
        elif result.scene_status == "changed":
            result.events += reconfiguration.apply_view_change(state, mismatched_frame_count, context.generate_id)
            if not (was_off_crop or monitor.is_mismatch_after_gap):
                result.notices.append("view_changed")
        elif result.scene_status == "lost":
            reconfiguration.set_pending_resolution_reason(state, "view_changed")
            if context.is_live:
                result.notices.append("view_changed")
        elif monitor.is_fixed and not was_fixed and state.frame_index >= _STARTUP_FRAME_COUNT:
            for tracker in state.zone_trackers.values():
                tracker.start_frame_index = state.frame_index + 1
        elif comparison.shift_xy and was_fixed:
            result.events += reconfiguration.apply_view_shift(state, comparison.shift_xy, context.generate_id)

    def _update_trackers(self, observation: Observation, result: AlertUpdate) -> None:
        state = self.state
        context = self.context
        state.frame_index += 1
        context.frame_index = state.frame_index
        context.view_mode = "uncertain" if result.scene_status == "uncertain" else state.scene_monitor.view_mode
        context.can_clear = not result.quality_issue
        context.occluded_boxes = observation.comparison.occluded_boxes
        for zone, tracker in state.zone_trackers.items():
            areas = None if observation.areas_by_zone is None else observation.areas_by_zone[zone]
            result.events += tracker.update(observation.detections_by_zone.get(zone, ()), areas, context)

    def _handle_soil_frame(self, result: AlertUpdate) -> None:
        """Report a camera that points at soil. The reference scene and tracks stay, since it will be turned back."""
        if self.state.scene_monitor.register_soil_frame(self.context):
            result.notices.append("view_changed")
            result.events += reconfiguration.resolve_all_episodes(self.state, "view_changed", self.context.generate_id)

    def _update_outage(self, observation: Observation, result: AlertUpdate) -> None:
        state = self.state
        if result.quality_issue:
            is_new_outage = state.outage_monitor.add_unusable_frame(
                result.quality_issue, observation.hour, observation.elapsed_s, state.now_s, self.context.rules.outage_s
            )
            if is_new_outage and not state.scene_monitor.is_off_crop:
                result.notices.append("blind")
        elif state.outage_monitor.add_usable_frame(observation.hour, state.now_s):
            result.notices.append("sight_restored")

    def _update_frame_interval(self) -> None:
        """Use the median of the recent intervals, so that nights and restarts do not count."""
        if intervals_s := self.state.recent_intervals_s:
            self.context.frame_interval_s = median_low(intervals_s)
