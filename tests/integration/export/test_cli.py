"""`edge-export`, run on the trained YOLO-SSM."""

import json
import re
import subprocess
import zipfile
from typing import NamedTuple

import numpy as np
import onnx
import openvino
import pytest
from ai_edge_litert.interpreter import Interpreter

from edge import Detector
from edge.inference.bundle import Bundle
from edge.inference.runtimes.openvino import read_model
from edge.inference.runtimes.registry import VARIANTS
from edge.inference.self_test import SelfTest
from tests.support.commands import REPOSITORY, assert_success, build_command, get_error_line, run_cli
from tests.support.network_monitor import NetworkMonitor
from tests.support.photos import get_scene
from training.checkpoint import load_checkpoint
from training.export_model import ExportModel, TorchSession

WEIGHTS = REPOSITORY / "weights/yolo-ssm.safetensors"
MAX_SELF_TEST_ERRORS = {"int8": 0.3, "fp16": 0.05, "fp32": 0.001}


class ExportRun(NamedTuple):
    bundle: Bundle
    result: subprocess.CompletedProcess
    monitor: NetworkMonitor


@pytest.fixture(scope="module")
def export_run(synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    bundle_path = directory / "ssm.teawatch"
    monitor = NetworkMonitor(directory / "monitor")
    result = monitor.run(build_command("edge-export", WEIGHTS, "--data", synthetic_dataset, "--out", bundle_path))
    assert_success(result)
    return ExportRun(Bundle(bundle_path), result, monitor)


@pytest.fixture(scope="module")
def bundle(export_run):
    return export_run.bundle


@pytest.fixture(scope="module")
def onnx_int8_graph(bundle):
    return onnx.load_from_string(bundle.read_variant_files("onnx-int8")["model.onnx"]).graph


@pytest.fixture(scope="module")
def openvino_int8_model(bundle):
    return read_model(openvino.Core(), bundle.read_variant_files("openvino-int8"))


@pytest.fixture(scope="module")
def other_size_self_test():
    """PyTorch's outputs at an input size other than the exported one."""
    pixels = get_scene(20).render(1)[None, :576:3, :448:2].copy()
    return SelfTest.record(pixels, TorchSession(ExportModel(load_checkpoint(WEIGHTS).model, pixels.shape[1:3])))


def get_max_self_test_error(variant_name):
    return MAX_SELF_TEST_ERRORS[variant_name.split("-")[1]]


def test_export_opens_no_connection(export_run):
    assert export_run.monitor.addresses == set()


def test_export_prints_summary_row_for_each_variant(export_run):
    for name in VARIANTS:
        assert re.search(rf"^{name} +[\d.]+ +[\d.]+ +-?[\d.]+ +\d+", export_run.result.stdout, re.MULTILINE)


def test_export_suppresses_converter_output(export_run):
    lines = export_run.result.stderr.splitlines()
    assert [line for line in lines if not line.startswith(("Scoring", "Building", "  loses"))] == []


def test_export_writes_model_metadata_to_manifest(bundle):
    manifest = bundle.manifest
    assert manifest.arch == "yolo-ssm"
    assert manifest.paper_fps == 164.3
    assert manifest.diseases == ["mosquito_bug", "leaf_rust", "red_spider"]
    assert {"torch", "nncf"} <= set(manifest.tool_versions)


def test_export_writes_only_models_manifest_and_self_test(bundle):
    model_files = {f"{name}/{file_name}" for name in VARIANTS for file_name in bundle.get_variant(name).files}
    with zipfile.ZipFile(bundle.path) as archive:
        assert set(archive.namelist()) == model_files | {"manifest.json", "self-test.npz"}


@pytest.mark.parametrize("variant_name", VARIANTS)
def test_exported_variant_detects_diseased_leaf(bundle, variant_name):
    scene = get_scene(20)
    detections = Detector(bundle.path, variant_name, conf=0.4)(scene.render(1))
    assert detections.labels[0] == "mosquito_bug"
    assert detections.xyxy[0] == pytest.approx(scene.leaf_xyxy, abs=25)
    assert bundle.get_variant(variant_name).self_test_error < get_max_self_test_error(variant_name)


@pytest.mark.parametrize("variant_name", VARIANTS)
def test_exported_variant_matches_pytorch_at_other_input_size(bundle, other_size_self_test, variant_name):
    session_pool = Detector(bundle.path, variant_name).dynamic_session_pool
    assert session_pool.is_supported(other_size_self_test.pixels.shape[1:3])
    error = other_size_self_test.measure_error(session_pool.get_thread_local())
    assert error < get_max_self_test_error(variant_name)


def test_onnx_int8_has_uint8_input_and_quantized_convolutions(onnx_int8_graph):
    nodes = onnx_int8_graph.node
    dequantized_names = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    assert onnx_int8_graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    assert {set(node.input[:2]) <= dequantized_names for node in nodes if node.op_type == "Conv"} == {True}


def test_tflite_int8_has_uint8_input_and_quantized_convolutions(bundle):
    interpreter = Interpreter(model_content=bundle.read_variant_files("tflite-int8")["model.tflite"])
    input_details = interpreter.get_input_details()[0]
    assert input_details["dtype"] == np.uint8
    assert list(input_details["shape"]) == [1, 320, 320, 3]
    dtypes = {tensor["index"]: tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    convolutions = [operation for operation in interpreter._get_ops_details() if operation["op_name"] == "CONV_2D"]
    assert {dtypes[convolution["inputs"][0]] for convolution in convolutions} == {np.int8}


def test_openvino_int8_has_uint8_input_and_fused_silu(openvino_int8_model):
    assert openvino_int8_model.input().element_type == openvino.Type.u8
    # As a Sigmoid and a Multiply, SiLU would run in float between the convolutions. The remaining three are SimAM's.
    assert [operation.get_type_name() for operation in openvino_int8_model.get_ops()].count("Sigmoid") == 3


def test_int8_weights_cannot_overflow_16_bit_accumulator_without_vnni(onnx_int8_graph, openvino_int8_model):
    onnx_tensors = [onnx.numpy_helper.to_array(tensor) for tensor in onnx_int8_graph.initializer]
    openvino_tensors = [node.data for node in openvino_int8_model.get_ops() if node.get_type_name() == "Constant"]
    for tensors in (onnx_tensors, openvino_tensors):
        weights = [tensor for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4 and tensor.shape[1] > 1]
        assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15


def test_int8_variants_keep_accuracy_on_real_photos(real_data, tmp_path):
    dataset_path = real_data / "tea-field"
    bundle_path = tmp_path / "ssm.teawatch"
    int8_names = [name for name in VARIANTS if "int8" in name]
    variant_options = [f"--variant={name}" for name in int8_names]
    assert_success(run_cli("edge-export", WEIGHTS, "--data", dataset_path, "--out", bundle_path, *variant_options))
    reference = Bundle(bundle_path).manifest.reference_accuracy
    metrics = json.loads(assert_success(run_cli("edge-eval", bundle_path, "--data", dataset_path, "--json")))
    assert reference.ap50_by_class["mosquito_bug"] > 0.8
    for name in int8_names:
        assert metrics[name]["map50"] >= reference.map50 - 0.01, name


@pytest.mark.parametrize(
    ("checkpoint_path", "options", "expected_message"),
    [
        ("yolov8n.pt", [], "There is no checkpoint at yolov8n.pt"),
        (WEIGHTS, ["--imgsz", 300], "Use a multiple of 32"),
        (WEIGHTS, ["--variant", "ncnn"], "Unknown variant ncnn"),
        (WEIGHTS, ["--out", "data.yaml"], "ends in .teawatch"),
        (WEIGHTS, ["--data", "nowhere"], "Cannot read nowhere"),
    ],
)
def test_export_rejects_invalid_argument_with_one_line(
    synthetic_dataset, tmp_path, checkpoint_path, options, expected_message
):
    arguments = (checkpoint_path, "--data", synthetic_dataset, "--out", "a.teawatch", *options)
    assert expected_message in get_error_line(run_cli("edge-export", *arguments, cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []
