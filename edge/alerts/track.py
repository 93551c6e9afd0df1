"""A track, which is one lesion followed across frames, and its state machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from edge.alerts.confirmation import HitHistory
from edge.alerts.types import AlertRules, FrameContext
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import Box, compute_area, compute_intersection_area

MAX_ABSENT_HIT_RATE = 0.13
"""Up to this hit rate a track counts as absent. It is just above the maximum false-positive rate."""
# Weak tracks are an outbreak together, so each must also fall to this fraction of its own active hit rate.
_MAX_ABSENT_RELATIVE_HIT_RATE = 0.55
_MIN_OCCLUDED_FRACTION = 0.4


class TrackState(Enum):
    """The life cycle of a track. `TRANSITIONS` lists the permitted changes."""

    TENTATIVE = auto()
    """It has too few hits to rule out false positives."""
    CONFIRMED = auto()
    """It is damage, and no alert has reported it yet."""
    ALERTED = auto()
    """An alert has reported it."""
    LOST = auto()
    """It has stopped matching, but not for long enough to leave its episode."""
    PREEXISTING = auto()
    """It is unidentified damage that was there when the view was first seen. It raises no alert."""
    SUPPRESSED = auto()
    """A verdict rejected its alert. It raises no alert."""


TRANSITIONS: Mapping[TrackState, tuple[TrackState, ...]] = {
    TrackState.TENTATIVE: (TrackState.CONFIRMED, TrackState.PREEXISTING, TrackState.SUPPRESSED),
    TrackState.CONFIRMED: (TrackState.ALERTED, TrackState.TENTATIVE, TrackState.SUPPRESSED),
    # An unidentified track is confirmed again when it is classified. That also applies to the last two states.
    TrackState.ALERTED: (TrackState.LOST, TrackState.CONFIRMED, TrackState.TENTATIVE, TrackState.SUPPRESSED),
    TrackState.LOST: (TrackState.CONFIRMED, TrackState.TENTATIVE, TrackState.SUPPRESSED),
    TrackState.PREEXISTING: (TrackState.CONFIRMED,),
    TrackState.SUPPRESSED: (TrackState.CONFIRMED, TrackState.TENTATIVE),
}
"""The states that can follow each state, besides itself."""

EPISODE_STATES = (TrackState.CONFIRMED, TrackState.ALERTED, TrackState.LOST)
"""A track in one of these states belongs to the episode of its disease."""
MUTED_STATES = (TrackState.PREEXISTING, TrackState.SUPPRESSED)
"""The detections of a track in one of these states are not counted."""


@dataclass(slots=True)
class HitCounter:
    """The frames, hits and observation time of one period."""

    frame_count: int = 0
    hit_count: int = 0
    duration_s: float = 0.0

    def add_frame(self, is_hit: bool, observed_s: float) -> None:
        """Count one frame that represents `observed_s` seconds."""
        self.frame_count += 1
        self.duration_s += observed_s
        if is_hit:
            self.hit_count += 1

    def exceeds_hit_rate(self, hit_rate: float) -> bool:
        """Return whether more than the fraction `hit_rate` of the frames are hits."""
        return self.hit_count > self.frame_count * hit_rate

    def can_resolve(self, rules: AlertRules) -> bool:
        """Return whether the period reaches both `resolve_frames` and `resolve_s`."""
        return self.frame_count >= rules.resolve_frames and self.duration_s >= rules.resolve_s


@dataclass(slots=True, eq=False)
class Track:
    """One location in the frame where damage is detected repeatedly. Tracks compare by identity."""

    box: Box
    """The moving average of the matched boxes."""
    history: HitHistory
    is_early: bool
    """Its first hit came soon after tracking of this view began."""
    last_hit_s: float
    state: TrackState = TrackState.TENTATIVE
    """Change it only through `transition_to`."""
    disease: str = UNIDENTIFIED
    """The class with which it was last confirmed."""
    confirmed_area: float = 0.0
    """The area of `box` when it was last confirmed."""
    active_counter: HitCounter = field(default_factory=HitCounter)
    """From its confirmation until the start of `absence_counter`."""
    absence_counter: HitCounter = field(default_factory=HitCounter)
    """The latest frames, in which it had no more hits than false positives would give."""
    absent_since_s: float = 0.0
    alert_ids: list[str] = field(default_factory=list)
    """The latest alerts that reported it."""
    suppressed_by: str | None = None
    """The id of the alert whose verdict suppressed it."""
    is_new_damage: bool = False
    """It is known to have appeared after the view was first seen, so it can never be preexisting."""

    @property
    def center_xy(self) -> tuple[float, float]:
        """The center of `box`."""
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @property
    def active_hit_rate(self) -> float:
        """The fraction of frames with a hit while the track was active."""
        return self.active_counter.hit_count / max(self.active_counter.frame_count, 1)

    def get_dominant_label(self) -> str:
        """Return the disease with the most hits, or `UNIDENTIFIED` if no hit has a disease as its label."""
        masks_by_label = self.history.masks_by_label
        diseases = [label for label in masks_by_label if label != UNIDENTIFIED]
        return max(diseases, key=lambda disease: masks_by_label[disease].bit_count(), default=UNIDENTIFIED)

    def get_hit_mask(self, label: str, frame_index: int) -> int:
        """Return the hits with `label` or `UNIDENTIFIED`, since one lesion is classified only in some frames."""
        return self.history.get_mask(label, frame_index) | self.history.get_mask(UNIDENTIFIED, frame_index)

    def has_hit_in(self, frame_index: int) -> bool:
        """Return whether the track matched a detection in the current frame, `frame_index`."""
        return self.history.last_hit_frame_index == frame_index

    def transition_to(self, state: TrackState) -> None:
        """Set the state. Raise ValueError if `TRANSITIONS` does not permit the change."""
        if state is not self.state and state not in TRANSITIONS[self.state]:
            raise ValueError(f"A track cannot change from {self.state.name} to {state.name}. See TRANSITIONS.")
        self.state = state

    def confirm(self, disease: str, context: FrameContext, state: TrackState = TrackState.CONFIRMED) -> None:
        """Accept the track as real damage of the class `disease`, and restart its counters."""
        self.transition_to(state)
        self.disease = disease
        self.confirmed_area = compute_area(self.box)
        hit_mask = self.get_hit_mask(self.get_dominant_label(), context.frame_index)
        self.active_counter = HitCounter(hit_mask.bit_length(), hit_mask.bit_count())
        self.absence_counter = HitCounter()
        self.absent_since_s = context.now_s

    def suppress(self, alert_id: str) -> None:
        """Stop the track from raising alerts, because of a verdict on the alert `alert_id`."""
        self.transition_to(TrackState.SUPPRESSED)
        self.suppressed_by = alert_id

    def reset(self, frame_index: int) -> None:
        """Make the track tentative with an empty history. It must be confirmed again, since it may have gone."""
        self.transition_to(TrackState.TENTATIVE)
        self.history = HitHistory({}, frame_index + 1, frame_index)
        self.suppressed_by = None

    def shift_box(self, shift_xy: tuple[float, float]) -> None:
        """Translate `box` by the normalized offset `shift_xy`."""
        left, top, right, bottom = self.box
        shift_x, shift_y = shift_xy
        self.box = left + shift_x, top + shift_y, right + shift_x, bottom + shift_y

    def update_absence(self, context: FrameContext, is_only_track: bool) -> None:
        """Add the current frame to `absence_counter`, and restart that if the track is still active.

        A miss counts only if the track's location was visible. `is_only_track` says that its episode has no other.
        """
        absence_counter = self.absence_counter
        if not self.has_hit_in(context.frame_index):
            if context.can_clear and not self._is_occluded(context.occluded_boxes):
                absence_counter.add_frame(False, context.observed_s)
            return
        absence_counter.add_frame(True, context.observed_s)
        max_hit_rate = MAX_ABSENT_HIT_RATE
        # A weak track on its own is a false positive, so it gets no lower limit.
        if not is_only_track:
            max_hit_rate = min(max_hit_rate, _MAX_ABSENT_RELATIVE_HIT_RATE * self.active_hit_rate)
        if absence_counter.exceeds_hit_rate(max_hit_rate):
            self.active_counter.frame_count += absence_counter.frame_count
            self.active_counter.hit_count += absence_counter.hit_count
            self.absence_counter = HitCounter()
            self.absent_since_s = context.now_s

    def _is_occluded(self, occluded_boxes: Sequence[Box]) -> bool:
        if not occluded_boxes:
            return False
        occluded_area = sum(compute_intersection_area(self.box, box) for box in occluded_boxes)
        return occluded_area >= _MIN_OCCLUDED_FRACTION * compute_area(self.box)
