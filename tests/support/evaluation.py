"""Evaluation of fixed predictions against one known object."""

from pathlib import Path

import numpy as np

from calibration.evaluation.evaluator import Evaluator
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.inference.detections import Detections
from edge.inference.manifest import ModelSpec

# In pixels of a 200×100 image.
TRUE_BOX = [20, 10, 100, 50]
FALSE_BOX = [120, 60, 180, 90]


def evaluate_predictions(predictions, task="detect", mask=None):
    """Evaluate one image for each of `predictions`, which is a (box, score) pair or None for no detection.

    Every image has one `rust` object at `TRUE_BOX`. The model and the dataset give that class different ids.
    """
    labels = Labels(np.array([1]), [create_box_polygon(0.1, 0.1, 0.5, 0.5)], has_segmentation=True)
    spec = ModelSpec(task=task, input_hw=(32, 32), strides=[8], box_bins=1)
    evaluator = Evaluator(spec, ["rust", "blight"], ["blight", "rust"], [Sample(Path(), labels)] * len(predictions))

    def create_detections(prediction):
        if prediction is None:
            return Detections(np.zeros((0, 4)), np.zeros(0), [], (200, 100), [])
        box, score = prediction
        return Detections(np.array([box], float), np.array([score]), ["rust"], (200, 100), [mask])

    return evaluator.evaluate_detections(map(create_detections, predictions))
