import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import Detections
from edge.inference.manifest import ModelSpec
from edge.inference.tiling import compute_window_input_hw, merge_region_detections, plan_regions, plan_windows

TILE_HW = (640, 640)


def build_spec(input_hw=(640, 640), photo_side=640):
    return ModelSpec(task="detect", input_hw=input_hw, strides=[8, 16, 32], box_bins=16, photo_side=photo_side)


def assert_coverage(regions, frame_wh, min_overlap):
    for axis, length in enumerate(frame_wh):
        starts, ends = np.array(sorted({(region[axis], region[axis + 2]) for region in regions})).T
        assert starts[0] == 0
        assert ends[-1] == length
        assert (ends[:-1] - starts[1:] >= min_overlap).all()


def simulate_detections(region, objects):
    """Return what a perfect segmentation model reports of the boxes `objects` in one region."""
    origin = np.array(region[:2] * 2, np.float32)
    boxes = np.clip(objects, region[:2] * 2, region[2:] * 2).astype(np.float32) - origin
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) >= 4]
    masks = [np.ones((int(y2 - y1), int(x2 - x1)), bool) for x1, y1, x2, y2 in boxes]
    size_wh = region[2] - region[0], region[3] - region[1]
    return Detections(boxes, np.full(len(boxes), 0.9, np.float32), ["rust"] * len(boxes), size_wh, masks)


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_tiles_cover_frame_and_overlap_by_a_quarter(width, height):
    whole_frame, *tiles = plan_regions((width, height), TILE_HW)
    assert whole_frame == (0, 0, width, height)
    assert bool(tiles) == (max(width, height) > 896)
    if tiles:
        assert_coverage(tiles, (width, height), min_overlap=159)


@given(
    st.tuples(st.integers(1, 9000), st.integers(1, 9000)),
    st.sampled_from([(64, 64), (384, 384), (480, 640), (640, 640), (2048, 2048)]),
    st.integers(100, 5000),
)
def test_windows_cover_frame_and_share_one_bounded_input_size(frame_wh, input_hw, photo_side):
    spec = build_spec(input_hw, photo_side)
    windows = plan_windows(frame_wh, spec)
    assert_coverage(windows, frame_wh, min_overlap=0.1 * photo_side - 2)
    ((height, width),) = {compute_window_input_hw(window, spec) for window in windows}
    assert height % 32 == 0
    assert width % 32 == 0
    assert max(height, width) <= 1.75 * max(input_hw) + 32


@pytest.mark.parametrize("side", [320, 384, 640])
@pytest.mark.parametrize("frame_wh", [(4000, 3000), (3000, 4000), (4056, 3040), (4608, 2592)])
def test_windows_add_at_most_a_quarter_to_12_megapixel_frame(frame_wh, side):
    spec = build_spec((side, side))
    window_pixels = sum(np.prod(compute_window_input_hw(window, spec)) for window in plan_windows(frame_wh, spec))
    assert 1 <= (side**2 + window_pixels) / (np.prod(frame_wh) * (side / 640) ** 2) <= 1.25


@pytest.mark.parametrize(
    "regions",
    [plan_regions((2000, 1500), TILE_HW), [(0, 0, 2000, 1500), *plan_windows((2000, 1500), build_spec())]],
    ids=["tiles", "windows"],
)
@given(st.integers(0, 1200), st.integers(0, 700), st.integers(20, 800), st.integers(20, 800))
def test_merge_returns_one_complete_detection_for_any_truncation(regions, left, top, width, height):
    box = [left, top, left + width, top + height]
    detections = merge_region_detections(regions, [simulate_detections(region, [box]) for region in regions], 640)
    assert detections.xyxy.tolist() == [box]
    assert detections.frame_mask(0).sum() == width * height


@pytest.mark.parametrize("boxes", [[[400, 50, 700, 90], [400, 95, 700, 135]], [[300, 9, 560, 99], [560, 9, 800, 99]]])
def test_merge_keeps_adjacent_objects_apart_at_a_border(boxes):
    regions = plan_regions((1120, 640), TILE_HW)
    detections = merge_region_detections(regions, [simulate_detections(region, boxes) for region in regions], 640)
    assert sorted(detections.xyxy.tolist()) == boxes
