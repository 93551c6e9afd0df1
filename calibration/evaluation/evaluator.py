"""Measurement of a model's accuracy, through the same preprocessing and decoding as on the device."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from faster_coco_eval.core import mask as rle
from numpy.typing import NDArray

from edge.datasets.dataset import Dataset
from edge.datasets.labels import Labels, Sample
from edge.images import read_reduced_photo
from edge.inference.classifier.crop_classifier import CropClassifier
from edge.inference.detections import Detections
from edge.inference.engine import Engine
from edge.inference.manifest import Accuracy, ModelSpec
from edge.inference.postprocessing import MAX_DETECTIONS, Decoder
from edge.inference.runtimes.base import SessionFactory
from edge.utils.errors import DataError
from edge.vision.boxes import compute_ious, denormalize_boxes

MIN_EVALUATION_SCORE = 0.001
"""The confidence threshold for evaluation: low enough to trace the whole precision-recall curve."""
MATCH_IOU = 0.5
"""The IoU from which two boxes are the same object."""
_IMAGE_LEVEL_F1_THRESHOLD = 0.5
# A confident detection of one model agrees with any detection of the other. The margin between the two thresholds
# lets a score drift across either without counting as a disagreement.
_CONFIDENT_SCORE = 0.45
_MIN_AGREEMENT_SCORE = 0.25

_CocoRecord = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """One class's precision, and the confidence score that gives it, at 101 recalls from 0 to 1."""

    recall: NDArray[np.float64]
    precision: NDArray[np.float64]
    score: NDArray[np.float64]

    def compute_f_score(self, beta: float) -> NDArray[np.float64]:
        """Return the F-beta score at each point. Recall counts `beta` times as much as precision."""
        return (1 + beta**2) * self.precision * self.recall / (beta**2 * self.precision + self.recall + 1e-12)


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of one model variant."""

    accuracy: Accuracy
    curves: dict[str, PrecisionRecallCurve]
    """For each class that has ground truth. They are of boxes, or of whole images for a classification model."""


@dataclass(frozen=True)
class Evaluator:
    """Computes COCO average precision at IoU 0.5 on labelled samples.

    Classes are matched by name, so the dataset may number them differently from the model.
    """

    spec: ModelSpec
    model_class_names: list[str]
    dataset_class_names: list[str]
    samples: Sequence[Sample]
    classifier: CropClassifier | None = None
    """The model's second stage, if it has one, with its threshold set to `MIN_EVALUATION_SCORE`."""

    def __post_init__(self) -> None:
        validate_classes(self.model_class_names, self.dataset_class_names, self.samples)
        if self.spec.task != "classify" and not self._has_boxes:
            raise DataError("These photos have no boxes to evaluate a detector on. Generate some with edge-data label.")

    @property
    def _has_boxes(self) -> bool:
        return not any(sample.labels.is_image_level for sample in self.samples)

    def create_engine(self, session_factory: SessionFactory) -> Engine:
        """Create an engine that returns every detection from `MIN_EVALUATION_SCORE` up."""
        if self.classifier:
            return Engine(session_factory, Decoder(self.spec, self.classifier.proposal_thresholds), self.classifier)
        return Engine(session_factory, Decoder(self.spec, dict.fromkeys(self.model_class_names, MIN_EVALUATION_SCORE)))

    def evaluate(self, session_factory: SessionFactory) -> EvaluationResult:
        """Run the model that `session_factory` loads on the samples, and return its metrics."""
        return self.evaluate_detections(detect_in_samples(self.create_engine(session_factory), self.samples))

    def evaluate_detections(self, detections_by_image: Iterable[Detections]) -> EvaluationResult:
        """Return the metrics of `detections_by_image`: one entry for each sample, from `MIN_EVALUATION_SCORE` up."""
        if self.spec.task != "classify":
            return self._evaluate_boxes(detections_by_image)
        detections_by_image = list(detections_by_image)
        image_level_evaluator = replace(self, samples=[sample.to_image_level() for sample in self.samples])
        result = image_level_evaluator._evaluate_boxes(map(to_image_level_detections, detections_by_image))
        metrics = {
            "map50": self._evaluate_boxes(detections_by_image).accuracy.map50 if self._has_boxes else None,
            "photo_map": result.accuracy.map50,
            "photo_f1": self._compute_image_level_f1(detections_by_image),
        }
        return EvaluationResult(result.accuracy.model_copy(update=metrics), result.curves)

    def _compute_image_level_f1(self, detections_by_image: Sequence[Detections]) -> float:
        """Return the mean F1 of the classes, weighted by their support."""
        class_names = self.dataset_class_names
        is_labelled = np.array(
            [
                [class_id in sample.labels.unique_class_ids for class_id in range(len(class_names))]
                for sample in self.samples
            ]
        )
        is_predicted = np.array(
            [
                [max(detections.get_scores(name), default=0) >= _IMAGE_LEVEL_F1_THRESHOLD for name in class_names]
                for detections in detections_by_image
            ]
        )
        support = is_labelled.sum(0)
        f1_scores = 2 * (is_labelled & is_predicted).sum(0) / (support + is_predicted.sum(0)).clip(1)
        return float(f1_scores @ support / max(support.sum(), 1))

    def _evaluate_boxes(self, detections_by_image: Iterable[Detections]) -> EvaluationResult:
        with_masks = self.spec.task == "segment" and any(sample.labels.has_segmentation for sample in self.samples)
        images = []
        ground_truth = []
        predictions = []
        for image_id, detections in enumerate(detections_by_image):
            images.append({"id": image_id, "width": detections.frame_wh[0], "height": detections.frame_wh[1]})
            ground_truth += self._convert_ground_truth(image_id, detections.frame_wh)
            predictions += self._convert_predictions(image_id, detections, with_masks)
        curves = self._compute_curves(images, ground_truth, predictions, "bbox")
        mask_curves = self._compute_curves(images, ground_truth, predictions, "segm") if with_masks else None
        accuracy = Accuracy(
            photos=len(images),
            map50=_compute_map(curves),
            ap50_by_class={name: float(curve.precision.mean()) for name, curve in curves.items()},
            mask_map50=None if mask_curves is None else _compute_map(mask_curves),
        )
        return EvaluationResult(accuracy, curves)

    def _convert_ground_truth(self, image_id: int, frame_wh: tuple[int, int]) -> list[_CocoRecord]:
        """Ignored regions become crowds, in which neither a prediction nor the lack of one counts as an error."""
        sample_labels = self.samples[image_id].labels
        annotations = []
        for labels, is_crowd in ((sample_labels, 0), (sample_labels.ignored or Labels.create_empty(), 1)):
            boxes = denormalize_boxes(labels.xyxy.astype(float), frame_wh)
            for class_id, box, polygon in zip(labels.class_ids, boxes, labels.polygons, strict=True):
                annotation = self._build_annotation(image_id, self.dataset_class_names[class_id], box)
                annotation |= {"segmentation": [(polygon * frame_wh).ravel().tolist()], "iscrowd": is_crowd}
                annotations.append(annotation)
        return annotations

    def _convert_predictions(self, image_id: int, detections: Detections, with_masks: bool) -> list[_CocoRecord]:
        annotations = []
        for index, label in enumerate(detections.labels):
            annotation = self._build_annotation(image_id, label, detections.xyxy[index])
            annotation["score"] = float(detections.scores[index])
            if with_masks:
                annotation["segmentation"] = rle.encode(np.asfortranarray(detections.frame_mask(index).view(np.uint8)))
            annotations.append(annotation)
        return annotations

    def _build_annotation(self, image_id: int, class_name: str, xyxy: NDArray[np.floating[Any]]) -> _CocoRecord:
        x1, y1, x2, y2 = xyxy.tolist()
        return {
            "image_id": image_id,
            "category_id": self.model_class_names.index(class_name),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
            "iscrowd": 0,
        }

    def _compute_curves(
        self,
        images: list[_CocoRecord],
        ground_truth: list[_CocoRecord],
        predictions: list[_CocoRecord],
        iou_type: Literal["bbox", "segm"],
    ) -> dict[str, PrecisionRecallCurve]:
        categories = [{"id": class_id, "name": name} for class_id, name in enumerate(self.model_class_names)]

        def build_coco(annotations: list[_CocoRecord]) -> COCO:
            numbered = [annotation | {"id": number} for number, annotation in enumerate(annotations, 1)]
            return COCO({"images": images, "categories": categories, "annotations": numbered})

        coco_eval = COCOeval_faster(
            build_coco(ground_truth), build_coco(predictions), iou_type, print_function=lambda *_: None
        )
        coco_eval.params.iouThrs = np.array([MATCH_IOU])
        coco_eval.params.maxDets = [MAX_DETECTIONS]
        coco_eval.params.areaRng = [[0, 1e12]]
        coco_eval.params.areaRngLbl = ["all"]
        coco_eval.evaluate()
        coco_eval.accumulate()
        # From (IoU thresholds, recalls, classes, area ranges, detection limits) to (classes, recalls).
        precisions = coco_eval.eval["precision"][0, :, :, 0, 0].T
        scores = coco_eval.eval["scores"][0, :, :, 0, 0].T
        return {
            name: PrecisionRecallCurve(coco_eval.params.recThrs, precisions[class_id], scores[class_id])
            for class_id, name in enumerate(self.model_class_names)
            if precisions[class_id, 0] >= 0  # -1 marks a class without ground truth
        }


