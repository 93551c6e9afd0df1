"""The results of one run of the comparison."""

from collections.abc import Iterable
from statistics import median

from pydantic import BaseModel

from benchmarks.speed.ultralytics_comparison.entries import Entry


class SplitScores(BaseModel):
    """One metric on both evaluation splits, from 0 to 1."""

    val: float
    test: float


class ExportAccuracy(BaseModel):
    """The accuracy of one export."""

    task_map50: SplitScores
    """Disease mAP50 for a detection model, and mask mAP50 for a segmentation model."""
    all_class_map50: SplitScores
    """The box mAP50 over all classes."""


class EntryResult(BaseModel):
    """The accuracy and speed of one entry."""

    entry: Entry
    accuracy: ExportAccuracy
    stream_fps: list[float] = []
    """One value for each round."""
    single_frame_fps: list[float] = []
    """One value for each round, from calls with one frame at a time. Only teawatch entries have it."""

    @property
    def median_fps(self) -> float:
        """The median of `stream_fps`."""
        return median(self.stream_fps)


class Comparison(BaseModel):
    """The results of all entries."""

    conditions: str
    """The hardware and software versions, as a paragraph."""
    baseline_results: list[EntryResult]
    teawatch_results: list[EntryResult]

    def select_baseline(self, has_masks: bool, include_batched: bool = True) -> EntryResult:
        """Return Ultralytics' fastest export for segmentation if `has_masks`, and otherwise for detection."""
        candidates = [
            result
            for result in self.baseline_results
            if result.entry.has_masks == has_masks and (include_batched or not result.entry.is_batched)
        ]
        return max(candidates, key=lambda result: result.median_fps)

    def compute_stream_speedups(self, result: EntryResult) -> list[float]:
        """Return, for each round, the ratio of `result`'s throughput to the fastest baseline's."""
        baseline = self.select_baseline(result.entry.has_masks)
        return _divide_by_round(result.stream_fps, baseline.stream_fps)

    def compute_latency_speedups(self, result: EntryResult) -> list[float]:
        """Return, for each round, the ratio of `result`'s single-frame FPS to the fastest unbatched baseline's."""
        baseline = self.select_baseline(result.entry.has_masks, include_batched=False)
        return _divide_by_round(result.single_frame_fps, baseline.stream_fps)


def select_fastest_exports(results: Iterable[EntryResult]) -> list[EntryResult]:
    """Return the fastest export of each model, in ascending order of FPS."""
    ordered = sorted(results, key=lambda result: result.median_fps)
    fastest_by_model = {result.entry.model: result for result in ordered}
    return [result for result in ordered if result is fastest_by_model[result.entry.model]]


def _divide_by_round(fps_by_round: list[float], baseline_fps_by_round: list[float]) -> list[float]:
    return [fps / baseline_fps for fps, baseline_fps in zip(fps_by_round, baseline_fps_by_round, strict=True)]
