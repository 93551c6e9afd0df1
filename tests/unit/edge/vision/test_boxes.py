import numpy as np
import pytest

from edge.vision import boxes

OVERLAP_CASES = [
    pytest.param((0, 0, 4, 4), (0, 0, 4, 4), 16, 1, 1, id="identical"),
    pytest.param((0, 0, 4, 4), (2, 2, 6, 6), 4, 4 / 28, 4 / 16, id="partial"),
    pytest.param((0, 0, 4, 4), (1, 1, 3, 3), 4, 4 / 16, 1, id="nested"),
    pytest.param((0, 0, 4, 4), (4, 0, 8, 4), 0, 0, 0, id="adjacent"),
    pytest.param((0, 0, 1, 1), (5, 5, 6, 6), 0, 0, 0, id="disjoint on both axes"),
    pytest.param((2, 2, 2, 2), (2, 2, 2, 2), 0, 0, 0, id="both empty"),
]


@pytest.mark.parametrize(("box_a", "box_b", "intersection", "iou", "ios"), OVERLAP_CASES)
def test_single_box_and_array_overlaps_match_expected_values(box_a, box_b, intersection, iou, ios):
    xyxy_a = np.array([box_a], np.float32)
    xyxy_b = np.array([box_b], np.float32)
    assert boxes.compute_intersection_area(box_a, box_b) == intersection
    assert boxes.compute_iou(box_a, box_b) == pytest.approx(iou)
    assert boxes.compute_ios(box_a, box_b) == pytest.approx(ios)
    assert boxes.compute_areas(boxes.intersect_boxes(xyxy_a, xyxy_b)).tolist() == [intersection]
    assert boxes.compute_ious(xyxy_a, xyxy_b).tolist() == pytest.approx([iou])


@pytest.mark.parametrize("row_count", [0, 3])
def test_compute_ious_broadcasts_to_pairwise_matrix(row_count):
    assert boxes.compute_ious(np.ones((row_count, 1, 4)), np.ones((1, 2, 4))).shape == (row_count, 2)


def test_compute_ioas_divides_by_area_of_first_box():
    xyxy = np.array([[1.0, 1, 3, 3], [0, 0, 4, 4]])
    assert boxes.compute_ioas(xyxy, xyxy[::-1]).tolist() == [1, 0.25]


@pytest.mark.parametrize(("point_xy", "expected"), [((1, 1), True), ((4, 2), True), ((1, 2.1), False)])
def test_contains_point_includes_edges(point_xy, expected):
    assert boxes.contains_point((0, 0, 4, 2), point_xy) is expected


def test_get_pixel_bounds_rounds_outwards():
    assert boxes.get_pixel_bounds(np.array([1.9, 2, 3.1, 4], np.float32)) == (1, 2, 4, 4)


def test_xywh_conversions_use_top_left_corner():
    assert boxes.convert_xyxy_to_xywh(np.array([[1.0, 2, 4, 8]])).tolist() == [[1, 2, 3, 6]]
    assert boxes.convert_xywh_to_xyxy(np.array([[1.0, 2, 3, 6]])).tolist() == [[1, 2, 4, 8]]


def test_normalization_round_trips_and_keeps_dtype():
    xyxy = np.array([[50, 25, 100, 100]], np.float32)
    normalized = boxes.normalize_boxes(xyxy, (200, 100))
    assert normalized.tolist() == [[0.25, 0.25, 0.5, 1]]
    assert normalized.dtype == np.float32
    np.testing.assert_array_equal(boxes.denormalize_boxes(normalized, (200, 100)), xyxy, strict=True)
