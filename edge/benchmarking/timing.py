"""Times an engine end to end, from a decoded frame to final detections."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from edge.benchmarking.ultralytics import UltralyticsEngine, UltralyticsExport, is_ultralytics_export
from edge.device.monitoring.hardware import read_hardware_status
from edge.images import ImageArray, list_photos, read_photo
from edge.inference.bundle import Bundle
from edge.inference.detector import Detector
from edge.inference.engine import Engine
from edge.inference.runtimes.registry import require_runtime
from edge.utils.errors import ImageError
from edge.utils.system import get_peak_memory_mb
from edge.vision.synthetic import SyntheticScene

_MAX_FRAME_COUNT = 32
_MAX_TOTAL_FRAME_BYTES = 100_000_000
_SYNTHETIC_FRAME_COUNT = 4
_MIN_TIMED_FRAMES = 10
_SUSTAINED_INTERVAL_S = 15
_STAGE_NAMES = ("preprocess", "inference", "decode")


class Timing(BaseModel):
    """One variant's measurements. The field names are keys of `edge-bench --json`."""

    fps: float
    """The throughput, pipelined over all cores."""
    latency_p50_ms: float
    """Latencies and stages are measured one frame at a time."""
    latency_p99_ms: float
    latency_samples: int
    stage_ms: dict[str, float]
    """The median of each stage. `inference` includes the crop classifier."""
    peak_memory_mb: float
    """Of the whole process while streaming, less the preloaded frames."""


class SustainedSample(BaseModel):
    """One interval of a sustained run. The field names are keys of `edge-bench --sustained --json`."""

    seconds: float
    """The end of the interval, from the start of the run."""
    fps: float
    temperature_c: float | None
    throttled: bool | None
    under_voltage: bool | None


def load_frames(photos: Sequence[Path]) -> list[ImageArray]:
    """Decode an evenly spaced sample of `photos` that fits in a small board's memory."""
    frames: list[ImageArray] = []
    for photo in photos[:: max(1, len(photos) // _MAX_FRAME_COUNT)][:_MAX_FRAME_COUNT]:
        frames.append(read_photo(photo))
        if sum(frame.nbytes for frame in frames) > _MAX_TOTAL_FRAME_BYTES:
            break
    return frames


def load_benchmark_frames(image_directory: Path | None) -> list[ImageArray]:
    """Return frames from `image_directory`, or synthetic frames if it is None."""
    if image_directory is None:
        scene = SyntheticScene(seed=0)
        return [scene.render(damage) for damage in np.linspace(0, 1, _SYNTHETIC_FRAME_COUNT)]
    if not (photos := list_photos(image_directory) if image_directory.is_dir() else []):
        raise ImageError(f"{image_directory} holds no photos. Give --images a directory of photos.")
    return load_frames(photos)


def load_engine(path: Path, variant: str | None = None) -> Engine:
    """Load a bundle or an Ultralytics export. `variant` applies only to a bundle."""
    if is_ultralytics_export(path):
        return UltralyticsEngine(UltralyticsExport(path))
    if variant:
        require_runtime(Bundle(path).get_variant(variant).runtime)
    return Detector(path, variant)


def measure_fps(engine: Engine, frames: Sequence[ImageArray], seconds: float) -> float:
    """Stream `frames` repeatedly for about `seconds`, and return the frames per second."""
    list(engine.stream([frames[0]] * 2 * engine.prefetch_count))  # warm-up: every worker loads its session
    start_s = time.perf_counter()
    frame_count = sum(1 for _ in engine.stream(_repeat_frames(frames, seconds)))
    return frame_count / (time.perf_counter() - start_s)


def measure_variant(path: str, variant: str, images: str | None, seconds: float) -> dict[str, Any]:
    """Return one variant's `Timing` as a dictionary. Run it in its own process, so that the peak memory is its own."""
    frames = load_benchmark_frames(Path(images) if images else None)
    engine = load_engine(Path(path), variant)
    fps = measure_fps(engine, frames, seconds / 2)
    peak_memory_mb = get_peak_memory_mb() - sum(frame.nbytes for frame in frames) / 1e6
    engine(frames[0])  # warm-up: loads the multithreaded sessions
    stages_ms = 1000 * np.array([_time_stages(engine, frame) for frame in _repeat_frames(frames, seconds / 2)])
    p50_ms, p99_ms = np.percentile(stages_ms.sum(axis=1), [50, 99])
    return Timing(
        fps=fps,
        latency_p50_ms=p50_ms,
        latency_p99_ms=p99_ms,
        latency_samples=len(stages_ms),
        stage_ms=dict(zip(_STAGE_NAMES, np.median(stages_ms, axis=0), strict=True)),
        peak_memory_mb=peak_memory_mb,
    ).model_dump()


def measure_sustained_fps(engine: Engine, image_directory: Path | None, seconds: float) -> Iterator[SustainedSample]:
    """Run at full load for `seconds`, to show thermal throttling. Yield a sample about every 15 s, and at least two."""
    frames = load_benchmark_frames(image_directory)
    sample_count = max(2, round(seconds / _SUSTAINED_INTERVAL_S))
    for number in range(1, sample_count + 1):
        fps = measure_fps(engine, frames, seconds / sample_count)
        yield SustainedSample(seconds=number * seconds / sample_count, fps=fps, **asdict(read_hardware_status()))


def _repeat_frames(frames: Sequence[ImageArray], seconds: float) -> Iterator[ImageArray]:
    deadline_s = time.perf_counter() + seconds
    for count, frame in enumerate(cycle(frames)):
        if count >= _MIN_TIMED_FRAMES and time.perf_counter() > deadline_s:
            return
        yield frame


def _time_stages(engine: Engine, frame: ImageArray) -> tuple[float, float, float]:
    """Return the seconds that each of `_STAGE_NAMES` takes on one frame."""
    start_s = time.perf_counter()
    pixels, transform = engine.preprocess(frame)
    preprocessed_s = time.perf_counter()
    with engine.session_pool.acquire_multithreaded() as session:
        outputs = session.run(pixels)
    inferred_s = time.perf_counter()
    detections = engine.decoder(outputs, transform)
    decoded_s = time.perf_counter()
    engine.classify_proposals(frame, detections)
    classification_s = time.perf_counter() - decoded_s
    return preprocessed_s - start_s, inferred_s - preprocessed_s + classification_s, decoded_s - inferred_s