class AgreementEvaluator:
    """Evaluates variants on unlabelled images, by how well they reproduce a reference model's detections.

    The first model that is evaluated, normally the float one, is the reference for all later ones.

    Attributes:
        confident_detection_count: The mean number of confident detections of the latest model and the reference.
    """

    def __init__(self, spec: ModelSpec, class_names: list[str], samples: Sequence[Sample]) -> None:
        self._decoder = Decoder(spec, dict.fromkeys(class_names, _MIN_AGREEMENT_SCORE))
        self._samples = samples
        self._reference_detections: list[Detections] = []
        self.confident_detection_count = 0

    def evaluate(self, session_factory: SessionFactory) -> EvaluationResult:
        """Return, as `accuracy.agreement`, the fraction of either model's confident detections that the other has."""
        detections_by_image = list(detect_in_samples(Engine(session_factory, self._decoder), self._samples))
        self._reference_detections = self._reference_detections or detections_by_image
        is_matched = []
        for candidate, reference in zip(detections_by_image, self._reference_detections, strict=True):
            is_matched += _match_confident_detections(candidate, reference)
            is_matched += _match_confident_detections(reference, candidate)
        self.confident_detection_count = len(is_matched) // 2
        agreement = sum(is_matched) / len(is_matched) if is_matched else 1.0
        accuracy = Accuracy(photos=len(detections_by_image), map50=None, ap50_by_class={}, agreement=agreement)
        return EvaluationResult(accuracy, {})


