from collections import Counter

import pytest

from calibration.thresholds import build_class_infos, select_diseases, select_threshold
from edge.utils.errors import DataError
from tests.support.evaluation import FALSE_BOX, TRUE_BOX, evaluate_predictions


@pytest.mark.parametrize(
    ("predictions", "expected_threshold"),
    [
        ([(TRUE_BOX, 0.9), (TRUE_BOX, 0.7), (FALSE_BOX, 0.6), (FALSE_BOX, 0.5), (TRUE_BOX, 0.4)], 0.55),
        ([(TRUE_BOX, 0.99), (TRUE_BOX, 0.98)], 0.8),
        ([(TRUE_BOX, 0.7)] * 19 + [(TRUE_BOX, 0.6)], 0.6),
        ([(TRUE_BOX, 0.9)] * 19 + [(TRUE_BOX, 0.3)], 0.5),
        ([(TRUE_BOX, 0.02)], 0.25),
        ([(FALSE_BOX, 0.9)], 0.5),
    ],
)
def test_select_threshold_favours_precision_within_range(predictions, expected_threshold):
    assert select_threshold(evaluate_predictions(predictions).curves["rust"]) == expected_threshold


@pytest.mark.parametrize(("other_label_count", "expected_threshold"), [(10, 0.3), (200, 0.5)])
def test_build_class_infos_gives_rare_class_no_low_threshold(other_label_count, expected_threshold):
    curves = evaluate_predictions([(TRUE_BOX, 0.9)] + [(TRUE_BOX, 0.3)] * 9).curves
    (class_info,) = build_class_infos(["rust"], ["rust"], curves, Counter(rust=10, blight=other_label_count))
    assert class_info.threshold == expected_threshold


def test_select_diseases_excludes_only_healthy_class_names():
    diseases = ["leaf_rust", "unhealthy", "Not Healthy", "non-healthy", "abnormal", "lesion", "茶饼病", "0", "tea"]
    healthy_names = ["healthy", "Healthy Tea Leaf", "HealthyLeaf", "HEALTHY", "leaf", "Tea leaf", "健康"]
    assert select_diseases(diseases + healthy_names, None) == diseases


def test_select_diseases_excludes_listed_names():
    assert select_diseases(["sano", "roya"], ["sano"]) == ["roya"]


def test_select_diseases_rejects_unknown_name():
    with pytest.raises(DataError, match="--not-disease names sana"):
        select_diseases(["sano", "roya"], ["sana"])
