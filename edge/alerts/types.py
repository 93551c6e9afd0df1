"""The inputs of the alert rules: their parameters, and what one frame showed.

All boxes are xyxy and normalized to the frame, from 0 to 1.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from edge.vision.boxes import Box, compute_area

HOUR_S = 3600
DAY_S = 86400
FULL_FRAME_BOX: Box = (0.0, 0.0, 1.0, 1.0)
# A leaf that fills this fraction of a frame was photographed on purpose.
_MIN_CLOSE_UP_AREA = 0.08
# At a shorter interval, frames are a batch of photos or a desk test, and waiting for hours would be too slow.
_MIN_TIMED_INTERVAL_S = 30

IdGenerator = Callable[[], str]
"""Returns a new unique id for an alert or an episode."""

ViewMode = Literal["fixed", "moving", "unrelated", "uncertain"]
"""How a camera's consecutive frames relate to each other.

- `fixed`: they show the reference scene.
- `moving`: they differ, as images of one bush do weeks apart.
- `unrelated`: they are close-ups of many different leaves.
- `uncertain`: a fixed camera has stopped matching its reference scene, perhaps only briefly.
"""


@dataclass(frozen=True)
class AlertRules:
    """The user's parameters for confirming and resolving an episode, and for reporting an outage."""

    confirm_frames: int = 3
    """The minimum number of hits that confirms a track..."""
    window_frames: int = 5
    """...among this many consecutive usable frames."""
    resolve_frames: int = 50
    """The number of usable frames without the disease that resolves an episode..."""
    resolve_s: float = DAY_S
    """...provided that they cover this much time."""
    outage_s: float = 20 * HOUR_S
    """A camera that is unusable for this long is reported."""


class Detection(NamedTuple):
    """One detection of damage."""

    label: str
    score: float
    box: Box

    @property
    def is_close_up(self) -> bool:
        """Whether the box is so large that the leaf is the subject of the photo."""
        return compute_area(self.box) >= _MIN_CLOSE_UP_AREA


@dataclass(slots=True)
class SceneComparison:
    """The result of comparing a frame with its camera's reference scene."""

    matches_reference: bool = True
    shift_xy: tuple[float, float] | None = None
    """The translation of the scene, normalized to the frame. None if it is negligible or there is no match."""
    matches_previous: bool = False
    """The frame matches the previous frame, though not the reference scene."""
    is_obscured: bool = False
    """Much of the reference scene's texture is missing, as behind raindrops."""
    occluded_boxes: Sequence[Box] = ()
    """The regions whose texture is missing."""


@dataclass(slots=True)
class Observation:
    """The result of one capture attempt."""

    elapsed_s: float
    """The time since the previous observation."""
    hour: int
    """The local hour of the day, from 0 to 23."""
    quality_issue: str | None = None
    """Why the frame is unusable, regardless of the reference scene."""
    comparison: SceneComparison = field(default_factory=SceneComparison)
    detections_by_zone: Mapping[str, Sequence[Detection]] = field(default_factory=dict)
    """In descending order of score."""
    areas_by_zone: Mapping[str, Mapping[str, float | None]] | None = None
    """From a segmentation model: each disease's affected area in percent, or None where it is not measurable."""


@dataclass(slots=True)
class FrameContext:
    """What the rules know about the current frame, besides its detections. The engine updates it in place."""

    rules: AlertRules
    generate_id: IdGenerator
    is_live: bool = False
    """The frames come from a real camera, not from files or a simulation."""
    frame_index: int = 0
    """The number of frames that have been tracked, including this one."""
    now_s: float = 0.0
    """The sum of all intervals between frames, so a step of the wall clock does not affect it."""
    observed_s: float = 0.0
    """The observation time that this frame represents."""
    frame_interval_s: float = 0.0
    """The median interval between recent frames."""
    date: str = ""
    view_mode: ViewMode = "fixed"
    can_clear: bool = True
    """Damage would be visible in this frame, so its absence is evidence."""
    occluded_boxes: Sequence[Box] = ()

    @property
    def is_timed(self) -> bool:
        """Whether frames are far enough apart for the rules that wait for a duration to apply."""
        return self.frame_interval_s >= _MIN_TIMED_INTERVAL_S

    @property
    def is_batch(self) -> bool:
        """Whether the frames are files that arrive in quick succession."""
        return not self.is_live and self.frame_interval_s < _MIN_TIMED_INTERVAL_S

    def is_trackable(self, detection: Detection) -> bool:
        """Return whether the location of `detection` is comparable with locations in other frames."""
        return self.view_mode != "unrelated" and not (self.view_mode == "moving" and detection.is_close_up)
