"""Data association: which detection belongs to which track."""

import math
from collections.abc import Sequence

from edge.alerts.confirmation import HitHistory
from edge.alerts.track import Track, TrackState
from edge.alerts.types import Detection, FrameContext
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import Box, compute_ios

# Wind moves a leaf by up to half its size, and a small lesion by up to this fraction of the frame.
_MAX_OFFSET_BOX_FRACTION = 0.5
_MAX_OFFSET_FRAME_FRACTION = 0.02
_MAX_AREA_RATIO = 6
# The weight of each hit in a track's box. It is low, so that the box follows growth and not gusts.
_BOX_EMA_ALPHA = 0.15
# Two detections of one leaf, such as one for the leaf and one for its worst part.
_MIN_DUPLICATE_IOS = 0.7
_EARLY_FRAME_COUNT = 100


def match_detections(
    detections: Sequence[Detection], tracks: list[Track], start_frame_index: int, context: FrameContext
) -> list[tuple[Detection, Track]]:
    """Greedily match `detections` to `tracks`, record the hits, and return the matched pairs.

    An unmatched detection starts a track, which is appended to `tracks`. A track takes at most one detection in a
    frame, and a duplicate of an earlier detection is dropped. Tracking of this view began at `start_frame_index`.
    """
    matches: list[tuple[Detection, Track]] = []
    for detection in detections:
        if matches and any(_is_duplicate(detection, matched_detection) for matched_detection, _ in matches):
            continue
        if track := _find_best_track(detection, tracks, context.frame_index):
            track.box = _smooth_box(track.box, detection.box)
        else:
            is_early = context.frame_index < start_frame_index + _EARLY_FRAME_COUNT
            track = Track(detection.box, HitHistory({}, start_frame_index), is_early, context.now_s)
            tracks.append(track)
        track.history.add_hit(detection.label, context.frame_index)
        track.last_hit_s = context.now_s
        matches.append((detection, track))
    return matches


def _find_best_track(detection: Detection, tracks: Sequence[Track], frame_index: int) -> Track | None:
    """Return the nearest established track within the match distance, or else the tentative one with the most hits."""
    left = detection.box[0] - _MAX_OFFSET_FRAME_FRACTION
    top = detection.box[1] - _MAX_OFFSET_FRAME_FRACTION
    right = detection.box[2] + _MAX_OFFSET_FRAME_FRACTION
    bottom = detection.box[3] + _MAX_OFFSET_FRAME_FRACTION
    # The gate is inline, because it runs for every pair of a detection and a track.
    nearby_tracks = [
        track
        for track in tracks
        if track.box[0] < right
        and track.box[2] > left
        and track.box[1] < bottom
        and track.box[3] > top
        and not track.has_hit_in(frame_index)
        and _compute_match_distance(detection.box, track.box) <= 1
    ]
    established_tracks = [
        track
        for track in nearby_tracks
        if track.state is not TrackState.TENTATIVE and _are_labels_compatible(detection.label, track.disease)
    ]
    if len(established_tracks) == 1:
        return established_tracks[0]
    if established_tracks:
        return min(established_tracks, key=lambda track: _compute_match_distance(detection.box, track.box))

    def count_compatible_hits(track: Track) -> int:
        label = track.get_dominant_label() if detection.label == UNIDENTIFIED else detection.label
        return track.get_hit_mask(label, frame_index).bit_count()

    tentative_tracks = (track for track in nearby_tracks if track.state is TrackState.TENTATIVE)
    return max(tentative_tracks, key=count_compatible_hits, default=None)


def _compute_match_distance(box_a: Box, box_b: Box) -> float:
    """Return the distance between the centers, where 1 is the maximum offset, or infinity if the sizes differ much."""
    width_a = box_a[2] - box_a[0]
    height_a = box_a[3] - box_a[1]
    width_b = box_b[2] - box_b[0]
    height_b = box_b[3] - box_b[1]
    area_b = width_b * height_b
    if not area_b / _MAX_AREA_RATIO <= width_a * height_a <= area_b * _MAX_AREA_RATIO:
        return math.inf
    max_offset_x = max(_MAX_OFFSET_FRAME_FRACTION, _MAX_OFFSET_BOX_FRACTION * max(width_a, width_b))
    max_offset_y = max(_MAX_OFFSET_FRAME_FRACTION, _MAX_OFFSET_BOX_FRACTION * max(height_a, height_b))
    offset_x = abs(box_a[0] + box_a[2] - box_b[0] - box_b[2]) / 2
    offset_y = abs(box_a[1] + box_a[3] - box_b[1] - box_b[3]) / 2
    return max(offset_x / max_offset_x, offset_y / max_offset_y)


def _smooth_box(track_box: Box, detection_box: Box) -> Box:
    left, top, right, bottom = (
        edge + _BOX_EMA_ALPHA * (detected_edge - edge)
        for edge, detected_edge in zip(track_box, detection_box, strict=True)
    )
    return left, top, right, bottom


def _are_labels_compatible(label_a: str, label_b: str) -> bool:
    return label_a == label_b or UNIDENTIFIED in (label_a, label_b)


def _is_duplicate(detection_a: Detection, detection_b: Detection) -> bool:
    return (
        _are_labels_compatible(detection_a.label, detection_b.label)
        and compute_ios(detection_a.box, detection_b.box) >= _MIN_DUPLICATE_IOS
    )
