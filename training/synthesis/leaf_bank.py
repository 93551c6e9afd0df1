"""The pool of leaves that copy-paste augmentation samples from."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.inference.class_names import is_healthy_class_name
from edge.utils.system import count_usable_cores
from edge.vision.boxes import compute_area, compute_intersection_area
from training.data.examples import BackgroundSampler, Example
from training.synthesis.inpainting import inpaint_one_side
from training.synthesis.leaf_extraction import (
    LeafCrop,
    extract_leaf_by_box,
    extract_leaf_by_polygon,
    find_leaf_polygons,
    rasterize_polygon,
)
from training.synthesis.lesion_transfer import (
    add_specular_highlights,
    compute_color_gains,
    compute_mean_color,
    recolor_leaf,
    transfer_lesions,
)

Item = TypeVar("Item")

UNLABELED_ID = -1
"""The class ID of a leaf that gets no label when it is pasted."""
_MAX_SOURCE_EXAMPLES = 2000
_MAX_BACKGROUND_FRAMES = 200
_PARTIAL_INPAINTING_PROBABILITY = 0.25
_COLOR_TRANSFER_PROBABILITY = 0.5
_HIGHLIGHT_PROBABILITY = 0.25
_EXTERNAL_DONOR_PROBABILITY = 0.5
# Lesions must cover this fraction of a donor leaf, since a few specks would vanish in the warp.
_MIN_DONOR_LESION_FRACTION = 0.025
# A pixel belongs to a lesion if inpainting changes it by more than this many intensity levels.
_MIN_LESION_DIFFERENCE = 25
# A convex hull includes some background, which inpainting mistakes for lesions, so it is scaled down by this factor.
_INNER_POLYGON_SCALE = 0.82
# A crop that overlaps another leaf's by this fraction would include that leaf's lesions without their label.
_MAX_WINDOW_OVERLAP = 0.25
# At 0, all items are equally probable. At 1, all classes are.
_CLASS_BALANCE_EXPONENT = 0.6


@dataclass(frozen=True)
class InpaintedPair:
    """A leaf for which both segmentation and inpainting succeeded."""

    leaf: LeafCrop
    inpainted: ImageArray
    polygon: NDArray[np.float32]
    """(points, 2) in pixels, slightly inside the leaf's edge."""

    @property
    def lesion_fraction(self) -> float:
        """The fraction of the polygon's pixels that are lesion."""
        is_inside = rasterize_polygon(self.polygon, self.inpainted.shape[:2]) > 0
        difference = cv2.absdiff(self.leaf.pixels, self.inpainted).max(2)
        return float((difference[is_inside] > _MIN_LESION_DIFFERENCE).mean())


def create_balanced_sampler(items: list[Item], class_ids: list[int]) -> Callable[[], Item]:
    """Return a function that samples one of `items`, oversampling those of rare classes."""
    class_counts = Counter(class_ids)
    cumulative_weights = list(accumulate(class_counts[class_id] ** -_CLASS_BALANCE_EXPONENT for class_id in class_ids))
    return lambda: random.choices(items, cum_weights=cumulative_weights)[0]


