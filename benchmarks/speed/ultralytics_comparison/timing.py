"""Times all entries in interleaved rounds. Each has its own process, so that no library's threads affect another's."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.metrics import THREAD_IDLE_DELAY_S, measure_throughput
from benchmarks.speed.ultralytics_comparison.entries import CONFIDENCE_THRESHOLD, Entry
from benchmarks.speed.ultralytics_comparison.exports import prepare_baseline_export, prepare_bundle, prepare_dataset
from benchmarks.speed.ultralytics_comparison.results import Comparison
from edge import Detector
from edge.images import read_photo
from edge.utils.processes import suppress_output

_MAX_ROUND_COUNT = 5
_FRAME_COUNT = 16
_MEASUREMENT_DURATION_S = 0.6
# The model and frames of a worker process. It stays empty in the parent process.
_worker_state: dict[str, Any] = {}


class ModelProcess:
    """A worker process that calls the picklable `model_factory` and times the model on a sample of `photos`."""

    def __init__(self, model_factory: Callable[[], Any], photos: Sequence[Path]) -> None:
        self._executor = ProcessPoolExecutor(1, get_context("spawn"))
        selected_photos = photos[:: max(1, len(photos) // _FRAME_COUNT)][:_FRAME_COUNT]
        self._load_future: Future[None] = self._executor.submit(_load_worker, model_factory, selected_photos)

    def wait_until_loaded(self) -> None:
        """Block until the model is loaded and warmed up."""
        self._load_future.result()

    def measure_fps(self, streamed: bool) -> float:
        """Return the FPS of `stream`, or of single-frame calls if `streamed` is False."""
        time.sleep(THREAD_IDLE_DELAY_S)
        return self._executor.submit(_measure_worker_fps, streamed).result()

    def close(self) -> None:
        """Stop the worker process."""
        self._executor.shutdown()


def run_timing_rounds(comparison: Comparison, data_directory: Path, time_limit_s: float) -> None:
    """Append each round's FPS to the results in `comparison`. The first round runs regardless of `time_limit_s`."""
    deadline_s = time.monotonic() + time_limit_s
    baseline_runs = [(result, _start_baseline(result.entry, data_directory)) for result in comparison.baseline_results]
    teawatch_runs = [(result, _start_detector(result.entry, data_directory)) for result in comparison.teawatch_results]
    all_runs = baseline_runs + teawatch_runs
    for _, process in all_runs:
        process.wait_until_loaded()
    for _ in range(_MAX_ROUND_COUNT):
        start_s = time.monotonic()
        for result, process in all_runs:
            result.stream_fps.append(process.measure_fps(streamed=True))
        for result, process in teawatch_runs:
            result.single_frame_fps.append(process.measure_fps(streamed=False))
        round_duration_s = time.monotonic() - start_s
        if time.monotonic() + round_duration_s > deadline_s:
            break
    for _, process in all_runs:
        process.close()


def _start_baseline(entry: Entry, data_directory: Path) -> ModelProcess:
    model_factory = partial(_load_baseline_model, prepare_baseline_export(entry, data_directory), entry)
    return ModelProcess(model_factory, _list_val_photos(entry, data_directory))


def _start_detector(entry: Entry, data_directory: Path) -> ModelProcess:
    model_factory = partial(Detector, prepare_bundle(entry, data_directory), entry.format, CONFIDENCE_THRESHOLD)
    return ModelProcess(model_factory, _list_val_photos(entry, data_directory))


def _list_val_photos(entry: Entry, data_directory: Path) -> list[Path]:
    return [sample.image_path for sample in prepare_dataset(entry, data_directory).get_samples("val")]


def _load_baseline_model(export_path: Path, entry: Entry) -> object:
    # Imported here, so that only the baselines' processes load PyTorch.
    from benchmarks.speed.ultralytics_comparison.baseline import BaselineModel

    return BaselineModel(export_path, entry, CONFIDENCE_THRESHOLD)


@suppress_output()
def _load_worker(model_factory: Callable[[], Any], photos: Sequence[Path]) -> None:
    model = model_factory()
    frames = [read_photo(photo) for photo in photos]
    _worker_state.update(model=model, frames=frames)
    list(model.stream(frames[: _FRAME_COUNT // 2]))
    if callable(model):  # single-frame calls use a separate session
        model(frames[0])


def _measure_worker_fps(streamed: bool) -> float:
    model = _worker_state["model"]
    process_frames = model.stream if streamed else partial(map, model)
    return measure_throughput(process_frames, _worker_state["frames"], _MEASUREMENT_DURATION_S)
