from pathlib import Path

import cv2
import numpy as np

from edge.datasets.duplicates import compute_fingerprint, group_near_duplicates
from edge.images import decode_image, encode_jpeg
from tests.support.photos import get_scene


def test_group_near_duplicates_groups_altered_copies_and_separates_other_scenes():
    original = get_scene(0).render(1)
    copies = [
        original,
        original[:, ::-1],
        np.rot90(original),
        cv2.resize(original, (300, 200)),
        original // 2 + 40,
        original[5:-5, 5:-5],
        decode_image(encode_jpeg(original, 20), ""),
    ]
    other_scenes = [get_scene(seed).render(1) for seed in range(1, 14)]
    fingerprints = [compute_fingerprint(Path("a.jpg"), np.ascontiguousarray(image)) for image in copies + other_scenes]
    assert group_near_duplicates(fingerprints) == [list(range(7)), *([index] for index in range(7, 20))]
