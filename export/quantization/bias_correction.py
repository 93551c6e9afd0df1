"""Rounds weights to the INT8 grid before conversion, and subtracts the mean rounding error from each bias.

Inputs such as pixels have a mean far from zero, so rounding shifts a whole output channel. In Scout, that shift is
over half of the quantization error. Each format's quantizer uses the same grid, so it adds no further rounding.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edge.images import ImageArray
from export.converters.base import MAX_WEIGHT_LEVELS
from export.graph_transforms import FLOAT_ONLY_NAME
from training.export_model import ExportableModel, TorchSession

_INT8_MAX_LEVEL = MAX_WEIGHT_LEVELS[8]


def round_kernels(weight: Tensor, max_level: int = _INT8_MAX_LEVEL) -> Tensor:
    """Round an (out, in, height, width) weight to a symmetric per-filter grid of levels up to ±`max_level`.

    Each kernel's sum is preserved as closely as possible: neighboring pixels are correlated, so their errors add up.
    """
    filter_peaks = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    scaled = (weight / filter_peaks * max_level).flatten(2)
    nearest = torch.where(scaled.abs() < max_level, scaled.round(), scaled)
    # Cancel the error of each kernel's sum by re-rounding the weights that were closest to rounding the other way.
    sum_errors = (scaled - nearest).sum(2, keepdim=True).round()
    directions = sum_errors.sign()
    ranks = ((scaled - nearest) * directions).argsort(2, descending=True).argsort(2)
    levels = torch.where(ranks < sum_errors.abs(), nearest + directions, nearest)
    return levels.clamp(-max_level, max_level).view(weight.shape) * filter_peaks / max_level


def get_max_level(conv: nn.Conv2d, max_level: int) -> int:
    """Return `max_level`, except for a depthwise convolution: that cannot overflow, so it always uses 8 bits."""
    return _INT8_MAX_LEVEL if conv.groups == conv.in_channels == conv.out_channels else max_level


def round_weights(
    model: ExportableModel, frames: Sequence[ImageArray], max_level: int = _INT8_MAX_LEVEL
) -> ExportableModel:
    """Return a copy of `model` with rounded kernels, and biases corrected for the mean input of `frames`."""
    model = copy.deepcopy(model)
    for conv, mean_input in _measure_mean_inputs(model, frames).items():
        if conv.bias is None:
            continue
        rounded_weight = round_kernels(conv.weight, get_max_level(conv, max_level))
        kernel_errors = (rounded_weight - conv.weight).sum((2, 3), keepdim=True)
        output_shift = functional.conv2d(mean_input, kernel_errors, groups=conv.groups).flatten()
        conv.weight.data = rounded_weight
        conv.bias.data = conv.bias - output_shift
    return model


def _measure_mean_inputs(model: ExportableModel, frames: Sequence[ImageArray]) -> dict[nn.Conv2d, Tensor]:
    """Return the (1, channels, 1, 1) mean input of each convolution that is not float-only."""
    frame_means_by_conv: dict[nn.Conv2d, list[Tensor]] = {}

    def record_mean(conv: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        frame_means_by_conv.setdefault(conv, []).append(inputs[0].mean((2, 3), keepdim=True))

    hooks = [
        module.register_forward_pre_hook(record_mean)
        for name, module in model.named_modules()
        if isinstance(module, nn.Conv2d) and FLOAT_ONLY_NAME not in name
    ]
    session = TorchSession(model)
    for frame in frames:
        session.run(frame)
    for hook in hooks:
        hook.remove()
    return {conv: torch.stack(frame_means).mean(0) for conv, frame_means in frame_means_by_conv.items()}
