"""The accuracy of the starter model on real photos, at its own thresholds."""

import random
from collections import defaultdict
from functools import cache, partial
from itertools import chain

import cv2
import numpy as np
import pytest

from edge import Detector
from edge.datasets.dataset import Dataset
from edge.images import list_photos, read_photo
from edge.inference.bundle import Bundle
from tests.support.trials import run_canopy_trials, run_close_up_trials
from training.synthesis.distractors import render_object, render_raindrops


@cache
def detect_labels(directory):
    """Return the labels of every second photo."""
    frames = map(read_photo, list_photos(directory)[::2])
    return [detections.labels for detections in Detector(variant="tflite-int8").stream(frames)]


def test_starter_has_few_false_positives_and_finds_diseased_leaves_in_canopy(real_data):
    detector = Detector(variant="tflite-int8")
    detect = partial(detector, tile=True)
    diseases = set(detector.bundle.manifest.diseases)
    dataset = Dataset(real_data / "tea-field")
    class_names = dataset.class_names
    canopy_frames = list(map(read_photo, list_photos(real_data / "tea-canopy/val")))
    labelled = [sample for sample in dataset.get_samples("val") if sample.labels.polygons]
    healthy = [sample for sample in labelled if set(sample.labels.class_ids) == {class_names.index("healthy")}]
    outcomes = defaultdict(list)
    for trial, outcome in chain(
        run_close_up_trials(detect, diseases, class_names, healthy),
        run_canopy_trials(detect, diseases, class_names, labelled, canopy_frames),
    ):
        outcomes[trial].append(outcome)
    rates = {trial: np.mean(values) for trial, values in outcomes.items()}
    assert rates["Ordinary canopy frames flagged"] <= 0.05
    assert rates["Healthy close-ups flagged"] <= 0.1
    assert rates["Pasted healthy leaves flagged"] <= 0.1
    # Many of the rust and red spider leaves in `val` have only faint lesions.
    assert rates["Pasted diseased leaves found"] >= 0.72


@pytest.mark.parametrize(
    ("directory", "labels", "min_rate", "max_rate"),
    [
        ("tea-other-farm/blight", None, 0.85, 1),
        ("tea-other-farm/blight", {"red_spider", "mosquito_bug"}, 0, 0.05),
        ("tea-other-farm/mosquito_bug", {"mosquito_bug"}, 0.8, 1),
        ("bean-field/val/healthy", None, 0, 0.15),
        ("bean-field/val/bean_rust", None, 0.7, 1),
    ],
)
def test_starter_flags_damage_on_other_farms_and_labels_only_known_classes(
    real_data, directory, labels, min_rate, max_rate
):
    counted_labels = labels or set(Bundle().manifest.diseases)
    rate = np.mean([not counted_labels.isdisjoint(predicted) for predicted in detect_labels(real_data / directory)])
    assert min_rate <= rate <= max_rate


@pytest.mark.parametrize("side", [640, 1280], ids=["close-up", "tiled"])
def test_starter_ignores_hands_baskets_cloth_and_raindrops(real_data, side):
    random.seed(side)
    canopy = [read_photo(photo)[:side, :side] for photo in list_photos(real_data / "tea-canopy/val")]
    frames = [render_object(frame)[0] for frame in canopy] + [render_raindrops(frame, 150) for frame in canopy]
    diseases = set(Bundle().manifest.diseases)
    results = Detector(variant="tflite-int8").stream(frames, tile=True)
    assert np.mean([not diseases.isdisjoint(detections.labels) for detections in results]) <= 0.1


@pytest.mark.parametrize("seed", range(5))
def test_starter_ignores_random_color_blocks(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (8 << seed % 3, 8 << seed % 3, 3), np.uint8)
    detections = Detector(variant="tflite-int8")(cv2.resize(blocks, (640, 640), interpolation=cv2.INTER_NEAREST))
    assert set(detections.labels) <= {"healthy"}


def test_starter_bundle_is_under_15_mb():
    assert Bundle().path.stat().st_size < 15_000_000
