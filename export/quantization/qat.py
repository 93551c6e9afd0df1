"""Quantization-aware fine-tuning: a network with simulated INT8 learns to reproduce its own float outputs."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parametrize

from export.converters.base import MAX_WEIGHT_LEVELS
from export.quantization.bias_correction import get_max_level, round_kernels
from export.quantization.equalization import equalize_weights
from training.export_model import ExportableModel

_BATCH_SIZE = 8
# An image is an outlier if an activation's peak is this many times its median over all images.
_MAX_PEAK_RATIO = 2
# For weights, this is relative to their filter's largest.
_LEARNING_RATE = 5e-5
# The narrowest weights that any converter uses, so that one result serves them all.
_MAX_WEIGHT_LEVEL = min(MAX_WEIGHT_LEVELS.values())


class _WeightQuantizer(nn.Module):
    """Parametrizes a kernel by its ratio to each filter's initial peak, and rounds it with a straight-through gradient.

    Fusing batch normalization leaves filters of very different sizes, which one learning rate could not serve.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self._peaks = conv.weight.detach().abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
        self._max_level = get_max_level(conv, _MAX_WEIGHT_LEVEL)

    def forward(self, ratios: Tensor) -> Tensor:
        weight = ratios * self._peaks
        return round_kernels(weight.detach(), self._max_level) + (weight - weight.detach())

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / self._peaks


def _measure_input_ranges(model: ExportableModel, images: NDArray[np.uint8]) -> Tensor:
    """Return the minimum and maximum of each convolution's input for each image, as (images, convolutions, 2)."""
    ranges: dict[nn.Module, list[Tensor]] = {conv: [] for conv in _list_convolutions(model)}

    def record_range(conv: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        ranges[conv].append(torch.stack([inputs[0].amin((1, 2, 3)), inputs[0].amax((1, 2, 3))], 1))

    hooks = [conv.register_forward_pre_hook(record_range) for conv in ranges]
    for batch in torch.from_numpy(images).split(_BATCH_SIZE):
        model(batch.float())
    for hook in hooks:
        hook.remove()
    return torch.stack([torch.cat(batches) for batches in ranges.values()], 1)


def _list_convolutions(model: nn.Module) -> list[nn.Conv2d]:
    return [module for module in model.modules() if isinstance(module, nn.Conv2d)]


def _quantize_input(low: float, high: float, _conv: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    """Clip to the range and round to 256 levels, with a straight-through gradient. It is a forward pre-hook."""
    clipped = inputs[0].clamp(low, high)
    step = max(high - low, 1e-6) / 255
    return clipped + (clipped.detach() / step).round_().mul_(step).sub_(clipped.detach())


def drop_outlier_images(model: ExportableModel, images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the `images` that drive no activation of `model` far beyond its usual peak, for calibration.

    Converters set each range from the extremes that they see. One outlier would leave no resolution for other images,
    whereas clipping it changes little.
    """
    peaks = _measure_input_ranges(model, images).abs().amax(2)
    return np.compress((peaks <= _MAX_PEAK_RATIO * peaks.median(0).values).all(1).numpy(), images, axis=0)


def fine_tune_quantized(
    model: ExportableModel,
    images: NDArray[np.uint8],
    calibration_images: NDArray[np.uint8],
    compute_loss: Callable[[Tensor, Tensor], Tensor],
    step_count: int,
) -> ExportableModel:
    """Return an equalized copy of `model` whose weights lie on the INT8 grid, for `Quantizer(equalize=False)`.

    It trains on `images`, with the activation ranges of `calibration_images`. Both are (count, height, width, 3).
    `compute_loss` takes the first output of the copy and that of `model`.
    """
    student = copy.deepcopy(equalize_weights(model, list(calibration_images[:, None])))
    ranges = _measure_input_ranges(student, calibration_images)
    limits = zip(ranges.amin((0, 2)).clamp(max=0).tolist(), ranges.amax((0, 2)).tolist(), strict=True)
    convolutions = _list_convolutions(student.requires_grad_(True))
    # The first convolution reads pixels, which are already whole numbers.
    hooks = [
        conv.register_forward_pre_hook(partial(_quantize_input, low, high))
        for conv, (low, high) in list(zip(convolutions, limits, strict=True))[1:]
    ]
    for conv in convolutions:
        parametrize.register_parametrization(conv, "weight", _WeightQuantizer(conv))
    optimizer = torch.optim.Adam(student.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, step_count, pct_start=0.15)
    rng = np.random.default_rng(0)
    for _ in range(step_count):
        batch = torch.from_numpy(images[rng.integers(len(images), size=_BATCH_SIZE)]).float()
        optimizer.zero_grad()
        compute_loss(student(batch)[0], model(batch)[0]).backward()
        optimizer.step()
        schedule.step()
    for hook in hooks:
        hook.remove()
    for conv in convolutions:
        parametrize.remove_parametrizations(conv, "weight")
    return student.requires_grad_(False)
