"""Measures the time between a camera's frames, across restarts, clock steps and batches of photos."""

from edge.alerts.state import AlertState
from edge.alerts.types import DAY_S
from edge.cameras.base import Frame

# Only the wall clock spans a restart, and it may have been set meanwhile. So that gap is capped at the larger of these.
_MAX_RESTART_GAP_S = 3 * DAY_S
_MAX_RESTART_GAP_INTERVALS = 3


def get_photo_time_s(frame: Frame | None) -> float | None:
    """Return the Unix time at which a photo was taken, or else written. It is None for other frames."""
    if frame is None:
        return None
    return frame.modified_s if frame.captured_s is None else frame.captured_s


class FrameClock:
    """The clock of one camera. In each method, `monotonic_s` and the Unix time `wall_s` are the same instant."""

    def __init__(self, state: AlertState, interval_s: float) -> None:
        """Create a clock that persists its timestamps in `state`. `interval_s` is the configured frame interval."""
        self._state = state
        self._max_restart_gap_s = max(_MAX_RESTART_GAP_S, _MAX_RESTART_GAP_INTERVALS * interval_s)
        self._last_monotonic_s: float | None = None

    def measure_idle_s(self, monotonic_s: float, wall_s: float) -> float:
        """Return the time since the last recorded frame arrived or, for a new camera, since the first call."""
        if self._last_monotonic_s is None:
            if self._state.last_frame_wall_s is None:
                self._state.last_frame_wall_s = wall_s
            restart_gap_s = min(max(wall_s - self._state.last_frame_wall_s, 0), self._max_restart_gap_s)
            self._last_monotonic_s = monotonic_s - restart_gap_s
        return monotonic_s - self._last_monotonic_s

    def measure_elapsed_s(self, monotonic_s: float, wall_s: float, frame: Frame | None) -> float:
        """Return the time from the last recorded frame to `frame`. Photos that arrive together use their timestamps."""
        idle_s = self.measure_idle_s(monotonic_s, wall_s)
        photo_time_s = get_photo_time_s(frame)
        if photo_time_s is None or self._state.newest_photo_s is None:
            return idle_s
        return max(idle_s, photo_time_s - self._state.newest_photo_s)

    def record_frame(self, monotonic_s: float, wall_s: float, frame: Frame | None) -> None:
        """Make `frame` the one from which later times are measured."""
        self._last_monotonic_s = monotonic_s
        self._state.last_frame_wall_s = wall_s
        if (photo_time_s := get_photo_time_s(frame)) is not None:
            self._state.newest_photo_s = max(self._state.newest_photo_s or photo_time_s, photo_time_s)
