"""The LightTeaNet classifier. Feature maps are (batch, channels, height, width)."""

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import BaseModel, DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from training.models.layers import LayerSpec, build_relu_conv, set_layers

_STEM_CHANNELS = 16
_BLOCK_CHANNELS_AND_STRIDES = ((32, 2), (64, 2), (128, 2), (256, 1), (256, 1))
_OUTPUT_STRIDE = 16


class DWConvBlock(nn.Sequential):
    """A depthwise separable convolution: 3×3 depthwise, then 1×1 pointwise."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__(
            build_relu_conv(in_channels, in_channels, 3, stride, groups=in_channels),
            build_relu_conv(in_channels, out_channels, 1),
        )


class ChannelFocus(nn.Module):
    """The paper's channel attention, which is a squeeze-and-excitation block."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels // 16, 1), nn.ReLU(), nn.Conv2d(channels // 16, channels, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        """Scale each channel of `x` by a gain from 0 to 1."""
        output: Tensor = x * self.gate(x.mean((2, 3), keepdim=True))
        return output


class ClassActivationHead(nn.Module):
    """The fully connected layer, applied before the average pooling instead of after it.

    Both are linear, so a map's mean is the paper's logit, and the map itself is the class activation map.
    """

    reg_max = 1

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.classifier = nn.Conv2d(channels, class_count, 1)
        self.stride = torch.tensor([float(_OUTPUT_STRIDE)])

    def forward(self, levels: list[Tensor]) -> Tensor:
        """Return the (batch, classes, height, width) activation maps of the only feature map in `levels`."""
        activation_maps: Tensor = self.classifier(levels[0])
        return activation_maps


class LightTeaNet(DetectionModel):
    """A multi-label classifier of depthwise blocks and channel attention, whose activation maps give coarse boxes."""

    def __init__(self, class_count: int) -> None:
        BaseModel.__init__(self)  # DetectionModel.__init__ would build the layers from a YAML file
        channels = _STEM_CHANNELS
        layers: list[LayerSpec] = [(-1, build_relu_conv(3, channels, 3, 2))]
        for out_channels, stride in _BLOCK_CHANNELS_AND_STRIDES:
            layers.append((-1, DWConvBlock(channels, out_channels, stride)))
            channels = out_channels
        layers.append((-1, ChannelFocus(channels)))
        set_layers(self, [*layers, ([len(layers) - 1], ClassActivationHead(channels, class_count))])
        initialize_weights(self)
