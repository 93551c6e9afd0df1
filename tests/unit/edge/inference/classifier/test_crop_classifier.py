import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge import Detections
from edge.inference.bundle import STARTER_PATH, Bundle
from edge.inference.classifier.crop_classifier import CropPrediction, PatchFeatureExtractor
from edge.inference.manifest import UNIDENTIFIED
from edge.inference.variant_selection import load_crop_classifier
from tests.support.bundles import TWO_STAGE_BUNDLE, write_modified_bundle

FRAME = np.zeros((1000, 1000, 3), np.uint8)


def classify_boxes(boxes, scores, damage_logit, region_count=1, bundle_path=TWO_STAGE_BUNDLE):
    """Return the leaves that are classified, when every crop gets `damage_logit`."""
    bundle = Bundle(bundle_path)
    classifier = load_crop_classifier(bundle, next(name for name in bundle.manifest.variants if "tflite" in name))
    classifier.classify_crop = lambda *_: CropPrediction(0, damage_logit, None)
    proposals = Detections(np.float32(boxes), np.float32(scores), [UNIDENTIFIED] * len(boxes), (1000, 1000))
    return classifier.classify_proposals(FRAME, proposals, region_count, None)


@pytest.mark.parametrize(("strong_count", "weak_count", "expected_count"), [(9, 0, 9), (1, 50, 3), (150, 50, 100)])
def test_classifier_takes_all_strong_proposals_and_few_weak_ones(strong_count, weak_count, expected_count):
    boxes = [[5 * index, 0, 5 * index + 4, 9] for index in range(strong_count + weak_count)]
    assert len(classify_boxes(boxes, [0.9] * strong_count + [0.1] * weak_count, 3)) == expected_count


@pytest.mark.parametrize(("damage_logit", "expected_count"), [(3, 1), (-3, 2)])
def test_classifier_takes_enclosing_box_only_if_inner_leaf_is_healthy(damage_logit, expected_count):
    boxes = [[100, 100, 200, 200], [105, 100, 205, 200], [0, 0, 600, 600]]
    assert len(classify_boxes(boxes, [0.9, 0.8, 0.7], damage_logit)) == expected_count


def test_starter_scores_a_small_leaf_the_same_in_a_tiled_frame():
    (untiled,) = classify_boxes([[0, 0, 90, 90]], [0.5], 0.4, bundle_path=STARTER_PATH)
    (tiled,) = classify_boxes([[0, 0, 90, 90]], [0.5], 0.4, region_count=10, bundle_path=STARTER_PATH)
    assert tiled.score == untiled.score
    assert tiled.prediction.class_id == untiled.prediction.class_id


def test_classifier_reads_its_constants_from_the_bundle(tmp_path):
    def set_config(manifest):
        manifest["examiner"]["config"] |= {"max_crop_count": 2, "proposal_logit_weight": 1}

    path = write_modified_bundle(tmp_path / "a.teawatch", set_config, only_variant="tflite-int8")
    leaves = classify_boxes([[index, 0, index + 1, 9] for index in range(5)], [0.75] * 5, np.log(3), bundle_path=path)
    assert [leaf.score for leaf in leaves] == pytest.approx([0.9, 0.9])


@given(st.integers(1, 300), st.integers(1, 300), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_crop_box_returns_full_size_crop_with_a_patch_inside_any_box(width, height, fractions):
    xyxy = (np.sort(np.reshape(fractions, (2, 2)), axis=0) * (width, height)).ravel().astype(np.float32)
    crop, box_patch_mask = PatchFeatureExtractor(196, 14, 0.06, 1.5).crop_box(FRAME[:height, :width], xyxy)
    assert crop.shape == (196, 196, 3)
    assert box_patch_mask.any()
