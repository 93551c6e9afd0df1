"""The crop classifier's network: a small convolutional student that predicts a vision transformer's patch features."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

from training.models.layers import build_relu_conv
from training.models.scout import build_backbone

FEATURE_COUNT = 256
_WIDTH = 128
_HEAD_WIDTH = 320
_FROZEN_LAYER_COUNT = 2
# Some pretrained channels fire only on flat white. A large epsilon limits how much normalization amplifies them.
_BACKBONE_NORM_EPSILON = 5e-3


class _InvertedResidual(nn.Module):
    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_relu_conv(channels, hidden_channels, 1),
            build_relu_conv(hidden_channels, hidden_channels, 3, groups=hidden_channels),
            Conv(hidden_channels, channels, 1, act=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.layers(x)
        return output


class CropNetwork(nn.Module):
    """MobileNetV4's strides 8, 16 and 32, fused at stride 16 with a pooled context vector. Every activation is ReLU."""

    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone = nn.Sequential(*build_backbone(pretrained))
        for module in self.backbone[_FROZEN_LAYER_COUNT:].modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eps = _BACKBONE_NORM_EPSILON
        self.fine = build_relu_conv(64, 64, 3, 2)
        self.context = nn.Conv2d(128, 128, 1)
        self.fuse = Conv(64 + 96 + 128, _WIDTH, 1, act=False)
        self.blocks = nn.Sequential(*(_InvertedResidual(_WIDTH, 3 * _WIDTH) for _ in range(2)))
        self.head = nn.Sequential(build_relu_conv(_WIDTH, _HEAD_WIDTH, 1), nn.Conv2d(_HEAD_WIDTH, FEATURE_COUNT, 1))
        # As in Scout, the layers whose gradients are slowest on a CPU keep their pretrained weights.
        self.backbone[:_FROZEN_LAYER_COUNT].requires_grad_(False)
        for module in self.backbone.modules():
            if isinstance(module, nn.Conv2d) and module.kernel_size[0] > 3:
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> "CropNetwork":
        """Set the training mode, except in the frozen layers."""
        super().train(mode)
        self.backbone[:_FROZEN_LAYER_COUNT].eval()
        return self

    def compute_pyramid(self, images: Tensor) -> dict[int, Tensor]:
        """Return stride → features: the backbone's at 2, 4 and 8, and the fused ones at 16, for any head to use."""
        pyramid = {}
        features = images
        for index, layer in enumerate(self.backbone):
            pyramid[2 ** (index + 1)] = features = layer(features)
        coarse = pyramid.pop(32)
        coarse = coarse + self.context(functional.adaptive_avg_pool2d(coarse, 1))
        levels = [self.fine(pyramid[8]), pyramid[16], functional.interpolate(coarse, scale_factor=2)]
        return pyramid | {16: self.blocks(self.fuse(torch.cat(levels, 1)))}

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB values from 0 to 1, (batch, 3, side, side), to (batch, FEATURE_COUNT, side / 16, side / 16)."""
        features: Tensor = self.head(self.compute_pyramid(images)[16])
        return features
