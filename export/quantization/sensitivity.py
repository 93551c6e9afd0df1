"""Layer sensitivity analysis: simulates INT8 in one block at a time in PyTorch, and measures the output error."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from edge.images import ImageArray
from edge.inference.runtimes.base import Outputs
from export.quantization.bias_correction import round_kernels
from training.export_model import ExportModel, TorchSession

_FRAME_COUNT = 6


def rank_layers(model: ExportModel, calibration_frames: Sequence[ImageArray]) -> list[str]:
    """Return the names of the blocks that contain convolutions, the most sensitive to quantization first."""
    model = copy.deepcopy(model)
    session = TorchSession(model)
    frames = calibration_frames[:_FRAME_COUNT]
    float_outputs = [session.run(frame) for frame in frames]
    error_by_block = {}
    for name, block in list(model.blocks.items()):
        quantized_block = copy.deepcopy(block)
        convolutions = [module for module in quantized_block.modules() if isinstance(module, nn.Conv2d)]
        if not convolutions:
            continue
        for convolution in convolutions:
            _simulate_int8(convolution)
        model.blocks[name] = quantized_block
        error_by_block[name] = sum(
            _compute_quantization_error(session.run(frame), expected)
            for frame, expected in zip(frames, float_outputs, strict=True)
        )
        model.blocks[name] = block
    return sorted(error_by_block, key=error_by_block.__getitem__, reverse=True)


def _simulate_int8(convolution: nn.Conv2d) -> None:
    convolution.weight.data = round_kernels(convolution.weight.data)
    convolution.register_forward_pre_hook(lambda _module, inputs: _round_activation(inputs[0]))
    convolution.register_forward_hook(lambda _module, _inputs, output: _round_activation(output))


def _round_activation(x: Tensor) -> Tensor:
    scale = ((x.max().clamp(min=0) - x.min().clamp(max=0)) / 255).clamp(min=1e-12)
    return torch.round(x / scale) * scale


def _compute_quantization_error(actual_outputs: Outputs, expected_outputs: Outputs) -> float:
    """Return the squared error, weighted by each cell's top score: errors in background cells change no detection."""
    total_error = 0.0
    for name, expected in expected_outputs.items():
        cell_errors = np.square(actual_outputs[name] - expected).mean(axis=-1)
        stride = name.rpartition("_")[2]
        if (logits := expected_outputs.get(f"scores_{stride}")) is None:  # mask prototypes belong to no level
            total_error += float(cell_errors.mean())
        else:
            top_scores = torch.tensor(logits.max(axis=-1)).sigmoid().numpy()
            total_error += float((cell_errors * top_scores).sum())
    return total_error
