"""Fits the crop classifier's damage head and class head to patch features, the teacher's or the student's."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from edge.inference.classifier.weights import (
    BUILTIN_PHOTO_ID,
    TOP_PATCH_COUNT,
    ClassifierWeights,
    DamageHead,
    Floats,
    compute_rbf_kernel,
    pool_patch_features,
    quantize_embeddings,
)
from training.starter.crops import Crops
from training.starter.datasets import CLASS_NAMES, HEALTHY_ID
from training.synthesis.leaf_bank import UNLABELED_ID

_HIDDEN_COUNT = 64
_EPOCHS = 5
_BATCH_SIZE = 64
_LEARNING_RATE = 3e-3
_CHANNEL_DROPOUT = 0.2
# Until the head can tell a lesion from its surroundings, a leaf's logit is the mean of more of its patches.
_INITIAL_TOP_PATCH_COUNT = 24
_TOP_PATCH_ANNEALING_FRACTION = 1 / 3
# Some labels are wrong: inpainting leaves a lesion behind, and ordinary canopy has old damage.
_LABEL_SMOOTHING = 0.02
_MIN_LESION_FRACTION = 0.35
_MASKED_LOGIT = -30.0
_EXEMPLAR_COUNTS = {"mosquito_bug": 200, "leaf_rust": 200, "red_spider": 80, "healthy": 200, "unidentified_damage": 320}
# Strong, so that the classes generalize to other farms.
_RIDGE_LAMBDA = 60.0


@dataclass(frozen=True)
class PatchLabels:
    """The label arrays of `Crops`, as tensors."""

    box_masks: Tensor
    lesion_fractions: Tensor
    class_ids: Tensor
    label_weights: Tensor

    @classmethod
    def from_crops(cls, crops: Crops, indices: NDArray) -> "PatchLabels":
        """Return the labels of the crops at `indices`."""
        arrays = (crops.box_masks, crops.lesion_fractions, crops.class_ids, crops.label_weights)
        return cls(*(torch.from_numpy(array[indices]) for array in arrays))


class TrainableDamageHead(nn.Sequential):
    """`DamageHead` in PyTorch. It maps features (..., patches, features) to logits (..., patches)."""

    def __init__(self, feature_count: int) -> None:
        super().__init__(
            nn.Linear(feature_count, _HIDDEN_COUNT), nn.ReLU(), nn.Linear(_HIDDEN_COUNT, 1), nn.Flatten(-2)
        )

    def to_numpy(self) -> DamageHead:
        """Return the same function in the form that devices run."""
        hidden_weights, hidden_bias, output_weights, output_bias = (
            parameter.detach().cpu().numpy().copy() for parameter in self.parameters()
        )
        return DamageHead(hidden_weights.T.copy(), hidden_bias, output_weights[0], output_bias[0])


def mask_logits(patch_logits: Tensor, box_masks: Tensor) -> Tensor:
    """Return `patch_logits` with those outside the box set far below any other."""
    return patch_logits.masked_fill(~box_masks, _MASKED_LOGIT)


def compute_leaf_logits(patch_logits: Tensor, box_masks: Tensor, top_count: int = TOP_PATCH_COUNT) -> Tensor:
    """Reduce (crops, patches) to the mean of each crop's `top_count` highest logits inside its box."""
    return mask_logits(patch_logits, box_masks).topk(top_count).values.mean(1)


def compute_damage_loss(patch_logits: Tensor, labels: PatchLabels, top_count: int = TOP_PATCH_COUNT) -> Tensor:
    """Return a multiple-instance loss on the leaf labels, plus a patch loss where lesions are outlined.

    From leaf labels alone, the head would learn the look of each dataset. The masks keep it to the lesions themselves.
    """

    def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
        return (values * mask).sum() / mask.sum().clamp(min=1)

    is_healthy = labels.class_ids == HEALTHY_ID
    targets = (~is_healthy).float().clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
    leaf_logits = compute_leaf_logits(patch_logits, labels.box_masks, top_count)
    leaf_losses = functional.binary_cross_entropy_with_logits(leaf_logits, targets, reduction="none")
    negative_losses = functional.softplus(patch_logits)
    patch_losses = (
        compute_masked_mean(functional.softplus(-patch_logits), labels.lesion_fractions > _MIN_LESION_FRACTION),
        compute_masked_mean(negative_losses, labels.lesion_fractions == 0),
        compute_masked_mean(negative_losses, is_healthy[:, None] & labels.box_masks),
    )
    return (leaf_losses * labels.label_weights * (labels.class_ids != UNLABELED_ID)).mean() + torch.stack(
        patch_losses
    ).mean()


