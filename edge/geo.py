"""Distances between GPS positions, by an equirectangular projection that is accurate over a few kilometres."""

import math

Position = tuple[float, float]
"""Latitude and longitude, in degrees."""

METRES_PER_DEGREE = 111_200
"""The length of one degree of latitude, on a sphere of the Earth's mean radius."""


def compute_offset_m(origin: Position, position: Position) -> tuple[float, float]:
    """Return how many metres `position` lies east and north of `origin`."""
    north_degrees = position[0] - origin[0]
    east_degrees = (position[1] - origin[1]) * math.cos(math.radians(origin[0]))
    return east_degrees * METRES_PER_DEGREE, north_degrees * METRES_PER_DEGREE


def compute_distance_m(origin: Position, position: Position) -> float:
    """Return the distance from `origin` to `position`, in metres."""
    return math.hypot(*compute_offset_m(origin, position))
