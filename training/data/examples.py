"""Training examples before augmentation: labeled photos, disease-free background crops and synthetic scenes."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from edge.datasets.image_scan import measure_images
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.images import ImageArray, list_photos, read_photo, read_reduced_photo, shrink_to_fit
from edge.inference.preprocessing import resize_to_fit
from edge.utils.errors import DataError
from edge.vision.synthetic import SCENE_SIDE, SYNTHETIC_DISEASE, SyntheticScene
from training.data.transforms import simulate_close_up

LabeledImage = tuple[ImageArray, Labels]

_IMAGE_CACHE_BYTES = 1_500_000_000
# Repeat factor sampling: a class in a smaller fraction of the photos is repeated by the square root of the ratio.
_RARE_CLASS_FRACTION = 0.25
# The number of background examples, relative to the number of labeled ones.
_BACKGROUND_FRACTION = 0.12
_MAX_BACKGROUND_ZOOM = 4
_CLOSE_UP_PROBABILITY = 0.35


@dataclass(frozen=True, eq=False)
class Example:
    """One item of an epoch. Examples are compared and hashed by identity."""

    load: Callable[[], LabeledImage]
    """Returns an image and its labels, which may differ on each call. The caller must not modify them."""


class BackgroundSampler:
    """Samples (imgsz, imgsz, 3) crops from the disease-free frames in the `--background` directory."""

    def __init__(self, directory: Path, imgsz: int) -> None:
        if (directory / "train").is_dir():  # the other splits are held out for measuring false positives
            directory /= "train"
        image_paths = list_photos(directory) if directory.is_dir() else []
        if not image_paths:
            raise DataError(f"{directory} contains no images. Give --background a directory of disease-free frames.")
        readable_flags = measure_images(image_paths, lambda *_: True)
        self.image_paths = [path for path, is_readable in zip(image_paths, readable_flags, strict=True) if is_readable]
        if not self.image_paths:
            raise DataError(f"No image in {directory} can be read. Copy them again.")
        self.imgsz = imgsz
        self._max_frame_side = _MAX_BACKGROUND_ZOOM * imgsz
        self._read_cached_frame = lru_cache(_IMAGE_CACHE_BYTES // (3 * self._max_frame_side**2))(self._read_frame)

    def load_frame(self, path: Path) -> ImageArray:
        """Return the cached frame at `path`, downscaled to the resolution that the highest zoom needs."""
        return self._read_cached_frame(path)

    def sample_crop(self) -> ImageArray:
        """Return a random square crop at a random zoom, so that healthy leaves appear at every scale."""
        frame = self.load_frame(random.choice(self.image_paths))
        height, width = frame.shape[:2]
        side = max(1, round(min(height, width) / _MAX_BACKGROUND_ZOOM ** random.random()))
        top = random.randint(0, height - side)
        left = random.randint(0, width - side)
        return resize_to_fit(frame[top : top + side, left : left + side], (self.imgsz, self.imgsz))

    def sample_augmented_crop(self) -> ImageArray:
        """Return a random crop, sometimes with the color and depth of field of a close-up."""
        if random.random() < _CLOSE_UP_PROBABILITY:
            return simulate_close_up(self.sample_crop())
        return self.sample_crop()

    def _read_frame(self, path: Path) -> ImageArray:
        return shrink_to_fit(read_photo(path), self._max_frame_side)


def build_photo_examples(samples: list[Sample], input_hw: tuple[int, int]) -> list[Example]:
    """Return an example for each sample, resized to fit `input_hw`. Samples of rare classes are repeated."""

    @lru_cache(_IMAGE_CACHE_BYTES // (3 * input_hw[0] * input_hw[1]))
    def load_image(path: Path) -> ImageArray:
        return resize_to_fit(read_reduced_photo(path, max(input_hw)), input_hw)

    def load_sample(sample: Sample) -> LabeledImage:
        return sample.labels.mask_ignored_regions(load_image(sample.image_path)), sample.labels

    photo_counts = Counter(class_id for sample in samples for class_id in set(sample.labels.class_ids))
    examples = []
    for sample in samples:
        rarest_count = min((photo_counts[class_id] for class_id in sample.labels.class_ids), default=len(samples))
        repeat_count = max(1, round((_RARE_CLASS_FRACTION * len(samples) / rarest_count) ** 0.5))
        examples += [Example(partial(load_sample, sample))] * repeat_count
    return examples


def build_background_examples(sample_crop: Callable[[], ImageArray], labeled_count: int) -> list[Example]:
    """Return negative examples from `sample_crop`, in proportion to the `labeled_count` labeled examples."""
    example = Example(lambda: (sample_crop(), Labels.create_empty()))
    return [example] * max(1, round(_BACKGROUND_FRACTION * labeled_count))


def build_synthetic_examples(scene_count: int, class_names: list[str], imgsz: int) -> list[Example]:
    """Return a healthy and a diseased example for each of `scene_count` synthetic scenes.

    The simulated camera's own scene, seed 0, is held out.
    """
    if scene_count and SYNTHETIC_DISEASE not in class_names:
        raise DataError(
            f"Synthetic scenes show {SYNTHETIC_DISEASE}, which is not a class of this dataset. "
            "Leave out --drawn-scenes."
        )
    examples = []
    for seed in range(1, scene_count + 1):
        scene = SyntheticScene(seed)
        leaf_polygon = create_box_polygon(*scene.leaf_xyxy / SCENE_SIDE)
        diseased_labels = Labels(np.array([class_names.index(SYNTHETIC_DISEASE)]), [leaf_polygon])
        for damage, labels in ((0.0, Labels.create_empty()), (0.3 + 0.7 * seed / scene_count, diseased_labels)):
            examples.append(_create_constant_example(resize_to_fit(scene.render(damage), (imgsz, imgsz)), labels))
    return examples


def _create_constant_example(image: ImageArray, labels: Labels) -> Example:
    return Example(lambda: (image, labels))
