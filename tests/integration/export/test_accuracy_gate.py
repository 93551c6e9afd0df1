"""Float fallback and rejection, on a model that fails in INT8."""

import pytest

from edge.datasets.dataset import Dataset
from edge.inference.bundle import Bundle
from export import accuracy_gate
from export.converters.base import create_converter
from export.converters.openvino import OpenVinoConverter
from export.pipeline import export_bundle
from export.quantization import quantizer
from tests.support.commands import REPOSITORY
from training.checkpoint import load_checkpoint


@pytest.fixture
def export_outlier_model(synthetic_dataset, tmp_path):
    """Export a model with an unused outlier channel in layer 2, which makes INT8 round the other channels to zero."""
    checkpoint = load_checkpoint(REPOSITORY / "weights/yolo-ssm.safetensors")
    block = checkpoint.model.model[2]
    block.cv1.bn.bias.data[0] = 50_000
    block.cv2.conv.weight.data[:, 0] = 0

    def export_variants(*variants):
        bundle_path = tmp_path / "outlier.teawatch"
        dataset = Dataset(synthetic_dataset)
        export_bundle(checkpoint, dataset, bundle_path, input_hw=(192, 192), variants=variants, calibration_count=4)
        return Bundle(bundle_path).manifest

    return export_variants


def test_gate_keeps_sensitive_layer_in_float_without_reconverting(export_outlier_model, monkeypatch):
    converted_runtimes = []

    def record_conversion(runtime, model):
        converted_runtimes.append(runtime)
        return create_converter(runtime, model)

    monkeypatch.setattr(quantizer, "create_converter", record_conversion)
    manifest = export_outlier_model("onnx-int8", "openvino-int8", "tflite-int8")
    assert converted_runtimes == ["onnx", "openvino", "tflite"]
    assert manifest.rejected_variants == {}
    min_map50 = manifest.reference_accuracy.map50 - 0.01
    assert min_map50 > 0.5
    for variant in manifest.variants.values():
        assert variant.float_layers[0] == "layer_02"
        assert variant.accuracy.map50 >= min_map50


def test_gate_rejects_inaccurate_and_unconvertible_variants_with_reason(export_outlier_model, monkeypatch):
    def raise_conversion_error(*_):
        raise RuntimeError("unsupported operation\nand a long trace")

    monkeypatch.setattr(accuracy_gate, "_FLOAT_FALLBACK_LAYER_COUNTS", ())
    monkeypatch.setattr(OpenVinoConverter, "__init__", raise_conversion_error)
    manifest = export_outlier_model("openvino-fp32", "onnx-int8", "onnx-fp32")
    assert list(manifest.variants) == ["onnx-fp32"]
    assert manifest.rejected_variants["openvino-fp32"] == "conversion failed (RuntimeError: unsupported operation)"
    assert "points of mAP50" in manifest.rejected_variants["onnx-int8"]
