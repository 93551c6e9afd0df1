"""Scene change detection: whether a camera still shows its reference scene."""

from dataclasses import dataclass
from typing import Literal

from edge.alerts.types import DAY_S, HOUR_S, FrameContext, SceneComparison

SceneStatus = Literal["same", "unrelated", "uncertain", "obscured", "changed", "lost"]
"""How one frame relates to the reference scene.

- `same`: it matches.
- `unrelated`: it does not match, and the camera has no fixed view.
- `uncertain`: it does not match, but the mismatch may be a passing obstruction.
- `obscured`: its texture is missing, as behind a wet lens.
- `changed`: the mismatch has lasted, and the camera has a new fixed view.
- `lost`: the mismatch has lasted, and the camera has no fixed view any more.
"""

_MIN_FIXED_STABILITY = 2
_MAX_STABILITY = 5
# A directory of close-ups often has several of one leaf in a row, which must not be taken for a fixed view.
_UNRELATED_STABILITY = -50
# A worker or a bird passes within this many frames and this time.
_MIN_MISMATCHED_FRAMES = 3
_MISMATCH_TIMEOUT_S = HOUR_S / 2
# A mismatched frame without texture is attributed to a wet lens, until it has outlasted a day's rain.
_OBSCURED_TIMEOUT_S = 1.5 * DAY_S


@dataclass(slots=True)
class SceneMonitor:
    """Debounces the comparisons of a camera's frames with its reference scene."""

    stability_score: int = 0
    """Rises with each frame that matches the reference scene, and falls with each that does not."""
    mismatched_frame_count: int = 0
    mismatched_since_s: float = 0.0
    is_mismatch_after_gap: bool = False
    """The mismatched frames began after days without any frame, so growth explains them."""
    is_off_crop: bool = False
    """The camera shows soil, and a notice has reported that."""

    @property
    def is_fixed(self) -> bool:
        """Whether enough recent frames matched the reference scene."""
        return self.stability_score >= _MIN_FIXED_STABILITY

    @property
    def view_mode(self) -> Literal["fixed", "moving", "unrelated"]:
        """How the recent frames relate to each other. See `ViewMode`."""
        if self.is_fixed:
            return "fixed"
        return "unrelated" if self.stability_score < -_MAX_STABILITY else "moving"

    def update(self, comparison: SceneComparison, has_close_up: bool, context: FrameContext) -> SceneStatus:
        """Apply one frame's `comparison`, and return its status. `has_close_up` says that a leaf fills much of it."""
        if comparison.matches_reference:
            if comparison.is_obscured and self.view_mode != "unrelated":
                return "obscured"
            self.stability_score = min(self.stability_score + 1, _MAX_STABILITY)
            self._reset_mismatch()
            return "same"
        if has_close_up and context.is_batch:
            self.stability_score = _UNRELATED_STABILITY
            self.mismatched_frame_count = 0
            return "unrelated"
        # Unrelated photos differ in their texture anyway.
        is_obscured = comparison.is_obscured and not context.is_batch and (self.is_fixed or not has_close_up)
        if not (self.is_fixed or is_obscured):
            if self.stability_score > -_MAX_STABILITY:
                self.stability_score -= 1
            self._reset_mismatch()
            return "unrelated"
        if not self._register_mismatch(context, is_obscured):
            return "obscured" if is_obscured else "uncertain"
        self._reset_mismatch()
        if comparison.matches_previous:
            return "changed"
        self.stability_score = -_MAX_STABILITY
        return "lost"

    def register_soil_frame(self, context: FrameContext) -> bool:
        """Count a frame without foliage, and return whether it is the one that sets `is_off_crop`."""
        if self.is_off_crop:
            return False
        self.is_off_crop = self._register_mismatch(context, is_obscured=False)
        return self.is_off_crop

    def _register_mismatch(self, context: FrameContext, is_obscured: bool) -> bool:
        """Count one mismatched frame, and return whether the mismatch has lasted too long to be temporary."""
        if not self.mismatched_frame_count:
            self.mismatched_since_s = context.now_s
        self.mismatched_frame_count += 1
        duration_s = context.now_s - self.mismatched_since_s
        # Only the timeout for a wet lens applies at every frame interval.
        if is_obscured:
            has_timed_out = duration_s >= _OBSCURED_TIMEOUT_S
        else:
            has_timed_out = duration_s >= _MISMATCH_TIMEOUT_S or not context.is_timed
        return has_timed_out and self.mismatched_frame_count >= _MIN_MISMATCHED_FRAMES

    def _reset_mismatch(self) -> None:
        self.mismatched_frame_count = 0
        self.is_off_crop = False
