"""The YOLO-SSM paper's three difficult conditions, simulated on any labelled image."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from edge.datasets.labels import Labels
from edge.images import ImageArray
from edge.inference.preprocessing import PAD_VALUE
from edge.vision.boxes import denormalize_boxes

_OCCLUDED_FRACTION = 1 / 3
_SHADE_GAIN = 0.35
_SUN_GAIN = 1.6


@dataclass(frozen=True)
class Corruption:
    """A transform of an image and its labels, with the name and description that the report shows."""

    name: str
    description: str
    apply: Callable[[ImageArray, Labels, np.random.Generator], tuple[ImageArray, Labels]]


def occlude_objects(image: ImageArray, labels: Labels, rng: np.random.Generator) -> tuple[ImageArray, Labels]:
    """Cover a third of each box, from a random side, with a blurred and rotated copy of `image`."""
    size_wh = (image.shape[1], image.shape[0])
    occluder = cv2.resize(cv2.resize(image, (16, 16), interpolation=cv2.INTER_AREA)[::-1, ::-1], size_wh)
    occluded_image = image.copy()
    for box in denormalize_boxes(labels.xyxy.astype(float), size_wh):
        edge_index = rng.integers(4)
        opposite_edge = box[(edge_index + 2) % 4]
        box[edge_index] = opposite_edge + _OCCLUDED_FRACTION * (box[edge_index] - opposite_edge)
        x1, y1, x2, y2 = box.round().astype(int)
        occluded_image[y1:y2, x1:x2] = occluder[y1:y2, x1:x2]
    return occluded_image, labels


def apply_uneven_lighting(image: ImageArray, labels: Labels, rng: np.random.Generator) -> tuple[ImageArray, Labels]:
    """Multiply `image` by a smooth random map of gains between shade and sun."""
    gain_map = cv2.resize(rng.choice(np.array([_SHADE_GAIN, _SUN_GAIN], np.float32), (5, 5)), image.shape[1::-1])
    return (image * gain_map[..., None]).clip(0, 255).astype(np.uint8), labels


def downscale_objects(image: ImageArray, labels: Labels, _rng: np.random.Generator) -> tuple[ImageArray, Labels]:
    """Halve `image` and `labels` towards the top left, and pad the image back to its original size."""
    half_image = cv2.resize(image, [(side + 1) // 2 for side in image.shape[1::-1]], interpolation=cv2.INTER_AREA)
    padded_image = np.full_like(image, PAD_VALUE)
    padded_image[: half_image.shape[0], : half_image.shape[1]] = half_image
    return padded_image, _halve_labels(labels)


def _halve_labels(labels: Labels) -> Labels:
    polygons = [polygon * np.float32(0.5) for polygon in labels.polygons]
    return replace(labels, polygons=polygons, ignored=labels.ignored and _halve_labels(labels.ignored))


CORRUPTIONS = (
    Corruption(
        "Occlusion",
        "A third of each box is hidden, from one side, behind blurred foliage from the same photo.",
        occlude_objects,
    ),
    Corruption(
        "Uneven light",
        "Patches of shade at 35% and of sun at 160% of the photo's own brightness.",
        apply_uneven_lighting,
    ),
    Corruption("Small lesions", "The photo at half its size on grey, as from twice the distance.", downscale_objects),
)
