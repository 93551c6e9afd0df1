"""Synthetic leaves for the tests of copy-paste augmentation."""

from functools import cache

import cv2
import numpy as np

from tests.support.photos import get_scene
from training.synthesis.leaf_extraction import extract_leaf_by_box

CANOPY_LEAF_CENTERS = [(150, 150), (450, 200)]


def render_canopy():
    """Return two whole green leaves and four distractors: a truncated leaf, a yellow leaf, a stem and a rectangle."""
    image = np.full((640, 640, 3), (20, 50, 25), np.uint8)
    for center, angle in zip([*CANOPY_LEAF_CENTERS, (630, 500)], (30, 100, 0), strict=True):
        cv2.ellipse(image, center, (80, 40), angle, 0, 360, (60, 150, 90), -1)
    cv2.ellipse(image, (150, 400), (80, 40), 0, 0, 360, (90, 150, 190), -1)
    cv2.ellipse(image, (250, 580), (150, 12), 0, 0, 360, (60, 150, 90), -1)
    return cv2.rectangle(image, (330, 380), (450, 480), (60, 150, 90), -1)


def count_lesion_pixels(image):
    """Count the pixels that are dark and more red than green, as only synthetic lesions are. Paper can be pink."""
    return int(((image[..., 2].astype(int) - image[..., 1] > 12) & (image[..., 1] < 60)).sum())


@cache
def get_inpainted_leaves():
    """Return the diseased leaves of six synthetic scenes, without those whose inpainting failed."""
    leaves = [extract_leaf_by_box(scene.render(0.5), 0, scene.leaf_xyxy) for scene in map(get_scene, range(6))]
    return [leaf for leaf in leaves if leaf.inpainted is not None]
