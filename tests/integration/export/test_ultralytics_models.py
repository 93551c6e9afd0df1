"""Export of stock Ultralytics checkpoints."""

import numpy as np
import pytest
from ultralytics import YOLO

from edge import Detector
from edge.datasets.dataset import Dataset
from edge.inference.engine import Engine
from edge.inference.postprocessing import Decoder
from edge.inference.runtimes.registry import VARIANTS
from export.graph_transforms import apply_graph_transforms
from export.pipeline import export_bundle
from tests.support.networks import create_random_network, save_ultralytics_checkpoint
from tests.support.photos import CLASS_NAMES, get_scene, write_synthetic_dataset
from training.checkpoint import load_checkpoint
from training.export_model import ExportModel, TorchSession

IMGSZ = 128
MAX_SELF_TEST_ERRORS = {"int8": 0.6, "fp16": 0.2, "fp32": 0.001}


def write_random_checkpoint(architecture, directory):
    # Ultralytics' own loader removes apostrophes from a file name.
    return save_ultralytics_checkpoint(create_random_network(architecture, IMGSZ), directory / "Ann's best.pt", IMGSZ)


@pytest.mark.parametrize("architecture", ["yolov8n", "yolo11n", "yolo26n", "yolov8n-seg", "yolo11n-seg", "yolo26n-seg"])
def test_export_model_matches_ultralytics_predict(tmp_path, architecture):
    path = write_random_checkpoint(architecture, tmp_path)
    checkpoint = load_checkpoint(path)
    assert checkpoint.metadata.architecture == architecture
    assert checkpoint.metadata.class_names == CLASS_NAMES
    assert checkpoint.metadata.imgsz == IMGSZ

    model = apply_graph_transforms(ExportModel(checkpoint.model, (IMGSZ, IMGSZ)))
    frame = get_scene(1).render(1)[:384, :512]
    detections = Engine(lambda _: TorchSession(model), Decoder(model.spec, dict.fromkeys(CLASS_NAMES, 0.1)))(frame)
    reference_model = YOLO(path.rename(tmp_path / "best.pt"))
    (expected,) = reference_model.predict(frame, conf=0.1, imgsz=IMGSZ, rect=False, retina_masks=True)
    expected = expected[(expected.boxes.xywh[:, 2:] > 0).all(1)]
    assert len(expected) >= 3
    intersection_area = 0
    union_area = 0
    for index, row in enumerate(expected.boxes.data.numpy()):
        distances = np.abs(detections.xyxy - row[:4]).sum(1) + 100 * np.abs(detections.scores - row[4])
        match_index = distances.argmin()
        assert distances[match_index] < 0.5
        assert detections.labels[match_index] == CLASS_NAMES[int(row[5])]
        if expected.masks:
            mask = detections.frame_mask(match_index)
            expected_mask = expected.masks.data[index].numpy() > 0
            intersection_area += (mask & expected_mask).sum()
            union_area += (mask | expected_mask).sum()
    if "seg" in architecture:
        assert intersection_area / union_area > 0.95
    else:
        assert len(detections) == len(expected)


@pytest.mark.parametrize("architecture", ["yolo11n-seg", "yolo26n"])
def test_export_bundle_builds_every_variant_from_ultralytics_checkpoint(tmp_path, architecture):
    dataset = Dataset(write_synthetic_dataset(tmp_path / "dataset", polygons=True))
    checkpoint = load_checkpoint(write_random_checkpoint(architecture, tmp_path))
    bundle_path = tmp_path / "custom.teawatch"
    export_bundle(checkpoint, dataset, bundle_path, input_hw=(IMGSZ, IMGSZ), variants=VARIANTS, calibration_count=4)
    frame = get_scene(1).render(1)
    for variant_name in VARIANTS:
        detector = Detector(bundle_path, variant_name, conf=0.1)
        detections = detector(frame)
        assert len(detections) > 0
        assert (detections.box_masks is not None) == ("seg" in architecture)
        precision = variant_name.split("-")[1]
        assert detector.bundle.get_variant(variant_name).self_test_error < MAX_SELF_TEST_ERRORS[precision]
