"""The tracker of one zone of one camera: its tracks, and the episodes that they form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from edge.alerts import lifecycle
from edge.alerts.confirmation import HitHistory, count_hits, has_min_window_hits, is_significant
from edge.alerts.episodes import Episode, EpisodeEvent, ResolutionReason
from edge.alerts.matching import match_detections
from edge.alerts.track import EPISODE_STATES, MAX_ABSENT_HIT_RATE, MUTED_STATES, HitCounter, Track, TrackState
from edge.alerts.types import FULL_FRAME_BOX, Detection, FrameContext, IdGenerator
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import Box, contains_point

_MAINTENANCE_INTERVAL_FRAMES = 32
# Once its tracks have gone, a disease may keep this hit rate in the zone: scattered and recurring false positives.
_MAX_ABSENT_ZONE_HIT_RATE = 0.25
# An alert on a track with intermittent hits gives their count out of this many frames.
_LONG_WINDOW_FRAMES = 60
_CLASS_MAJORITY_WINDOW_FRAMES = 20
_MAX_RECENT_SCORES = 5
_MAX_TRACK_ALERT_IDS = 8


@dataclass(slots=True)
class ZoneTracker:
    """Follows the detections in one zone, and opens, worsens and resolves its episodes."""

    zone: str
    start_frame_index: int = 1
    """The first frame of the current view and model."""
    frame_index: int = 0
    tracks: list[Track] = field(default_factory=list)
    episodes: dict[str, Episode] = field(default_factory=dict)
    """The open episodes, by disease."""
    zone_history: HitHistory = field(default_factory=lambda: HitHistory({}, 1))
    """The hits anywhere in the zone, for unrelated images, in which locations mean nothing."""
    recent_scores: dict[str, list[float]] = field(default_factory=dict)
    """By disease: the best score in each of the last frames that showed it."""
    muted_labels: list[str] = field(default_factory=list)
    """The labels of the last frame's detections that matched a preexisting or suppressed track."""
    shift_frame_index: int = 1
    """The frame in which the view last shifted."""
    pre_shift_box: Box = FULL_FRAME_BOX
    """The region that was in view before that shift."""

    def update(
        self, detections: Sequence[Detection], areas: Mapping[str, float | None] | None, context: FrameContext
    ) -> list[EpisodeEvent]:
        """Apply one frame's `detections`, and return the resulting events.

        `areas` is each disease's affected area in percent. If it is None, severity is the count of detections.
        """
        self.frame_index = context.frame_index
        self.muted_labels = []
        detections_by_disease = self._update_tracks(detections, context) if detections else {}
        if context.view_mode == "uncertain":
            return []
        if context.frame_index % _MAINTENANCE_INTERVAL_FRAMES == 0:
            self.tracks = lifecycle.prune_tracks(self.tracks, context)
            lifecycle.confirm_weak_tracks(self.tracks, self.start_frame_index, context)
        if not (detections_by_disease or self.episodes):
            return []
        events = []
        for disease in dict.fromkeys([*detections_by_disease, *self.episodes]):
            disease_detections = detections_by_disease.get(disease, [])
            severity = _measure_frame_severity(disease, disease_detections, areas)
            if episode := self.episodes.get(disease):
                if areas is None:
                    # Known tracks do not worsen the episode merely by having a hit in the same frame.
                    episode.reported_severity = max(episode.reported_severity, len(self.get_episode_tracks(disease)))
                event = self._update_episode(disease, disease_detections, severity, context)
            else:
                event = self._open_episode(disease, disease_detections, severity, context)
            if event:
                events.append(event)
        return events

    def get_episode_tracks(self, disease: str) -> list[Track]:
        """Return the confirmed, alerted and lost tracks of `disease`."""
        return [track for track in self.tracks if track.state in EPISODE_STATES and track.disease == disease]

    def compute_severity(self, disease: str, is_area: bool) -> float:
        """Return the severity to publish for the open episode of `disease`: an area if `is_area`, else a count.

        A count includes every track that is not lost, although a weak track is missing from most frames.
        """
        tracks = self.get_episode_tracks(disease)
        active_track_count = sum(track.state is not TrackState.LOST for track in tracks)
        if tracks and not active_track_count:
            return 0.0
        median_severity = self.episodes[disease].median_severity
        return median_severity if is_area else max(median_severity, active_track_count)

    def resolve_episode(self, disease: str, reason: ResolutionReason, generate_id: IdGenerator) -> EpisodeEvent:
        """Close the episode of `disease`, reset its tracks, and return its `resolved` event."""
        for track in self.get_episode_tracks(disease):
            track.reset(self.frame_index)
        self.zone_history.masks_by_label.pop(disease, None)
        episode = self.episodes.pop(disease)
        counter = episode.absence_counter if reason == "clear" else HitCounter()
        return EpisodeEvent(
            generate_id(), "resolved", self.zone, disease, episode, counter.hit_count, counter.frame_count, reason
        )

    def _update_tracks(self, detections: Sequence[Detection], context: FrameContext) -> dict[str, list[Detection]]:
        """Match `detections` and update their tracks. Return those that are not muted, by their track's disease."""
        detections_by_disease: dict[str, list[Detection]] = {}
        for detection, track in match_detections(detections, self.tracks, self.start_frame_index, context):
            disease = detection.label
            if context.is_trackable(detection):
                was_tentative = track.state is TrackState.TENTATIVE
                if context.view_mode != "uncertain":
                    lifecycle.update_state_on_hit(track, detection, self._count_observed_frames(track), context)
                if track.state in MUTED_STATES:
                    if was_tentative:
                        self.zone_history.masks_by_label.pop(UNIDENTIFIED, None)
                    self.muted_labels.append(detection.label)
                    continue
                if track.state is not TrackState.TENTATIVE:
                    disease = track.disease
            if disease not in detections_by_disease:
                self.zone_history.add_hit(disease, context.frame_index)
                earlier_scores = self.recent_scores.get(disease, [])[1 - _MAX_RECENT_SCORES :]
                self.recent_scores[disease] = [*earlier_scores, round(detection.score, 3)]
            detections_by_disease.setdefault(disease, []).append(detection)
        return detections_by_disease

    def _count_observed_frames(self, track: Track) -> int:
        """Return the number of frames for which the location of `track` has been in view."""
        if self.shift_frame_index <= self.start_frame_index or contains_point(self.pre_shift_box, track.center_xy):
            return self.frame_index - self.start_frame_index + 1
        return self.frame_index - self.shift_frame_index + 1

    def _open_episode(
        self, disease: str, detections: list[Detection], severity: float | None, context: FrameContext
    ) -> EpisodeEvent | None:
        """Open an episode if a track is confirmed or, without a fixed view, if the zone's hits are significant."""
        unreported_tracks = self._get_unreported_tracks(disease)
        if not unreported_tracks and (
            context.view_mode == "fixed" or not self._is_confirmed_in_zone(disease, detections[0], context)
        ):
            return None
        episode = Episode(
            id=context.generate_id(),
            first_alert_id=context.generate_id(),
            unlocalized_count=0 if unreported_tracks else len(detections),
        )
        self.episodes[disease] = episode
        episode.add_severity(severity or 0.0, context.date)
        return self._emit_alert(episode.first_alert_id, disease, unreported_tracks, detections, context)

    def _is_confirmed_in_zone(self, disease: str, detection: Detection, context: FrameContext) -> bool:
        """Return whether the hits of `disease` confirm it, regardless of their locations."""
        if disease == UNIDENTIFIED and self._is_mostly_classified():
            return False
        hit_mask = self.zone_history.get_mask(disease, context.frame_index)
        history_length = self.zone_history.get_length(context.frame_index)
        if not context.is_trackable(detection):
            return has_min_window_hits(hit_mask, context) or is_significant(hit_mask, history_length, context)
        if disease == UNIDENTIFIED:
            return lifecycle.is_unidentified_significant(hit_mask, history_length, context)
        return is_significant(hit_mask, history_length, context)

    def _is_mostly_classified(self) -> bool:
        """Return whether some disease has more recent hits than unidentified damage has.

        Among unrelated photos of one disease, the few unidentified ones are its mild cases, not another outbreak.
        """
        hit_counts = {
            label: count_hits(self.zone_history.get_mask(label, self.frame_index), _CLASS_MAJORITY_WINDOW_FRAMES)
            for label in self.zone_history.masks_by_label
        }
        unidentified_count = hit_counts.pop(UNIDENTIFIED, 0)
        return max(hit_counts.values(), default=0) > unidentified_count

    def _get_unreported_tracks(self, disease: str) -> list[Track]:
        """Return the confirmed tracks of `disease`, but only if one has a hit now, so that the snapshot shows it."""
        tracks = [track for track in self.tracks if track.state is TrackState.CONFIRMED and track.disease == disease]
        return tracks if any(track.has_hit_in(self.frame_index) for track in tracks) else []

    def _update_episode(
        self, disease: str, detections: list[Detection], severity: float | None, context: FrameContext
    ) -> EpisodeEvent | None:
        """Apply the frame to the open episode of `disease`, and return its `worsened` or `resolved` event, if any."""
        episode = self.episodes[disease]
        tracks = self.get_episode_tracks(disease)
        if disease == UNIDENTIFIED and not tracks and self._was_reclassified(episode):
            return self.resolve_episode(disease, "identified", context.generate_id)
        for track in tracks:
            lifecycle.update_state_on_absence(track, len(tracks) == 1, context)
            if episode.unlocalized_count and track.state is TrackState.CONFIRMED:
                # The first alert already reported this lesion, before it had a track.
                track.transition_to(TrackState.ALERTED)
                track.alert_ids.append(episode.first_alert_id)
                episode.unlocalized_count -= 1
        if detections or context.can_clear:
            if severity is not None:
                episode.add_severity(severity, context.date)
                episode.reported_severity = episode.reported_severity or severity
            episode.absence_counter.add_frame(bool(detections), context.observed_s)
        if detections:
            return self._update_episode_on_hit(disease, detections, context)
        is_absent = context.can_clear and episode.absence_counter.can_resolve(context.rules)
        if is_absent and not self.get_episode_tracks(disease):
            return self.resolve_episode(disease, episode.pending_resolution_reason or "clear", context.generate_id)
        return None

    def _update_episode_on_hit(
        self, disease: str, detections: list[Detection], context: FrameContext
    ) -> EpisodeEvent | None:
        episode = self.episodes[disease]
        is_localized = context.view_mode == "fixed" and not episode.unlocalized_count
        if episode.absence_counter.exceeds_hit_rate(_MAX_ABSENT_ZONE_HIT_RATE if is_localized else MAX_ABSENT_HIT_RATE):
            episode.absence_counter = HitCounter()
        if episode.pending_resolution_reason and has_min_window_hits(
            self.zone_history.get_mask(disease, context.frame_index), context
        ):
            episode.pending_resolution_reason = None
        if not episode.can_alert(context):
            return None
        unreported_tracks = self._get_unreported_tracks(disease)
        if unreported_tracks or episode.has_worsened:
            return self._emit_alert(context.generate_id(), disease, unreported_tracks, detections, context)
        return None

    def _was_reclassified(self, episode: Episode) -> bool:
        """Return whether a track from the first alert of `episode` is now in the episode of a disease."""
        return any(
            track.state in EPISODE_STATES
            and track.disease != UNIDENTIFIED
            and episode.first_alert_id in track.alert_ids
            for track in self.tracks
        )

    def _emit_alert(
        self,
        alert_id: str,
        disease: str,
        unreported_tracks: list[Track],
        detections: list[Detection],
        context: FrameContext,
    ) -> EpisodeEvent:
        """Mark the reported tracks as alerted, and return the `opened` or `worsened` event."""
        episode = self.episodes[disease]
        # A rise in severity without a new track is about all the alerted tracks.
        tracks = unreported_tracks or [
            track for track in self.get_episode_tracks(disease) if track.state is TrackState.ALERTED
        ]
        hit_mask = self.zone_history.get_mask(disease, context.frame_index)
        for track in tracks:
            track.transition_to(TrackState.ALERTED)
            track.alert_ids = [*track.alert_ids[1 - _MAX_TRACK_ALERT_IDS :], alert_id]
            hit_mask |= track.get_hit_mask(disease, context.frame_index)
        episode.record_alert(context)
        window_length = context.rules.window_frames if has_min_window_hits(hit_mask, context) else _LONG_WINDOW_FRAMES
        window_length = min(window_length, context.frame_index - self.start_frame_index + 1)
        return EpisodeEvent(
            alert_id=alert_id,
            kind="opened" if alert_id == episode.first_alert_id else "worsened",
            zone=self.zone,
            disease=disease,
            episode=episode,
            hit_count=count_hits(hit_mask, window_length),
            frame_count=window_length,
            boxes=tuple(track.box for track in tracks) or tuple(detection.box for detection in detections),
            confidence=fmean(self.recent_scores[disease]),
        )


def _measure_frame_severity(
    disease: str, detections: Sequence[Detection], areas: Mapping[str, float | None] | None
) -> float | None:
    """Return the severity of `disease` in one frame, or None if its area is not measurable."""
    if areas is None:
        return len(detections)
    return areas.get(disease) if detections else 0.0
