"""The standard error of a variant's accuracy drop.

In a small class, average precision changes with the order of two nearly equal scores, so part of a drop is noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from calibration.evaluation.evaluator import Evaluator, detect_in_samples
from edge.inference.detections import Detections
from edge.inference.manifest import Accuracy
from edge.inference.runtimes.base import SessionFactory

_FOLD_COUNT = 10


@dataclass(frozen=True)
class StandardErrorEstimator:
    """Estimates standard errors against one reference model, which it runs only once, on first use."""

    evaluator: Evaluator
    reference_factory: SessionFactory

    def estimate(self, variant_factory: SessionFactory) -> float:
        """Return the standard error of the variant's accuracy drop from the reference, in percentage points."""
        variant_detections = self._detect_boxes(variant_factory)
        return compute_paired_standard_error(self.evaluator, variant_detections, self._reference_detections)

    @cached_property
    def _reference_detections(self) -> list[Detections]:
        return self._detect_boxes(self.reference_factory)

    def _detect_boxes(self, session_factory: SessionFactory) -> list[Detections]:
        """Masks are dropped to save memory. They are ranked by their boxes' scores, so they have the same noise."""
        engine = self.evaluator.create_engine(session_factory)
        return [replace(detections, box_masks=None) for detections in detect_in_samples(engine, self.evaluator.samples)]


def compute_paired_standard_error(
    evaluator: Evaluator, variant_detections: Sequence[Detections], reference_detections: Sequence[Detections]
) -> float:
    """Return the standard error of the accuracy drop in percentage points, by a paired jackknife over ten folds.

    Both sequences have one entry for each of the evaluator's samples. With fewer than ten labelled images it is 0.
    """
    samples = evaluator.samples
    if sum(len(sample.labels.class_ids) > 0 for sample in samples) < _FOLD_COUNT:
        return 0.0
    if evaluator.spec.task == "segment":
        evaluator = replace(evaluator, spec=evaluator.spec.model_copy(update={"task": "detect"}))
    # Stratified folds leave some of each class in every replicate.
    indices = sorted(range(len(samples)), key=lambda index: sorted(set(samples[index].labels.class_ids.tolist())))

    def evaluate_subset(detections_by_image: Sequence[Detections], subset_indices: list[int]) -> Accuracy:
        subset_evaluator = replace(evaluator, samples=[samples[index] for index in subset_indices])
        return subset_evaluator.evaluate_detections(detections_by_image[index] for index in subset_indices).accuracy

    drops = []
    for fold_index in range(_FOLD_COUNT):
        subset_indices = sorted(set(indices) - set(indices[fold_index::_FOLD_COUNT]))
        variant_accuracy = evaluate_subset(variant_detections, subset_indices)
        drops.append(variant_accuracy.compute_drop_points(evaluate_subset(reference_detections, subset_indices)))
    return float(np.std(drops) * np.sqrt(_FOLD_COUNT - 1))
