"""Rebuilds the starter model from the public datasets and two pretrained networks.

python -m export.starter DATA --out edge/starter.teawatch
"""

import copy
import logging
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import torch
import typer
from safetensors.torch import load_file, save_file
from torch import Tensor

from calibration.evaluation.evaluator import MIN_EVALUATION_SCORE, Evaluator, detect_in_samples
from calibration.evaluation.standard_error import compute_paired_standard_error
from calibration.image_selection import select_calibration_images
from calibration.thresholds import attach_curve
from edge.images import read_photo
from edge.inference.bundle import (
    CLASSIFIER_DIRECTORY,
    CLASSIFIER_WEIGHTS_FILE,
    CROP_NETWORK_PREFIX,
    SELF_TEST_FILE,
    STARTER_PATH,
    compute_checksums,
    validate_bundle_path,
    write_bundle,
)
from edge.inference.classifier.crop_classifier import CropClassifier
from edge.inference.classifier.weights import DamageHead
from edge.inference.manifest import (
    UNIDENTIFIED,
    ClassInfo,
    CropClassifierConfig,
    CropClassifierInfo,
    Manifest,
    compute_scores_by_recall,
)
from edge.inference.preprocessing import letterbox
from edge.inference.runtimes.base import ModelFiles, SessionFactory
from edge.inference.runtimes.registry import create_session
from edge.inference.self_test import SelfTest
from edge.utils.console import configure_logging, create_cli_app, run_command
from edge.utils.files import write_atomically
from edge.vision.synthetic import SyntheticScene
from export.accuracy_gate import AccuracyGate, VariantCandidate
from export.converters.onnx import CompactOnnxConverter
from export.graph_transforms import apply_graph_transforms
from export.pipeline import get_tool_versions
from export.quantization.qat import drop_outlier_images, fine_tune_quantized
from export.quantization.quantizer import Quantizer
from export.quantization.sensitivity import rank_layers
from training.engine.trainer import select_device
from training.export_model import ExportableModel, ExportModel, TorchSession
from training.starter.crops import CROP_EXTRACTOR
from training.starter.datasets import CLASS_NAMES, HEALTHY, HEALTHY_ID, UNIDENTIFIED_ID, StarterDatasets
from training.starter.pipeline import StarterTrainer

# CUDA and TensorRT run the files of the float variant.
_FLOAT_VARIANT = "onnx-fp32"
_VARIANTS = [_FLOAT_VARIANT, "onnx-int8", "openvino-int8", "tflite-int8"]
_CALIBRATION_COUNT = 96
_FINE_TUNING_STEP_COUNT = 250
_FINE_TUNING_LOGIT_WEIGHT = 0.5

# Everything below was tuned on `val`.
_DETECTOR_INPUT_HW = (320, 320)
# A tiled frame is scaled by the input's side over this.
_PHOTO_SIDE = 533
# Added to the damage head's logits. It offsets the proposal's term in a score, which is negative for most leaves.
_DAMAGE_LOGIT_OFFSET = 1.15
# A score measures damage on one scale for all diseases.
_THRESHOLDS = dict.fromkeys(CLASS_NAMES, 0.5) | {HEALTHY: 0.3}
_CLASSIFIER_CONFIG = CropClassifierConfig(
    crop_margin=CROP_EXTRACTOR.margin,
    max_crop_aspect_ratio=CROP_EXTRACTOR.max_aspect_ratio,
    min_proposal_score=0.03,
    healthy_proposal_weight=0.25,
    strong_proposal_score=0.15,
    weak_proposals_per_frame=2,
    regions_per_weak_proposal=2,
    min_score_after_damage=0.1,
    max_crop_count=400,
    duplicate_overlap=0.5,
    proposal_logit_weight=1.2,
    max_damage_logit=3.5,
    min_class_confidence=0.34,
    custom_class_logit_scale=2.0,
    builtin_exemplar_ridge_lambda=3.0,
    small_leaf_area_fraction=0,
    small_leaf_logit_offset=0,
    small_leaf_min_class_score=0,
)

app = create_cli_app()
logger = logging.getLogger("export.starter")


