"""Knowledge distillation. A teacher's outputs supervise a student far better than a few labeled images alone."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from edge.utils.errors import CheckpointError
from training.checkpoint import Checkpoint
from training.models.registry import get_task

_FEATURE_LOSS_WEIGHT = 4.0
_BOX_LOSS_WEIGHT = 4.0
# Keeps the regression solvable when a channel is constant.
_RIDGE_LAMBDA = 1e-3

HeadOutputs = dict[str, Any]
"""An Ultralytics head's raw outputs: `feats` by level, `scores` (batch, classes, cells) and `boxes`."""


class Teacher:
    """A frozen detection or segmentation model that supervises a student whose classes are `class_names`."""

    def __init__(self, checkpoint: Checkpoint, class_names: list[str], device: torch.device) -> None:
        if get_task(checkpoint.model) == "classify":
            raise CheckpointError(
                f"--teacher is a {checkpoint.metadata.architecture}, and a classifier cannot teach. "
                "Give a detection or segmentation model."
            )
        model = checkpoint.model.eval().fuse(verbose=False).requires_grad_(False)
        self._model = model.to(device, memory_format=torch.channels_last)
        self._has_same_classes = checkpoint.metadata.class_names == class_names

    @torch.no_grad()
    def predict(self, images: Tensor) -> HeadOutputs:
        """Return the raw head outputs for (batch, 3, height, width) RGB values from 0 to 1."""
        outputs: HeadOutputs = self._model(images)[1]
        return outputs

    def compute_loss(self, student_outputs: HeadOutputs, teacher_outputs: HeadOutputs) -> Tensor:
        """Return the loss on the neck's features and, if the classes are the same, on the scores and boxes.

        It is scaled by the batch size, as Ultralytics' losses are.
        """
        student = _get_main_head_outputs(student_outputs)
        teacher = _get_main_head_outputs(teacher_outputs)
        levels = zip(student["feats"], teacher["feats"], strict=True)
        loss = _FEATURE_LOSS_WEIGHT * torch.stack([_compute_unexplained_variance(*level) for level in levels]).sum()
        if self._has_same_classes:
            soft_targets = teacher["scores"].sigmoid()
            class_loss = functional.binary_cross_entropy_with_logits(student["scores"], soft_targets, reduction="sum")
            box_errors = _compute_box_errors(student["boxes"], teacher["boxes"]) * soft_targets.amax(1)
            loss = loss + (class_loss + _BOX_LOSS_WEIGHT * box_errors.sum()) / soft_targets.sum().clamp(min=1)
        batch_size = len(student["feats"][0])
        return loss * batch_size


def _get_main_head_outputs(outputs: HeadOutputs) -> HeadOutputs:
    """Return the outputs of one head. YOLO26 has two."""
    return outputs.get("one2many") or outputs.get("one2one") or outputs


def _compute_unexplained_variance(student_features: Tensor, teacher_features: Tensor) -> Tensor:
    """Return the fraction of the teacher features' variance that a ridge regression on the student's leaves.

    Both are (batch, channels, height, width), and their channel counts may differ.
    """
    inputs = student_features.permute(0, 2, 3, 1).flatten(0, 2)
    targets = teacher_features.permute(0, 2, 3, 1).flatten(0, 2)
    inputs = inputs - inputs.mean(0)
    targets = targets - targets.mean(0)
    with torch.no_grad():
        covariance = inputs.T @ inputs
        covariance.diagonal().add_(_RIDGE_LAMBDA * covariance.diagonal().mean() + 1e-6)
        projection = torch.linalg.solve(covariance, inputs.T @ targets)
    return functional.mse_loss(inputs @ projection, targets) / (targets.square().mean() + 1e-6)


def _compute_box_errors(student_boxes: Tensor, teacher_boxes: Tensor) -> Tensor:
    """Return the (batch, cells) L1 error of the four box sides, relative to the teacher's width plus height."""
    target_distances = _decode_dfl(teacher_boxes)
    return (_decode_dfl(student_boxes) - target_distances).abs().sum(1) / target_distances.sum(1).clamp(min=1)


def _decode_dfl(box_logits: Tensor) -> Tensor:
    """Decode (batch, 4·bins, cells) logits into (batch, 4, cells) distances to the box sides."""
    bin_count = box_logits.shape[1] // 4
    if bin_count == 1:
        return box_logits
    probabilities: Tensor = box_logits.unflatten(1, (4, bin_count)).softmax(2)
    return (probabilities * torch.arange(bin_count, device=box_logits.device)[:, None]).sum(2)
