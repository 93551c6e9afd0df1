"""The starter's training steps, in order. Each keeps its result in a directory, so an interrupted run resumes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge.datasets.labels import Sample
from edge.images import ImageArray
from edge.inference.classifier.crop_classifier import PROPOSAL_CLASSES
from edge.inference.classifier.weights import ClassifierWeights
from edge.inference.engine import Engine
from edge.inference.postprocessing import Decoder
from edge.utils.files import write_atomically
from training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from training.config import TrainingConfig
from training.engine.trainer import seed_everything
from training.export_model import CropExportModel, ExportModel, TorchSession
from training.starter.crops import CROP_EXTRACTOR, Crops, CropSampler, ProposalFunction
from training.starter.datasets import StarterDatasets
from training.starter.distillation import distill_crop_network, load_crop_network
from training.starter.heads import TrainableDamageHead, compute_leaf_logits, fit_classifier_weights, train_damage_head
from training.starter.proposal_detector import add_pseudo_labels, train_proposal_detector
from training.starter.teacher import DinoTeacher, FeatureProjection

# Most of what the detector has to learn can be learned from small images, at less than half the cost.
_DRAFT_DETECTOR = TrainingConfig("scout", (256, 256), epochs=18, batch_size=16, synthetic_scene_count=30)
_BASE_DETECTOR = replace(_DRAFT_DETECTOR, input_hw=(384, 384), epochs=8)
_FINAL_DETECTOR = replace(_DRAFT_DETECTOR, input_hw=(320, 320), epochs=5)
# Pseudo-labels have loose boxes. This much of the base weights restores tighter ones, with about the same recall.
_BASE_DETECTOR_FRACTION = 0.3
_MIN_MINING_SCORE = 0.004
_SHARD_COUNT = 25
_CROPS_PER_SHARD = 500
_PROJECTION_CROP_COUNT = 2000
_DISTILLATION_STEP_COUNT = 4300

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StarterTrainer:
    """Each property runs its step, and those that it depends on, unless `directory` already has the result."""

    datasets: StarterDatasets
    directory: Path
    device: torch.device
    scale: float = 1
    """Multiplies the numbers of training images, crops and steps."""

    @cached_property
    def detector(self) -> Checkpoint:
        """The proposal detector: the base one, interpolated with its copy that was fine-tuned on pseudo-labels."""
        path = self.directory / "finder.safetensors"
        tuned_path = self.directory / "finder-tuned.safetensors"
        if not path.exists():
            if not tuned_path.exists():
                logger.info("Labeling the unboxed leaves with the teacher")
                label = partial(
                    add_pseudo_labels, propose=self._propose, compute_damage_logit=self._compute_teacher_logit
                )
                config = replace(_FINAL_DETECTOR, initial_checkpoint=self._base_detector_path)
                self._train_detector(config, list(map(label, self._tea_samples)), tuned_path)
            checkpoint = load_checkpoint(tuned_path)
            base_state = load_checkpoint(self._base_detector_path).model.state_dict()
            for name, tensor in checkpoint.model.state_dict().items():
                if tensor.is_floating_point():
                    tensor.lerp_(base_state[name], _BASE_DETECTOR_FRACTION)
            save_checkpoint(path, checkpoint)
        return load_checkpoint(path)

    @cached_property
    def crop_model(self) -> CropExportModel:
        """The distilled crop network."""
        path = self.directory / "classifier.safetensors"
        if not path.exists():
            step_count = self.scale_count(_DISTILLATION_STEP_COUNT)
            distill_crop_network(self.crops, self._teacher_features, self._teacher_head, step_count, path, self.device)
        return CropExportModel(load_crop_network(path), CROP_EXTRACTOR.input_side)

    @cached_property
    def classifier_weights(self) -> ClassifierWeights:
        """Both heads, fitted to the crop network's own features."""
        path = self.directory / "heads.npz"
        if not path.exists():
            logger.info("Fitting the heads")
            features = self._compute_student_features(self.crops)
            weights = fit_classifier_weights(train_damage_head(features, self.crops).to_numpy(), features, self.crops)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(weights.to_bytes())
        return ClassifierWeights.from_bytes(path.read_bytes())

    @cached_property
    def crops(self) -> Crops:
        """The training crops."""
        return Crops.concatenate(map(self._load_shard, range(_SHARD_COUNT)))

    def scale_count(self, count: int) -> int:
        """Return `count` times `scale`, and at least 1."""
        return max(1, round(count * self.scale))

    @cached_property
    def _tea_samples(self) -> list[Sample]:
        samples = self.datasets.load_tea("train") + self.datasets.load_other_tea()
        return samples[:: max(1, round(1 / self.scale))]

    @cached_property
    def _base_detector_path(self) -> Path:
        """A detector that has seen no pseudo-labels. It proposes the boxes for those, and the hard negatives."""
        draft_path = self.directory / "finder-draft.safetensors"
        path = self.directory / "finder-base.safetensors"
        if not path.exists():
            if not draft_path.exists():
                self._train_detector(_DRAFT_DETECTOR, self._tea_samples, draft_path)
            self._train_detector(replace(_BASE_DETECTOR, initial_checkpoint=draft_path), self._tea_samples, path)
        return path

    def _train_detector(self, config: TrainingConfig, tea_samples: list[Sample], path: Path) -> None:
        train_proposal_detector(config, self.datasets, tea_samples, self.scale, path, self.device)

    @cached_property
    def _propose(self) -> ProposalFunction:
        path = self.directory / "finder.safetensors"
        checkpoint = load_checkpoint(path if path.exists() else self._base_detector_path)
        model = ExportModel(checkpoint.model, checkpoint.metadata.input_hw).to(self.device)
        decoder = Decoder(model.spec, dict.fromkeys(PROPOSAL_CLASSES, _MIN_MINING_SCORE))
        return Engine(lambda _thread_count: TorchSession(model), decoder)

    @cached_property
    def _crop_sampler(self) -> CropSampler:
        propose = self._propose
        seed_everything(0)
        return CropSampler(self.datasets, propose)

    def _load_shard(self, index: int) -> Crops:
        def sample_arrays() -> list[NDArray]:
            sampler = self._crop_sampler
            seed_everything(1 + index)
            crops = sampler.sample_crops(self.scale_count(_CROPS_PER_SHARD))
            return [getattr(crops, field.name) for field in fields(Crops)]

        return Crops(*self._load_or_compute(f"crops-{index:03}", sample_arrays))

    @cached_property
    def _teacher(self) -> DinoTeacher:
        return DinoTeacher(self.device)

    @cached_property
    def _projection(self) -> FeatureProjection:
        def fit_arrays() -> list[NDArray]:
            crops = self.crops.select(np.arange(self.scale_count(_PROJECTION_CROP_COUNT)))
            projection = FeatureProjection.fit(self._teacher, crops)
            return [projection.position_means.numpy(), projection.matrix.numpy()]

        return FeatureProjection(*map(torch.from_numpy, self._load_or_compute("projection", fit_arrays)))

    def _compute_teacher_features(self, images: NDArray[np.uint8]) -> Tensor:
        return self._projection.project_features(self._teacher.compute_features(images))

    @cached_property
    def _teacher_features(self) -> Tensor:
        def compute_arrays(index: int) -> list[NDArray]:
            return [self._compute_teacher_features(self._load_shard(index).images).half().numpy()]

        shards = [
            self._load_or_compute(f"features-{index:03}", partial(compute_arrays, index))[0]
            for index in range(_SHARD_COUNT)
        ]
        return torch.from_numpy(np.concatenate(shards))

    @cached_property
    def _teacher_head(self) -> TrainableDamageHead:
        return train_damage_head(self._teacher_features, self.crops)

    def _compute_teacher_logit(self, image: ImageArray, xyxy: NDArray[np.float32]) -> float:
        crop, box_mask = CROP_EXTRACTOR.crop_box(image, xyxy)
        patch_logits = self._teacher_head(self._compute_teacher_features(crop[None]))
        return compute_leaf_logits(patch_logits, torch.from_numpy(box_mask[None])).item()

    def _compute_student_features(self, crops: Crops) -> Tensor:
        batches = torch.from_numpy(crops.images).split(16)
        return torch.cat([self.crop_model(batch.float())[0].flatten(1, 2).half() for batch in batches])

    def _load_or_compute(self, name: str, compute_arrays: Callable[[], list[NDArray]]) -> list[NDArray]:
        path = self.directory / f"{name}.npz"
        if not path.exists():
            logger.info("Computing %s", name)
            arrays = compute_arrays()
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.savez(file, *arrays)
        return list(np.load(path).values())
