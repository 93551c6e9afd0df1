"""The DAONet detector. Feature maps are (batch, channels, height, width), and every block keeps their shape."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, Conv, DWConv
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from training.models.layers import build_head, get_layers, set_layers

_SPPF_INDEX = 9  # in YOLOv8n's layer list
_GROUP_COUNT = 8
_STRIP_KERNEL_LENGTH = 7
_HEAD_CHANNELS = 64


class ChannelAttention(nn.Module):
    """V · softmax(KQ / a) between channels. KQ is a mean over pixels, so that `a` is independent of the input size."""

    def __init__(self) -> None:
        super().__init__()
        self.log_a = nn.Parameter(torch.zeros(_GROUP_COUNT, 1, 1))

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Mix the channels of `value` within each group."""
        batch_size, _, height, width = value.shape
        q, k, v = (tensor.reshape(batch_size, _GROUP_COUNT, -1, height * width) for tensor in (query, key, value))
        weights = (q @ k.transpose(2, 3) * (torch.exp(-self.log_a) / (height * width))).softmax(-1)
        return (weights.to(v.dtype) @ v).reshape(value.shape)


def _build_attention_projection(channels: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(channels, channels, 1, bias=False), DWConv(channels, channels, 3, act=False))


class DAFM(nn.Module):
    """Dual attention fusion: a local convolution branch and a global attention branch."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        # A channel shuffle after a 1×1 convolution only permutes its learned filters, so it needs no layer.
        self.local = nn.Sequential(Conv(channels, channels, 1), Conv(channels, channels, 3, g=_GROUP_COUNT))
        self.query = _build_attention_projection(channels)
        self.key = _build_attention_projection(channels)
        self.value = _build_attention_projection(channels)
        self.attention = ChannelAttention()
        self.project = Conv(channels, channels, 3, g=_GROUP_COUNT, act=False)

    def forward(self, x: Tensor) -> Tensor:
        """Add both branches to `x`."""
        attended = self.attention(self.query(x), self.key(x), self.value(x))
        output: Tensor = self.local(x) + self.project(attended) + x
        return output


class OAHead(nn.Module):
    """Occlusion-aware attention: gates each channel by global context, to compensate for occluded regions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = DWConv(channels, channels, 3)
        self.pointwise = Conv(channels, channels, 1)
        self.gate = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1), nn.ReLU(), nn.Conv2d(channels // 4, channels, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        """Scale each channel of `x` by a gain from 0 to 1."""
        output: Tensor = x * self.gate(self.pointwise(x + self.depthwise(x)).mean((2, 3), keepdim=True))
        return output


class DSConv(nn.Module):
    """Dynamic synthesis convolution: square, vertical and horizontal depthwise kernels with input-dependent weights."""

    def __init__(self, channels: int, shortcut: bool) -> None:
        super().__init__()
        kernel_sizes = ((3, 3), (_STRIP_KERNEL_LENGTH, 1), (1, _STRIP_KERNEL_LENGTH))
        self.branches = nn.ModuleList(Conv(channels, channels, size, g=channels, act=False) for size in kernel_sizes)
        self.score = nn.Conv2d(channels, 3 * channels, 1)
        self.pointwise = Conv(channels, channels, 1)
        self.shortcut = shortcut

    def _compute_branch_weights(self, x: Tensor) -> Tensor:
        """Return (batch, 3, channels) weights that sum to 1 over the three branches."""
        logits: Tensor = self.score(x.mean((2, 3), keepdim=True))
        return logits.reshape(x.shape[0], 3, -1).softmax(1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Apply a pointwise convolution to the weighted sum of the branches, and add `x` if `shortcut` is set."""
        weights = self._compute_branch_weights(x)
        square, vertical, horizontal = (
            branch(x) * weights[:, index].reshape(x.shape[0], -1, 1, 1) for index, branch in enumerate(self.branches)
        )
        output: Tensor = self.pointwise(square + vertical + horizontal)
        return x + output if self.shortcut else output


def _build_head_branch(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        Conv(in_channels, _HEAD_CHANNELS, 3), OAHead(_HEAD_CHANNELS), nn.Conv2d(_HEAD_CHANNELS, out_channels, 1)
    )


class DaoNet(DetectionModel):
    """YOLOv8n with DAFM after its SPPF, DSConv in every C2f block, and OAHead in every head branch."""

    def __init__(self, class_count: int) -> None:
        super().__init__("yolov8n.yaml", nc=class_count, verbose=False)
        *layers, (level_indices, _) = get_layers(self)
        for _, layer in layers:
            if isinstance(layer, C2f):
                layer.m = nn.ModuleList(DSConv(layer.c, bottleneck.add) for bottleneck in layer.m)
        layers[_SPPF_INDEX] = (-1, nn.Sequential(self.model[_SPPF_INDEX], DAFM(256)))
        set_layers(self, [*layers, (level_indices, build_head(class_count, (64, 128, 256), _build_head_branch))])
        initialize_weights(self)
