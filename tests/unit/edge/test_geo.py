import pytest

from edge.geo import compute_distance_m, compute_offset_m


@pytest.mark.parametrize(
    ("origin", "position", "expected_east_north_m"),
    [
        ((0, 80), (0.001, 80), (0, 111.2)),
        ((0, 80), (0, 79.999), (-111.2, 0)),
        ((60, 80), (60, 80.001), (55.6, 0)),
    ],
)
def test_compute_offset_scales_longitude_by_latitude(origin, position, expected_east_north_m):
    assert compute_offset_m(origin, position) == pytest.approx(expected_east_north_m)


def test_compute_distance_combines_both_axes():
    assert compute_distance_m((0, 0), (0.003, 0.004)) == pytest.approx(556)
