"""Distills the teacher's patch features into the crop network. An interrupted run resumes from its last saved step."""

import copy
import logging
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edge.utils.errors import CheckpointError
from training.checkpoint import CheckpointMetadata, compress_kernels, read_tensors, write_tensors
from training.engine.optimizer import MuonAdamW
from training.models.crop_network import CropNetwork
from training.starter.crops import CROP_EXTRACTOR, Crops
from training.starter.heads import PatchLabels, TrainableDamageHead, compute_damage_loss, mask_logits

_ARCHITECTURE = "crop-network"
_BATCH_SIZE = 32
_PEAK_LEARNING_RATE = 1.5e-3
_STEPS_BETWEEN_SAVES = 100
# A patch that the teacher finds damaged weighs this much more, and one outside the box half as much.
_DAMAGED_PATCH_BONUS = 3
# The weights of the other losses, against the squared error of the patch features.
_LOGIT_LOSS_WEIGHT = 0.06
_POOLED_LOSS_WEIGHT = 0.5
_LABEL_LOSS_WEIGHT = 0.15

logger = logging.getLogger(__name__)


def distill_crop_network(
    crops: Crops, features: Tensor, head: TrainableDamageHead, step_count: int, output_path: Path, device: torch.device
) -> None:
    """Train the crop network to predict the teacher's `features` of `crops`, and write it to `output_path`.

    `features` is (crops, patches, features), and `head` is the damage head that was fitted to them.
    """
    torch.manual_seed(0)
    state_path = output_path.with_suffix(".resume")
    model = CropNetwork(pretrained=not state_path.exists()).to(device).to(memory_format=torch.channels_last).train()
    optimizer = MuonAdamW(model, _PEAK_LEARNING_RATE)
    metadata = CheckpointMetadata(architecture=_ARCHITECTURE, class_names=[], imgsz=CROP_EXTRACTOR.input_side)
    first_step = 0
    if state_path.exists():
        state, saved = read_tensors(state_path)
        model.load_state_dict({name: state.pop(name) for name in model.state_dict()})
        optimizer.load_state_dict(state)
        first_step = int(saved.run_fingerprint["steps"])
    head = copy.deepcopy(head).to(device)
    losses = []
    for step in range(first_step, step_count):
        images, targets, labels = _load_batch(crops, features, step, device)
        loss = _compute_distillation_loss(model(images).flatten(2).mT, targets, labels, head)
        loss.backward()
        optimizer.step((step + 1) / step_count)
        losses.append(loss.item())
        metadata.run_fingerprint = {"steps": step + 1, "batch": _BATCH_SIZE, "crops": len(features)}
        if (step + 1) % _STEPS_BETWEEN_SAVES == 0:
            write_tensors(state_path, model.state_dict() | optimizer.state_dict(), metadata)
            logger.info("Step %d/%d  loss %.3f", step + 1, step_count, np.mean(losses[-_STEPS_BETWEEN_SAVES:]))
    write_tensors(output_path, compress_kernels(model.state_dict()), metadata)
    state_path.unlink(missing_ok=True)


def load_crop_network(path: Path) -> CropNetwork:
    """Load the result of `distill_crop_network`, in evaluation mode."""
    tensors, metadata = read_tensors(path)
    if metadata.architecture != _ARCHITECTURE:
        raise CheckpointError(f"{path} holds a {metadata.architecture}, not a {_ARCHITECTURE}.")
    model = CropNetwork()
    model.load_state_dict(tensors)
    return model.eval()


def _load_batch(crops: Crops, features: Tensor, step: int, device: torch.device) -> tuple[Tensor, Tensor, PatchLabels]:
    """Return one step's augmented images, target features and labels. They depend only on `step`."""
    epoch, batch_index = divmod(step, max(1, len(features) // _BATCH_SIZE))
    indices = np.random.default_rng(epoch).permutation(len(features))[batch_index * _BATCH_SIZE :][:_BATCH_SIZE]
    rng = np.random.default_rng([epoch, batch_index, 1])
    symmetries = rng.integers(8, size=len(indices))

    def orient_grids(grids: NDArray) -> Tensor:
        """Apply each crop's rotation or reflection, which gives eight views for one run of the teacher."""
        views = [
            np.rot90(grid.swapaxes(0, 1) if symmetry >= 4 else grid, symmetry)
            for grid, symmetry in zip(grids, symmetries, strict=True)
        ]
        return torch.from_numpy(np.stack(views)).to(device)

    def orient_patches(patches: NDArray) -> Tensor:
        side = CROP_EXTRACTOR.patch_grid_side
        return orient_grids(patches.reshape(len(patches), side, side, *patches.shape[2:])).flatten(1, 2)

    gains = 1 + rng.normal(0, 0.08, (len(indices), 1, 1, 1)) + rng.normal(0, 0.035, (len(indices), 1, 1, 3))
    offsets = rng.normal(0, 0.02, (len(indices), 1, 1, 1))
    gain_tensor, offset_tensor = (torch.tensor(array, dtype=torch.float32, device=device) for array in (gains, offsets))
    images = (orient_grids(crops.images[indices]).flip(-1) * (gain_tensor / 255) + offset_tensor).clamp(0, 1)
    labels = PatchLabels(
        orient_patches(crops.box_masks[indices]),
        orient_patches(crops.lesion_fractions[indices]),
        torch.from_numpy(crops.class_ids[indices]).to(device),
        torch.from_numpy(crops.label_weights[indices]).to(device),
    )
    return images.permute(0, 3, 1, 2), orient_patches(features.numpy()[indices]).float(), labels


def _compute_distillation_loss(
    features: Tensor, targets: Tensor, labels: PatchLabels, head: TrainableDamageHead
) -> Tensor:
    """Compare student and teacher patch by patch, through the damage head, and after pooling as the class head does."""
    logits = head(features)
    target_logits = head(targets)
    patch_weights = (1 + _DAMAGED_PATCH_BONUS * target_logits.sigmoid()) * (1 + labels.box_masks)
    logit_errors = functional.smooth_l1_loss(logits, target_logits, reduction="none")
    patch_errors = (features - targets).square().mean(2) + _LOGIT_LOSS_WEIGHT * logit_errors
    attention = mask_logits(target_logits, labels.box_masks).softmax(1)
    pooling = torch.stack([attention, labels.box_masks / labels.box_masks.sum(1, keepdim=True)], 1)
    loss: Tensor = (
        (patch_errors * patch_weights).sum() / patch_weights.sum()
        + _POOLED_LOSS_WEIGHT * (pooling @ (features - targets)).square().mean()
        + _LABEL_LOSS_WEIGHT * compute_damage_loss(logits, labels)
    )
    return loss
