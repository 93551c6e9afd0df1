"""Losses for a classifier's (batch, classes, rows, columns) activation maps.

Like Ultralytics' losses, each takes a collated batch, sums over it, and returns a tuple that starts with the loss.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LOCALIZATION_WEIGHT = 3.0


def compute_multilabel_loss(activation_maps: Tensor, batch: dict[str, Any]) -> tuple[Tensor]:
    """Return the binary cross-entropy between each map's mean and the image-level labels. Boxes are ignored."""
    targets = torch.zeros(activation_maps.shape[:2], device=activation_maps.device)
    targets[batch["batch_idx"].long(), batch["cls"].long().flatten()] = 1
    return (functional.binary_cross_entropy_with_logits(activation_maps.mean((2, 3)), targets, reduction="sum"),)


def compute_foreground_loss(activation_maps: Tensor, batch: dict[str, Any]) -> tuple[Tensor]:
    """Return the multi-label loss plus the cosine distance between each labeled class's map and its boxes' mask.

    The cosine distance constrains a map's shape, but not its magnitude.
    """
    centers = batch["bboxes"][:, :2]
    sizes = batch["bboxes"][:, 2:]
    starts = centers - sizes / 2
    row_count, column_count = activation_maps.shape[2:]
    column_overlaps = _compute_cell_overlaps(starts[:, 0], sizes[:, 0], column_count)
    row_overlaps = _compute_cell_overlaps(starts[:, 1], sizes[:, 1], row_count)
    box_masks = row_overlaps[:, :, None] * column_overlaps[:, None]
    image_and_class_indices = batch["batch_idx"].long(), batch["cls"].long().flatten()
    target_maps = torch.zeros_like(activation_maps).index_put(image_and_class_indices, box_masks, accumulate=True)
    cosine_distances = 1 - functional.cosine_similarity(activation_maps.flatten(2), target_maps.flatten(2), dim=2)
    is_labeled = target_maps.sum((2, 3)) > 0
    (multilabel_loss,) = compute_multilabel_loss(activation_maps, batch)
    return (multilabel_loss + _LOCALIZATION_WEIGHT * cosine_distances[is_labeled].sum(),)


def _compute_cell_overlaps(starts: Tensor, lengths: Tensor, cell_count: int) -> Tensor:
    """Return the (intervals, cells) overlap of each interval with each cell of one axis, in normalized units."""
    cell_edges = torch.arange(cell_count + 1, device=starts.device) / cell_count
    return (cell_edges - starts[:, None]).clamp(min=0).minimum(lengths[:, None]).diff()
