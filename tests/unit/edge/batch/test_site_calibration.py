import numpy as np
import pytest

from edge.batch.site_calibration import compute_site_thresholds
from edge.inference.manifest import ClassInfo


def create_disease(name, min_score, max_score):
    scores = np.linspace(max_score, min_score, 100).tolist()
    return ClassInfo(name=name, is_disease=True, threshold=0.3, scores_by_recall=scores)


@pytest.mark.parametrize("target_rate", [0.02, 0.1])
def test_site_thresholds_reach_target_rate_on_new_frames(target_rate):
    rng = np.random.default_rng(0)
    diseases = [create_disease("a", 0.3, 0.9), create_disease("b", 0.5, 0.9)]
    measured_rates = []
    for _ in range(40):
        thresholds = compute_site_thresholds(rng.beta(2, 5, (100, 2)), diseases, target_rate)
        measured_rates.append((rng.beta(2, 5, (2000, 2)) >= thresholds).any(1).mean())
    assert 0.3 * target_rate < np.mean(measured_rates) <= 1.1 * target_rate


def test_site_thresholds_raise_only_class_that_loses_no_recall():
    scores = np.array([[0.6, -1], [-1, 0.6]] + [[-1, -1]] * 28)
    diseases = [create_disease("low_scores", 0.3, 0.7), create_disease("high_scores", 0.8, 0.9)]
    assert compute_site_thresholds(scores, diseases, 0.1) == pytest.approx([0.3, 0.62])
