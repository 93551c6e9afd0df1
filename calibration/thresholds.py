"""Each class's confidence threshold, and whether it is a disease."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from calibration.evaluation.evaluator import PrecisionRecallCurve
from edge.inference.class_names import is_healthy_class_name, split_words
from edge.inference.manifest import ClassInfo
from edge.utils.errors import DataError

# Validation images mostly show disease, so they understate the false positives of a low threshold;
# and a threshold above this range would be overfitted to a few images.
_THRESHOLD_RANGE = (0.25, 0.8)
_DEFAULT_THRESHOLD = 0.5
_DEFAULT_BETA = 0.5
# Nearly every leaf in a field is healthy, so among thresholds with about the same F-score, a low one is worst.
_DEFAULT_TOLERANCE = 0.02
_RARE_CLASS_LABEL_COUNT = 50


def select_threshold(
    curve: PrecisionRecallCurve, beta: float = _DEFAULT_BETA, tolerance: float = _DEFAULT_TOLERANCE
) -> float:
    """Return the threshold with the best F-beta score, raised towards 0.5 while that costs at most `tolerance`.

    The default `beta` weights precision above recall. The result is clipped to the range 0.25 to 0.8.
    """
    f_scores = curve.compute_f_score(beta)
    if not f_scores.any():
        return _DEFAULT_THRESHOLD
    best_threshold = _compute_threshold_below(curve, int(f_scores.argmax()))
    max_threshold = _compute_threshold_below(curve, int((f_scores >= f_scores.max() - tolerance).argmax()))
    threshold = max(best_threshold, min(max_threshold, _DEFAULT_THRESHOLD))
    return round(float(np.clip(threshold, *_THRESHOLD_RANGE)), 3)


def select_diseases(class_names: list[str], non_disease_names: Collection[str] | None) -> list[str]:
    """Return the classes that are not in `non_disease_names`, or without any, those not named like healthy leaves."""
    if not non_disease_names:
        return [name for name in class_names if not is_healthy_class_name(name)]
    if unknown_names := sorted(set(non_disease_names) - set(class_names)):
        raise DataError(
            f"--not-disease names {', '.join(unknown_names)}. Use the model's classes: {', '.join(class_names)}."
        )
    return [name for name in class_names if name not in non_disease_names]


def build_class_infos(
    class_names: list[str], diseases: list[str], curves: dict[str, PrecisionRecallCurve], label_counts: Counter[str]
) -> list[ClassInfo]:
    """Build the manifest's entry for each class, with a threshold selected from its curve.

    `label_counts` is the number of labels of each class in the images that `curves` were measured on.
    """
    leaf_classes = [name for name in class_names if name not in diseases and _is_leaf_class_name(name)]
    # A model with a leaf class measures severity, which a false negative distorts as much as a false positive.
    beta, tolerance = (1.0, 0.0) if leaf_classes else (_DEFAULT_BETA, _DEFAULT_TOLERANCE)
    class_infos = []
    for name in class_names:
        curve = curves.get(name)
        # A rare class's labels come from a few scenes, which cannot justify a low threshold.
        is_rare = label_counts[name] < min(_RARE_CLASS_LABEL_COUNT, label_counts.total() / 10)
        threshold = select_threshold(curve, beta, 1.0 if is_rare else tolerance) if curve else _DEFAULT_THRESHOLD
        class_info = ClassInfo(
            name=name, is_disease=name in diseases, threshold=threshold, is_leaf=name in leaf_classes
        )
        class_infos.append(attach_curve(class_info, curve))
    return class_infos


def attach_curve(class_info: ClassInfo, curve: PrecisionRecallCurve | None) -> ClassInfo:
    """Return `class_info` with the score and precision at each recall from 1% to 100%, or as it is without `curve`."""
    if curve is None:
        return class_info
    values_by_field = {"scores_by_recall": curve.score, "precisions_by_recall": curve.precision}
    return class_info.model_copy(
        update={field: values[1:].round(3).tolist() for field, values in values_by_field.items()}
    )


def _compute_threshold_below(curve: PrecisionRecallCurve, index: int) -> float:
    """Return the midpoint to the next lower score, so that INT8 rounding does not drop the detection at `index`."""
    next_score = curve.score[index:][curve.score[index:] < curve.score[index]][:1]
    return float(np.mean([curve.score[index], *next_score]))


def _is_leaf_class_name(name: str) -> bool:
    return split_words(name) - {"tea", "whole"} in ({"leaf"}, {"leaves"})
