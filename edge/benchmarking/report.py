"""Benchmarks every variant of several models. The field names of the results are the keys of `edge-bench --json`."""

import platform
from pathlib import Path

from pydantic import BaseModel

from edge.benchmarking.timing import Timing, load_benchmark_frames, measure_variant
from edge.benchmarking.ultralytics import UltralyticsExport, is_ultralytics_export
from edge.inference.bundle import Bundle
from edge.inference.manifest import Accuracy
from edge.inference.runtimes.registry import get_runtime_versions
from edge.inference.variant_selection import get_load_timeout_s
from edge.utils.errors import TeawatchError
from edge.utils.processes import call_isolated
from edge.utils.system import describe_hardware


class VariantResult(BaseModel):
    """One variant's result. After the run, it has either a `timing` or an `error`."""

    variant: str
    size_mb: float
    accuracy: Accuracy | None = None
    """As measured at export. An Ultralytics export does not record it."""
    timing: Timing | None = None
    error: str | None = None

    @property
    def fps(self) -> float:
        """The throughput, or 0 if the variant could not run."""
        return self.timing.fps if self.timing else 0


class ModelResult(BaseModel):
    """The results of one bundle, or of one Ultralytics export, which has a single variant."""

    model: str
    arch: str
    input_hw: tuple[int, int]
    paper_fps: float | None = None
    variants: list[VariantResult]
    left_out: dict[str, str] = {}
    """Variant → the reason why export rejected it."""


class BenchmarkReport(BaseModel):
    """The results of one run, with the hardware, software and frames that it used."""

    format_version: int = 1
    hardware: str
    software: dict[str, str]
    frames: str
    bundles: list[ModelResult]
    """All models, Ultralytics exports included."""


def run_benchmarks(model_paths: list[Path], image_directory: Path | None, seconds: float) -> BenchmarkReport:
    """Time each variant for about `seconds`, in its own process."""
    # Every file is opened first, so that a mistyped path fails before any timing.
    models = [
        _describe_export(UltralyticsExport(path)) if is_ultralytics_export(path) else _describe_bundle(Bundle(path))
        for path in model_paths
    ]
    frames = load_benchmark_frames(image_directory)
    for path, model in zip(model_paths, models, strict=True):
        for result in model.variants:
            _record_timing(result, path, image_directory, seconds)
    frame_sizes = ", ".join(sorted({f"{frame.shape[1]}×{frame.shape[0]}" for frame in frames}))
    return BenchmarkReport(
        hardware=describe_hardware(),
        software={"python": platform.python_version(), **get_runtime_versions()},
        frames=f"{len(frames)} {'photos' if image_directory else 'drawn frames'} of {frame_sizes}",
        bundles=models,
    )


def _describe_bundle(bundle: Bundle) -> ModelResult:
    variants = {name: bundle.get_variant(name) for name in bundle.list_variants()}
    return ModelResult(
        model=bundle.model_id,
        arch=bundle.manifest.arch,
        input_hw=bundle.manifest.spec.input_hw,
        paper_fps=bundle.manifest.paper_fps,
        variants=[
            VariantResult(variant=name, size_mb=variant.size_bytes / 1e6, accuracy=variant.accuracy)
            for name, variant in variants.items()
        ],
        left_out=bundle.manifest.rejected_variants,
    )


def _describe_export(export: UltralyticsExport) -> ModelResult:
    size_mb = sum(map(len, export.read_files().values())) / 1e6
    return ModelResult(
        model=export.path.name,
        arch=f"stock Ultralytics {export.metadata.task}",
        input_hw=export.metadata.imgsz,
        variants=[VariantResult(variant=export.variant, size_mb=size_mb)],
    )


def _record_timing(result: VariantResult, model_path: Path, image_directory: Path | None, seconds: float) -> None:
    timeout_s = seconds + 2 * get_load_timeout_s(result.variant)
    images = str(image_directory) if image_directory else None
    try:
        fields = call_isolated(
            measure_variant, timeout_s, path=str(model_path), variant=result.variant, images=images, seconds=seconds
        )
        result.timing = Timing(**fields)
    except TeawatchError as error:
        result.error = str(error)
