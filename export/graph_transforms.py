"""Output-preserving graph transforms that prepare a model for INT8 runtimes."""

import copy

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import C2f, C3k2, Conv

from training.export_model import ExportModel
from training.models.daonet import ChannelAttention
from training.models.tds_yolo import HiddenStateMixer, ResidualDepthwise, ScaledNorm
from training.models.yolo_ssm import SimAM

FLOAT_ONLY_NAME = "float_only"
"""Every converter keeps a module in float if its path contains this name."""
# These divide by a variance or take a softmax over thousands of pixels, whose results INT8 would round to zero.
_FLOAT_ONLY_TYPES = (SimAM, ScaledNorm, HiddenStateMixer, ChannelAttention)


class FloatOnlyModule(nn.Module):
    """Excludes `module` from quantization, by adding `FLOAT_ONLY_NAME` to its path."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.float_only = module

    def forward(self, *inputs: Tensor) -> Tensor:
        """Call the wrapped module."""
        output: Tensor = self.float_only(*inputs)
        return output


class SplitC2f(nn.Module):
    """A fused C2f with two convolutions instead of one and a split, since a channels-last split copies memory."""

    def __init__(self, block: C2f) -> None:
        super().__init__()
        self.bypass = _select_output_channels(block.cv1, slice(None, block.c))
        self.main = _select_output_channels(block.cv1, slice(block.c, None))
        self.bottlenecks = block.m
        self.merge = block.cv2

    def forward(self, x: Tensor) -> Tensor:
        """Return the output of the original block for the (batch, channels, height, width) input `x`."""
        features = [self.bypass(x), self.main(x)]
        for bottleneck in self.bottlenecks:
            features.append(bottleneck(features[-1]))
        output: Tensor = self.merge(torch.cat(features, 1))
        return output


def apply_graph_transforms(model: ExportModel) -> ExportModel:
    """Return an equivalent copy of `model` with faster blocks, and with the float-only modules marked."""
    model = copy.deepcopy(model)
    _transform_module(model.blocks)
    return model.eval()


def _transform_module(module: nn.Module) -> nn.Module:
    """Transform the children of `module` in place, and return `module` or its replacement."""
    for name, child in module.named_children():
        setattr(module, name, _transform_module(child))
    if isinstance(module, Conv):
        # Ultralytics shares one activation object, which would give every layer's activation the same path.
        module.act = copy.deepcopy(module.act)
    if type(module) in (C2f, C3k2):
        return SplitC2f(module)
    if isinstance(module, ResidualDepthwise):
        return _fuse_residual_connection(module)
    return FloatOnlyModule(module) if isinstance(module, _FLOAT_ONLY_TYPES) else module


def _select_output_channels(fused_layer: Conv, channels: slice) -> nn.Sequential:
    conv = copy.deepcopy(fused_layer.conv)
    conv.weight.data = conv.weight.data[channels].clone()
    conv.bias.data = conv.bias.data[channels].clone()
    conv.out_channels = len(conv.bias)
    return nn.Sequential(conv, copy.deepcopy(fused_layer.act))


def _fuse_residual_connection(block: ResidualDepthwise) -> nn.Module:
    conv: nn.Conv2d = copy.deepcopy(block.depthwise.conv)
    conv.weight.data[:, 0, 1, 1] += 1
    return conv
