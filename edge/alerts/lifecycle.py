"""The rules that decide when a track is confirmed, reclassified, lost and deleted."""

from collections import defaultdict
from collections.abc import Sequence

from edge.alerts.confirmation import HISTORY_FRAMES, count_hits, is_persistent, is_present_from_start, is_significant
from edge.alerts.track import EPISODE_STATES, Track, TrackState
from edge.alerts.types import DAY_S, HOUR_S, Detection, FrameContext
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import compute_area

# A track takes a disease as its class if the model gives that label in this fraction of its hits.
_MIN_CLASSIFIED_FRACTION = 1 / 3
# Once it has been reported as unidentified, the label must be more consistent, over this many frames.
_MIN_RECLASSIFIED_FRACTION = 2 / 3
_RECLASSIFICATION_WINDOW_FRAMES = 32
# Preexisting damage whose area grows by this factor raises an alert.
_MIN_GROWTH_FACTOR = 2.0
# A track with this hit rate and count is recurring: scattered false positives seldom hit one location so often.
_MIN_RECURRING_HIT_RATE = 0.03
_MIN_RECURRING_HIT_COUNT = 6
_MIN_NEW_DAMAGE_HIT_COUNT = 4
# To be lost, a track must miss this many expected hits, and be absent through a whole day's changes of light.
_MIN_LOST_EXPECTED_HITS = 12
_MIN_LOST_OBSERVED_S = 6 * HOUR_S
# For preexisting and suppressed tracks, and those whose alert may still get a verdict.
_RETENTION_S = 30 * DAY_S
_MAX_TENTATIVE_TRACKS = 200


def update_state_on_hit(track: Track, detection: Detection, observed_frame_count: int, context: FrameContext) -> None:
    """Confirm or reclassify `track`, which has just matched `detection`, if its history now justifies that.

    `observed_frame_count` is the number of frames for which the track's location has been in view.
    """
    if track.state is TrackState.TENTATIVE:
        _update_tentative_track(track, observed_frame_count, context)
    elif track.state is TrackState.LOST:
        hit_mask = track.get_hit_mask(track.disease, context.frame_index)
        if is_significant(hit_mask, track.history.get_length(context.frame_index), context):
            track.confirm(track.disease, context)
    elif track.disease == UNIDENTIFIED and detection.label != UNIDENTIFIED:
        _reclassify_track(track, detection.label, context)
    elif track.state is TrackState.PREEXISTING and compute_area(track.box) >= _MIN_GROWTH_FACTOR * track.confirmed_area:
        track.confirm(UNIDENTIFIED, context)


def update_state_on_absence(track: Track, is_only_track: bool, context: FrameContext) -> None:
    """Make a track of an episode lost, or tentative again, if it has been absent long enough. Call it every frame."""
    track.update_absence(context, is_only_track)
    if track.absence_counter.can_resolve(context.rules):
        track.transition_to(TrackState.TENTATIVE)
    elif track.state is TrackState.ALERTED and _is_lost(track, context):
        track.transition_to(TrackState.LOST)
    else:
        return
    # Its earlier hits must not confirm it again.
    track.history.first_frame_index = context.frame_index - track.absence_counter.frame_count + 1


def is_unidentified_significant(hit_mask: int, history_length: int, context: FrameContext) -> bool:
    """Return whether `hit_mask` confirms unidentified damage.

    This takes longer than for a disease: the detection may be a glint, or may still be classified.
    """
    return (
        hit_mask.bit_count() >= 2 * context.rules.confirm_frames
        and is_persistent(hit_mask, context)
        and is_significant(hit_mask, history_length, context)
    )


def confirm_weak_tracks(tracks: Sequence[Track], start_frame_index: int, context: FrameContext) -> None:
    """Confirm recurring tracks of one class together, since an outbreak can be significant while no one leaf is."""
    frame_index = context.frame_index
    groups: defaultdict[str, list[tuple[Track, int]]] = defaultdict(list)
    for track in tracks:
        # A location that has had false positives from the start is part of the scene, not of an outbreak.
        if track.state is not TrackState.TENTATIVE or track.is_early:
            continue
        if sum(map(int.bit_count, track.history.masks_by_label.values())) < _MIN_RECURRING_HIT_COUNT:
            continue
        label = track.get_dominant_label()
        hit_mask = track.get_hit_mask(label, frame_index)
        if _is_recurring(hit_mask, hit_mask.bit_length()):
            is_classified = _is_classified(track.history.get_mask(label, frame_index), hit_mask)
            groups[label if is_classified else UNIDENTIFIED].append((track, hit_mask))
    history_length = min(frame_index - start_frame_index + 1, HISTORY_FRAMES)
    for disease, group in groups.items():
        union_mask = 0
        for _, hit_mask in group:
            union_mask |= hit_mask
        if len(group) > 1 and _is_persistent_and_significant(union_mask, history_length, context):
            for track, _ in group:
                track.confirm(disease, context)


