import cv2
import numpy as np

from tests.support.leaves import count_lesion_pixels, get_inpainted_leaves
from training.synthesis.inpainting import inpaint_pale_spots

LEAF_XYXY = np.array([10, 10, 150, 150], np.float32)


def render_veined_leaf(spot_bgr=None):
    image = cv2.line(np.full((160, 160, 3), (70, 110, 60), np.uint8), (80, 0), (80, 159), (120, 190, 140), 2)
    if spot_bgr:
        for center in ((60, 60), (100, 70), (65, 100), (105, 105)):
            cv2.circle(image, center, 4, spot_bgr, -1)
    return image


def test_inpaint_pale_spots_removes_spots_and_keeps_veins():
    inpainted = inpaint_pale_spots(render_veined_leaf(spot_bgr=(170, 180, 215)), LEAF_XYXY)
    assert cv2.absdiff(inpainted, render_veined_leaf()).max() < 6


def test_inpaint_pale_spots_returns_none_for_dark_spots():
    assert inpaint_pale_spots(render_veined_leaf(spot_bgr=(20, 25, 40)), LEAF_XYXY) is None


def test_inpaint_pale_spots_returns_none_for_healthy_leaf():
    assert inpaint_pale_spots(render_veined_leaf(), LEAF_XYXY) is None


def test_inpainting_removes_lesions_and_keeps_background():
    leaves = get_inpainted_leaves()
    assert len(leaves) >= 3
    for leaf in leaves:
        assert count_lesion_pixels(leaf.inpainted) < 0.1 * count_lesion_pixels(leaf.pixels)
        np.testing.assert_array_equal(leaf.inpainted[:3], leaf.pixels[:3])
