import json

import pytest
from PIL import Image

from tests.support.bundles import write_modified_bundle
from tests.support.commands import assert_success, get_error_line, run_cli
from tests.support.photos import write_scenes


def test_benchmark_json_and_chart_cover_every_variant(tmp_path):
    write_scenes(tmp_path / "photos", [0, 1])
    chart_path = tmp_path / "fps.png"
    arguments = ("--images", tmp_path / "photos", "--seconds", 0, "--json", "--chart", chart_path)
    report = json.loads(assert_success(run_cli("edge-bench", *arguments)))
    assert report["frames"] == "2 photos of 640×640"
    assert {"onnxruntime", "openvino", "ai-edge-litert"} <= set(report["software"])
    results = report["bundles"][0]["variants"]
    assert [result["variant"] for result in results] == ["onnx-fp32", "onnx-int8", "openvino-int8", "tflite-int8"]
    for timing in (result["timing"] for result in results):
        assert timing["fps"] > 0
        assert timing["peak_memory_mb"] > 0
        assert timing["latency_p99_ms"] >= timing["latency_p50_ms"] >= timing["stage_ms"]["inference"] > 0
    assert Image.open(chart_path).format == "PNG"


def test_benchmark_table_explains_variants_that_did_not_run(tmp_path):
    def modify_manifest(manifest):
        manifest["variants"]["onnx-int8"]["runtime"] = "abacus"
        manifest.update(paper_fps=164.3, left_out={"tflite-fp32": "it was too slow"})

    path = write_modified_bundle(tmp_path / "a.teawatch", modify_manifest, {"openvino-int8/model.bin": b"corrupt"})
    table = assert_success(run_cli("edge-bench", path, "--seconds", 0))
    assert "onnx-int8 could not run: This teawatch has no runtime 'abacus'" in table
    assert "openvino-int8 fails its checksum" in table
    assert "tflite-fp32 was left out at export: it was too slow" in table
    assert "164.3 FPS" in table
    assert "tflite-int8 could not run" not in table


def test_benchmark_rejects_directory_without_photos(tmp_path):
    assert "holds no photos" in get_error_line(run_cli("edge-bench", "--images", tmp_path))


@pytest.mark.parametrize(
    ("name", "expected"), [("a.onnx", "damaged"), ("a.tflite", "damaged"), ("a.pt", "Ultralytics export")]
)
def test_benchmark_rejects_file_that_is_not_an_export(tmp_path, name, expected):
    (tmp_path / name).write_text("not a model")
    assert expected in get_error_line(run_cli("edge-bench", tmp_path / name))


def test_sustained_benchmark_reports_each_interval_with_hardware_status():
    output = assert_success(run_cli("edge-bench", "--sustained", 0.01, "--json"))
    samples = [json.loads(line) for line in output.splitlines()]
    assert [sample["seconds"] for sample in samples] == [0.3, 0.6]
    for sample in samples:
        assert sample["fps"] > 0
        assert "throttled" in sample
