"""Accuracy trials on real photos, shared by the tests and the benchmarks."""

import random

import numpy as np

from edge.images import read_photo
from edge.inference.preprocessing import resize_to_fit

PASTED_SIDE_RANGE = (150, 300)
# There are few healthy leaves, so each is pasted at several positions.
HEALTHY_PASTE_COUNT = 5


def predict_top_diseases(detector, photos):
    """Return the disease with the highest score in each photo, or None."""
    diseases = detector.bundle.manifest.diseases
    return [
        next((label for label in detections.labels if label in diseases), None)
        for detections in detector.stream(map(read_photo, photos))
    ]


def paste_leaf(sample, background, side, rng):
    """Paste the sample's first box at a random position, without blending. Return the frame and the leaf's centre."""
    image = read_photo(sample.image_path)
    x1, y1, x2, y2 = (sample.labels.xyxy[0] * (image.shape[1::-1] * 2)).astype(int)
    leaf = resize_to_fit(image[y1:y2, x1:x2], (side, side))
    height, width = leaf.shape[:2]
    frame = background.copy()
    top = rng.randint(0, frame.shape[0] - height)
    left = rng.randint(0, frame.shape[1] - width)
    frame[top : top + height, left : left + width] = leaf
    return frame, (left + width // 2, top + height // 2)


def get_labels_at(detections, point_xy):
    """Return the labels of the boxes that contain a point."""
    contains_point = ((detections.xyxy[:, :2] <= point_xy) & (point_xy <= detections.xyxy[:, 2:])).all(1)
    return {detections.labels[index] for index in np.flatnonzero(contains_point)}


def run_close_up_trials(detect, diseases, class_names, samples):
    """Yield (trial name, outcome) for labelled close-ups. `detect` maps a frame to its detections."""
    for sample in samples:
        expected = diseases.intersection(class_names[class_id] for class_id in sample.labels.class_ids)
        predicted = diseases.intersection(detect(read_photo(sample.image_path)).labels)
        trial = "Diseased close-ups given a wrong label" if expected else "Healthy close-ups flagged"
        yield trial, bool(predicted - expected)
        for disease in expected:
            yield f"Close-ups of {disease} found", disease in predicted


def run_canopy_trials(detect, diseases, class_names, samples, canopy_frames):
    """Yield (trial name, outcome) for the canopy frames, and then for each sample's leaf pasted into one of them."""
    for frame in canopy_frames:
        yield "Ordinary canopy frames flagged", not diseases.isdisjoint(detect(frame).labels)
    rng = random.Random(0)
    for sample in samples:
        name = class_names[sample.labels.class_ids[0]]
        for _ in range(1 if name in diseases else HEALTHY_PASTE_COUNT):
            frame, centre_xy = paste_leaf(sample, rng.choice(canopy_frames), rng.randint(*PASTED_SIDE_RANGE), rng)
            predicted = diseases & get_labels_at(detect(frame), centre_xy)
            if name in diseases:
                yield "Pasted diseased leaves found", name in predicted
            else:
                yield "Pasted healthy leaves flagged", bool(predicted)