def flag_new_damage(tracks: Sequence[Track], frame_index: int) -> None:
    """Flag the tracks that are close to confirmation, so that relearning the scene cannot make them preexisting."""
    for track in tracks:
        hit_count = track.get_hit_mask(UNIDENTIFIED, frame_index).bit_count()
        if track.state is TrackState.TENTATIVE and hit_count >= _MIN_NEW_DAMAGE_HIT_COUNT:
            track.is_new_damage = True


def prune_tracks(tracks: Sequence[Track], context: FrameContext) -> list[Track]:
    """Return `tracks` in their order, without the expired ones and the stalest of too many tentative ones."""
    retained_tracks = set()
    tentative_tracks = []
    for track in tracks:
        has_recent_hit = context.frame_index - track.history.last_hit_frame_index < HISTORY_FRAMES
        if track.state is not TrackState.TENTATIVE or track.alert_ids:
            if has_recent_hit or track.state in EPISODE_STATES or context.now_s - track.last_hit_s < _RETENTION_S:
                retained_tracks.add(track)
        elif has_recent_hit:
            tentative_tracks.append(track)
    tentative_tracks.sort(key=lambda track: track.history.last_hit_frame_index)
    retained_tracks.update(tentative_tracks[-_MAX_TENTATIVE_TRACKS:])
    return [track for track in tracks if track in retained_tracks]


def _update_tentative_track(track: Track, observed_frame_count: int, context: FrameContext) -> None:
    label = track.get_dominant_label()
    history_length = track.history.get_length(context.frame_index)
    hit_mask = track.get_hit_mask(label, context.frame_index)
    label_mask = track.history.get_mask(label, context.frame_index)
    if label != UNIDENTIFIED and is_significant(label_mask, history_length, context):
        track.confirm(label, context)
    elif label != UNIDENTIFIED and _is_classified(label_mask, hit_mask):
        if hit_mask != label_mask and _is_persistent_and_significant(hit_mask, history_length, context):
            track.confirm(label, context)
    elif not (track.alert_ids or track.is_new_damage) and is_present_from_start(hit_mask, observed_frame_count):
        if _is_recurring(hit_mask, history_length) or is_significant(hit_mask, history_length, context):
            track.confirm(UNIDENTIFIED, context, TrackState.PREEXISTING)
    elif is_unidentified_significant(hit_mask, history_length, context):
        track.confirm(UNIDENTIFIED, context)


def _reclassify_track(track: Track, disease: str, context: FrameContext) -> None:
    """Confirm an unidentified track as `disease`, if the hits with that label are significant on their own."""
    label_mask = track.history.get_mask(disease, context.frame_index)
    label_hit_count = count_hits(label_mask, _RECLASSIFICATION_WINDOW_FRAMES)
    hit_count = count_hits(track.get_hit_mask(disease, context.frame_index), _RECLASSIFICATION_WINDOW_FRAMES)
    is_consistent = track.state is TrackState.PREEXISTING or label_hit_count >= _MIN_RECLASSIFIED_FRACTION * hit_count
    if is_consistent and is_significant(label_mask, track.history.get_length(context.frame_index), context):
        track.confirm(disease, context)


def _is_persistent_and_significant(hit_mask: int, history_length: int, context: FrameContext) -> bool:
    return is_persistent(hit_mask, context) and is_significant(hit_mask, history_length, context)


def _is_classified(label_mask: int, hit_mask: int) -> bool:
    return label_mask.bit_count() >= _MIN_CLASSIFIED_FRACTION * hit_mask.bit_count()


def _is_recurring(hit_mask: int, history_length: int) -> bool:
    return hit_mask.bit_count() >= max(_MIN_RECURRING_HIT_COUNT, _MIN_RECURRING_HIT_RATE * history_length)


def _is_lost(track: Track, context: FrameContext) -> bool:
    absence_counter = track.absence_counter
    if absence_counter.frame_count * track.active_hit_rate < _MIN_LOST_EXPECTED_HITS:
        return False
    if context.is_batch:
        return True
    return context.now_s - track.absent_since_s >= DAY_S and absence_counter.duration_s >= _MIN_LOST_OBSERVED_S
