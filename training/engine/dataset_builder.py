"""Assembles a run's training set from labeled photos, background crops and synthesized images."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from edge.datasets.labels import Sample
from edge.utils.errors import DataError
from training.config import TrainingConfig
from training.data.dataset import AugmentedDataset
from training.data.examples import (
    BackgroundSampler,
    build_background_examples,
    build_photo_examples,
    build_synthetic_examples,
)
from training.data.foreground import add_foreground_boxes
from training.synthesis.copy_paste import build_copy_paste_examples


class SampleSource(Protocol):
    """The part of `edge.datasets.dataset.Dataset` that training uses."""

    @property
    def class_names(self) -> list[str]:
        """The class names, in the order of their IDs."""

    @property
    def path(self) -> Path:
        """The dataset's location, for error messages."""

    @property
    def is_model_labelled(self) -> bool:
        """Whether the labels are pseudo-labels."""

    def get_samples(self, split: str) -> list[Sample]:
        """Return the samples of `split`."""


TrainingDatasetBuilder = Callable[[TrainingConfig, list[Sample], list[str], str], AugmentedDataset]
"""A function with the signature of `build_training_dataset`."""


def get_training_samples(dataset: SampleSource, architecture: str, task: str) -> list[Sample]:
    """Return the `train` samples with the labels that `task` uses. Raise `DataError` if they lack those labels."""
    samples = dataset.get_samples("train")
    if task == "classify":
        return [sample.to_image_level() for sample in samples]
    if any(sample.labels.is_image_level for sample in samples):
        raise DataError(
            f"{architecture} needs boxes, which {dataset.path} lacks. "
            "Train lightteanet, then generate boxes with edge-data label."
        )
    if task == "segment" and not any(sample.labels.has_segmentation for sample in samples):
        raise DataError(f"{architecture} needs masks, but {dataset.path} has only boxes. Choose a detection model.")
    return samples


def build_training_dataset(
    config: TrainingConfig, samples: list[Sample], class_names: list[str], task: str
) -> AugmentedDataset:
    """Combine `samples` with the background, copy-paste and synthetic examples that `config` enables."""
    imgsz = min(config.input_hw)
    photo_examples = build_photo_examples(samples, config.input_hw)
    if config.strong_augmentation and task == "classify":
        photo_examples = add_foreground_boxes(photo_examples)
    examples = list(photo_examples)
    if config.background_directory:
        background = BackgroundSampler(config.background_directory, imgsz)
        sample_crop = background.sample_augmented_crop if config.strong_augmentation else background.sample_crop
        examples += build_background_examples(sample_crop, len(photo_examples))
        # Copy-paste transforms boxes, but not segmentation polygons.
        if config.strong_augmentation and task == "detect":
            examples += build_copy_paste_examples(photo_examples, background, class_names)
    examples += build_synthetic_examples(config.synthetic_scene_count, class_names, imgsz)
    return AugmentedDataset(examples, class_names, task, config.input_hw, config.strong_augmentation)
