"""Bundles as released versions wrote them, with the detections that those versions gave. Never rewrite the samples.

`bundle-2` is from 0.1.0: a tiny detector trained on synthetic leaves. `bundle-3` is from 0.2.0: a tiny proposal
detector, and a crop classifier with a seeded random network. `bundle-3-taught` is what 0.2.0's `edge teach` made of it,
with a disease, a subtle disease and a healthy class that looks damaged.

`synthetic-canopy.png` has one close-up leaf and eleven small ones. When it is tiled, the logit offset for small leaves
lowers one score, turns one disease into `unidentified_damage`, and puts one leaf below its threshold.
"""

import io
import json
import zipfile

import numpy as np
import pytest

from edge import Detector
from edge.images import read_photo
from edge.inference.bundle import Bundle
from edge.inference.classifier.weights import ClassifierWeights
from tests.support.bundles import SAMPLES_DIRECTORY
from tests.support.commands import assert_success, run_cli
from tests.support.photos import write_photo

EXPECTED = {
    "bundle-2": json.loads((SAMPLES_DIRECTORY / "expected-detections.json").read_text())["bundle-2"],
    **json.loads((SAMPLES_DIRECTORY / "bundle-3.expected.json").read_text()),
}
TWO_STAGE_SAMPLES = ["bundle-3", "bundle-3-taught"]
VARIANT = "tflite-fp32"


def get_sample_path(name):
    return SAMPLES_DIRECTORY / f"{name}.teawatch"


def read_member(path, member):
    with zipfile.ZipFile(path) as archive:
        return archive.read(member)


def read_arrays(data):
    return dict(np.load(io.BytesIO(data)))


def flatten_tree(tree, path=()):
    """Return nested dicts and lists as path → value, so that a subset test ignores fields that were added since."""
    if not isinstance(tree, dict | list):
        return {path: tree}
    children = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: value for name, child in children for key, value in flatten_tree(child, (*path, name)).items()}


def assert_canopy_detections(detector, expected, tile):
    """Compare in order of position, because some scores are nearly equal."""
    detections = detector(read_photo(SAMPLES_DIRECTORY / "synthetic-canopy.png"), tile=tile)
    records = sorted(detections.records(), key=lambda record: sum(record["box"]))
    expected_records = sorted(expected["tiled" if tile else "untiled"], key=lambda record: sum(record["box"]))
    assert [record["label"] for record in records] == [record["label"] for record in expected_records]
    for record, expected_record in zip(records, expected_records, strict=True):
        assert record["score"] == pytest.approx(expected_record["score"], abs=0.002)
        assert record["box"] == pytest.approx(expected_record["box"], abs=0.2)


@pytest.mark.parametrize(("name", "version"), [("bundle-2", 2), ("bundle-3", 3), ("bundle-3-taught", 3)])
def test_bundle_keeps_every_manifest_field_and_its_id(name, version):
    stored = json.loads(read_member(get_sample_path(name), "manifest.json"))
    assert stored.pop("format_version") == version
    bundle = Bundle(get_sample_path(name))
    assert flatten_tree(stored).items() <= flatten_tree(json.loads(bundle.manifest.to_json())).items()
    assert bundle.model_id == EXPECTED[name]["model_id"]


def test_bundle_2_passes_its_self_test_and_gives_released_detections():
    (expected,) = EXPECTED["bundle-2"]["detections"]
    detections = Detector(get_sample_path("bundle-2"))(read_photo(SAMPLES_DIRECTORY / "synthetic-leaf.png"))
    assert detections.labels == [expected["label"]]
    # Processors round INT8 a step or two apart.
    assert detections.scores[0] == pytest.approx(expected["score"], abs=0.02)
    assert detections.xyxy[0] == pytest.approx(expected["box"], abs=1)


def test_bundle_3_manifest_keys_map_to_their_fields():
    manifest = Bundle(get_sample_path("bundle-3-taught")).manifest
    assert manifest.spec.photo_side == 128
    assert manifest.class_names[5:] == ["blister", "healthy with soot", "yellowing"]
    assert [info.is_disease for info in manifest.classes[5:]] == [True, False, True]
    assert manifest.rejected_variants == {"onnx-int8": "it loses 9.0 points of mAP50"}
    assert manifest.tool_versions["torch"] == "2.14.1"
    assert manifest.site_calibration.frame_count == 200
    assert manifest.crop_classifier.input_side == 32
    assert manifest.crop_classifier.patch_grid_side == 8
    assert manifest.crop_classifier.healthy_class_id == 3
    assert manifest.crop_classifier.subtle_class_ids == [7]
    assert manifest.crop_classifier.max_healthy_logit == pytest.approx(5.954, abs=0.001)


@pytest.mark.parametrize("name", TWO_STAGE_SAMPLES)
def test_bundle_3_classifier_weights_round_trip(name):
    stored = read_member(get_sample_path(name), "examiner/knowledge.npz")
    np.testing.assert_equal(read_arrays(ClassifierWeights.from_bytes(stored).to_bytes()), read_arrays(stored))


@pytest.mark.parametrize("tile", [False, True], ids=["untiled", "tiled"])
@pytest.mark.parametrize("name", TWO_STAGE_SAMPLES)
def test_bundle_3_gives_released_detections(name, tile):
    assert_canopy_detections(Detector(get_sample_path(name), VARIANT), EXPECTED[name], tile)


@pytest.mark.parametrize("name", TWO_STAGE_SAMPLES)
def test_bundle_3_copy_gives_released_detections(name, tmp_path):
    bundle = Bundle(get_sample_path(name))
    bundle.copy_to(tmp_path / "copy.teawatch", bundle.manifest)
    assert_canopy_detections(Detector(tmp_path / "copy.teawatch", VARIANT), EXPECTED[name], tile=True)


@pytest.mark.parametrize("name", TWO_STAGE_SAMPLES)
def test_bundle_3_learns_another_class_as_in_release(name, tmp_path):
    photos = np.hsplit(read_photo(SAMPLES_DIRECTORY / "synthetic-teaching-photos.png"), 6)
    for index, photo in enumerate(photos):
        write_photo(tmp_path / f"photos/violet_spot/{index}.png", photo)
    output_path = tmp_path / "taught.teawatch"
    assert_success(
        run_cli("edge", "teach", tmp_path / "photos", "--model", get_sample_path(name), "--out", output_path)
    )
    detector = Detector(output_path, VARIANT)
    assert_canopy_detections(detector, EXPECTED[f"{name}+violet_spot"], tile=False)
    assert_canopy_detections(detector, EXPECTED[f"{name}+violet_spot"], tile=True)
