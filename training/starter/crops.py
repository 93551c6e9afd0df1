"""The crop classifier's training set: leaves as it will meet them, loosely boxed, small or large, by any camera."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.datasets.labels import Labels
from edge.images import ImageArray, read_photo
from edge.inference.classifier.crop_classifier import PatchFeatureExtractor
from edge.inference.detections import Detections
from edge.vision.boxes import compute_ious, denormalize_boxes
from training.data.examples import LabeledImage, build_synthetic_examples
from training.data.transforms import apply_camera_effects
from training.starter.datasets import (
    CLASS_NAMES,
    HEALTHY,
    HEALTHY_ID,
    UNIDENTIFIED_ID,
    StarterDatasets,
    filter_by_class,
)
from training.starter.scenes import StarterSceneGenerator, create_example_sampler, rasterize_lesions
from training.synthesis.distractors import render_raindrops
from training.synthesis.leaf_bank import UNLABELED_ID
from training.synthesis.textures import Field, blend_overlay, create_rng, generate_noise

CROP_EXTRACTOR = PatchFeatureExtractor(input_side=224, patch_grid_side=14, margin=0.06, max_aspect_ratio=1.5)
UNKNOWN_FRACTION = -1.0
ProposalFunction = Callable[[ImageArray], Detections]
"""Runs the proposal detector on an image."""
_SceneGenerator = Callable[[], LabeledImage | tuple[ImageArray, Labels, Field]]
"""Returns an image, its labels and optionally its lesion mask."""

_SCENE_SIDE = 640
_SYNTHETIC_SCENE_COUNT = 30
# The standard deviation of a box's corners, as a fraction of its size.
_BOX_JITTER = 0.045
_DISTANT_LEAF_RANGE_PX = (60, 180)
_MAX_LEAF_PX = 400
_MAX_ROTATION_DEGREES = 20
# The window around a coffee lesion: its side in lengths of that lesion, and its smallest side.
_LESION_WINDOW_RANGE = (1.5, 5)
_MIN_LESION_WINDOW_PX = 160
_LABEL_MATCH_IOU = 0.6
# Real diseased tea is the only source of faint lesions, which the damage head would otherwise give up on.
_DISEASED_TEA_LABEL_WEIGHT = 2.5
# Some wet leaves are inpainted ones, with traces of their lesions.
_WET_LEAF_LABEL_WEIGHT = 0.4


@dataclass(frozen=True)
class Crops:
    """Training crops. The first axis of every array counts them, and patches are in row-major order."""

    images: NDArray[np.uint8]
    """(crops, side, side, 3)"""
    box_masks: NDArray[np.bool_]
    """(crops, patches): whether a patch lies inside the leaf's box."""
    lesion_fractions: NDArray[np.float32]
    """(crops, patches): how much of a patch is lesion, or `UNKNOWN_FRACTION`."""
    class_ids: NDArray[np.int64]
    """`UNLABELED_ID` for a crop that only the teacher labels."""
    label_weights: NDArray[np.float32]
    """How much each crop's class counts in the damage loss."""

    @classmethod
    def concatenate(cls, parts: Iterable["Crops"]) -> "Crops":
        """Join `parts` in order."""
        part_list = list(parts)
        return cls(*(np.concatenate([getattr(part, field.name) for part in part_list]) for field in fields(cls)))

    def select(self, indices: NDArray) -> "Crops":
        """Return the crops at `indices`, which may also be a mask."""
        return Crops(*(getattr(self, field.name)[indices] for field in fields(self)))


@dataclass(frozen=True)
class _Leaf:
    image: ImageArray
    xyxy: NDArray
    """In pixels."""
    class_id: int
    lesion_mask: Field | None = None


