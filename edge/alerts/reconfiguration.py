"""Updates tracks and episodes when the view, the zones or the model change, or when a verdict arrives.

Each function modifies `state` in place, and returns the `resolved` events of the episodes that it closes.
"""

from collections.abc import Sequence
from copy import deepcopy

from edge.alerts.confirmation import HitHistory, count_hits
from edge.alerts.episodes import EpisodeEvent, ResolutionReason
from edge.alerts.lifecycle import flag_new_damage
from edge.alerts.state import AlertState
from edge.alerts.track import EPISODE_STATES, MAX_ABSENT_HIT_RATE, Track, TrackState
from edge.alerts.types import FULL_FRAME_BOX, IdGenerator
from edge.alerts.zone_tracker import ZoneTracker
from edge.alerts.zones import Zone, compute_zone_signature, find_zones, list_monitored_zones
from edge.inference.manifest import UNIDENTIFIED
from edge.protocol.messages.events import Verdict
from edge.vision.boxes import contains_point


def resolve_all_episodes(state: AlertState, reason: ResolutionReason, generate_id: IdGenerator) -> list[EpisodeEvent]:
    """Resolve every open episode with `reason`."""
    return [
        state.zone_trackers[zone].resolve_episode(disease, reason, generate_id)
        for zone, disease, _ in state.list_episodes()
    ]


def set_pending_resolution_reason(state: AlertState, reason: ResolutionReason) -> None:
    """Make every open episode resolve with `reason` in place of `clear`, unless its disease is detected again."""
    for _, _, episode in state.list_episodes():
        episode.pending_resolution_reason = reason


def apply_view_change(state: AlertState, mismatched_frame_count: int, generate_id: IdGenerator) -> list[EpisodeEvent]:
    """Restart tracking in a new view, which began `mismatched_frame_count` frames ago.

    Tracks with hits in those frames are kept, because plucking changes the scene without moving the camera.
    """

    def is_still_detected(track: Track) -> bool:
        hit_mask = track.get_hit_mask(track.get_dominant_label(), state.frame_index)
        return count_hits(hit_mask, mismatched_frame_count) > MAX_ABSENT_HIT_RATE * mismatched_frame_count

    events = []
    for tracker in state.zone_trackers.values():
        tracker.start_frame_index = max(1, state.frame_index - mismatched_frame_count + 1)
        tracker.zone_history = HitHistory({}, tracker.start_frame_index)
        tracker.tracks = [track for track in tracker.tracks if is_still_detected(track)]
        for track in tracker.tracks:
            track.is_early = True
        untracked_diseases = [disease for disease in tracker.episodes if not tracker.get_episode_tracks(disease)]
        events += [tracker.resolve_episode(disease, "view_changed", generate_id) for disease in untracked_diseases]
    return events


def apply_view_shift(state: AlertState, shift_xy: tuple[float, float], generate_id: IdGenerator) -> list[EpisodeEvent]:
    """Translate all tracks by the normalized camera motion `shift_xy`, and drop those that leave the frame."""
    shift_x, shift_y = shift_xy
    events = []
    for tracker in state.zone_trackers.values():
        for track in tracker.tracks:
            track.shift_box(shift_xy)
        tracker.shift_frame_index = state.frame_index + 1
        tracker.pre_shift_box = (shift_x, shift_y, 1 + shift_x, 1 + shift_y)
        visible_tracks = [track for track in tracker.tracks if contains_point(FULL_FRAME_BOX, track.center_xy)]
        events += _retain_tracks(tracker, visible_tracks, "view_changed", generate_id)
    return events


def apply_zones(state: AlertState, zones: Sequence[Zone], generate_id: IdGenerator) -> list[EpisodeEvent]:
    """Give `state` one tracker for each monitored zone, with the tracks inside it. Do nothing if no zone changed."""
    previous_signature = state.applied_config.zone_signature
    signature = compute_zone_signature(zones)
    if signature == previous_signature:
        return []
    state.applied_config.zone_signature = signature
    zone_names = list_monitored_zones(zones)
    flag_new_damage(state.list_tracks(), state.frame_index)
    previous_tracks = deepcopy(state.list_tracks())
    events = []
    for zone_name, tracker in list(state.zone_trackers.items()):
        inside_tracks = [track for track in tracker.tracks if zone_name in find_zones(track.center_xy, zones)]
        events += _retain_tracks(tracker, inside_tracks, "zone_changed", generate_id)
        if zone_name not in zone_names:
            for disease in list(tracker.episodes):
                events.append(tracker.resolve_episode(disease, "zone_changed", generate_id))
            del state.zone_trackers[zone_name]
        for episode in tracker.episodes.values():
            if episode.unlocalized_count and previous_signature is not None:
                episode.pending_resolution_reason = "zone_changed"
    for zone_name in zone_names:
        tracker = state.zone_trackers.setdefault(zone_name, ZoneTracker(zone_name))
        tracker.start_frame_index = state.frame_index + 1
        inside_tracks = [track for track in previous_tracks if zone_name in find_zones(track.center_xy, zones)]
        _copy_missing_tracks(tracker, inside_tracks, state.frame_index)
    return events