class LeafBank:
    """The leaves of labeled `examples` and of `background` frames, with inpainting and lesion transfer between them.

    `external_donors` are leaves from other datasets. Their lesions are transferred, but they are never pasted.
    """

    def __init__(
        self,
        examples: list[Example],
        background: BackgroundSampler,
        class_names: list[str],
        external_donors: Sequence[InpaintedPair] = (),
    ) -> None:
        self._background = background
        self._external_donors = external_donors
        self._healthy_ids = [index for index, name in enumerate(class_names) if is_healthy_class_name(name)]
        self.healthy_id = self._healthy_ids[0] if self._healthy_ids else UNLABELED_ID

        source_examples = random.sample(examples, min(len(examples), _MAX_SOURCE_EXAMPLES))
        frame_paths = random.sample(background.image_paths, min(len(background.image_paths), _MAX_BACKGROUND_FRAMES))
        unique_examples = list(dict.fromkeys(source_examples))
        with ThreadPoolExecutor(count_usable_cores()) as pool:
            # One entry for each label of an example: None where the box is too small.
            self.leaves_by_example = dict(zip(unique_examples, pool.map(_extract_leaves, unique_examples), strict=True))
            polygons_by_frame = pool.map(lambda path: find_leaf_polygons(background.load_frame(path)), frame_paths)
        self.background_leaves: list[tuple[Path, NDArray[np.float32]]] = [
            (path, polygon)
            for path, polygons in zip(frame_paths, polygons_by_frame, strict=True)
            for polygon in polygons
        ]
        self.leaves = [
            leaf
            for example in source_examples
            for leaf in self.leaves_by_example[example]
            if leaf and _is_isolated(leaf, self.leaves_by_example[example])
        ]

        self._inpaintable_leaves = [leaf for leaf in self.leaves if self.can_inpaint(leaf)]
        self._pairs = [pair for leaf in self.leaves if (pair := _create_inpainted_pair(leaf))]
        diseased_pairs = [pair for pair in self._pairs if pair.leaf.class_id not in self._healthy_ids]
        self.donors = [pair for pair in diseased_pairs if pair.lesion_fraction >= _MIN_DONOR_LESION_FRACTION]
        self._sample_donor = create_balanced_sampler(self.donors, [donor.leaf.class_id for donor in self.donors])
        self._sample_pair = create_balanced_sampler(self._pairs, [pair.leaf.class_id for pair in self._pairs])
        self._sample_inpaintable_leaf = create_balanced_sampler(
            self._inpaintable_leaves, [leaf.class_id for leaf in self._inpaintable_leaves]
        )

    def sample_leaf(self) -> LeafCrop:
        """Return a random leaf to paste: labeled, inpainted, from the background, with new lesions, or a distractor."""
        weights_by_sampler = {
            self._sample_labeled_leaf: 0.34,
            self._sample_distractor: 0.08,
            self._sample_inpainted_leaf: 0.3 if self._inpaintable_leaves else 0,
            self._sample_background_leaf: 0.18 if self.background_leaves else 0,
            self._sample_background_leaf_with_lesions: 0.1 if self.background_leaves and self.donors else 0,
        }
        (sampler,) = random.choices(list(weights_by_sampler), list(weights_by_sampler.values()))
        leaf = sampler()
        if leaf.polygon is None or random.random() >= _HIGHLIGHT_PROBABILITY:
            return leaf
        return replace(leaf, pixels=add_specular_highlights(leaf.pixels, leaf.polygon))

    def can_inpaint(self, leaf: LeafCrop | None) -> bool:
        """Return whether `inpaint_leaf` gives a healthy leaf: `leaf` is healthy already or has an inpainted copy."""
        return leaf is not None and (leaf.class_id in self._healthy_ids or leaf.inpainted is not None)

    def inpaint_leaf(self, leaf: LeafCrop) -> LeafCrop:
        """Return the inpainted copy of `leaf`, labeled healthy, or `leaf` itself if it is healthy or has no copy."""
        if leaf.class_id in self._healthy_ids or leaf.inpainted is None:
            return leaf
        return replace(leaf, class_id=self.healthy_id, pixels=leaf.inpainted)

    def sample_partial_inpainting(self, leaf: LeafCrop) -> LeafCrop | None:
        """Sometimes return `leaf` partly inpainted but with the same label, and otherwise None.

        This keeps a model from learning that inpainting artifacts mean healthy.
        """
        if leaf.inpainted is None or random.random() >= _PARTIAL_INPAINTING_PROBABILITY:
            return None
        return replace(leaf, pixels=inpaint_one_side(leaf.pixels, leaf.inpainted))

    def add_lesions(
        self, pixels: ImageArray, polygon: NDArray[np.float32], external_only: bool = False
    ) -> tuple[ImageArray, int]:
        """Transfer a random donor's lesions to the leaf in `polygon`, and return the image and the donor's class ID.

        With `external_only`, the donor is one of `external_donors`.
        """
        use_external = external_only or (self._external_donors and random.random() < _EXTERNAL_DONOR_PROBABILITY)
        donor = random.choice(self._external_donors) if use_external else self._sample_donor()
        return transfer_lesions(pixels, polygon, donor.leaf.pixels, donor.inpainted, donor.polygon), donor.leaf.class_id

    def _sample_labeled_leaf(self) -> LeafCrop:
        leaf = random.choice(self.leaves)
        return self._augment_color(self.sample_partial_inpainting(leaf) or leaf)

    def _sample_inpainted_leaf(self) -> LeafCrop:
        return self._augment_color(self.inpaint_leaf(self._sample_inpaintable_leaf()))

    def _sample_background_leaf(self) -> LeafCrop:
        """Return a leaf from a background frame, with the color and contrast of the labeled close-ups."""
        path, polygon = random.choice(self.background_leaves)
        leaf = extract_leaf_by_polygon(self._background.load_frame(path), self.healthy_id, polygon)
        if leaf.polygon is None or not self._pairs:
            return leaf
        source_color = compute_mean_color(leaf.pixels, leaf.polygon)
        target_color = self._sample_leaf_color()
        return replace(leaf, pixels=recolor_leaf(leaf.pixels, source_color, target_color, random.uniform(1, 1.8)))

    def _sample_background_leaf_with_lesions(self) -> LeafCrop:
        leaf = self._sample_background_leaf()
        assert leaf.polygon is not None
        pixels, class_id = self.add_lesions(leaf.pixels, leaf.polygon)
        return replace(leaf, class_id=class_id, pixels=pixels)

    def _sample_distractor(self) -> LeafCrop:
        """Return unlabeled foliage in a leaf's shape, so that neither seams nor the source camera predict a class."""
        leaf = random.choice(self.leaves)
        height, width = leaf.pixels.shape[:2]
        image, labels = random.choice(list(self.leaves_by_example)).load()
        top = random.randint(0, max(0, image.shape[0] - height))
        left = random.randint(0, max(0, image.shape[1] - width))
        boxes = labels.xyxy * (image.shape[1::-1] * 2)
        overlaps_label = ((boxes[:, :2] < (left + width, top + height)) & (boxes[:, 2:] > (left, top))).all(1).any()
        if overlaps_label:
            patch = self._background.sample_augmented_crop()[:height, :width]
        else:
            patch = image[top : top + height, left : left + width]
        return replace(leaf, class_id=UNLABELED_ID, pixels=np.asarray(cv2.resize(patch, (width, height)), np.uint8))

    def _augment_color(self, leaf: LeafCrop) -> LeafCrop:
        """Sometimes shift `leaf` toward another leaf's color, since each disease was photographed on its own bushes."""
        pair = _create_inpainted_pair(leaf)
        if pair is None or random.random() >= _COLOR_TRANSFER_PROBABILITY:
            return leaf
        source_color = compute_mean_color(pair.inpainted, pair.polygon)
        gains = compute_color_gains(source_color, self._sample_leaf_color(), random.uniform(0.3, 0.8))
        return replace(leaf, pixels=np.asarray(cv2.transform(leaf.pixels, np.diag(gains)), np.uint8))

    def _sample_leaf_color(self) -> NDArray[np.float64]:
        pair = self._sample_pair()
        return compute_mean_color(pair.inpainted, pair.polygon)