def detect_in_samples(engine: Engine, samples: Iterable[Sample]) -> Iterator[Detections]:
    """Yield the detections in each sample's image, which is decoded as `edge detect` decodes it."""
    return engine.stream(read_reduced_photo(sample.image_path, engine.decode_side) for sample in samples)


def validate_classes(model_class_names: list[str], dataset_class_names: list[str], samples: Iterable[Sample]) -> None:
    """Raise DataError if `samples` are labelled with a class that the model lacks."""
    used_names = {dataset_class_names[class_id] for sample in samples for class_id in sample.labels.unique_class_ids}
    if unknown_names := sorted(used_names - set(model_class_names)):
        raise DataError(
            f"The photos are labelled {', '.join(unknown_names)}, but the model knows only "
            f"{', '.join(model_class_names[:12])}. Give the dataset that it was trained on."
        )


def warn_if_class_order_differs(model_class_names: list[str], dataset: Dataset) -> None:
    """Log one warning if any class has a different id in `dataset` than in the model."""
    for dataset_id, name in enumerate(dataset.class_names):
        if name in model_class_names and (model_id := model_class_names.index(name)) != dataset_id:
            example = f"{name} is {dataset_id} there and {model_id} in the model"
            log.warning("%s has its classes in another order (%s), so they are matched by name.", dataset.path, example)
            return


def to_image_level_detections(detections: Detections) -> Detections:
    """Return one detection for each class, with its highest score and a box that covers the whole image."""
    labels = list(dict.fromkeys(detections.labels))
    scores = np.array([detections.get_scores(label)[0] for label in labels], np.float32)
    xyxy = np.tile(np.array([0, 0, *detections.frame_wh], np.float32), (len(labels), 1))
    return Detections(xyxy, scores, labels, detections.frame_wh)


def _compute_map(curves: dict[str, PrecisionRecallCurve]) -> float:
    return float(np.mean([curve.precision.mean() for curve in curves.values()]))


def _match_confident_detections(source: Detections, target: Detections) -> list[bool]:
    """Return, for each confident detection in `source`, whether `target` has a matching one of the same class."""
    is_matched = []
    for index in np.flatnonzero(source.scores >= _CONFIDENT_SCORE):
        target_xyxy = target.filter_by_label(source.labels[index]).xyxy
        is_matched.append(bool((compute_ious(target_xyxy, source.xyxy[index : index + 1]) >= MATCH_IOU).any()))
    return is_matched
