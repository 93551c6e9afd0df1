"""Detects an outage: a camera that is unusable for longer than night or a morning's fog explains."""

from dataclasses import dataclass, field

from edge.alerts.types import DAY_S, HOUR_S

# The number of unusable frames that can start an outage, and of usable frames that end one.
_DEBOUNCE_FRAMES = 3
_TRANSIENT_ISSUES = frozenset({"fogged", "washed_out", "blurred", "obscured"})
# In full daylight, these fractions of the timeout are an outage: by default 1 hour, or 6 hours for weather.
_DAYLIGHT_TIMEOUT_FRACTION = 0.05
_TRANSIENT_TIMEOUT_FRACTION = 0.3
# The clock may be in the wrong time zone, so daylight is the hours in which this camera recently gave usable frames.
_DAYLIGHT_HISTORY_S = 3 * DAY_S
_FIRST_DAY_DAYLIGHT_HOURS = range(10, 14)


@dataclass(slots=True)
class OutageMonitor:
    """Measures a camera's current period of unusable frames."""

    unusable_s: float = 0.0
    unusable_daylight_s: float = 0.0
    """The part of `unusable_s` that was in full daylight."""
    unusable_frame_count: int = 0
    usable_frame_count: int = 0
    """The number of usable frames towards ending the period."""
    is_reported: bool = False
    """A notice has reported the period as an outage."""
    last_quality_issue: str | None = None
    """The issue of the last unusable frame."""
    last_usable_s_by_hour: dict[int, float] = field(default_factory=dict)
    """For each hour of the day, when it last had a usable frame."""

    def add_usable_frame(self, hour: int, now_s: float) -> bool:
        """Count a usable frame at the local `hour`, and return whether it ends a reported outage."""
        self.last_usable_s_by_hour[hour] = now_s
        if not self.unusable_frame_count:
            return False
        self.usable_frame_count += 1
        # One new image proves that a camera is neither frozen nor silent. A wet lens gives an occasional good frame.
        if self.usable_frame_count < _DEBOUNCE_FRAMES and self.last_quality_issue not in ("frozen", "silent"):
            return False
        was_reported = self.is_reported
        self.is_reported = False
        self.unusable_s = 0.0
        self.unusable_daylight_s = 0.0
        self.unusable_frame_count = 0
        self.usable_frame_count = 0
        return was_reported

    def add_unusable_frame(
        self, quality_issue: str, hour: int, elapsed_s: float, now_s: float, timeout_s: float
    ) -> bool:
        """Count an unusable frame that came `elapsed_s` after the last frame. Return whether it starts an outage."""
        if self.unusable_frame_count:
            self.unusable_s += elapsed_s
            if self._is_daylight(hour, now_s):
                self.unusable_daylight_s += min(elapsed_s, HOUR_S)
        self.unusable_frame_count += 1
        self.last_quality_issue = quality_issue
        if self.is_reported:
            self.usable_frame_count = 0
            return False
        fraction = _TRANSIENT_TIMEOUT_FRACTION if quality_issue in _TRANSIENT_ISSUES else _DAYLIGHT_TIMEOUT_FRACTION
        has_timed_out = self.unusable_s >= timeout_s or self.unusable_daylight_s > timeout_s * fraction
        self.is_reported = has_timed_out and self.unusable_frame_count >= _DEBOUNCE_FRAMES
        return self.is_reported

    def add_idle_period(self, idle_s: float, timeout_s: float) -> bool:
        """Register that a directory has had no new photo for `idle_s`. Return whether that starts an outage."""
        if self.is_reported or idle_s < timeout_s:
            return False
        self.unusable_s = idle_s
        self.unusable_frame_count = _DEBOUNCE_FRAMES
        self.last_quality_issue = "silent"
        self.is_reported = True
        return True

    def _is_daylight(self, hour: int, now_s: float) -> bool:
        """Return whether `hour` and both its neighbours recently had usable frames, which excludes dawn and dusk."""
        if now_s < DAY_S and hour in _FIRST_DAY_DAYLIGHT_HOURS:
            return True
        last_usable_s = self.last_usable_s_by_hour
        cutoff_s = now_s - _DAYLIGHT_HISTORY_S
        return hour in last_usable_s and all(
            last_usable_s.get((hour + offset) % 24, cutoff_s) > cutoff_s for offset in (-1, 0, 1)
        )
