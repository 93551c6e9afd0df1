import numpy as np

from edge.datasets.labels import Labels, create_box_polygon


def test_mask_ignored_regions_keeps_objects_inside_them():
    crowd = Labels(np.array([0]), [create_box_polygon(0.25, 0, 1, 1)])
    labels = Labels(np.array([0]), [create_box_polygon(0, 0, 0.5, 0.5)], ignored=crowd)
    is_masked = labels.mask_ignored_regions(np.zeros((4, 4, 3), np.uint8))[..., 0] > 0
    assert is_masked.astype(int).tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 1, 1], [0, 1, 1, 1]]