class CropSampler:
    """Draws random training crops from the `train` splits, with the global random generators."""

    def __init__(self, datasets: StarterDatasets, propose: ProposalFunction) -> None:
        self._propose = propose
        self._scenes = scenes = StarterSceneGenerator(datasets, _SCENE_SIDE)
        tea = datasets.load_tea("train")
        other_tea = datasets.load_other_tea()
        beans = datasets.load_beans("train")
        coffee = datasets.load_coffee("train")
        self._lesioned_coffee = [leaf for leaf in coffee if leaf.lesion_polygons]
        self._sample_field_photo = scenes.create_photo_sampler(tea + other_tea + beans)

        def create_source(generate_scene: _SceneGenerator, label_weight: float = 1) -> Callable[[], Crops]:
            return lambda: replace(
                _sample_scene_crop(generate_scene), label_weights=np.array([label_weight], np.float32)
            )

        def create_tea_source(class_name: str) -> Callable[[], Crops]:
            label_weight = 1 if class_name == HEALTHY else _DISEASED_TEA_LABEL_WEIGHT
            return create_source(scenes.create_photo_sampler(filter_by_class(tea, class_name)), label_weight)

        synthetic = build_synthetic_examples(_SYNTHETIC_SCENE_COUNT, CLASS_NAMES, _SCENE_SIDE)
        generate_plucked_leaf = partial(scenes.generate_grid_scene, grid_size=1, leaf_count=1, plain_background=True)
        # Each source's share of the crops, in thousandths.
        self._weights: dict[Callable[[], Crops], int] = {
            create_tea_source("mosquito_bug"): 85,
            create_tea_source("leaf_rust"): 60,
            create_tea_source("red_spider"): 20,
            create_tea_source(HEALTHY): 18,
            create_source(scenes.create_photo_sampler(other_tea)): 22,
            create_source(scenes.create_photo_sampler(beans)): 85,
            create_source(scenes.create_photo_sampler([leaf.to_sample() for leaf in coffee])): 25,
            create_source(create_example_sampler(synthetic)): 6,
            create_source(scenes.generate_transferred_blight): 45,
            create_source(scenes.generate_in_place_lesions): 40,
            create_source(scenes.generate_wet_leaf, _WET_LEAF_LABEL_WEIGHT): 45,
            lambda: _drop_uncertain_labels(_sample_scene_crop(scenes.generate_inpainted_photo)): 40,
            lambda: _drop_uncertain_labels(_sample_scene_crop(scenes.generate_procedural_lesions)): 95,
            lambda: _drop_uncertain_labels(_sample_scene_crop(generate_plucked_leaf)): 32,
            lambda: _drop_uncertain_labels(_sample_scene_crop(self._generate_pasted_leaf, 0)): 75,
            self._sample_coffee_lesion: 32,
            self._sample_distractor: 35,
            self.sample_canopy_proposal: 130,
            self._sample_field_proposal: 50,
            self._sample_random_box: 30,
            self._sample_mixture: 30,
        }

    def sample_crops(self, count: int) -> Crops:
        """Return `count` crops from the mixture of all sources."""
        samplers = random.choices(list(self._weights), list(self._weights.values()), k=count)
        return Crops.concatenate(sample() for sample in samplers)

    def sample_canopy_proposal(self) -> Crops:
        """Return one of the detector's best proposals of damage in ordinary canopy, labeled as healthy."""
        background = self._scenes.background
        while True:
            if random.random() < 0.5:
                image = background.sample_augmented_crop()
            else:  # at the camera's own scale
                frame = background.load_frame(random.choice(background.image_paths))
                top, left = (random.randint(0, max(0, side - _SCENE_SIDE)) for side in frame.shape[:2])
                image = frame[top : top + _SCENE_SIDE, left : left + _SCENE_SIDE]
            proposals = self._propose(_simulate_camera(image))
            boxes = [xyxy for xyxy, label in zip(proposals.xyxy, proposals.labels, strict=True) if label != HEALTHY]
            if boxes:
                return _render_crop(_Leaf(image, random.choice(boxes[:3]), HEALTHY_ID), 0.1)

    def _generate_pasted_leaf(self) -> LabeledImage:
        return self._scenes.generate_grid_scene(grid_size=random.choice((3, 5, 7)), leaf_count=1)

    def _sample_coffee_lesion(self) -> Crops:
        leaf = random.choice(self._lesioned_coffee)
        photo = read_photo(leaf.image_path)
        size_wh = np.array(photo.shape[1::-1], np.float32)
        lesion = max((polygon * size_wh for polygon in leaf.lesion_polygons), key=cv2.contourArea)
        side = np.ptp(lesion, axis=0).max() * random.uniform(*_LESION_WINDOW_RANGE)
        side = int(np.clip(side, _MIN_LESION_WINDOW_PX, size_wh.min()))
        left, top = (lesion.mean(0) - side * create_rng().uniform(0.25, 0.75, 2)).clip(0, size_wh - side).astype(int)
        window = np.s_[top : top + side, left : left + side]
        lesion_mask = rasterize_lesions(leaf, photo.shape[:2])[window].astype(np.float32)
        image = _simulate_camera(photo[window])
        return _render_crop(_Leaf(image, np.array([0, 0, side, side]), UNIDENTIFIED_ID, lesion_mask), 0.2)

    def _sample_distractor(self) -> Crops:
        distractor = _sample_leaf(self._scenes.generate_distractor)
        return _render_crop(replace(distractor, xyxy=_sample_inner_box(distractor.xyxy, 0.4, 1)), 0.3)

    def _sample_field_proposal(self) -> Crops:
        """Return a proposal in a field photo. It has a label only if that is certain, since most leaves have no box."""
        while True:
            image, labels = self._sample_field_photo()
            if len(labels.class_ids) and len(proposals := self._propose(image)):
                xyxy = random.choice(proposals.xyxy[:8])
                ious = compute_ious(denormalize_boxes(labels.xyxy, image.shape[1::-1]), xyxy)
                is_labeled = ious.max() > _LABEL_MATCH_IOU or (labels.class_ids == HEALTHY_ID).all()
                class_id = int(labels.class_ids[ious.argmax()]) if is_labeled else UNLABELED_ID
                return _render_crop(_Leaf(image, xyxy, class_id), 0.2)

    def _sample_random_box(self) -> Crops:
        image, _ = self._sample_field_photo()
        xyxy = _sample_inner_box(np.array([0, 0, *image.shape[1::-1]]), 0.2, 0.7)
        return _render_crop(_Leaf(image, xyxy, UNLABELED_ID), 0.1)

    def _sample_mixture(self) -> Crops:
        """Blend two crops and shift their hue, so that the student also imitates the teacher on unfamiliar input."""
        first, second = (_sample_scene_crop(self._sample_field_photo, 0.1) for _ in range(2))
        rng = create_rng()
        alpha = 0.4 + rng.choice((0.1, 4)) * generate_noise(rng, first.images[0].shape, 60)
        hsv = cv2.cvtColor(blend_overlay(first.images[0], second.images[0], alpha), cv2.COLOR_BGR2HSV)
        hsv[..., 0] = (hsv[..., 0] + rng.integers(-20, 12)) % 180
        image = np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR), np.uint8)
        return replace(first, images=image[None], class_ids=np.array([UNLABELED_ID]))


