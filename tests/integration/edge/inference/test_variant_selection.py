import os
import signal

import pytest

from edge import Detector
from edge.inference import variant_selection
from edge.inference.bundle import Bundle, compute_checksum
from edge.inference.runtimes.registry import create_session
from edge.utils.errors import BundleError, VariantError
from edge.utils.processes import call_isolated
from tests.support.bundles import write_modified_bundle
from tests.support.photos import get_scene


def kill_own_process():
    os.kill(os.getpid(), signal.SIGKILL)


def test_selection_is_cached_until_hardware_changes(tmp_path, monkeypatch):
    timings = {"onnx-fp32": 9, "onnx-int8": 3, "openvino-int8": 1, "tflite-int8": 2}
    monkeypatch.setattr(variant_selection, "call_isolated", lambda *_, path, variant: timings[variant])
    assert Detector(memory_dir=tmp_path).variant == "openvino-int8"
    timings["onnx-int8"] = 0.1
    assert Detector(memory_dir=tmp_path).variant == "openvino-int8"
    monkeypatch.setattr(variant_selection, "describe_hardware", lambda: "another board")
    assert Detector(memory_dir=tmp_path).variant == "onnx-int8"


def test_selection_skips_variants_that_fail_loading_or_self_test(tmp_path):
    model = bytearray(Bundle().read_variant_files("tflite-int8")["model.tflite"])
    middle = len(model) // 2
    model[middle : middle + 400_000] = bytes(400_000)
    members = {"tflite-int8/model.tflite": bytes(model), "openvino-int8/model.xml": b"<net"}

    def update_checksums(manifest):
        del manifest["variants"]["onnx-fp32"]
        for member, data in members.items():
            variant, name = member.split("/")
            manifest["variants"][variant]["files"][name] = compute_checksum(data)

    path = write_modified_bundle(tmp_path / "a.teawatch", update_checksums, members)
    assert Detector(path, memory_dir=tmp_path).variant == "onnx-int8"
    with pytest.raises(VariantError, match="fails its self-test"):
        Detector(path, "tflite-int8")


def test_variant_is_rejected_when_its_crop_network_fails_self_test(tmp_path):
    model = bytearray(Bundle().read_crop_network_files("tflite-int8")["model.tflite"])
    model[500_000:900_000] = bytes(400_000)

    def update_checksum(manifest):
        del manifest["variants"]["onnx-int8"], manifest["variants"]["openvino-int8"]
        manifest["variants"]["tflite-int8"]["files"]["classifier/model.tflite"] = compute_checksum(model)

    members = {"tflite-int8/classifier/model.tflite": bytes(model)}
    path = write_modified_bundle(tmp_path / "a.teawatch", update_checksum, members)
    with pytest.raises(BundleError, match=r"crop classifier .* fails its self-test"):
        Detector(path, "tflite-int8")
    assert Detector(path, memory_dir=tmp_path).variant == "onnx-fp32"


@pytest.mark.parametrize("variant", Bundle().manifest.variants)
def test_both_stages_run_in_the_runtime_of_the_variant(variant):
    detector = Detector(variant=variant)
    detector_session = detector.session_pool.get_thread_local()
    assert type(detector.crop_classifier.session_pool.get_thread_local()) is type(detector_session)
    assert detector(get_scene(0).render(1)).labels == ["mosquito_bug"]


@pytest.mark.parametrize(("variant", "runtime"), [("cuda-fp32", "cuda"), ("tensorrt-fp16", "tensorrt")])
def test_gpu_variant_requests_its_runtime_for_both_stages(variant, runtime, monkeypatch):
    requested_runtimes = []

    def create_cpu_session(name, files, thread_count):
        requested_runtimes.append(name)
        return create_session("onnx", files, thread_count)

    monkeypatch.setattr(variant_selection, "create_session", create_cpu_session)
    Detector(variant=variant)
    assert requested_runtimes == [runtime, runtime]


def test_isolated_call_reports_crash_as_variant_error():
    with pytest.raises(VariantError, match="its runtime crashed"):
        call_isolated(kill_own_process, 60)
