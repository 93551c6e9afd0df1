"""The export pipeline, from a checkpoint to a bundle."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from importlib import metadata
from pathlib import Path
from statistics import median

from calibration.evaluation.evaluator import AgreementEvaluator, Evaluator, warn_if_class_order_differs
from calibration.evaluation.standard_error import StandardErrorEstimator
from calibration.image_selection import select_calibration_images
from calibration.thresholds import build_class_infos, select_diseases
from edge.datasets.dataset import Dataset
from edge.datasets.labels import Sample
from edge.images import ImageArray, read_photo_size, read_reduced_photo
from edge.inference.bundle import write_bundle
from edge.inference.manifest import Accuracy, Manifest, ModelSpec
from edge.inference.preprocessing import letterbox
from edge.inference.self_test import SelfTest
from edge.utils.errors import DataError, ImageError, TeawatchError, VariantError, summarize_error
from edge.vision.synthetic import SyntheticScene
from export.accuracy_gate import AccuracyGate, VariantCandidate
from export.converters.base import create_converter, load_converter_class
from export.graph_transforms import apply_graph_transforms
from export.quantization.quantizer import Quantizer
from export.quantization.sensitivity import rank_layers
from training.checkpoint import Checkpoint
from training.config import validate_imgsz
from training.export_model import ExportModel, TorchSession
from training.models.registry import PAPER_FPS

# Every export uses these. Each converter lists its own tools.
_COMMON_TOOL_DISTRIBUTIONS = ("teawatch", "torch", "ultralytics", "ultralytics-opencv-headless")
# Below these, the reference model has almost no accuracy to lose, so the gate cannot detect a bad variant.
_MIN_REFERENCE_METRIC = 0.02
_MIN_CONFIDENT_DETECTION_COUNT = 10
_MAX_UNLABELED_SAMPLES = 300

logger = logging.getLogger(__name__)


def export_bundle(
    checkpoint: Checkpoint,
    dataset: Dataset,
    output_path: Path,
    *,
    input_hw: tuple[int, int],
    variants: Sequence[str],
    calibration_count: int,
    non_disease_names: Collection[str] | None = None,
) -> None:
    """Build `variants` of `checkpoint`, and write those that pass the accuracy gate to a bundle at `output_path`.

    INT8 variants are calibrated on up to `calibration_count` training images of `dataset`. If `non_disease_names` is
    None, it is inferred from the class names. Raise `VariantError` if no variant passes.
    """
    class_names = _resolve_class_names(checkpoint, dataset)
    validate_imgsz(checkpoint.model, input_hw)
    diseases = select_diseases(class_names, non_disease_names)
    model = ExportModel(checkpoint.model, input_hw)
    train_samples = dataset.get_samples("train")
    val_samples = dataset.get_samples("val")
    evaluator = _create_evaluator(model.spec, class_names, dataset, train_samples, val_samples)

    evaluation_samples = val_samples + dataset.get_available_test_samples()
    calibration_paths = select_calibration_images(train_samples, evaluation_samples, calibration_count)
    calibration_frames = [letterbox(read_reduced_photo(path, max(input_hw)), input_hw)[0] for path in calibration_paths]
    # Unlabeled images come from a camera, so their size says nothing about the scale that the model was trained at.
    photo_side = model.spec.photo_side
    if dataset.class_names:
        photo_side = round(median(max(read_photo_size(path)) for path in calibration_paths))

    logger.info("Scoring the PyTorch model")
    reference_session = TorchSession(model)
    reference = evaluator.evaluate(lambda _thread_count: reference_session)
    _warn_if_gate_is_uninformative(evaluator, reference.accuracy)
    # The self-test image is synthetic, so that the bundle contains no user's photo.
    self_test = SelfTest.record(letterbox(SyntheticScene(seed=0).render(1), input_hw)[0], reference_session)
    estimate_standard_error = None
    if isinstance(evaluator, Evaluator):
        estimate_standard_error = StandardErrorEstimator(evaluator, lambda _thread_count: reference_session).estimate
    gate = AccuracyGate(
        evaluate=evaluator.evaluate,
        reference_accuracy=reference.accuracy,
        self_test=self_test,
        rank_layers=partial(rank_layers, model, calibration_frames),
        estimate_standard_error=estimate_standard_error,
    )
    accepted, rejected = _build_variants(apply_graph_transforms(model), calibration_frames, gate, variants)
    if not accepted:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in rejected.items())
        raise VariantError(f"No variant could be built. {reasons}")

    label_counts = Counter(
        dataset.class_names[class_id] for sample in val_samples for class_id in sample.labels.class_ids
    )
    manifest = Manifest(
        name=output_path.stem,
        arch=checkpoint.metadata.architecture,
        paper_fps=PAPER_FPS.get(checkpoint.metadata.architecture),
        spec=model.spec.model_copy(update={"photo_side": photo_side}),
        classes=build_class_infos(class_names, diseases, reference.curves, label_counts),
        reference_accuracy=reference.accuracy,
        variants={name: candidate.variant for name, candidate in accepted.items()},
        rejected_variants=rejected,
        tool_versions=get_tool_versions(variants),
    )
    write_bundle(output_path, manifest, {name: candidate.files for name, candidate in accepted.items()}, self_test)


def _resolve_class_names(checkpoint: Checkpoint, dataset: Dataset) -> list[str]:
    """Return the checkpoint's class names, or the dataset's if those are Ultralytics' placeholders: 0, 1, 2, …"""
    class_names = checkpoint.metadata.class_names
    placeholder_names = [str(index) for index in range(len(dataset.class_names))]
    if dataset.class_names and class_names == placeholder_names and set(class_names) != set(dataset.class_names):
        return dataset.class_names
    return class_names


