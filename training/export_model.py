"""A trained model in the form that devices run: raw pixels in, undecoded head outputs out."""

import copy
import threading
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from ultralytics.nn.modules import Conv, Detect, Segment, Segment26
from ultralytics.nn.tasks import DetectionModel

from edge.images import ImageArray
from edge.inference.classifier.crop_classifier import PATCH_OUTPUT_NAME
from edge.inference.manifest import ModelSpec
from edge.inference.runtimes.base import Outputs
from training.models.crop_network import CropNetwork
from training.models.layers import HighResolutionSegment
from training.models.lightteanet import ClassActivationHead
from training.models.registry import get_task

_OUTPUT_KIND_BY_BRANCH = {"cls_head": "scores", "box_head": "boxes", "mask_head": "coefficients"}


class ExportableModel(nn.Module):
    """What a converter needs of a network: it has fused convolutions, takes raw pixels, and names its outputs."""

    input_hw: tuple[int, int]
    output_names: list[str]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Map (batch, height, width, 3) BGR values from 0 to 255 to the channels-last tensors of `output_names`."""
        outputs = self.forward_channels_first(pixels.permute(0, 3, 1, 2))
        return tuple(output.permute(0, 2, 3, 1) for output in outputs)

    def forward_channels_first(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Run `forward` on a (batch, 3, height, width) input, and return channels-first outputs."""
        raise NotImplementedError

    def _fold_preprocessing(self) -> None:
        """Adapt the first convolution, which was trained on RGB values from 0 to 1, and freeze the model."""
        stem = next(module for module in self.modules() if isinstance(module, nn.Conv2d))
        stem.weight.data = stem.weight.data.flip(1) / 255
        self.to(memory_format=torch.contiguous_format).requires_grad_(False).eval()


class CropExportModel(ExportableModel):
    """A fused copy of a trained crop network, for square crops of `input_side` pixels."""

    def __init__(self, trained_model: CropNetwork, input_side: int) -> None:
        super().__init__()
        self.input_hw = (input_side, input_side)
        self.output_names = [PATCH_OUTPUT_NAME]
        self.network = copy.deepcopy(trained_model).cpu().eval()
        for module in self.network.modules():
            if isinstance(module, Conv):
                module.conv = fuse_conv_bn_eval(module.conv, module.bn)
                module.bn = nn.Identity()
        self._fold_preprocessing()

    def forward_channels_first(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the patch features."""
        return (self.network(pixels),)


class ExportModel(ExportableModel):
    """A fused copy of a trained model, with preprocessing folded into its first convolution and no box decoding.

    The name of each entry in `blocks` survives every converter, so that export can keep that block in float.
    """

    def __init__(self, trained_model: DetectionModel, input_hw: tuple[int, int]) -> None:
        super().__init__()
        *body, head = copy.deepcopy(trained_model).cpu().float().eval().fuse(verbose=False).model
        strides = [int(stride) for stride in head.stride]
        self.spec = ModelSpec(task=get_task(trained_model), input_hw=input_hw, strides=strides, box_bins=head.reg_max)
        self.input_hw = self.spec.input_hw
        self.output_names = self.spec.output_names
        self._sources_by_layer = {f"layer_{index:02}": layer.f for index, layer in enumerate(body)}
        self._level_sources = head.f[: len(strides)]
        self._prototype_source = head.f[-1] if isinstance(head, HighResolutionSegment) else head.f[0]
        self._prototypes_use_all_levels = isinstance(head, Segment26)
        body_blocks = dict(zip(self._sources_by_layer, body, strict=True))
        self.blocks = nn.ModuleDict(body_blocks | _get_head_blocks(head, strides))
        self._fold_preprocessing()

    def forward_channels_first(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the undecoded outputs of the head."""
        activations = [pixels]

        def get_layer_output(layer_index: int) -> Tensor:
            return activations[layer_index if layer_index < 0 else layer_index + 1]

        for name, source in self._sources_by_layer.items():
            inputs = get_layer_output(source) if isinstance(source, int) else [*map(get_layer_output, source)]
            activations.append(self.blocks[name](inputs))
        features_by_stride = dict(zip(self.spec.strides, map(get_layer_output, self._level_sources), strict=True))
        outputs = []
        for name in self.spec.output_names:
            features: Tensor | list[Tensor]
            if name != "prototypes":
                features = features_by_stride[int(name.rpartition("_")[2])]
            elif self._prototypes_use_all_levels:
                features = list(features_by_stride.values())
            else:
                features = get_layer_output(self._prototype_source)
            outputs.append(self.blocks[f"head_{name}"](features))
        return tuple(outputs)


def _get_head_blocks(head: Detect | ClassActivationHead, strides: list[int]) -> dict[str, nn.Module]:
    """Return the module that computes each output, under `head_` plus that output's name."""
    if isinstance(head, ClassActivationHead):
        return {f"head_scores_{strides[0]}": head.classifier}
    branches = head.one2one if head.end2end else head.one2many
    blocks = {
        f"head_{_OUTPUT_KIND_BY_BRANCH[branch]}_{stride}": module
        for branch, modules in branches.items()
        for stride, module in zip(strides, modules, strict=True)
    }
    return blocks | ({"head_prototypes": head.proto} if isinstance(head, Segment) else {})


class TorchSession:
    """A runtime session backed by PyTorch, so that the reference model is evaluated by the same code as the variants.

    `output_names` may be omitted for an `ExportableModel`, which names its own outputs.
    """

    # Calls are serialized, since PyTorch already uses every core for one frame.
    _run_lock = threading.Lock()

    def __init__(self, model: nn.Module, output_names: list[str] | None = None) -> None:
        self._model = model
        self._device = next(model.parameters()).device
        self._output_names = output_names or cast(ExportableModel, model).output_names

    def run(self, pixels: ImageArray) -> Outputs:
        """Run the model on (1, height, width, 3) uint8 BGR pixels, and return its outputs by name."""
        with self._run_lock, torch.no_grad():
            outputs = self._model(torch.tensor(pixels, dtype=torch.float32, device=self._device))
        return {name: output.cpu().numpy() for name, output in zip(self._output_names, outputs, strict=True)}
