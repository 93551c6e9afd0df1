"""Measures each export's accuracy on `val` and `test`, with the same evaluator for teawatch and Ultralytics."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.metrics import compute_disease_map50
from benchmarks.speed.ultralytics_comparison.entries import INPUT_SIDE, Entry
from benchmarks.speed.ultralytics_comparison.exports import prepare_baseline_export, prepare_bundle, prepare_dataset
from benchmarks.speed.ultralytics_comparison.results import ExportAccuracy, SplitScores
from calibration.evaluation.evaluator import MIN_EVALUATION_SCORE, EvaluationResult, Evaluator
from edge.images import read_photo
from edge.inference.bundle import Bundle
from edge.inference.manifest import Accuracy, ModelSpec
from edge.inference.runtimes.registry import create_session
from edge.utils.processes import suppress_output


def evaluate_teawatch_entry(entry: Entry, data_directory: Path) -> ExportAccuracy | None:
    """Return the accuracy of the bundle's variant, or None if the accuracy gate rejected that variant."""
    bundle_path = prepare_bundle(entry, data_directory)
    bundle = Bundle(bundle_path)
    if entry.format not in bundle.manifest.variants:
        return None
    runtime = bundle.get_variant(entry.format).runtime
    session_factory = partial(create_session, runtime, bundle.read_variant_files(entry.format))
    cache_path = bundle_path.with_name(f"{entry.format}.map50.json")
    return _evaluate_cached(
        cache_path, entry, data_directory, bundle.manifest.spec, lambda evaluator: evaluator.evaluate(session_factory)
    )


def evaluate_baseline_entry(entry: Entry, data_directory: Path) -> ExportAccuracy:
    """Return the accuracy of Ultralytics' export."""
    export_path = prepare_baseline_export(entry, data_directory)

    @suppress_output()
    def evaluate_split(evaluator: Evaluator) -> EvaluationResult:
        from benchmarks.speed.ultralytics_comparison.baseline import BaselineModel

        frames = [read_photo(sample.image_path) for sample in evaluator.samples]
        model = BaselineModel(export_path, entry, MIN_EVALUATION_SCORE, full_size_masks=True)
        return evaluator.evaluate_detections(model.stream_detections(frames))

    spec = ModelSpec(
        task="segment" if entry.has_masks else "detect",
        input_hw=(INPUT_SIDE, INPUT_SIDE),
        strides=[8, 16, 32],
        box_bins=16,
    )
    return _evaluate_cached(export_path.with_name("map50.json"), entry, data_directory, spec, evaluate_split)


def _evaluate_cached(
    cache_path: Path,
    entry: Entry,
    data_directory: Path,
    spec: ModelSpec,
    evaluate_split: Callable[[Evaluator], EvaluationResult],
) -> ExportAccuracy:
    if not cache_path.exists():
        dataset = prepare_dataset(entry, data_directory)
        names = dataset.class_names
        val, test = (
            evaluate_split(Evaluator(spec, names, names, dataset.get_samples(split))).accuracy
            for split in ("val", "test")
        )
        accuracy = ExportAccuracy(
            task_map50=SplitScores(val=_compute_task_map50(val), test=_compute_task_map50(test)),
            all_class_map50=SplitScores(val=val.map50, test=test.map50),
        )
        cache_path.write_text(accuracy.model_dump_json())
    return ExportAccuracy.model_validate_json(cache_path.read_text())


def _compute_task_map50(accuracy: Accuracy) -> float:
    return compute_disease_map50(accuracy) if accuracy.mask_map50 is None else accuracy.mask_map50