def _create_inpainted_pair(leaf: LeafCrop) -> InpaintedPair | None:
    if leaf.inpainted is None or leaf.polygon is None:
        return None
    center = (leaf.polygon.min(0) + leaf.polygon.max(0)) / 2
    return InpaintedPair(leaf, leaf.inpainted, center + _INNER_POLYGON_SCALE * (leaf.polygon - center))


def _extract_leaves(example: Example) -> list[LeafCrop | None]:
    image, labels = example.load()
    boxes = labels.xyxy * np.array(image.shape[1::-1] * 2, np.float32)
    return [
        extract_leaf_by_box(image, int(class_id), xyxy) for class_id, xyxy in zip(labels.class_ids, boxes, strict=True)
    ]


def _is_isolated(leaf: LeafCrop, photo_leaves: list[LeafCrop | None]) -> bool:
    """Return whether each other leaf of the photo covers less than `_MAX_WINDOW_OVERLAP` of the crop of `leaf`."""
    box = _get_window_box(leaf)
    return all(
        compute_intersection_area(box, _get_window_box(other)) < _MAX_WINDOW_OVERLAP * compute_area(box)
        for other in photo_leaves
        if other is not None and other is not leaf
    )


def _get_window_box(leaf: LeafCrop) -> tuple[int, int, int, int]:
    rows, columns = leaf.window
    return columns.start, rows.start, columns.stop, rows.stop
