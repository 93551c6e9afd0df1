"""The teacher: frozen DINOv2-small, whose patch features generalize to other farms but cost ten times the student's."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torch.nn import functional

from training.models.crop_network import FEATURE_COUNT
from training.models.layers import create_timm_model
from training.starter.crops import CROP_EXTRACTOR, Crops

_MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
_INPUT_SIDE = 14 * CROP_EXTRACTOR.patch_grid_side
# An early block separates textures, and a late one objects. The last three add little for a third more time.
_BLOCK_INDICES = [3, 8]
_BATCH_SIZE = 16
# 0 keeps each principal component's variance, and 0.5 whitens them. A little keeps the largest from dominating.
_WHITENING_POWER = 0.125


class DinoTeacher:
    """Downloads 88 MB from huggingface.co on first use."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._model = create_timm_model(_MODEL_NAME, pretrained=True, img_size=_INPUT_SIDE).to(device).eval()

    @torch.no_grad()
    def compute_features(self, images: NDArray[np.uint8]) -> Tensor:
        """Map BGR crops (crops, side, side, 3) to features (crops, patches, 768)."""
        resized = np.array([cv2.resize(image, (_INPUT_SIDE,) * 2, interpolation=cv2.INTER_AREA) for image in images])
        mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
        features = []
        for batch in torch.from_numpy(resized).split(_BATCH_SIZE):
            normalized = ((batch.flip(-1) / 255 - mean) / std).permute(0, 3, 1, 2).to(self._device)
            blocks = self._model.forward_intermediates(
                normalized, _BLOCK_INDICES, stop_early=True, output_fmt="NLC", intermediates_only=True
            )
            features.append(torch.cat([functional.layer_norm(block, block.shape[-1:]) for block in blocks], -1).cpu())
        return torch.cat(features)


@dataclass(frozen=True)
class FeatureProjection:
    """Reduces the teacher's features to the `FEATURE_COUNT` that the student predicts, at about unit variance."""

    position_means: Tensor
    """(patches, 768). Without them the targets do not depend on position, so they can be flipped with their crop."""
    matrix: Tensor
    """(768, FEATURE_COUNT)"""

    @classmethod
    def fit(cls, teacher: DinoTeacher, crops: Crops) -> "FeatureProjection":
        """Run principal component analysis on the patches inside the boxes of `crops`."""
        features = teacher.compute_features(crops.images)
        position_means = features.mean(0)
        patches = (features - position_means)[torch.from_numpy(crops.box_masks)]
        std = patches.std(0)
        eigenvalues, eigenvectors = torch.linalg.eigh(torch.corrcoef(patches.T).double())
        variances = eigenvalues[-FEATURE_COUNT:]
        scales = variances**-_WHITENING_POWER
        scales /= (variances * scales**2).mean().sqrt()
        # A random rotation gives all channels about the same range, which suits INT8's one scale for a tensor.
        noise = torch.randn(FEATURE_COUNT, FEATURE_COUNT, generator=torch.Generator().manual_seed(0))
        matrix = (eigenvectors[:, -FEATURE_COUNT:] * scales) @ torch.linalg.qr(noise.double()).Q / std[:, None]
        return cls(position_means, matrix.float())

    def project_features(self, features: Tensor) -> Tensor:
        """Map (crops, patches, 768) to (crops, patches, FEATURE_COUNT)."""
        return (features - self.position_means) @ self.matrix