def _sample_leaf(generate_scene: _SceneGenerator) -> _Leaf:
    """Return a random labeled leaf."""
    while True:
        image, labels, *lesion_mask = generate_scene()
        if len(labels.class_ids):
            index = random.randrange(len(labels.class_ids))
            xyxy = denormalize_boxes(labels.xyxy[index], image.shape[1::-1])
            return _Leaf(image, xyxy, int(labels.class_ids[index]), *lesion_mask)


def _sample_scene_crop(generate_scene: _SceneGenerator, distant_probability: float = 0.4) -> Crops:
    return _render_crop(_sample_leaf(generate_scene), distant_probability)


def _drop_uncertain_labels(crops: Crops) -> Crops:
    """Remove the labels that call tissue healthy, for a source that may have inpainted it.

    Inpainting leaves faint traces of lesions. As negatives, they would teach the damage head to ignore early disease.
    """
    return replace(
        crops,
        class_ids=np.where(crops.class_ids == HEALTHY_ID, UNLABELED_ID, crops.class_ids),
        lesion_fractions=np.where(crops.lesion_fractions == 0, np.float32(UNKNOWN_FRACTION), crops.lesion_fractions),
    )


def _sample_inner_box(xyxy: NDArray, min_scale: float, max_scale: float) -> NDArray:
    outer_wh = xyxy[2:] - xyxy[:2]
    size_wh = outer_wh * random.uniform(min_scale, max_scale)
    origin = xyxy[:2] + (outer_wh - size_wh) * create_rng().random(2)
    return np.concatenate([origin, origin + size_wh])


def _render_crop(leaf: _Leaf, distant_probability: float) -> Crops:
    """Jitter, rotate, downscale and degrade `leaf`, and then crop it as inference does."""
    corners = leaf.xyxy.reshape(2, 2)
    jitter = _BOX_JITTER * np.ptp(corners, axis=0) * create_rng().standard_normal((2, 2))
    corners = (corners + jitter).clip(0, leaf.image.shape[1::-1])
    length = max(8, np.ptp(corners, axis=0).max())
    center = corners.mean(0)
    origin = (center - 0.65 * length).clip(0).astype(int)
    end = (center + 0.65 * length + 1).astype(int)
    window = np.s_[origin[1] : end[1], origin[0] : end[0]]
    # The image and its lesion mask go through the same geometry.
    layers: list[NDArray] = [layer[window] for layer in (leaf.image, leaf.lesion_mask) if layer is not None]
    if random.random() < 0.5:
        angle = random.uniform(-_MAX_ROTATION_DEGREES, _MAX_ROTATION_DEGREES)
        rotation = cv2.getRotationMatrix2D((center - origin).tolist(), angle, 1)
        layers = [
            cv2.warpAffine(layer, rotation, layer.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            for layer in layers
        ]
    is_distant = random.random() < distant_probability
    scale = min(1, (random.uniform(*_DISTANT_LEAF_RANGE_PX) if is_distant else _MAX_LEAF_PX) / length)
    interpolation = random.choice((cv2.INTER_AREA, cv2.INTER_LINEAR))
    layers = [cv2.resize(layer, None, fx=scale, fy=scale, interpolation=interpolation) for layer in layers]
    xyxy = ((corners - origin) * scale).ravel().astype(np.float32)

    image = render_raindrops(layers[0], length * scale) if random.random() < 0.03 else layers[0]
    crop, box_mask = CROP_EXTRACTOR.crop_box(_simulate_camera(image), xyxy)
    fractions = np.full(len(box_mask), UNKNOWN_FRACTION, np.float32)
    if leaf.lesion_mask is not None:
        lesions, _ = CROP_EXTRACTOR.crop_box((255 * layers[1].clip(0, 1)).astype(np.uint8), xyxy)
        grid = cv2.resize(lesions, (CROP_EXTRACTOR.patch_grid_side,) * 2, interpolation=cv2.INTER_AREA)
        fractions[:] = grid.ravel() / 255
    return Crops(crop[None], box_mask[None], fractions[None], np.array([leaf.class_id]), np.ones(1, np.float32))


def _simulate_camera(image: ImageArray) -> ImageArray:
    if random.random() < 0.2:
        image = np.asarray(cv2.convertScaleAbs(image, alpha=random.uniform(0.45, 0.85)), np.uint8)
    return apply_camera_effects(image)
