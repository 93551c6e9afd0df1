import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edge import Detector
from edge.utils.errors import ImageError, VariantError
from tests.support.bundles import SINGLE_STAGE_BUNDLE
from tests.support.photos import get_scene

FRAMES = [get_scene(index % 5).render(index % 2) for index in range(10)]


@pytest.fixture(scope="module", params=["onnx-int8", "openvino-int8", "tflite-int8"])
def detector(request):
    return Detector(variant=request.param)


@pytest.fixture(scope="module")
def tflite_detector():
    return Detector(variant="tflite-int8")


def summarize_results(results):
    return [(detections.labels, detections.xyxy.round().tolist()) for detections in results]


def run_python(program):
    """Run `program` without this process's thread settings, and return its output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "OPENBLAS_"))}
    return subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True).stdout


def test_detector_finds_only_the_diseased_leaf(detector):
    detections = detector(get_scene(0).render(1))
    assert detections.labels == ["mosquito_bug"]
    assert detections.xyxy[0] == pytest.approx(get_scene(0).leaf_xyxy, abs=25)
    assert not set(detector(get_scene(0).render(0)).labels) & set(detector.bundle.manifest.diseases)


def test_stream_and_threads_match_single_calls(detector):
    frames = [np.ascontiguousarray(frame[::2, ::2]) for frame in FRAMES]

    def yield_reused_buffer():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    expected = summarize_results(map(detector, frames))
    assert summarize_results(detector.stream(yield_reused_buffer())) == expected
    with ThreadPoolExecutor(3) as executor:
        assert summarize_results(executor.map(detector, frames)) == expected
    assert list(detector.stream([])) == []


@pytest.mark.parametrize(
    "frame", [None, np.zeros((8, 8, 3)), np.zeros((8, 8), np.uint8), np.zeros((0, 8, 3), np.uint8)]
)
def test_detector_rejects_invalid_frame(detector, frame):
    with pytest.raises(ImageError, match="A frame must be"):
        detector(frame)
    with pytest.raises(ImageError, match="A frame must be"):
        list(detector.stream([frame]))


def test_conf_overrides_thresholds():
    assert len(Detector(variant="tflite-int8", conf=1)(FRAMES[1])) == 0
    assert len(Detector(SINGLE_STAGE_BUNDLE, conf=0)(FRAMES[1])) > 50


def test_submit_scales_boxes_to_full_size(tflite_detector):
    frame = get_scene(0).render(1)
    reduced = tflite_detector(frame)
    full_size = tflite_detector.submit(frame, full_wh=(4 * frame.shape[1], 4 * frame.shape[0])).result()
    assert reduced.labels == ["mosquito_bug"]
    assert full_size.labels == ["mosquito_bug"]
    assert full_size.xyxy == pytest.approx(4 * reduced.xyxy, abs=1)


def test_tiling_finds_diseased_leaf_once_in_large_frame(tflite_detector):
    frame = np.tile(get_scene(1).render(0), (4, 6, 1))
    frame[1280:1920, 1920:2560] = get_scene(0).render(1)
    for detections in (tflite_detector(frame, tile=True), *tflite_detector.stream([frame], tile=True)):
        (box,) = detections.xyxy[np.equal(detections.labels, "mosquito_bug")]
        assert box == pytest.approx(get_scene(0).leaf_xyxy + [1920, 1280] * 2, abs=40)


def test_tiling_finds_small_leaf_that_untiled_call_misses(tflite_detector):
    frame = np.tile(get_scene(1).render(0)[::3, ::3], (12, 18, 1))
    frame[1280:1494, 1920:2134] = get_scene(0).render(1)[::3, ::3]
    assert "mosquito_bug" not in tflite_detector(frame).labels
    assert "mosquito_bug" in tflite_detector(frame, tile=True).labels


@pytest.mark.parametrize("variant", ["tensorrt-fp16", "cuda-fp32"])
def test_gpu_variant_never_falls_back_to_cpu(monkeypatch, variant):
    with pytest.raises(VariantError, match="this build has no"):
        Detector(variant=variant)
    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: providers)
    with pytest.raises(VariantError, match="listed but did not start"):
        Detector(variant=variant)


def test_blas_threads_sleep_between_matrix_products():
    program = """
import edge, numpy, time
numpy.ones((400, 400)) @ numpy.ones((400, 400))
before = time.process_time()
time.sleep(0.2)
print(time.process_time() - before)
"""
    assert float(run_python(program)) < 0.03


def test_untiled_detection_imports_no_other_runtime_and_no_graph_schema():
    program = """
import sys, edge, numpy
edge.Detector(variant="tflite-int8")(numpy.zeros((64, 64, 3), numpy.uint8))
print(*sys.modules)
"""
    unexpected = {"onnxruntime", "openvino", "ncnn", "google.protobuf", "ai_edge_litert.schema_py_generated"}
    assert unexpected & set(run_python(program).split()) == set()
