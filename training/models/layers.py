"""Building blocks that the architectures share: layer routing, lightweight necks and heads, and timm backbones."""

from collections.abc import Callable, Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Concat, Conv, Detect, Segment
from ultralytics.nn.tasks import DetectionModel

from edge.utils.errors import TeawatchError, summarize_error

LayerSpec = tuple[int | list[int], nn.Module]
"""The index or indices of a layer's inputs, where -1 is the previous layer, and the layer's module."""
BranchBuilder = Callable[[int, int], nn.Sequential]
"""Builds one branch of a head from its input and output channel counts."""


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Create a timm model. Pretrained weights are downloaded from huggingface.co unless they are cached."""
    if not pretrained:
        return timm.create_model(name, **options)
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # the hub client raises many exception types of its own
        raise TeawatchError(
            f"Cannot download timm/{name} from huggingface.co: {summarize_error(error)}. Go online for one run."
        ) from error


def get_layers(model: DetectionModel) -> list[LayerSpec]:
    """Return the layers of `model` with their input indices."""
    return [(layer.f, layer) for layer in model.model]


def set_layers(model: DetectionModel, layers: Sequence[LayerSpec]) -> None:
    """Replace the layers of `model`, and set the attributes by which Ultralytics routes tensors between them.

    The last layer is the head.
    """
    model.save = []
    for index, (source, layer) in enumerate(layers):
        layer.i = index  # type: ignore[assignment]
        layer.f = source  # type: ignore[assignment]
        source_indices = [source] if isinstance(source, int) else source
        model.save += [source_index for source_index in source_indices if source_index >= 0]
    model.model = nn.Sequential(*(layer for _, layer in layers))
    model.stride = model.model[-1].stride


def build_relu_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, groups: int = 1) -> Conv:
    """Build a convolution with batch normalization and ReLU.

    ReLU costs nothing in INT8, since it merges with the clamp that ends every quantized convolution.
    """
    return Conv(in_channels, out_channels, kernel_size, stride, g=groups, act=nn.ReLU())


def build_neck_block(in_channels: int, out_channels: int, depth: int) -> nn.Sequential:
    """Build a 1×1 convolution followed by `depth` 3×3 convolutions."""
    return nn.Sequential(
        build_relu_conv(in_channels, out_channels, 1),
        *(build_relu_conv(out_channels, out_channels, 3) for _ in range(depth)),
    )


def add_top_down_neck(
    layers: list[LayerSpec], source_indices: tuple[int, int], blocks: Sequence[nn.Module]
) -> list[int]:
    """Append an FPN-style neck to a backbone that ends at stride 32, and return its output indices, finest first.

    `source_indices` are the backbone's layers at strides 16 and 8. `blocks` run at strides 32, 16 and 8. The last two
    take the previous block's output, upsampled and concatenated with their source layer's.
    """
    layers.append((-1, blocks[0]))
    output_indices = [len(layers) - 1]
    for source_index, block in zip(source_indices, blocks[1:], strict=True):
        layers += [(-1, nn.Upsample(scale_factor=2)), ([-1, source_index], Concat()), (-1, block)]
        output_indices.insert(0, len(layers) - 1)
    return output_indices


class HighResolutionSegment(Segment):
    """A segmentation head that computes its mask prototypes from a fourth input, at stride 4."""

    def forward(self, x: list[Tensor]) -> Any:
        """Return the outputs of `Segment.forward` for feature maps at strides 8, 16, 32 and 4."""
        *levels, high_resolution_features = x
        outputs = Detect.forward(self, levels)
        raw_outputs = outputs if self.training else outputs[1]
        raw_outputs["proto"] = self.proto(high_resolution_features)
        return raw_outputs if self.training else ((outputs[0], raw_outputs["proto"]), raw_outputs)


def build_linear_branch(in_channels: int, out_channels: int) -> nn.Sequential:
    """Build a head branch that is a single 1×1 convolution."""
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1))


def create_pointwise_branch_builder(hidden_channels: int) -> BranchBuilder:
    """Return a builder of head branches that have two 1×1 convolutions, with `hidden_channels` between them."""

    def build_branch(in_channels: int, out_channels: int) -> nn.Sequential:
        return nn.Sequential(
            build_relu_conv(in_channels, hidden_channels, 1), nn.Conv2d(hidden_channels, out_channels, 1)
        )

    return build_branch


def build_head(
    class_count: int,
    level_channels: Sequence[int],
    build_branch: BranchBuilder,
    prototypes: tuple[int, nn.Module] | None = None,
    bin_count: int = 16,
    segment_class: type[Segment] = Segment,
) -> Detect:
    """Build a head for strides 8, 16 and 32, with one branch from `build_branch` for each output of each level.

    `bin_count` is the number of DFL bins for each box side; 1 regresses the distance directly. With `prototypes`,
    the number of mask prototypes and the module that computes them, the head is a `segment_class`.
    """

    def build_branches(out_channels: int) -> nn.ModuleList:
        return nn.ModuleList(build_branch(in_channels, out_channels) for in_channels in level_channels)

    head = (
        segment_class(class_count, prototypes[0], reg_max=bin_count, ch=tuple(level_channels))
        if prototypes
        else Detect(class_count, reg_max=bin_count, ch=tuple(level_channels))
    )
    head.cv2 = build_branches(4 * head.reg_max)
    head.cv3 = build_branches(class_count)
    if prototypes:
        prototype_count, prototype_module = prototypes
        head.cv4 = build_branches(prototype_count)
        head.proto = prototype_module
    head.stride = torch.tensor([8.0, 16.0, 32.0])
    head.bias_init()
    return head