def apply_model(
    state: AlertState, model_id: str, thresholds: dict[str, float], severity_unit: str, generate_id: IdGenerator
) -> list[EpisodeEvent]:
    """Adapt `state` to a model, whose diseases are the keys of `thresholds`. Do nothing if no argument changed."""
    applied = state.applied_config
    if (model_id, thresholds, severity_unit) == (applied.model_id, applied.thresholds, applied.severity_unit):
        return []
    events = []
    for zone, disease, episode in state.list_episodes():
        if disease not in thresholds:
            events.append(state.zone_trackers[zone].resolve_episode(disease, "model_changed", generate_id))
        elif severity_unit != applied.severity_unit:
            episode.clear_severities()
    if applied.model_id:
        # The new model may miss what the previous one detected, and may detect preexisting damage that it missed.
        set_pending_resolution_reason(state, "model_changed")
        for tracker in state.zone_trackers.values():
            flag_new_damage(tracker.tracks, state.frame_index)
            tracker.start_frame_index = state.frame_index + 1
            tracker.tracks = [track for track in tracker.tracks if _has_known_class(track, thresholds)]
    applied.model_id = model_id
    applied.thresholds = thresholds
    applied.severity_unit = severity_unit
    return events


def apply_verdict(
    state: AlertState, alert_id: str, episode_id: str, verdict: Verdict | None, generate_id: IdGenerator
) -> list[EpisodeEvent]:
    """Suppress the tracks that the alert `alert_id` reported, or undo that if `verdict` is `right` or None."""
    if verdict in (None, "right"):
        for track in state.list_tracks():
            if track.suppressed_by == alert_id:
                track.reset(state.frame_index)
        return []
    reason: ResolutionReason = "marked_wrong" if verdict == "wrong" else "other_name"
    events = []
    for tracker in state.zone_trackers.values():
        # The tracks of a migrated episode have its id in place of the unknown id of its first alert.
        tracks = [track for track in tracker.tracks if alert_id in track.alert_ids or episode_id in track.alert_ids]
        affected_diseases = {track.disease for track in tracks if track.state in EPISODE_STATES}
        for track in tracks:
            track.suppress(alert_id)
        for disease, episode in list(tracker.episodes.items()):
            if (disease in affected_diseases or episode.id == episode_id) and not tracker.get_episode_tracks(disease):
                events.append(tracker.resolve_episode(disease, reason, generate_id))
    return events


def _retain_tracks(
    tracker: ZoneTracker, retained_tracks: list[Track], reason: ResolutionReason, generate_id: IdGenerator
) -> list[EpisodeEvent]:
    """Drop all other tracks, and resolve each episode that loses all of its own.

    An episode that loses only some cannot resolve as `clear`, unless its disease is detected again.
    """
    affected_diseases = {
        track.disease for track in tracker.tracks if track.state in EPISODE_STATES and track not in retained_tracks
    }
    tracker.tracks = retained_tracks
    events = []
    for disease in sorted(affected_diseases & tracker.episodes.keys()):
        tracker.episodes[disease].pending_resolution_reason = reason
        if not tracker.get_episode_tracks(disease):
            events.append(tracker.resolve_episode(disease, reason, generate_id))
    return events


def _copy_missing_tracks(tracker: ZoneTracker, tracks: Sequence[Track], frame_index: int) -> None:
    """Copy into `tracker` those of `tracks` that it lacks. A track from another zone's episode is reset."""
    existing_boxes = {track.box for track in tracker.tracks}
    for track in deepcopy(tracks):
        if track.box not in existing_boxes:
            tracker.tracks.append(track)
            if track.state in EPISODE_STATES:
                track.reset(frame_index)


def _has_known_class(track: Track, thresholds: dict[str, float]) -> bool:
    label = track.get_dominant_label() if track.state is TrackState.TENTATIVE else track.disease
    return label in thresholds or label == UNIDENTIFIED