@app.command()
def rebuild_starter(
    data: Annotated[Path, typer.Argument(help="The directory that holds the datasets which docs/models.md lists.")],
    out: Annotated[Path, typer.Option(help="The bundle to write.")] = STARTER_PATH,
    work: Annotated[Path, typer.Option(help="Keeps each finished step, so that a run resumes.")] = Path("runs/starter"),
    device: Annotated[str | None, typer.Option(help="For training.", show_default="a GPU if there is one")] = None,
    scale: Annotated[float, typer.Option(min=0.005, help="Multiplies the training images and steps.")] = 1,
) -> None:
    """Train both stages, quantize them, and write the variants once they pass the accuracy gate together."""
    validate_bundle_path(out)
    configure_logging(logging.INFO)
    work.mkdir(parents=True, exist_ok=True)
    _StarterExporter(StarterTrainer(StarterDatasets(data), work, select_device(device), scale)).write_bundle(out)
    print(f"Wrote {out}")


class _StarterExporter:
    def __init__(self, trainer: StarterTrainer) -> None:
        self._trainer = trainer
        self._detector = ExportModel(trainer.detector.model, _DETECTOR_INPUT_HW)
        self._spec = self._detector.spec.model_copy(update={"photo_side": _PHOTO_SIDE})
        self._classes = [
            ClassInfo(name=name, is_disease=name != HEALTHY, threshold=_THRESHOLDS[name]) for name in CLASS_NAMES
        ]
        head = trainer.classifier_weights.head
        head = replace(head, output_bias=head.output_bias + _DAMAGE_LOGIT_OFFSET)
        self._weights = replace(trainer.classifier_weights, head=head)
        scene = SyntheticScene(seed=0)
        image = scene.render(1)
        self._self_test = SelfTest.record(letterbox(image, _DETECTOR_INPUT_HW)[0], TorchSession(self._detector))
        crop, _ = CROP_EXTRACTOR.crop_box(image, scene.leaf_xyxy)
        self._crop_self_test = SelfTest.record(crop[None], TorchSession(trainer.crop_model))
        self._classifier_files = {
            CLASSIFIER_WEIGHTS_FILE: self._weights.to_bytes(),
            SELF_TEST_FILE: self._crop_self_test.to_bytes(),
        }
        self._classifier_info = CropClassifierInfo(
            files=compute_checksums(self._classifier_files),
            input_side=CROP_EXTRACTOR.input_side,
            patch_grid_side=CROP_EXTRACTOR.patch_grid_side,
            healthy_class_id=HEALTHY_ID,
            config=_CLASSIFIER_CONFIG,
        )

        datasets = trainer.datasets
        val_samples = datasets.load_tea("val")
        paths = select_calibration_images(datasets.load_tea("train"), val_samples, _CALIBRATION_COUNT)
        self._calibration_frames = [letterbox(read_photo(path), _DETECTOR_INPUT_HW)[0] for path in paths]
        # The manifest records the accuracy on tea. The gate adds beans, since tea has no unidentified damage, and so
        # few healthy leaves that one of them is worth over a point of mAP50.
        self._tea_samples = val_samples
        self._bean_samples = datasets.load_beans("val")
        self._evaluator = Evaluator(self._spec, CLASS_NAMES, CLASS_NAMES, val_samples + self._bean_samples)
        logger.info("Scoring both stages in PyTorch")
        evaluator = self._create_evaluator(lambda _thread_count: TorchSession(trainer.crop_model))
        engine = evaluator.create_engine(lambda _thread_count: TorchSession(self._detector))
        self._reference_detections = list(detect_in_samples(engine, evaluator.samples))
        self._reference_accuracy = evaluator.evaluate_detections(self._reference_detections).accuracy

    @cached_property
    def _quantized_crop_model(self) -> ExportableModel:
        trainer = self._trainer
        path = trainer.directory / "classifier-int8.safetensors"
        if not path.exists():
            logger.info("Fine-tuning the crop network for INT8")
            tuned = fine_tune_quantized(
                trainer.crop_model,
                trainer.crops.images,
                drop_outlier_images(trainer.crop_model, trainer.crops.images[:_CALIBRATION_COUNT]),
                partial(_compute_feature_loss, self._weights.head),
                trainer.scale_count(_FINE_TUNING_STEP_COUNT),
            )
            with write_atomically(path) as temporary_path:
                save_file({name: tensor.contiguous() for name, tensor in tuned.state_dict().items()}, temporary_path)
        model = copy.deepcopy(trainer.crop_model)
        model.load_state_dict(load_file(path))
        return model

    def write_bundle(self, output_path: Path) -> None:
        candidates = {name: self._build_variant(name) for name in _VARIANTS}
        tea_count = len(self._tea_samples)
        tea_evaluator = replace(self._evaluator, samples=self._tea_samples)
        reference = tea_evaluator.evaluate_detections(self._reference_detections[:tea_count])
        classes = [attach_curve(info, reference.curves.get(info.name)) for info in self._classes]
        # For unidentified damage, diseased beans show what a higher threshold would miss.
        best_scores = [
            max(detections.get_scores(UNIDENTIFIED), default=0)
            for sample, detections in zip(self._bean_samples, self._reference_detections[tea_count:], strict=True)
            if UNIDENTIFIED_ID in sample.labels.class_ids
        ]
        classes[UNIDENTIFIED_ID].scores_by_recall = compute_scores_by_recall(best_scores)
        manifest = Manifest(
            name=output_path.stem,
            arch=self._trainer.detector.metadata.architecture,
            spec=self._spec,
            classes=classes,
            reference_accuracy=reference.accuracy,
            variants={name: candidate.variant for name, candidate in candidates.items()},
            tool_versions=get_tool_versions(_VARIANTS),
            crop_classifier=self._classifier_info,
        )
        files = {name: candidate.files for name, candidate in candidates.items()}
        write_bundle(output_path, manifest, files | {CLASSIFIER_DIRECTORY: self._classifier_files}, self._self_test)

    def _build_variant(self, name: str) -> VariantCandidate:
        """Convert both networks, and gate them as a pair against the pair in PyTorch."""
        logger.info("Building and scoring %s", name)
        runtime = name.split("-")[0]
        crop_files = self._convert_crop_network(name)
        crop_session_factory = partial(create_session, runtime, crop_files)
        evaluator = self._create_evaluator(crop_session_factory)

        def estimate_standard_error(session_factory: SessionFactory) -> float:
            detections = list(detect_in_samples(evaluator.create_engine(session_factory), evaluator.samples))
            return compute_paired_standard_error(evaluator, detections, self._reference_detections)

        gate = AccuracyGate(
            evaluate=evaluator.evaluate,
            reference_accuracy=self._reference_accuracy,
            self_test=self._self_test,
            rank_layers=partial(rank_layers, self._detector, self._calibration_frames),
            estimate_standard_error=estimate_standard_error,
        )
        detector = apply_graph_transforms(self._detector)
        if name == _FLOAT_VARIANT:
            candidate = gate.build_float_variant(runtime, CompactOnnxConverter(detector))
        else:
            candidate = gate.build_int8_variant(runtime, Quantizer(runtime, detector, self._calibration_frames))
        logger.info("  loses %.1f points", candidate.variant.accuracy.compute_drop_points(self._reference_accuracy))
        files = candidate.files | {CROP_NETWORK_PREFIX + file_name: data for file_name, data in crop_files.items()}
        tea_evaluator = replace(evaluator, samples=self._tea_samples)
        totals = {
            "accuracy": tea_evaluator.evaluate(partial(create_session, runtime, candidate.files)).accuracy,
            "files": compute_checksums(files),
            "size_bytes": sum(map(len, files.values())),
            "classifier_self_test_error": self._crop_self_test.measure_error(crop_session_factory(1)),
        }
        return VariantCandidate(candidate.variant.model_copy(update=totals), files)

    def _convert_crop_network(self, variant: str) -> ModelFiles:
        if variant == _FLOAT_VARIANT:
            return CompactOnnxConverter(self._trainer.crop_model).build_float_files()
        model = self._quantized_crop_model
        crops = drop_outlier_images(model, self._trainer.crops.images[:_CALIBRATION_COUNT])
        return Quantizer(variant.split("-")[0], model, list(crops[:, None]), equalize=False).build_files()

    def _create_evaluator(self, crop_session_factory: SessionFactory) -> Evaluator:
        info = self._classifier_info
        classifier = CropClassifier(crop_session_factory, info, self._weights, self._classes, MIN_EVALUATION_SCORE)
        return replace(self._evaluator, classifier=classifier)


def _compute_feature_loss(head: DamageHead, features: Tensor, targets: Tensor) -> Tensor:
    """Return the squared error of the patch features, plus that of the damage logits which `head` gives them."""

    def compute_logits(patches: Tensor) -> Tensor:
        hidden = (patches @ torch.from_numpy(head.hidden_weights) + torch.from_numpy(head.hidden_bias)).relu()
        return hidden @ torch.from_numpy(head.output_weights)

    logit_error = (compute_logits(features) - compute_logits(targets)).square().mean()
    return (features - targets).square().mean() + _FINE_TUNING_LOGIT_WEIGHT * logit_error


if __name__ == "__main__":
    run_command(app)
