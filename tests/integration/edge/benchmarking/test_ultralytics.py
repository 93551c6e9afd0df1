"""Unmodified Ultralytics exports in `edge-bench`."""

import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import yaml
from ultralytics import YOLO

from edge.benchmarking.ultralytics import UltralyticsEngine, UltralyticsExport
from edge.utils.errors import TeawatchError
from edge.vision.synthetic import SyntheticScene
from tests.support.bundles import SINGLE_STAGE_BUNDLE
from tests.support.commands import assert_success, run_cli
from tests.support.networks import create_random_network, save_ultralytics_checkpoint
from tests.support.photos import CLASS_NAMES, get_scene

INPUT_HW = (96, 128)
CONF = 0.1
EXPORTS = {
    "onnx": ("yolov8n", {"format": "onnx"}),
    "onnx with NMS": ("yolov8n-seg", {"format": "onnx", "nms": True, "conf": CONF}),
    "openvino with dynamic shape": ("yolov8n", {"format": "openvino", "dynamic": True}),
    "tflite": ("yolov8n-seg", {"format": "litert"}),
    "ncnn": ("yolov8n", {"format": "ncnn"}),
}


@pytest.fixture(scope="module")
def get_export(tmp_path_factory):
    """A function that returns the path of one of `EXPORTS`, and exports it on first use."""

    @cache
    def export_model(name):
        architecture, options = EXPORTS[name]
        directory = tmp_path_factory.mktemp("ultralytics")
        checkpoint = save_ultralytics_checkpoint(create_random_network(architecture, 128), directory / "best.pt", 128)
        return directory / YOLO(checkpoint).export(imgsz=INPUT_HW, **options)

    return export_model


@pytest.mark.parametrize("name", EXPORTS)
def test_engine_matches_ultralytics_predict(get_export, name):
    frame = get_scene(1).render(1)[:320, :512]
    detections = UltralyticsEngine(UltralyticsExport(get_export(name)), CONF)(frame)
    (expected,) = YOLO(get_export(name)).predict(frame, conf=CONF, imgsz=INPUT_HW, rect=False, retina_masks=True)
    expected = expected[(expected.boxes.xywh[:, 2:] > 0).all(1)]
    assert len(expected) >= 3
    assert len(detections) == len(expected)
    intersection = 0
    union = 0
    for index, (*box, score, class_id) in enumerate(expected.boxes.data.numpy()):
        distances = np.abs(detections.xyxy - box).sum(1) + 100 * np.abs(detections.scores - score)
        assert distances.min() < 1
        assert detections.labels[distances.argmin()] == CLASS_NAMES[int(class_id)]
        if expected.masks:
            mask = detections.frame_mask(distances.argmin())
            expected_mask = expected.masks.data[index].numpy() > 0
            intersection += (mask & expected_mask).sum()
            union += (mask | expected_mask).sum()
    assert intersection >= 0.95 * union


def test_engine_drops_boxes_with_empty_masks(get_export):
    """About one of these frames in twenty has such a box."""
    engine = UltralyticsEngine(UltralyticsExport(get_export("tflite")), CONF)
    scene = SyntheticScene(seed=5002)
    masks = [mask for _ in range(100) for mask in engine(scene.render(1)[:320, :512]).box_masks]
    assert masks
    assert all(mask.any() for mask in masks)


def test_benchmark_times_exports_beside_a_bundle(get_export, tmp_path):
    models = SINGLE_STAGE_BUNDLE, get_export("onnx"), get_export("ncnn")
    output = assert_success(run_cli("edge-bench", *models, "--seconds", 0, "--json", "--chart", tmp_path / "a.svg"))
    bundle, *exports = json.loads(output)["bundles"]
    assert bundle["variants"][0]["accuracy"]
    assert [export["model"] for export in exports] == ["best.onnx", "best_ncnn_model"]
    for export in exports:
        assert export["input_hw"] == [96, 128]
        assert export["variants"][0]["timing"]["fps"] > 0


def test_exports_run_without_pytorch(get_export):
    program = """import sys
from edge.benchmarking.timing import measure_variant
for path in sys.argv[1:]:
    measure_variant(path, "", None, 0)
assert not {"torch", "ultralytics"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program, *map(get_export, EXPORTS)], check=True)


@pytest.mark.parametrize(("fields", "expected"), [({"task": "pose"}, "detect or segment"), ({"batch": 4}, "batch=1")])
def test_export_rejects_unsupported_model(get_export, tmp_path, fields, expected):
    metadata_path = shutil.copytree(get_export("ncnn"), tmp_path / "copy") / "metadata.yaml"
    metadata_path.write_text(yaml.safe_dump(yaml.safe_load(metadata_path.read_text()) | fields))
    with pytest.raises(TeawatchError, match=expected):
        UltralyticsExport(metadata_path.parent)
