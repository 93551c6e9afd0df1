import itertools
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edge.alerts.zones import FULL_FRAME_ZONE, find_zones

LEFT_HALF = [(0.0, 0.0), (0.5, 0.0), (0.5, 1.0), (0.0, 1.0)]
BOTTOM_STRIP = [(0.0, 0.8), (1.0, 0.8), (1.0, 1.0), (0.0, 1.0)]
TRIANGLE = [(1.0, 0.0), (0.0, 1.0), (0.1, 0.1)]
CONCAVE = [(0.1, 0.1), (0.5, 0.4), (0.9, 0.1), (0.7, 0.9), (0.5, 0.6), (0.3, 0.6)]


def create_zone(name, polygon, ignore=False):
    return SimpleNamespace(name=name, polygon=polygon, ignore=ignore)


@pytest.mark.parametrize("polygon", [LEFT_HALF, TRIANGLE, CONCAVE, CONCAVE[::-1]])
def test_find_zones_agrees_with_opencv_including_edges_and_vertices(polygon):
    zones = [create_zone("zone", polygon)]
    for point_xy in itertools.product([0.1 * step for step in range(11)], repeat=2):
        is_inside = cv2.pointPolygonTest(np.array(polygon, np.float32), point_xy, False) >= 0
        assert bool(find_zones(point_xy, zones)) == is_inside, point_xy


def test_find_zones_gives_priority_to_ignored_zone():
    zones = [create_zone("left", LEFT_HALF), create_zone("path", BOTTOM_STRIP, ignore=True)]
    assert find_zones((0.2, 0.2), zones) == ["left"]
    assert find_zones((0.2, 0.9), zones) == []


def test_find_zones_returns_full_frame_without_monitored_zones():
    assert find_zones((0.2, 0.2), [create_zone("path", BOTTOM_STRIP, ignore=True)]) == [FULL_FRAME_ZONE]
