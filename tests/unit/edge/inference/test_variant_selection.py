from edge.inference import variant_selection
from edge.inference.bundle import Bundle
from edge.utils.errors import VariantError


def test_selection_retries_failed_gpu_at_each_start(tmp_path, monkeypatch):
    timings = {"tflite-int8": 0.1, "tensorrt-fp16": 0.005}
    failing_variants = set()
    timed_variants = []

    def load_variant(_, variant):
        if variant in failing_variants:
            raise VariantError("CUDA failure 100: no CUDA-capable device is detected")

    def time_variant(*_, path, variant):
        timed_variants.append(variant)
        load_variant(path, variant)
        return timings[variant]

    def select_variant(gpu_works):
        timed_variants.clear()
        failing_variants.clear()
        if not gpu_works:
            failing_variants.add("tensorrt-fp16")
        return variant_selection.select_fastest_variant(Bundle(), tmp_path)[0]

    monkeypatch.setattr(Bundle, "list_variants", lambda _: list(timings))
    monkeypatch.setattr(Bundle, "get_variant", lambda bundle, _: bundle.manifest.variants["tflite-int8"])
    monkeypatch.setattr(variant_selection, "load_variant", load_variant)
    monkeypatch.setattr(variant_selection, "call_isolated", time_variant)
    for _ in ("with an empty cache", "with the GPU's timing cached"):
        assert select_variant(gpu_works=False) == "tflite-int8"
        assert timed_variants == ["tflite-int8", "tensorrt-fp16"]
        assert select_variant(gpu_works=True) == "tensorrt-fp16"
        assert timed_variants == ["tensorrt-fp16"]
        assert select_variant(gpu_works=True) == "tensorrt-fp16"
        assert timed_variants == []
