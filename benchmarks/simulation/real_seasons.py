"""Runs short seasons of real images through the real model, the quality checks, the alert rules and the store.

python -m benchmarks.simulation.real_seasons CANOPY_DIRECTORY CLOSE_UPS [--seeds 4]

CANOPY_DIRECTORY is `tea-canopy/train`. Diseased leaves from the dataset CLOSE_UPS are pasted into images of one view
on three dates. Sway, exposure, raindrops, infrared and soil are synthetic. Each phase has a few distinct frames, and
the model runs once on each.
"""

import random
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edge import Detections, Detector
from edge.alerts.types import DAY_S, HOUR_S
from edge.cameras.base import Frame
from edge.datasets.dataset import Dataset
from edge.device.pipeline.capture import Capture, create_capture
from edge.images import ImageArray, read_photo
from edge.inference.preprocessing import resize_to_fit
from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.corruptions import add_raindrops, render_soil, simulate_infrared
from tests.support.replay import Replay, read_outbox

Corruption = Callable[[ImageArray, np.random.Generator], ImageArray]


class Phase(NamedTuple):
    """Consecutive days with the same conditions."""

    day_count: int
    date_index: int
    """The index into `_DATES` of the canopy image."""
    leaf_count: int
    """The number of diseased leaves that are pasted into it."""
    corruption: Corruption | None = None


_INTERVAL_S = 600
_DAYLIGHT_HOURS = range(6, 18)
_DISTINCT_FRAME_COUNT = 3
_LEAF_SIDE = 220
_LEAF_ORIGINS_XY = ((150, 200), (800, 750))
_LEAF_VISIBLE_PROBABILITY = 0.5
_DATES = ("07_17", "07_20", "07_23")
_VIEWS = ("0_0_1280_1280", "1000_1184_2280_2464")
_PHASES = (
    Phase(2, 0, 0),
    Phase(2, 0, 1),
    Phase(1, 1, 2),
    Phase(3, 1, 0, add_raindrops),
    Phase(3, 1, 0, simulate_infrared),
    Phase(1, 1, 2),
    Phase(4, 2, 0),
    Phase(1, 2, 1),
    Phase(3, 2, 0, render_soil),
)
_EXPECTED_OUTCOMES = ["opened", "worsened", "clear", "opened", "view_changed"]

app = create_cli_app()


def _crop_diseased_leaves(dataset: Dataset, disease: str, rng: random.Random) -> list[ImageArray]:
    samples = [
        sample
        for sample in dataset.get_samples("val")
        if {dataset.class_names[class_id] for class_id in sample.labels.class_ids} == {disease}
    ]
    leaves = []
    for sample in rng.sample(samples, len(_LEAF_ORIGINS_XY)):
        image = read_photo(sample.image_path)
        left, top, right, bottom = (sample.labels.xyxy[0] * (image.shape[1::-1] * 2)).astype(int)
        leaves.append(resize_to_fit(image[top:bottom, left:right], (_LEAF_SIDE, _LEAF_SIDE)))
    return leaves


def run_season(
    seed: int, canopy_directory: Path, dataset: Dataset, detector: Detector, state_directory: Path
) -> list[str]:
    """Run the phases of one season, and return its row of the result table."""
    rng = random.Random(seed)
    noise_rng = np.random.default_rng(seed)
    disease = ("mosquito_bug", "leaf_rust")[seed % 2]
    leaves = _crop_diseased_leaves(dataset, disease, rng)
    view = _VIEWS[seed // 2 % 2]
    canopy_images = [read_photo(next(canopy_directory.glob(f"*_{date}-*_{view}.jpg"))) for date in _DATES]
    detection_counts: dict[tuple[int, int], list[int]] = {}

    @cache
    def render_frame(
        date_index: int, leaf_count: int, corruption: Corruption | None, _frame_variant: int
    ) -> tuple[Capture, Detections | None]:
        image = canopy_images[date_index].copy()
        for leaf, (left, top) in zip(leaves[:leaf_count], _LEAF_ORIGINS_XY, strict=False):
            image[top : top + leaf.shape[0], left : left + leaf.shape[1]] = leaf
        image = np.roll(image, noise_rng.integers(-8, 9, 2), (0, 1))
        image = cv2.convertScaleAbs(image, alpha=noise_rng.uniform(0.8, 1.05))
        if corruption:
            image = corruption(image, noise_rng)
        capture = create_capture(Frame(image, "image"), 0)
        detections = None if capture.quality_issue else detector(image, tile=True)
        if leaf_count and detections is not None:
            detection_counts.setdefault((date_index, leaf_count), []).append(detections.labels.count(disease))
        return capture, detections

    replay = Replay(state_directory, source="http://127.0.0.1/still.jpg", interval=_INTERVAL_S)
    replay.manifest = detector.bundle.manifest
    for phase in _PHASES:
        for frame_index in range(phase.day_count * DAY_S // _INTERVAL_S):
            if frame_index * _INTERVAL_S // HOUR_S % 24 in _DAYLIGHT_HOURS:
                leaf_count = phase.leaf_count if rng.random() < _LEAF_VISIBLE_PROBABILITY else 0
                frame_variant = frame_index % _DISTINCT_FRAME_COUNT
                capture, detections = render_frame(phase.date_index, leaf_count, phase.corruption, frame_variant)
                replay.process_capture(capture, detections, _INTERVAL_S)
            else:
                replay.process_labels(quality_issue="dark", elapsed_s=_INTERVAL_S)
        replay.restart()
    outcomes = replay.list_alert_outcomes()
    row = [
        disease,
        "; ".join(f"{' '.join(map(str, counts))} of {total}" for (_, total), counts in detection_counts.items()),
        ", ".join(sorted({alert["disease"] for alert in read_outbox(replay.store, "alert")})),
        " ".join(outcomes),
        str(outcomes == _EXPECTED_OUTCOMES),
        " ".join(replay.list_notice_kinds()),
    ]
    replay.store.close()
    return row


@app.command()
def run_benchmark(
    canopy: Path, close_ups: Path, seeds: int = 4, bundle: Path | None = None, variant: str | None = None
) -> None:
    """Run one season for each seed, and print whether its alerts are the expected ones."""
    dataset = Dataset(close_ups)
    detector = Detector(bundle, variant)
    with tempfile.TemporaryDirectory() as directory:
        rows = [run_season(seed, canopy, dataset, detector, Path(directory, str(seed))) for seed in range(seeds)]
    print_table(["Pasted", "Detected in each frame", "Reported", "Alerts", "As expected", "Notices"], rows)


if __name__ == "__main__":
    run_command(app)
