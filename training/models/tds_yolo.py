"""The TDS-YOLO segmentation model.

Feature maps are (batch, channels, height, width), and every block keeps their shape.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import C2PSA, C3k2, Conv, DWConv
from ultralytics.nn.modules.block import C3k, PSABlock
from ultralytics.nn.tasks import SegmentationModel
from ultralytics.utils.torch_utils import initialize_weights

from training.models.layers import build_head, build_linear_branch, get_layers, set_layers

_BACKBONE_LAYER_COUNT = 11
_MONA_CHANNELS = 64
_CHANNELS_PER_GROUP = 16
_PROTOTYPE_COUNT = 32


class HiddenStateMixer(nn.Module):
    """Pools all pixels into a few hidden states, mixes channels there, and projects the states back to pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value = nn.Linear(channels, channels, bias=False)
        self.gate = nn.Linear(channels, channels, bias=False)
        self.project = nn.Linear(channels, channels, bias=False)
        self.skip = nn.Parameter(torch.ones(1))
        # The output is a product of five factors that grow with the input. Without normalization it reaches
        # thousands, which dominates the residual path and leaves that no INT8 precision.
        self.norm = nn.LayerNorm(channels)
        nn.init.constant_(self.norm.weight, 0.5 / channels**0.5)

    def forward(self, x: Tensor, b: Tensor, c: Tensor, delta: Tensor) -> Tensor:
        """Mix `x` with the state-space parameters `b`, `c` and `delta`, each (batch, states, height, width)."""
        tokens, b, c, delta = (tensor.flatten(2).transpose(1, 2) for tensor in (x, b, c, delta))
        hidden_states = (delta.transpose(1, 2).softmax(-1).to(b.dtype) * b.transpose(1, 2)) @ tokens
        mixed_states = self.project(self.value(hidden_states) * (functional.silu(self.gate(hidden_states)) + self.skip))
        output_tokens: Tensor = c @ self.norm(mixed_states).to(c.dtype)
        return output_tokens.reshape(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2)


def _build_state_projection(channels: int, state_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, state_count, 1, bias=False), DWConv(state_count, state_count, 3, act=False)
    )


class HSMSSD(nn.Module):
    """EfficientViM's token mixer: state-space duality based on a hidden state mixer."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        state_count = channels // 2
        self.b = _build_state_projection(channels, state_count)
        self.c = _build_state_projection(channels, state_count)
        self.delta = _build_state_projection(channels, state_count)
        self.mixer = HiddenStateMixer(channels)

    def forward(self, x: Tensor) -> Tensor:
        """Mix `x` with state-space parameters that are computed from it."""
        output: Tensor = self.mixer(x, self.b(x), self.c(x), self.delta(x))
        return output


class ConvGLU(nn.Module):
    """A gated linear unit whose gate has a 3×3 depthwise convolution."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(channels, channels, 1), DWConv(channels, channels, 3, act=nn.GELU()))
        self.value = Conv(channels, channels, 1, act=False)
        self.project = Conv(channels, channels, 1, act=False)

    def forward(self, x: Tensor) -> Tensor:
        """Add the projection of the gated value to `x`."""
        output: Tensor = x + self.project(self.gate(x) * self.value(x))
        return output


class ResidualDepthwise(nn.Module):
    """A 3×3 depthwise convolution with a residual connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.depthwise = DWConv(channels, channels, 3, act=False)
        nn.init.constant_(self.depthwise.bn.weight, 0.3)

    def forward(self, x: Tensor) -> Tensor:
        """Add the convolution of `x` to `x`."""
        output: Tensor = x + self.depthwise(x)
        return output


class EViMBlock(nn.Module):
    """EfficientViM's block, with ConvGLU as its channel mixer."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.before = ResidualDepthwise(channels)
        self.after = ResidualDepthwise(channels)
        self.states = HSMSSD(channels)
        self.channel_mixer = ConvGLU(channels)

    def forward(self, x: Tensor) -> Tensor:
        """Mix the tokens of `x`, then its channels, with a depthwise convolution before each."""
        x = self.before(x)
        output: Tensor = self.channel_mixer(self.after(x + self.states(x)))
        return output


