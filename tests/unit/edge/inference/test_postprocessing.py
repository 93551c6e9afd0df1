import numpy as np
import pytest

from edge.inference import postprocessing
from edge.inference.manifest import ModelSpec
from edge.inference.postprocessing import MAX_DETECTIONS, Decoder, decode_dfl, extract_cam_boxes
from edge.inference.preprocessing import letterbox

SPEC = ModelSpec(task="detect", input_hw=(32, 32), strides=[8], box_bins=1)


def build_transform(frame_hw, input_hw):
    return letterbox(np.zeros((*frame_hw, 3), np.uint8), input_hw)[1]


def decode_cells(cells, frame_hw=(32, 32)):
    """`cells` maps (row, column) to the scores of rust and healthy. Every box is the size of one cell."""
    logits = np.full((1, 4, 4, 2), -20, np.float32)
    for (row, column), scores in cells.items():
        logits[0, row, column] = np.log(np.divide(scores, np.subtract(1, scores)))
    outputs = {"scores_8": logits, "boxes_8": np.full((1, 4, 4, 4), 0.5, np.float32)}
    return Decoder(SPEC, {"rust": 0.3, "healthy": 0.8})(outputs, build_transform(frame_hw, SPEC.input_hw))


@pytest.mark.parametrize(
    ("cells", "expected_labels"),
    [
        ({}, []),
        ({(1, 1): (0.29, 0.1)}, []),
        ({(1, 1): (0.31, 0.1)}, ["rust"]),
        ({(1, 1): (0.5, 0.7)}, []),
        ({(1, 1): (0.5, 0.1), (2, 2): (0.1, 0.9)}, ["healthy", "rust"]),
    ],
    ids=["empty", "below", "above", "second class is not reported", "sorted by score"],
)
def test_decoder_applies_per_class_thresholds(cells, expected_labels):
    detections = decode_cells(cells)
    assert detections.labels == expected_labels
    assert detections.xyxy.shape == (len(expected_labels), 4)
    assert detections.scores.shape == (len(expected_labels),)


def test_decoder_maps_boxes_to_frame_and_drops_those_in_padding():
    detections = decode_cells({(1, 2): (0.9, 0.1), (0, 0): (0.95, 0.1)}, frame_hw=(160, 320))
    assert detections.records() == [{"label": "rust", "score": 0.9, "box": [160, 0, 240, 80]}]


@pytest.mark.parametrize("half_side_cells", [1, 9, 30])
def test_decoder_result_is_unchanged_by_nms_candidate_limits(half_side_cells, monkeypatch):
    """Larger boxes overlap more, so NMS needs more candidates to reach the detection limit."""
    spec = ModelSpec(task="detect", input_hw=(512, 512), strides=[8], box_bins=1)
    outputs = {
        "scores_8": np.random.default_rng(0).normal(size=(1, 64, 64, 1)).astype(np.float32),
        "boxes_8": np.full((1, 64, 64, 4), half_side_cells, np.float32),
    }
    transform = build_transform((256, 512), spec.input_hw)
    limited = Decoder(spec, {"rust": 0})(outputs, transform)
    monkeypatch.setattr(postprocessing, "_NMS_CANDIDATE_LIMITS", [64 * 64])
    np.testing.assert_array_equal(limited.xyxy, Decoder(spec, {"rust": 0})(outputs, transform).xyxy)


def test_decoder_for_larger_input_aligns_masks_and_raises_detection_limit():
    spec = ModelSpec(task="segment", input_hw=(64, 64), strides=[8], box_bins=1)
    row_count = 16
    column_count = 24
    prototypes = np.full((1, 2 * row_count, 2 * column_count, 1), -1, np.float32)
    prototypes[:, row_count:] = 1
    outputs = {
        "scores_8": np.ones((1, row_count, column_count, 1), np.float32),
        "boxes_8": np.full((1, row_count, column_count, 4), 0.5, np.float32),
        "coefficients_8": np.ones((1, row_count, column_count, 1), np.float32),
        "prototypes": prototypes,
    }
    decoder = Decoder(spec, {"rust": 0.5}).copy_for_input((128, 192))
    detections = decoder(outputs, build_transform((128, 192), (128, 192)))
    assert len(detections) == row_count * column_count
    assert len(detections) > MAX_DETECTIONS
    assert [mask.mean() for mask in detections.box_masks] == (detections.xyxy[:, 1] >= 64).tolist()


def test_decode_dfl_returns_expectation_over_bins():
    logits = np.log([[0.5, 0.5, 1e-9], [1e-9, 1e-9, 1], [0.25, 0.25, 0.5], [1, 1e-9, 1e-9]], dtype=np.float32) + 200
    assert decode_dfl(logits.reshape(1, 12), 3)[0] == pytest.approx([0.5, 2, 1.25, 0], abs=1e-4)


def test_extract_cam_boxes_returns_one_box_per_strong_region():
    cam = np.full((20, 30), -2, np.float32)
    cam[2:8, 3:9] = 10
    cam[12:18, 20:28] = 8
    cam[12:16, 2:6] = 1
    boxes, peaks = extract_cam_boxes(cam)
    np.testing.assert_allclose(boxes, [[3, 2, 9, 8], [20, 12, 28, 18]], atol=1)
    np.testing.assert_allclose(peaks, [1, 0.8], atol=0.02)


def test_extract_cam_boxes_returns_whole_map_when_flat():
    boxes, _ = extract_cam_boxes(np.full((4, 6), -1, np.float32))
    assert boxes.tolist() == [[0, 0, 6, 4]]
