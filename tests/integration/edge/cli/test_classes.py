import pytest

from edge import Detector
from edge.inference.bundle import Bundle
from tests.support.bundles import write_modified_bundle
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import get_scene


def test_classes_writes_bundle_with_edited_names_diseases_and_thresholds(tmp_path):
    output_path = tmp_path / "edited.teawatch"
    edits = ["--rename", "mosquito_bug=茶角盲蝽", "--not-disease", "red_spider", "--threshold", "leaf_rust = 0.61"]
    assert_success(run_cli("edge", "classes", *edits, "--out", output_path))
    detector = Detector(output_path, "tflite-int8")
    assert "茶角盲蝽" in detector(get_scene(0).render(1)).labels
    assert "red_spider" not in detector.bundle.manifest.diseases
    assert detector.thresholds["leaf_rust"] == 0.61
    assert detector.bundle.model_id != Bundle().model_id


def test_classes_warns_of_class_with_zero_recall(tmp_path):
    def set_recall_curves(manifest):
        manifest["classes"][0] |= {"scores_by_recall": [0.9] * 80 + [0] * 20, "precisions_by_recall": [0.75] * 100}
        manifest["classes"][1] |= {"scores_by_recall": [0.01] * 100}

    bundle_path = write_modified_bundle(tmp_path / "a.teawatch", set_recall_curves)
    lines = assert_success(run_cli("edge", "classes", bundle_path)).splitlines()
    rows = {line.split()[0]: line.split()[1:] for line in lines if line.strip() and "work" not in line}
    alerts, _, precision, recall, _ = rows["mosquito_bug"]
    assert alerts == "yes"
    assert precision == "75.0"
    assert recall == "80.0"
    assert rows["leaf_rust"][0] == "unreliably"
    assert any(line.startswith("leaf_rust will not work: at its threshold it finds 0%") for line in lines)


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (["--disease", "rust"], "has no class rust"),
        (["--rename", "leaf_rust=healthy"], "share a name"),
        (["--rename", "leaf_rust"], "Write it like"),
        (["--threshold", "leaf_rust=60"], "between 0 and 1"),
    ],
)
def test_classes_writes_nothing_for_invalid_edit(tmp_path, options, expected_error):
    assert expected_error in get_error_line(run_cli("edge", "classes", *options, "--out", tmp_path / "out.teawatch"))
    assert not list(tmp_path.iterdir())
