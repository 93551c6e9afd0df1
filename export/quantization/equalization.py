"""Cross-layer equalization: evens out the ranges of a tensor's channels, which share one INT8 scale."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from edge.images import ImageArray
from training.export_model import ExportableModel

# A channel with a small range in calibration may have a larger one in the field, and would then be clipped.
_MAX_GAIN = 8.0
_TARGET_PEAK_FRACTION = 0.8


@dataclass(frozen=True)
class _TracedCall:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    output: Tensor

    @property
    def weight(self) -> Tensor:
        """The weight argument of a convolution."""
        weight: Tensor = self.arguments[1]
        return weight

    @property
    def bias(self) -> Tensor | None:
        """The bias argument of a convolution."""
        bias: Tensor | None = self.arguments[2]
        return bias


class _CallTracer(TorchFunctionMode):
    """Records each PyTorch call that returns a tensor, and the calls that consume each tensor."""

    def __init__(self) -> None:
        self._calls: list[_TracedCall] = []
        self._consumers_by_tensor_id: dict[int, list[_TracedCall]] = defaultdict(list)

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        if function is functional.relu:  # drop `inplace`, or its output could not be distinguished from its input
            keywords = {}
        output = function(*arguments, **(keywords or {}))
        if any(isinstance(value, Tensor) for value in tree_leaves(output)):
            call = _TracedCall(function, arguments, output)
            self._calls.append(call)
            for value in tree_leaves((arguments, keywords)):
                self._consumers_by_tensor_id[id(value)].append(call)
        return output

    def find_convolution_pairs(self) -> list[tuple[_TracedCall, Tensor, _TracedCall]]:
        """Return each (convolution, activation, next convolution) that is a chain with at most a ReLU in between."""
        pairs = []
        for first in self._calls:
            if first.function is torch.conv2d and first.bias is not None:
                activation = first.output
                if relu := self._get_sole_consumer(activation, functional.relu):
                    activation = relu.output
                if second := self._get_sole_consumer(activation, torch.conv2d):
                    pairs.append((first, activation, second))
        return pairs

    def _get_sole_consumer(self, tensor: Tensor, function: Callable[..., Any]) -> _TracedCall | None:
        consumers = self._consumers_by_tensor_id[id(tensor)]
        return consumers[0] if [call.function for call in consumers] == [function] else None


def equalize_weights(model: ExportableModel, frames: Sequence[ImageArray]) -> ExportableModel:
    """Return an equivalent copy of `model` whose channels have more similar ranges on `frames`.

    One convolution scales up its small channels, and the next divides by the same gains. ReLU commutes with them.
    """
    model = copy.deepcopy(model)
    peaks_by_frame = []
    for frame in frames:
        pixels = torch.tensor(frame, dtype=torch.float32)
        tracer = _CallTracer()
        with tracer:
            model(pixels)
        pairs = tracer.find_convolution_pairs()
        if not pairs:
            return model
        peaks_by_frame.append([activation.abs().amax((0, 2, 3)) for _, activation, _ in pairs])
    for (first, _, second), frame_peaks in zip(pairs, zip(*peaks_by_frame, strict=True), strict=True):
        _rescale_channels(first, second, torch.stack(frame_peaks).amax(0))
    return model


def _rescale_channels(first: _TracedCall, second: _TracedCall, channel_peaks: Tensor) -> None:
    """Multiply the output channels of `first` by gains, and divide the input channels of `second`, in place."""
    assert first.bias is not None
    target_gains = _TARGET_PEAK_FRACTION * channel_peaks.max() / channel_peaks.clamp(min=1e-12)
    channels_per_group = second.weight.shape[1]
    if channels_per_group > 1:
        # The weights of such a filter share one scale too, so split the imbalance between weights and activations.
        target_gains = target_gains.sqrt()
    gains = target_gains.clamp(1, _MAX_GAIN)
    first.weight.mul_(gains.view(-1, 1, 1, 1))
    first.bias.mul_(gains)
    gains_by_group = gains.view(-1, channels_per_group)
    filters_per_group = len(second.weight) // len(gains_by_group)
    second.weight.div_(gains_by_group.repeat_interleave(filters_per_group, 0)[..., None, None])
