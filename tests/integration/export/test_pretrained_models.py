"""TDS-YOLO, DAONet and LightTeaNet, from their trained weights through every model format to an alert."""

import json
import shutil

import numpy as np

from edge import Detector
from edge.datasets.dataset import Dataset
from edge.images import list_photos
from edge.inference.bundle import Bundle
from tests.support.commands import REPOSITORY, assert_success, run_cli
from tests.support.photos import get_scene, write_photo, write_scenes
from tests.support.severity import compute_severity_errors

VARIANT_NAMES = ["onnx-int8", "openvino-int8", "tflite-int8", "ncnn-fp16"]


def export_weights(architecture, dataset_path, bundle_path):
    """Export every variant in `VARIANT_NAMES`, assert that none is rejected, and return the command's output."""
    options = ["--data", dataset_path, "--out", bundle_path, "--calibration-photos", 32]
    options += [f"--variant={name}" for name in VARIANT_NAMES]
    output = assert_success(run_cli("edge-export", REPOSITORY / f"weights/{architecture}.safetensors", *options))
    assert Bundle(bundle_path).manifest.rejected_variants == {}
    return output


def get_first_alert(device, bundle_path):
    """Run the daemon over the device's photos, and return the payload of its first alert."""
    with device.run_daemon(1, model=f'bundle = "{bundle_path}"\nvariant = "tflite-int8"'):
        device.wait_until_photos_processed()
    return json.loads(device.query_state("SELECT payload FROM outbox WHERE topic = 'alert'")[0][0])


def test_tds_yolo_int8_measures_severity_within_one_point_and_emits_alert(real_data, device, tmp_path):
    dataset_path = real_data / "coffee-lesions"
    bundle_path = tmp_path / "tds.teawatch"
    export_weights("tds-yolo", dataset_path, bundle_path)
    for variant_name in VARIANT_NAMES:
        errors = compute_severity_errors(Detector(bundle_path, variant_name), dataset_path, "val")
        assert np.abs(errors).mean() < 1, variant_name

    for path in list_photos(dataset_path / "images/val")[:12]:
        shutil.copy2(path, device.photo_directory)
    alert = get_first_alert(device, bundle_path)
    assert alert["disease"] == "lesion"
    assert alert["area_of"] == "leaf"
    assert alert["unit"] == "percent of the leaf"
    assert 0 < alert["area_percent"] < 50


def test_daonet_exports_from_unlabeled_photos_and_emits_alert(device, tmp_path):
    for index in range(14):
        write_photo(tmp_path / f"day {index % 2}/{index}.jpg", get_scene(index).render(1))
    bundle_path = tmp_path / "a.teawatch"
    assert "Agreement is with the float model's predictions" in export_weights("daonet", tmp_path, bundle_path)
    assert min(variant.accuracy.agreement for variant in Bundle(bundle_path).manifest.variants.values()) >= 0.95

    write_scenes(device.photo_directory, [1] * 3)
    assert get_first_alert(device, bundle_path)["disease"] == "mosquito_bug"


def test_lightteanet_pseudo_labels_class_directories_and_emits_alert(real_data, device, tmp_path):
    source = Dataset(real_data / "tea-field")
    dataset_path = tmp_path / "classes"
    for split, step in (("train", 20), ("val", 2)):
        for sample in source.get_samples(split)[::step]:
            class_name = source.class_names[sample.labels.class_ids[0]]
            if class_name in ("leaf_rust", "mosquito_bug"):
                class_directory = dataset_path / split / class_name
                class_directory.mkdir(parents=True, exist_ok=True)
                shutil.copy2(sample.image_path, class_directory)
    bundle_path = tmp_path / "light.teawatch"
    export_weights("lightteanet", dataset_path, bundle_path)

    assert_success(run_cli("edge-data", "label", dataset_path, "--model", bundle_path, "--out", tmp_path / "boxes"))
    pseudo_labeled = Dataset(tmp_path / "boxes")
    true_boxes_by_name = {sample.image_path.name: sample.labels.xyxy for sample in source.get_samples("val")}
    center_hits = []
    for sample in pseudo_labeled.get_samples("val"):
        center = sample.labels.xyxy[0].reshape(2, 2).mean(0)
        true_boxes = true_boxes_by_name[sample.image_path.name]
        center_hits.append(((true_boxes[:, :2] < center) & (center < true_boxes[:, 2:])).all(1).any())
    assert pseudo_labeled.is_model_labelled
    # Leaves cover a sixth of these photos, so that would be the hit rate of random boxes.
    assert np.mean(center_hits) > 0.75

    shutil.copytree(dataset_path / "val/leaf_rust", device.photo_directory, dirs_exist_ok=True)
    assert get_first_alert(device, bundle_path)["disease"] == "leaf_rust"
