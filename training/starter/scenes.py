"""Synthesized training scenes for the starter: small leaves in canopy, foreign lesions, and distractors."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Labels, Polygon, Sample, create_box_polygon
from edge.images import ImageArray, read_photo
from training.data.examples import BackgroundSampler, Example, LabeledImage, build_photo_examples
from training.starter.datasets import (
    CLASS_NAMES,
    HEALTHY,
    HEALTHY_ID,
    UNIDENTIFIED_ID,
    CoffeeLeaf,
    StarterDatasets,
    filter_by_class,
)
from training.synthesis.copy_paste import CopyPasteGenerator
from training.synthesis.distractors import render_object, render_raindrops
from training.synthesis.leaf_bank import InpaintedPair, LeafBank, create_balanced_sampler
from training.synthesis.leaf_extraction import extract_leaf_by_polygon, rasterize_polygon
from training.synthesis.lesion_transfer import add_specular_highlights, compute_mean_color, recolor_leaf
from training.synthesis.procedural_lesions import render_lesions
from training.synthesis.textures import Field

SceneGenerator = Callable[[], LabeledImage]

_MIN_DONOR_LESION_PX = 30
# A donor's length, in lengths of its lesion. At the low end, the lesion covers a third of the leaf that receives it.
_DONOR_LENGTH_RANGE = (1.5, 4.5)
_DONOR_ASPECT_RATIO = 0.55


@dataclass(frozen=True)
class _HealthyLeaf:
    """An image with no damage, and one of its leaves."""

    image: ImageArray
    interior: NDArray[np.float32]
    """(points, 2) in pixels: a polygon that lies on the leaf."""
    box: Polygon


class StarterSceneGenerator(CopyPasteGenerator):
    """Generates square scenes of `side` pixels from the `train` splits."""

    def __init__(self, datasets: StarterDatasets, side: int) -> None:
        close_ups = build_photo_examples(datasets.load_tea("train") + datasets.load_other_tea(), (side, side))
        background = BackgroundSampler(datasets.get_canopy_directory("train"), side)
        donors = [donor for leaf in datasets.load_coffee("train") if (donor := _extract_largest_lesion(leaf))]
        super().__init__(LeafBank(close_ups, background, CLASS_NAMES, donors), background)
        self._side = side
        self._sample_healthy_bean = self.create_photo_sampler(filter_by_class(datasets.load_beans("train"), HEALTHY))
        single_leaves = [
            (example, leaves[0])
            for example in self.inpaintable_examples
            if len(leaves := self.leaf_bank.leaves_by_example[example]) == 1
            if leaves[0] and leaves[0].polygon is not None
        ]
        self._sample_single_leaf = create_balanced_sampler(single_leaves, [leaf.class_id for _, leaf in single_leaves])

    def create_photo_sampler(self, samples: list[Sample]) -> SceneGenerator:
        """Return a generator of random photos from `samples`, at this scene size."""
        return create_example_sampler(build_photo_examples(samples, (self._side, self._side)))

    def generate_small_leaves(self) -> LabeledImage:
        """Paste leaves into canopy at about the size at which a mounted camera sees them."""
        return self.generate_grid_scene(grid_size=random.choice((3, 4, 4)), leaf_count=random.randint(4, 7))

    def generate_transferred_blight(self) -> LabeledImage:
        """Replace the lesions of a tea close-up with a coffee leaf's, which look like a blight at that size."""
        example = self.sample_inpaintable_example()
        original, labels = example.load()
        image = original.copy()
        class_ids = []
        for leaf in filter(None, self.leaf_bank.leaves_by_example[example]):
            if leaf.polygon is not None:
                inpainted = self.leaf_bank.inpaint_leaf(leaf).pixels
                image[leaf.window], _ = self.leaf_bank.add_lesions(inpainted, leaf.polygon, external_only=True)
            class_ids.append(leaf.class_id if leaf.polygon is None else UNIDENTIFIED_ID)
        return image, Labels(np.array(class_ids), labels.polygons)

    def generate_procedural_lesions(self) -> tuple[ImageArray, Labels, Field]:
        """Render lesions, mostly white ones, on a healthy leaf. The last item is their mask."""
        leaf = self._sample_healthy_leaf()
        image, lesion_mask = render_lesions(leaf.image, leaf.interior)
        if random.random() < 0.15:
            image = add_specular_highlights(image, leaf.interior)
        return image, Labels(np.array([UNIDENTIFIED_ID]), [leaf.box]), lesion_mask

    def generate_wet_leaf(self) -> LabeledImage:
        """Render gloss and raindrops, which resemble white lesions, on a healthy leaf."""
        leaf = self._sample_healthy_leaf()
        image = leaf.image
        if random.random() < 0.4:
            image = add_specular_highlights(image, leaf.interior)
        if random.random() < 0.65:
            image = render_raindrops(image, float(np.ptp(leaf.interior, axis=0).max()))
        return image, Labels(np.array([HEALTHY_ID]), [leaf.box])

    def generate_distractor(self) -> LabeledImage:
        """Render a hand, a basket or cloth over healthy foliage, and label it as healthy."""
        foliage = (
            self.background.sample_augmented_crop() if random.random() < 0.6 else self._sample_healthy_leaf().image
        )
        image, xyxy = render_object(foliage)
        return image, Labels(np.array([HEALTHY_ID]), [create_box_polygon(*xyxy / len(image))])

    def _sample_healthy_leaf(self) -> _HealthyLeaf:
        samplers = (self._sample_inpainted_tea_leaf, self._sample_bean_leaf, self._sample_canopy_leaf)
        return random.choices(samplers, (0.4, 0.15, 0.45))[0]()

    def _sample_inpainted_tea_leaf(self) -> _HealthyLeaf:
        example, leaf = self._sample_single_leaf()
        assert leaf.polygon is not None
        original, labels = example.load()
        image = original.copy()
        image[leaf.window] = self.leaf_bank.inpaint_leaf(leaf).pixels
        center = leaf.polygon.mean(0)
        interior = center + 0.9 * (leaf.polygon - center) + (leaf.window[1].start, leaf.window[0].start)
        return _HealthyLeaf(image, interior.astype(np.float32), labels.polygons[0])

    def _sample_bean_leaf(self) -> _HealthyLeaf:
        image, labels = self._sample_healthy_bean()
        circle = cv2.ellipse2Poly((len(image) // 2,) * 2, (round(0.24 * len(image)),) * 2, 0, 0, 360, 20)
        return _HealthyLeaf(image, np.array(circle, np.float32), labels.polygons[0])

    def _sample_canopy_leaf(self) -> _HealthyLeaf:
        image, polygon = self.sample_background_leaf(zoom_range=(1.3, 5))
        interior = polygon * self._side
        if random.random() < 0.6:  # many canopy frames have a purple cast
            green = np.array([random.uniform(0.3, 0.8), 1, random.uniform(0.6, 0.9)]) * random.uniform(100, 190)
            image = recolor_leaf(image, compute_mean_color(image, interior), green, random.uniform(1, 1.5))
        return _HealthyLeaf(image, interior, create_box_polygon(*polygon.min(0), *polygon.max(0)))


def create_example_sampler(examples: list[Example]) -> SceneGenerator:
    """Return a generator that loads a random one of `examples`."""
    return lambda: random.choice(examples).load()


def rasterize_lesions(leaf: CoffeeLeaf, size_hw: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return a mask of `size_hw` that is 1 on the lesions of `leaf`, which must have at least one."""
    size_wh = np.array(size_hw[::-1], np.float32)
    return np.asarray(
        np.maximum.reduce([rasterize_polygon(polygon * size_wh, size_hw) for polygon in leaf.lesion_polygons])
    )


def _extract_largest_lesion(coffee_leaf: CoffeeLeaf) -> InpaintedPair | None:
    """Return the leaf's largest lesion with the tissue around it, or None if it has none that is large enough."""
    if not coffee_leaf.lesion_polygons:
        return None
    photo = read_photo(coffee_leaf.image_path)
    size_wh = np.array(photo.shape[1::-1], np.float32)
    lesion = max((polygon * size_wh for polygon in coffee_leaf.lesion_polygons), key=cv2.contourArea)
    lesion_length = float(np.ptp(lesion, axis=0).max())
    if lesion_length < _MIN_DONOR_LESION_PX:
        return None
    dilated = cv2.dilate(rasterize_lesions(coffee_leaf, photo.shape[:2]), np.ones((5, 5), np.uint8))
    alpha = cv2.blur(dilated.astype(np.float32), (7, 7))
    tissue_mask = rasterize_polygon(coffee_leaf.polygon * size_wh, photo.shape[:2]) * (alpha == 0)
    tissue = np.full_like(photo, cv2.mean(photo, tissue_mask)[:3])
    inpainted = np.asarray(cv2.blendLinear(tissue, photo, alpha, 1 - alpha), np.uint8)

    half_length = lesion_length * random.uniform(*_DONOR_LENGTH_RANGE) / 2
    center = lesion.mean(0) + np.array([random.uniform(-1, 1) * (half_length - lesion_length / 2), 0])
    half_axes = round(half_length), round(max(_DONOR_ASPECT_RATIO * half_length, 0.45 * lesion_length))
    ellipse = np.array(cv2.ellipse2Poly(center.astype(int).tolist(), half_axes, 0, 0, 360, 15), np.float32)
    leaf = extract_leaf_by_polygon(photo, UNIDENTIFIED_ID, ellipse.clip(0, size_wh))
    assert leaf.polygon is not None
    return InpaintedPair(leaf, inpainted[leaf.window].copy(), leaf.polygon)
