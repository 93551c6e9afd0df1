"""A bundle's false positives and misses at its own thresholds, on close-ups and on canopy frames.

python -m benchmarks.accuracy.false_positives BUNDLE --data DATASET --canopy DIRECTORY [--split test]
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from edge import Detections, Detector
from edge.datasets.dataset import Dataset
from edge.images import ImageArray, list_photos, read_photo
from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.trials import run_canopy_trials, run_close_up_trials

_Corruption = Callable[[ImageArray], ImageArray]

app = create_cli_app()


def _simulate_low_quality_camera(image: ImageArray) -> ImageArray:
    """Add blur, sensor noise and JPEG artifacts."""
    noisy = cv2.GaussianBlur(image, (0, 0), 1.2) + np.random.default_rng(0).normal(0, 5, (*image.shape[:2], 1))
    _, jpeg = cv2.imencode(".jpg", noisy.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 40])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


_ORIGINAL_CAMERA = "Original"
_CORRUPTIONS_BY_CAMERA: dict[str, _Corruption] = {
    _ORIGINAL_CAMERA: lambda image: image,
    "Warm": lambda image: cv2.transform(image, np.diag([0.8, 1.0, 1.15])),
    "Cold": lambda image: cv2.transform(image, np.diag([1.2, 0.95, 0.9])),
    "Dim": lambda image: cv2.convertScaleAbs(image, alpha=0.5),
    "Low quality": _simulate_low_quality_camera,
}


def _detect_corrupted(detector: Detector, corrupt_image: _Corruption, image: ImageArray) -> Detections:
    return detector(corrupt_image(image), tile=True)


@app.command()
def count_errors(
    bundle: Annotated[Path, typer.Argument(help="The bundle to evaluate.")],
    dataset_path: Annotated[Path, typer.Option("--data", help="A dataset of labelled close-ups.")],
    canopy_directory: Annotated[Path, typer.Option("--canopy", help="A directory of ordinary canopy frames.")],
    split: Annotated[str, typer.Option(help="The split to evaluate.")] = "val",
    variant: Annotated[str | None, typer.Option(help="The bundle's variant.", show_default="the fastest")] = None,
    other_cameras: Annotated[bool, typer.Option(help="Repeat with the simulated defects of other cameras.")] = False,
) -> None:
    """Print the outcome counts of each trial, for each camera."""
    detector = Detector(bundle, variant)
    diseases = set(detector.bundle.manifest.diseases)
    canopy_frames = [read_photo(photo) for photo in list_photos(canopy_directory)]
    dataset = Dataset(dataset_path)
    samples = [sample for sample in dataset.get_samples(split) if sample.labels.polygons]
    cameras = list(_CORRUPTIONS_BY_CAMERA) if other_cameras else [_ORIGINAL_CAMERA]
    outcomes_by_trial: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for camera in cameras:
        detect = partial(_detect_corrupted, detector, _CORRUPTIONS_BY_CAMERA[camera])
        for trial, outcome in chain(
            run_close_up_trials(detect, diseases, dataset.class_names, samples),
            run_canopy_trials(detect, diseases, dataset.class_names, samples, canopy_frames),
        ):
            outcomes_by_trial[trial][camera].append(outcome)
    rows = [
        [trial, *(f"{sum(outcomes)} of {len(outcomes)}" for outcomes in outcomes_by_trial[trial].values())]
        for trial in sorted(outcomes_by_trial)
    ]
    print_table([detector.variant, *cameras], rows)


if __name__ == "__main__":
    run_command(app)