def train_damage_head(features: Tensor, crops: Crops) -> TrainableDamageHead:
    """Train a head on the labeled ones of `crops`, whose `features` are (crops, patches, features). It is seeded."""
    torch.manual_seed(0)
    head = TrainableDamageHead(features.shape[-1])
    labeled = torch.from_numpy(np.flatnonzero(crops.class_ids != UNLABELED_ID))
    batches = [batch for _ in range(_EPOCHS) for batch in labeled[torch.randperm(len(labeled))].split(_BATCH_SIZE)]
    optimizer = torch.optim.AdamW(head.parameters(), _LEARNING_RATE, weight_decay=0.05)
    # OneCycleLR divides by zero if its warmup is exactly one step, which this fraction never gives.
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches), pct_start=0.11)
    for step, batch in enumerate(batches):
        annealing = 1 - step / (_TOP_PATCH_ANNEALING_FRACTION * len(batches))
        top_count = max(TOP_PATCH_COUNT, round(_INITIAL_TOP_PATCH_COUNT * annealing))
        channel_mask = functional.dropout(torch.ones(len(batch), 1, features.shape[-1]), _CHANNEL_DROPOUT)
        patch_logits = head(features[batch].float() * channel_mask)
        optimizer.zero_grad()
        compute_damage_loss(patch_logits, PatchLabels.from_crops(crops, batch.numpy()), top_count).backward()
        optimizer.step()
        schedule.step()
    return head.requires_grad_(False)


def fit_classifier_weights(head: DamageHead, features: Tensor, crops: Crops) -> ClassifierWeights:
    """Choose exemplars among the labeled `crops`, and fit the class head to all of those."""
    labeled = np.flatnonzero(crops.class_ids != UNLABELED_ID)
    class_ids = crops.class_ids[labeled]
    leaves = [pool_patch_features(head, features[index].float().numpy()[crops.box_masks[index]]) for index in labeled]
    damage_logits, pooled_features = map(np.array, zip(*leaves, strict=True))
    exemplar_indices = _select_exemplars(class_ids, damage_logits)
    zero_weights = np.zeros((len(exemplar_indices), len(CLASS_NAMES)), np.float32)
    weights = ClassifierWeights(
        head,
        feature_mean=pooled_features[class_ids != HEALTHY_ID].mean(0),
        feature_std=pooled_features[class_ids != HEALTHY_ID].std(0),
        quantized_exemplars=np.zeros(0, np.int8),
        exemplar_class_ids=class_ids[exemplar_indices],
        exemplar_photo_ids=np.full(len(exemplar_indices), BUILTIN_PHOTO_ID),
        builtin_class_weights=zero_weights,
        custom_class_weights=zero_weights,
    )
    embeddings = weights.compute_embedding(pooled_features)
    weights = replace(weights, quantized_exemplars=quantize_embeddings(embeddings[exemplar_indices]))
    return replace(weights, builtin_class_weights=_fit_class_weights(embeddings, class_ids, weights))


def _fit_class_weights(embeddings: Floats, class_ids: NDArray[np.int64], weights: ClassifierWeights) -> Floats:
    """Run kernel ridge regression over all leaves, with the exemplars as its Nyström basis."""
    exemplars = weights.exemplar_embeddings
    kernel = compute_rbf_kernel(embeddings, exemplars).astype(np.float64)
    penalty = _RIDGE_LAMBDA * compute_rbf_kernel(exemplars, exemplars)
    targets = np.eye(len(CLASS_NAMES))[class_ids]
    solution, *_ = np.linalg.lstsq(kernel.T @ kernel + penalty, kernel.T @ targets, rcond=1e-12)
    return solution.astype(np.float32)


def _select_exemplars(class_ids: NDArray[np.int64], damage_logits: NDArray[np.float64]) -> NDArray[np.intp]:
    """Sample each class. Half of the healthy exemplars are the hardest negatives, so that their like gets no class."""
    rng = np.random.default_rng(0)
    selected = []
    for name, count in _EXEMPLAR_COUNTS.items():
        members = rng.permutation(np.flatnonzero(class_ids == CLASS_NAMES.index(name)))
        if CLASS_NAMES.index(name) == HEALTHY_ID:
            hardest = members[np.argsort(-damage_logits[members])[: count // 2]]
            members = np.concatenate([hardest, members[~np.isin(members, hardest)]])
        selected.append(members[:count])
    return np.concatenate(selected)
