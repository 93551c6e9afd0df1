import numpy as np

from calibration.evaluation.errors import Match, SampleMatches, summarize_classes
from edge.datasets.labels import Labels, Sample


def test_summarize_classes_selects_own_errors_and_each_leaf_once(real_data):
    def create_result(image_number, true_class, predicted_class, score=0.0):
        sample = Sample(real_data / f"tea-field/images/val/IMG_{image_number}.jpg", Labels.create_empty())
        return SampleMatches(sample, [Match(true_class, predicted_class, np.zeros(4), score)] * 2)

    same_leaf_results = [create_result("2568", None, "rust", 0.9), create_result("2598", None, "rust", 0.99)]
    other_results = [create_result("0629", "rust", None), create_result("1350", "mite", "rust", 0.1)]

    summaries = summarize_classes(same_leaf_results + other_results, ["rust", "mite"])

    assert {name: summary.label_count for name, summary in summaries.items()} == {"rust": 2, "mite": 2}
    assert [error.sample.image_path.stem for error in summaries["rust"].worst_errors] == ["IMG_2598", "IMG_0629"]
    assert [error.sample.image_path.stem for error in summaries["mite"].worst_errors] == ["IMG_1350"]
