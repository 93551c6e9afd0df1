"""Weak localization labels for a classifier, from the prior that photographers center the leaf and focus on it.

Without them, a classifier distinguishes diseases by the surrounding bushes, and its activation maps highlight those.
"""

import random
from functools import cache, partial

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Labels, create_box_polygon
from edge.images import ImageArray
from training.data.examples import Example, LabeledImage

_ANALYSIS_SIDE = 224
# The standard deviation of the Gaussian center prior, as a fraction of the image side.
_CENTER_PRIOR_SIGMA = 0.2
# The foreground ends where its saliency falls to this fraction of the peak.
_SALIENCY_THRESHOLD = 0.32
_BACKGROUND_CROP_PROBABILITY = 0.1
# A background crop spans this fraction of the widest margin, and at least the second fraction of the image side.
_CROP_MARGIN_FRACTION = 0.85
_MIN_CROP_FRACTION = 0.2


def estimate_foreground_box(image: ImageArray) -> NDArray[np.float32]:
    """Return the normalized xyxy box of the sharp, central region of `image`."""
    resized = cv2.resize(image, (_ANALYSIS_SIDE, _ANALYSIS_SIDE))
    gray = cv2.cvtColor(resized, cv2.COLOR_BGR2GRAY).astype(np.float32)
    sharpness = np.abs(cv2.Laplacian(gray, cv2.CV_32F)) / (cv2.blur(gray, (15, 15)) + 40)
    center_prior = cv2.getGaussianKernel(_ANALYSIS_SIDE, _CENTER_PRIOR_SIGMA * _ANALYSIS_SIDE)
    saliency = (cv2.GaussianBlur(sharpness, (0, 0), 5) + 1e-6) * (center_prior * center_prior.T)
    mask = (saliency > _SALIENCY_THRESHOLD * saliency.max()).astype(np.uint8)
    _, component_ids, statistics, _ = cv2.connectedComponentsWithStats(mask)
    left, top, width, height = statistics[component_ids.flat[saliency.argmax()], :4]
    return np.array([left, top, left + width, top + height], np.float32) / np.float32(_ANALYSIS_SIDE)


def add_foreground_boxes(examples: list[Example]) -> list[Example]:
    """Return examples whose image-level labels have the estimated foreground box.

    Each sometimes loads a crop from outside that box instead, as a negative example.
    """

    @cache
    def get_foreground_box(example: Example) -> NDArray[np.float32]:
        return estimate_foreground_box(example.load()[0])

    def load_example(example: Example) -> LabeledImage:
        image, labels = example.load()
        xyxy = get_foreground_box(example)
        if random.random() < _BACKGROUND_CROP_PROBABILITY and (crop := _crop_background(image, xyxy)) is not None:
            return crop, Labels.create_empty()
        return image, Labels(labels.class_ids, [create_box_polygon(*xyxy)] * len(labels.class_ids))

    return [Example(partial(load_example, example)) for example in examples]


def _crop_background(image: ImageArray, xyxy: NDArray[np.float32]) -> ImageArray | None:
    """Return a crop of the widest margin around `xyxy` at the size of `image`, or None if that is too narrow."""
    margins = np.concatenate([xyxy[:2], 1 - xyxy[2:]])
    crop_fraction = _CROP_MARGIN_FRACTION * margins.max()
    if crop_fraction < _MIN_CROP_FRACTION:
        return None
    widest_margin = ("left", "top", "right", "bottom")[margins.argmax()]
    axis = 0 if widest_margin in ("left", "right") else 1
    corner_xy = np.full(2, random.random() * (1 - crop_fraction))
    corner_xy[axis] = 0 if widest_margin in ("left", "top") else 1 - crop_fraction
    image_wh = image.shape[1::-1]
    (left, top), (right, bottom) = (np.array([corner_xy, corner_xy + crop_fraction]) * image_wh).astype(int)
    return np.asarray(cv2.resize(image[top : bottom + 1, left : right + 1], image_wh), np.uint8)
