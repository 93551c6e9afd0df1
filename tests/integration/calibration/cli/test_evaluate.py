import json
import re
import shutil

import pytest

from edge.inference.bundle import STARTER_PATH, Bundle
from tests.support.commands import assert_success, run_cli
from tests.support.photos import CLASS_NAMES


def test_edge_eval_reproduces_manifest_accuracy_on_real_photos(real_data):
    result = run_cli("edge-eval", STARTER_PATH, "--data", real_data / "tea-field", "--json")
    metrics = json.loads(assert_success(result))
    for name, variant in Bundle().manifest.variants.items():
        # Another CPU rounds differently, and one of the classes has only 14 leaves.
        assert metrics[name]["map50"] == pytest.approx(variant.accuracy.map50, abs=0.02)


def test_edge_eval_matches_reordered_classes_by_name_and_warns(synthetic_dataset, tmp_path):
    root = shutil.copytree(synthetic_dataset, tmp_path / "dataset")
    (root / "data.yaml").write_text(f"val: images/val\nnames: {CLASS_NAMES[::-1]}")
    for label_path in root.glob("labels/val/*"):
        label_path.write_text("3" + label_path.read_text()[1:])
    result = run_cli("edge-eval", STARTER_PATH, "--data", root, "--variant", "tflite-int8", "--json")
    assert json.loads(assert_success(result))["tflite-int8"]["ap50_by_class"]["mosquito_bug"] > 0.9
    assert "matched by name" in result.stderr


def test_edge_eval_report_shows_mislabelled_image_with_escaped_name(synthetic_dataset, tmp_path):
    root = shutil.copytree(synthetic_dataset, tmp_path / "dataset")
    (root / "images/val/8.jpg").rename(root / "images/val/<i>8.jpg")
    (root / "labels/val/<i>8.txt").write_text("1" + (root / "labels/val/8.txt").read_text()[1:])
    report_path = tmp_path / "report.html"

    assert_success(
        run_cli("edge-eval", STARTER_PATH, "--data", root, "--variant", "tflite-int8", "--report", report_path)
    )

    html = report_path.read_text()
    assert re.search(r"&lt;i&gt;8\.jpg.*leaf_rust predicted as mosquito_bug", html, re.DOTALL)
    for corruption_name in ("Occlusion", "Uneven light", "Small lesions"):
        assert corruption_name in html
    assert set(re.findall(r'src="([^;]*)', html)) == {"data:image/svg+xml", "data:image/jpeg"}
    assert re.findall(r"<h3>(\w+)</h3>", html)[: len(CLASS_NAMES)] == CLASS_NAMES
    assert "Labels: 1, in 1 of the photos. Detected: 0. Missed: 0. Misclassified: 1." in " ".join(html.split())
