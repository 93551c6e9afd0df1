"""Trains the first stage, which boxes damaged leaves of any kind and leaves their class to the crop classifier."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edge.datasets.dataset import Dataset
from edge.datasets.labels import Labels, Sample, create_box_polygon
from edge.images import ImageArray, read_photo
from edge.inference.classifier.crop_classifier import PROPOSAL_CLASSES
from edge.inference.manifest import UNIDENTIFIED
from edge.vision.boxes import compute_ios, denormalize_boxes, normalize_boxes
from training.config import TrainingConfig
from training.data.dataset import AugmentedDataset
from training.data.examples import Example, LabeledImage, build_synthetic_examples
from training.engine.trainer import run_training
from training.starter.crops import ProposalFunction
from training.starter.datasets import CLASS_NAMES, HEALTHY, HEALTHY_ID, UNIDENTIFIED_ID, StarterDatasets, remap_classes
from training.starter.scenes import SceneGenerator, StarterSceneGenerator, create_example_sampler

_PROPOSAL_CLASS_IDS = np.array(
    [PROPOSAL_CLASSES.index(HEALTHY if name == HEALTHY else UNIDENTIFIED) for name in CLASS_NAMES]
)
# A proposal becomes a pseudo-label above both of these, unless it overlaps a box that the photo already has.
_MIN_PSEUDO_LABEL_SCORE = 0.1
_MIN_PSEUDO_LABEL_LOGIT = 1.5
_MAX_PSEUDO_LABEL_OVERLAP = 0.3


class _ProposalDataset(Dataset):
    """`tea-field` under the proposal classes, for validation. `build_training_dataset` adds every other source."""

    def __init__(self, datasets: StarterDatasets, tea_samples: list[Sample], epoch_scale: float) -> None:
        super().__init__(datasets.directory / "tea-field")
        self.class_names = PROPOSAL_CLASSES
        self._datasets = datasets
        self._tea_samples = tea_samples
        self._epoch_scale = epoch_scale

    def get_samples(self, split: str) -> list[Sample]:
        return [remap_classes(sample, _PROPOSAL_CLASS_IDS) for sample in self._datasets.load_tea(split)]

    def build_training_dataset(self, config: TrainingConfig, *_unused: object) -> AugmentedDataset:
        side = min(config.input_hw)
        scenes = StarterSceneGenerator(self._datasets, side)
        images_per_epoch: dict[SceneGenerator, int] = {
            scenes.create_photo_sampler(self._tea_samples): 800,
            scenes.create_photo_sampler(self._datasets.load_beans("train")): 140,
            scenes.create_photo_sampler([leaf.to_sample() for leaf in self._datasets.load_coffee("train")]): 40,
            create_example_sampler(build_synthetic_examples(config.synthetic_scene_count, CLASS_NAMES, side)): 25,
            scenes.generate_inpainted_photo: 110,
            scenes.generate_transferred_blight: 110,
            scenes.generate_in_place_lesions: 110,
            scenes.generate_wet_leaf: 60,
            lambda: scenes.generate_procedural_lesions()[:2]: 230,
            lambda: (scenes.background.sample_augmented_crop(), Labels.create_empty()): 140,
            lambda: _drop_healthy_labels(*scenes.generate_pasted_scene()): 190,
            lambda: _drop_healthy_labels(*scenes.generate_small_leaves()): 340,
            lambda: _drop_healthy_labels(*scenes.generate_distractor()): 73,
        }
        examples = [
            Example(partial(_generate_proposal_scene, generate))
            for generate, count in images_per_epoch.items()
            for _ in range(round(count * self._epoch_scale))
        ]
        return AugmentedDataset(examples, PROPOSAL_CLASSES, "detect", config.input_hw, strong_augmentation=True)


def train_proposal_detector(
    config: TrainingConfig,
    datasets: StarterDatasets,
    tea_samples: list[Sample],
    epoch_scale: float,
    output_path: Path,
    device: torch.device,
) -> None:
    """Train on `tea_samples` and every other source, with `epoch_scale` times the usual images in an epoch."""
    dataset = _ProposalDataset(datasets, tea_samples, epoch_scale)
    run_training(config, dataset, output_path, device, dataset.build_training_dataset)


def add_pseudo_labels(
    sample: Sample, propose: ProposalFunction, compute_damage_logit: Callable[[ImageArray, np.ndarray], float]
) -> Sample:
    """Box the damaged leaves that `sample` leaves unlabeled, which the detector would otherwise learn as background."""
    image = read_photo(sample.image_path)
    size_wh = image.shape[1::-1]
    proposals = propose(image).filter_by_label(UNIDENTIFIED)
    visited_boxes = list(denormalize_boxes(sample.labels.xyxy, size_wh))
    polygons = []
    for xyxy in proposals.xyxy[proposals.scores > _MIN_PSEUDO_LABEL_SCORE]:
        if all(compute_ios(xyxy, other) <= _MAX_PSEUDO_LABEL_OVERLAP for other in visited_boxes):
            visited_boxes.append(xyxy)
            if compute_damage_logit(image, xyxy) > _MIN_PSEUDO_LABEL_LOGIT:
                polygons.append(create_box_polygon(*normalize_boxes(xyxy, size_wh)))
    class_ids = np.append(sample.labels.class_ids, np.full(len(polygons), UNIDENTIFIED_ID))
    return replace(sample, labels=Labels(class_ids, [*sample.labels.polygons, *polygons]))


def _drop_healthy_labels(image: ImageArray, labels: Labels) -> LabeledImage:
    """In canopy every other leaf is healthy too, so only its seam could tell a pasted one from them."""
    diseased = np.flatnonzero(labels.class_ids != HEALTHY_ID)
    return image, Labels(labels.class_ids[diseased], [labels.polygons[index] for index in diseased])


def _generate_proposal_scene(generate: SceneGenerator) -> LabeledImage:
    image, labels = generate()
    return image, replace(labels, class_ids=_PROPOSAL_CLASS_IDS[labels.class_ids])
