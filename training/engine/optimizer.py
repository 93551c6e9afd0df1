"""The optimizer, its learning rate schedule, and the choice of bfloat16."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from training.models.scout import Scout

_PEAK_LEARNING_RATE = 2.5e-3
# Lower, so that a backbone keeps its pretrained features.
_PRETRAINED_PEAK_LEARNING_RATE = 1e-3
_WARMUP_FRACTION = 0.03
_FINAL_LEARNING_RATE_FRACTION = 0.02
_MAX_GRADIENT_NORM = 10.0
# Muon suits kernels that mix many channels, which excludes the stem, depthwise and output layers.
_MIN_MUON_CHANNELS = 16


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def avoid_emulated_bfloat16(device: torch.device) -> AbstractContextManager:
    """Return a context in which `Tensor.bfloat16()` keeps the dtype, unless `device` has fast bfloat16.

    PyTorch's Muon always casts to bfloat16. On an AVX2 processor, that takes two thirds of each training step.
    """
    return nullcontext() if has_fast_bfloat16(device) else _SkipBfloat16CastMode()


class _SkipBfloat16CastMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **(kwargs or {}))


def _to_matrix_view(kernel: Tensor) -> Tensor:
    """View a channels-last (out, in, height, width) kernel as (out, height·width·in), sharing its memory."""
    return kernel.permute(0, 2, 3, 1).flatten(1)


def _remove_parameters(parameters: Sequence[Tensor], excluded: Sequence[Tensor]) -> list[Tensor]:
    excluded_ids = set(map(id, excluded))
    return [parameter for parameter in parameters if id(parameter) not in excluded_ids]


class MuonAdamW:
    """Muon for convolution kernels and AdamW for the other parameters, with linear warmup and cosine decay.

    `model` must already be on its device and in channels-last memory format.
    """

    def __init__(self, model: nn.Module, peak_learning_rate: float = _PEAK_LEARNING_RATE) -> None:
        self._peak_learning_rate = peak_learning_rate
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        pretrained_parameters = []
        if isinstance(model, Scout):
            pretrained_parameters = [parameter for parameter in model.backbone.parameters() if parameter.requires_grad]
        new_parameters = _remove_parameters(self._parameters, pretrained_parameters)
        self._kernels = [
            parameter
            for parameter in new_parameters
            if parameter.ndim == 4 and min(parameter.shape[:2]) >= _MIN_MUON_CHANNELS
        ]
        self._kernel_matrices = [_to_matrix_view(kernel.data) for kernel in self._kernels]
        # These keys are stored in `.resume` files.
        self._optimizers = {
            "muon": torch.optim.Muon(self._kernel_matrices, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            "adamw": torch.optim.AdamW(_remove_parameters(new_parameters, self._kernels), weight_decay=0.0),
        }
        if pretrained_parameters:
            self._optimizers["pretrained"] = torch.optim.AdamW(pretrained_parameters, weight_decay=0.02)

    def step(self, progress: float) -> None:
        """Clip, apply and clear the gradients. `progress` runs from 0 to 1 over the whole training run."""
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM)
        for matrix, kernel in zip(self._kernel_matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _to_matrix_view(kernel.grad)
        warmup = min(1.0, progress / _WARMUP_FRACTION)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        decay = _FINAL_LEARNING_RATE_FRACTION + (1 - _FINAL_LEARNING_RATE_FRACTION) * cosine
        for name, optimizer in self._optimizers.items():
            peak_learning_rate = _PRETRAINED_PEAK_LEARNING_RATE if name == "pretrained" else self._peak_learning_rate
            optimizer.param_groups[0]["lr"] = peak_learning_rate * warmup * decay
            with avoid_emulated_bfloat16(self._parameters[0].device):
                optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state as flat `OPTIMIZER.PARAMETER_INDEX.KEY` tensors, which safetensors can store."""
        return {
            f"{name}.{parameter_index}.{key}": tensor
            for name, optimizer in self._optimizers.items()
            for parameter_index, state in optimizer.state_dict()["state"].items()
            for key, tensor in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore the state from the result of `state_dict`."""
        states = {name: optimizer.state_dict() for name, optimizer in self._optimizers.items()}
        for flat_key, tensor in tensors.items():
            name, parameter_index, key = flat_key.split(".")
            states[name]["state"].setdefault(int(parameter_index), {})[key] = tensor
        for name, optimizer in self._optimizers.items():
            optimizer.load_state_dict(states[name])
