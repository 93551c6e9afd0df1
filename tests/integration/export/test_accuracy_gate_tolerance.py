import pytest

from edge.inference.manifest import Accuracy, Variant
from export.accuracy_gate import AccuracyGate, VariantCandidate


@pytest.mark.parametrize(
    ("drop_points", "standard_error", "is_accepted"),
    [(0.9, 0, True), (1.5, 0.6, True), (1.5, 0.4, False), (2.1, 9, False)],
)
def test_accuracy_gate_tolerates_at_most_one_point_of_noise(drop_points, standard_error, is_accepted):
    accuracy = Accuracy(photos=30, map50=0.8 - drop_points / 100, ap50_by_class={})
    variant = Variant(runtime="onnx", files={}, size_bytes=0, accuracy=accuracy, self_test_error=0.1)
    gate = AccuracyGate(
        evaluate=None,
        reference_accuracy=Accuracy(photos=30, map50=0.8, ap50_by_class={}),
        self_test=None,
        rank_layers=list,
        estimate_standard_error=lambda _session_factory: standard_error,
    )
    assert gate.is_within_tolerance(VariantCandidate(variant, {})) == is_accepted
