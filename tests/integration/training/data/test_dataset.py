import numpy as np
import pytest

from training.data.dataset import compute_polygon_coverage


@pytest.mark.parametrize("radius", [1, 3, 20])
def test_polygon_coverage_sums_to_polygon_area(radius):
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = (25.3 + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.float32)
    assert compute_polygon_coverage(circle, (64, 64)).sum() == pytest.approx(np.pi * radius**2, rel=0.08)
