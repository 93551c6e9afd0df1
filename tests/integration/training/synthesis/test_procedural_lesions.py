import random

import cv2
import numpy as np
import pytest

from training.synthesis.distractors import render_object
from training.synthesis.leaf_extraction import rasterize_polygon
from training.synthesis.procedural_lesions import render_blisters, render_lesions

LEAF = np.full((240, 320, 3), (50, 130, 70), np.uint8)
POLYGON = np.float32(cv2.ellipse2Poly((160, 120), (120, 60), 20, 0, 360, 15))


def compute_change(image):
    return cv2.absdiff(image, LEAF).max(2)


@pytest.mark.parametrize("seed", range(20))
def test_render_lesions_changes_the_masked_pixels_and_nothing_off_the_leaf(seed):
    random.seed(seed)
    image, lesion_mask = render_lesions(LEAF, POLYGON)
    near_leaf = cv2.dilate(rasterize_polygon(POLYGON, LEAF.shape[:2]), np.ones((11, 11), np.uint8))
    assert compute_change(image)[lesion_mask > 0.9].mean() > 20
    assert compute_change(image)[near_leaf == 0].max() == 0


@pytest.mark.parametrize("seed", range(10))
def test_render_blisters_makes_the_leaf_paler(seed):
    random.seed(seed)
    assert render_blisters(LEAF, POLYGON).mean() > LEAF.mean()


@pytest.mark.parametrize("seed", range(20))
def test_render_object_returns_the_box_of_what_it_drew(seed):
    random.seed(seed)
    image, xyxy = render_object(LEAF)
    left, top, right, bottom = xyxy.astype(int)
    change = compute_change(image)
    assert change[top:bottom, left:right].mean() > 5
    # Its shadow reaches up to 20 pixels beyond the box, and wraps around the image.
    change[max(0, top - 20) : bottom + 20, max(0, left - 20) : right + 20] = 0
    assert change[20:-20, 20:-20].max() == 0
