import random

import cv2
import numpy as np
import pytest

from tests.support.leaves import count_lesion_pixels, get_inpainted_leaves, render_canopy
from training.synthesis.leaf_extraction import extract_leaf_by_polygon, find_leaf_polygons, rasterize_polygon
from training.synthesis.lesion_transfer import (
    add_specular_highlights,
    compute_mean_color,
    recolor_leaf,
    transfer_lesions,
)


@pytest.mark.parametrize("seed", range(4))
def test_lesions_and_highlights_stay_inside_target_polygon(seed):
    random.seed(seed)
    canopy = render_canopy()
    leaf = extract_leaf_by_polygon(canopy, 0, find_leaf_polygons(canopy)[seed % 2])
    donor = get_inpainted_leaves()[0]
    diseased = transfer_lesions(leaf.pixels, leaf.polygon, donor.pixels, donor.inpainted, donor.polygon)
    unchanged = transfer_lesions(leaf.pixels, leaf.polygon, donor.inpainted, donor.inpainted, donor.polygon)
    highlighted = add_specular_highlights(leaf.pixels, leaf.polygon)

    assert count_lesion_pixels(leaf.pixels) == 0
    assert count_lesion_pixels(diseased) > 0
    np.testing.assert_array_equal(unchanged, leaf.pixels)
    assert count_lesion_pixels(highlighted) == 0
    assert highlighted[..., 0].max() > leaf.pixels[..., 0].max()
    is_outside = cv2.dilate(rasterize_polygon(leaf.polygon, leaf.pixels.shape[:2]), np.ones((7, 7))) == 0
    np.testing.assert_array_equal(diseased[is_outside], leaf.pixels[is_outside])
    np.testing.assert_array_equal(highlighted[is_outside], leaf.pixels[is_outside])


def test_recolor_leaf_reaches_target_color():
    canopy = render_canopy()
    polygon = find_leaf_polygons(canopy)[0]
    target_color = np.array([80.0, 90, 50])
    recolored = recolor_leaf(canopy, compute_mean_color(canopy, polygon), target_color, contrast=1.5)
    np.testing.assert_allclose(compute_mean_color(recolored, polygon), target_color, atol=2)