def _create_evaluator(
    spec: ModelSpec, class_names: list[str], dataset: Dataset, train_samples: list[Sample], val_samples: list[Sample]
) -> Evaluator | AgreementEvaluator:
    """Return an evaluator of accuracy on `val_samples` or, without labels, of agreement with the float model."""
    if dataset.class_names:
        warn_if_class_order_differs(class_names, dataset)
        return Evaluator(spec, class_names, dataset.class_names, val_samples)
    logger.warning("The photos have no labels, so each variant is compared with the float model's predictions.")
    # Agreement does not need held-out images, only enough of them.
    return AgreementEvaluator(spec, class_names, [*val_samples, *train_samples][:_MAX_UNLABELED_SAMPLES])


def _warn_if_gate_is_uninformative(evaluator: Evaluator | AgreementEvaluator, reference_accuracy: Accuracy) -> None:
    if (
        isinstance(evaluator, AgreementEvaluator)
        and evaluator.confident_detection_count < _MIN_CONFIDENT_DETECTION_COUNT
    ):
        logger.warning(
            "The model detects almost nothing in these photos, so the accuracy gate relies on the self-test. "
            "Add photos of diseased leaves."
        )
    if reference_accuracy.gated_metrics[0] < _MIN_REFERENCE_METRIC:
        logger.warning(
            "The model detects almost nothing on val, so the accuracy gate cannot reject a bad variant. "
            "Train it for more epochs."
        )


def _build_variants(
    model: ExportModel, calibration_frames: Sequence[ImageArray], gate: AccuracyGate, variant_names: Sequence[str]
) -> tuple[dict[str, VariantCandidate], dict[str, str]]:
    """Return the accepted candidates and the reason for each rejection, both by variant name."""
    accepted = {}
    rejected = {}
    for name in variant_names:
        logger.info("Building and scoring %s", name)
        runtime, precision = name.split("-")
        try:
            if precision == "int8":
                accepted[name] = gate.build_int8_variant(runtime, Quantizer(runtime, model, calibration_frames))
            else:
                accepted[name] = gate.build_float_variant(runtime, create_converter(runtime, model), precision)
        except (DataError, ImageError):
            raise
        except TeawatchError as error:
            rejected[name] = str(error)
        except Exception as error:  # one converter's failure must not prevent the other variants
            rejected[name] = f"conversion failed ({type(error).__name__}: {summarize_error(error)})"
    return accepted, rejected


def get_tool_versions(variant_names: Sequence[str]) -> dict[str, str]:
    """Return the installed version of each distribution that building `variant_names` uses."""
    names = set(_COMMON_TOOL_DISTRIBUTIONS)
    for runtime in {variant_name.split("-")[0] for variant_name in variant_names}:
        with suppress(Exception):  # if a converter cannot be imported, its variants were rejected with that reason
            names.update(load_converter_class(runtime).tool_distributions)
    return {
        distribution.name: distribution.version
        for name in sorted(names)
        for distribution in metadata.distributions(name=name)
    }
