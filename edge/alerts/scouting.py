"""Limits the sightings that a scouting camera reports, by time and by distance."""

from dataclasses import dataclass

from edge.geo import Position, compute_distance_m

_MIN_SIGHTING_DISTANCE_M = 15


@dataclass
class SightingThrottle:
    """The last reported sighting of one disease."""

    last_time_s: float | None = None
    last_position: Position | None = None
    skipped_count: int = 0
    """The number of frames with the disease that were not reported since then."""

    def register_sighting(self, time_s: float, position: Position | None, min_interval_s: float) -> int | None:
        """Register a frame that shows the disease.

        Return None if it is to be skipped, or else the number of frames that were skipped before it. It is reported
        if the camera has moved, or if it is at least `min_interval_s` from the last reported sighting.
        """
        # The difference is absolute, because an earlier walk's photos can arrive after a later one's.
        is_too_soon = self.last_time_s is not None and abs(time_s - self.last_time_s) < min_interval_s
        if is_too_soon and not self._has_moved(position):
            self.skipped_count += 1
            return None
        skipped_count = self.skipped_count
        self.last_time_s = time_s
        self.last_position = position or self.last_position
        self.skipped_count = 0
        return skipped_count

    def _has_moved(self, position: Position | None) -> bool:
        if not position:
            return False
        return not self.last_position or compute_distance_m(position, self.last_position) >= _MIN_SIGHTING_DISTANCE_M
