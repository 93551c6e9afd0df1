import numpy as np
import pytest

from tests.support.leaves import CANOPY_LEAF_CENTERS, render_canopy
from training.synthesis.leaf_extraction import extract_leaf_by_box, find_leaf_polygons


def test_find_leaf_polygons_finds_only_whole_green_leaves():
    centers = sorted(
        ((polygon.min(0) + polygon.max(0)) / 2).tolist() for polygon in find_leaf_polygons(render_canopy())
    )
    np.testing.assert_allclose(centers, CANOPY_LEAF_CENTERS, atol=3)


def test_find_leaf_polygons_returns_nothing_for_very_thin_frame():
    assert find_leaf_polygons(np.zeros((2, 900, 3), np.uint8)) == []


@pytest.mark.parametrize("xyxy", [[0, 0, 64, 64], [0, 0, 16, 64], [40, 40, 64, 64]])
def test_extract_leaf_by_box_keeps_box_size_at_border_of_blank_photo(xyxy):
    leaf = extract_leaf_by_box(np.zeros((64, 64, 3), np.uint8), 0, np.array(xyxy, np.float32))
    assert (leaf.xyxy[2:] - leaf.xyxy[:2]).tolist() == [xyxy[2] - xyxy[0], xyxy[3] - xyxy[1]]
