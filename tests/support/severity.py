"""Compares a segmentation model's severity estimates with a dataset's `severity.csv`."""

import csv
from pathlib import Path

import numpy as np

from edge import Detector
from edge.datasets.dataset import Dataset
from edge.images import read_photo


def compute_severity_errors(detector: Detector, dataset_path: Path, split: str) -> np.ndarray:
    """Return the predicted minus the true severity of each image in `split`, in percentage points."""
    with (dataset_path / "severity.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    true_percent_by_stem = {Path(row["image"]).stem: float(row["lesion_percent_of_leaf"]) for row in rows}
    image_paths = [sample.image_path for sample in Dataset(dataset_path).get_samples(split)]
    affected_areas = map(detector.affected_areas, detector.stream(map(read_photo, image_paths)))
    predicted_percents = [areas["lesion"].percent for areas in affected_areas]
    return np.subtract(predicted_percents, [true_percent_by_stem[path.stem] for path in image_paths])