class ScaledNorm(nn.Module):
    """Mona's layer normalization over channels, blended with its input by learned scales."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.s1 = nn.Parameter(torch.full((channels,), 1e-6))
        self.s2 = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        """Return s₁ · LayerNorm(x) + s₂ · x."""
        x = x.permute(0, 2, 3, 1)
        output: Tensor = self.s1 * self.norm(x) + self.s2 * x
        return output.permute(0, 3, 1, 2)


class Mona(nn.Module):
    """A bottleneck adapter that averages 3×3, 5×5 and 7×7 depthwise convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = ScaledNorm(channels)
        self.down = nn.Conv2d(channels, _MONA_CHANNELS, 1)
        self.up = nn.Conv2d(_MONA_CHANNELS, channels, 1)
        self.scales = nn.ModuleList(
            nn.Conv2d(_MONA_CHANNELS, _MONA_CHANNELS, kernel_size, padding=kernel_size // 2, groups=_MONA_CHANNELS)
            for kernel_size in (3, 5, 7)
        )
        self.pointwise = nn.Conv2d(_MONA_CHANNELS, _MONA_CHANNELS, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Add the adapter's output to `x`."""
        hidden = self.down(self.norm(x))
        small, medium, large = (convolution(hidden) for convolution in self.scales)
        hidden = hidden + (small + medium + large) * (1 / 3)
        output: Tensor = x + self.up(functional.gelu(hidden + self.pointwise(hidden)))
        return output


class PSABlockMona(nn.Module):
    """A PSA block with one Mona adapter after its attention and one after its feed-forward layer."""

    def __init__(self, psa_block: PSABlock, channels: int) -> None:
        super().__init__()
        self.attention = psa_block.attn
        self.feed_forward = psa_block.ffn
        self.first = Mona(channels)
        self.second = Mona(channels)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the attention and the feed-forward layer, each with a residual connection and an adapter."""
        x = self.first(x + self.attention(x))
        output: Tensor = self.second(x + self.feed_forward(x))
        return output


def _replace_bottlenecks_with_evim(block: C3k2) -> None:
    for index, bottleneck in enumerate(block.m):
        if isinstance(bottleneck, C3k):
            bottleneck.m = nn.Sequential(*(EViMBlock(block.c // 2) for _ in bottleneck.m))
        else:
            block.m[index] = EViMBlock(block.c)


def build_head_stem(channels: int) -> nn.Sequential:
    """Build EfficientHead's two grouped convolutions, which the box, class and mask branches of one level share."""
    return nn.Sequential(*(Conv(channels, channels, 3, g=channels // _CHANNELS_PER_GROUP) for _ in range(2)))


class TdsYolo(SegmentationModel):
    """YOLO11n-seg with C3K2_EViM_CGLU blocks in its backbone, C2PSA_Mona and EfficientHead."""

    def __init__(self, class_count: int) -> None:
        super().__init__("yolo11n-seg.yaml", nc=class_count, verbose=False)
        layers = get_layers(self)[:-1]
        for _, layer in layers[:_BACKBONE_LAYER_COUNT]:
            if isinstance(layer, C3k2):
                _replace_bottlenecks_with_evim(layer)
            elif isinstance(layer, C2PSA):
                layer.m = nn.Sequential(*(PSABlockMona(block, layer.c) for block in layer.m))
        level_channels = (64, 128, 256)
        stem_indices = list(range(len(layers), len(layers) + len(level_channels)))
        layers += zip(self.model[-1].f, map(build_head_stem, level_channels), strict=True)
        prototype_module = nn.Sequential(
            Conv(level_channels[0], _PROTOTYPE_COUNT, 3),
            nn.Upsample(scale_factor=2),
            Conv(_PROTOTYPE_COUNT, _PROTOTYPE_COUNT, 3),
        )
        head = build_head(class_count, level_channels, build_linear_branch, (_PROTOTYPE_COUNT, prototype_module))
        set_layers(self, [*layers, (stem_indices, head)])
        initialize_weights(self)
