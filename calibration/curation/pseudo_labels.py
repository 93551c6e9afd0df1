"""`edge-data label`: a YOLO dataset of a model's boxes, for images that have only image-level labels."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from calibration.evaluation.evaluator import detect_in_samples, validate_classes
from edge.datasets.dataset import Dataset
from edge.datasets.image_scan import validate_images
from edge.datasets.labels import Shape
from edge.datasets.writers import YoloWriter
from edge.inference.detections import Detections
from edge.inference.detector import Detector
from edge.utils.files import create_directory_atomically
from edge.vision.boxes import normalize_boxes

# Each labelled class keeps its highest-scoring box, and those with at least this fraction of that score.
_MIN_RELATIVE_SCORE = 0.6


@dataclass(frozen=True)
class PseudoLabelCounts:
    """What was written for one split."""

    image_count: int
    box_count: int
    skipped_count: int
    """Images with a labelled class for which the model found no box. They would train that class as background."""


def generate_pseudo_labels(bundle_path: Path, dataset: Dataset, output_directory: Path) -> dict[str, PseudoLabelCounts]:
    """Write the images of `dataset` with predicted boxes to `output_directory`, and return the counts by split.

    Only each image's classes are read from `dataset`, never its boxes.
    """
    dataset.require_labels()
    dataset.require_external_output(output_directory)
    detector = Detector(bundle_path, conf=0)
    counts_by_split = {}
    with create_directory_atomically(output_directory) as temporary_directory:
        validate_images(dataset, dataset.split_names)
        writer = YoloWriter(temporary_directory, dataset.class_names)
        for split in dataset.split_names:
            counts_by_split[split] = _label_split(detector, dataset, split, writer)
        writer.write_config(is_model_labelled=True, labelled_by=detector.bundle.model_id)
    return counts_by_split


def _label_split(detector: Detector, dataset: Dataset, split: str, writer: YoloWriter) -> PseudoLabelCounts:
    manifest = detector.bundle.manifest
    samples = dataset.get_samples(split)
    validate_classes(manifest.class_names, dataset.class_names, samples)
    image_count = 0
    box_count = 0
    for sample, detections in zip(samples, detect_in_samples(detector, samples), strict=True):
        class_ids = sample.labels.unique_class_ids
        shapes = _select_boxes(class_ids, detections, dataset.class_names)
        if {class_id for class_id, _ in shapes} == class_ids:
            writer.add_sample(split, sample.image_path.stem, sample.image_path, shapes)
            image_count += 1
            box_count += len(shapes)
    return PseudoLabelCounts(image_count, box_count, len(samples) - image_count)


def _select_boxes(class_ids: Collection[int], detections: Detections, class_names: list[str]) -> list[Shape]:
    boxes = normalize_boxes(detections.xyxy.astype(float), detections.frame_wh)
    return [
        (class_id, box)
        for class_id in sorted(class_ids)
        for label, score, box in zip(detections.labels, detections.scores, boxes, strict=True)
        if label == class_names[class_id] and score >= _MIN_RELATIVE_SCORE * detections.get_scores(label)[0]
    ]
