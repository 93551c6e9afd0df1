"""Structurally pruned architectures for INT8 inference on a CPU.

Each step modifies a model of its parent architecture in place. The result must then be fine-tuned.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from torch import nn
from ultralytics.nn.modules import C2f, Concat, Conv
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from training.models.layers import (
    BranchBuilder,
    HighResolutionSegment,
    LayerSpec,
    add_top_down_neck,
    build_head,
    build_linear_branch,
    build_neck_block,
    build_relu_conv,
    create_pointwise_branch_builder,
    get_layers,
    set_layers,
)
from training.models.tds_yolo import build_head_stem
from training.models.yolo_ssm import ESPPFCSPC

# These 16 of the pretrained stem's 32 channels explain 98% of the variance of the next layer's output.
_KEPT_STEM_CHANNELS = [0, 1, 4, 6, 9, 10, 11, 12, 13, 14, 15, 17, 18, 21, 23, 24]
_PROTOTYPE_COUNT = 16


def _get_class_count(model: DetectionModel) -> int:
    return cast(int, model.model[-1].nc)


def _set_layers_and_head(
    model: DetectionModel,
    layers: list[LayerSpec],
    level_indices: list[int],
    level_channels: Sequence[int],
    build_branch: BranchBuilder,
    bin_count: int,
) -> None:
    """Replace the layers of `model` with `layers` and a new detection head that reads `level_indices`."""
    head = build_head(_get_class_count(model), level_channels, build_branch, bin_count=bin_count)
    set_layers(model, [*layers, (level_indices, head)])


def _replace_silu_with_relu(model: DetectionModel) -> None:
    """Replace SiLU, which takes as long as many of the convolutions that it follows."""
    for module in model.modules():
        if isinstance(module, Conv) and isinstance(module.act, nn.SiLU):
            module.act = nn.ReLU()
    initialize_weights(model)


def _remove_residual_blocks(model: DetectionModel, block_indices_by_layer: dict[int, tuple[int, ...]]) -> None:
    """Replace blocks with the identity. They must be residual, so that the next block's input changes little."""
    for layer_index, block_indices in block_indices_by_layer.items():
        for block_index in block_indices:
            model.model[layer_index][block_index] = nn.Identity()


def _prune_yolo_ssm_head(model: DetectionModel) -> None:
    """Replace the stock head, which the paper leaves unchanged and which is a third of the computation."""
    layers = get_layers(model)[:-1]
    build_branch = create_pointwise_branch_builder(64)
    _set_layers_and_head(model, layers, model.model[-1].f, (64, 128, 256), build_branch, bin_count=16)
    _replace_silu_with_relu(model)


def _prune_yolo_ssm_neck(model: DetectionModel) -> None:
    """Replace the stock neck, another third of the computation, and remove the block at stride 4.

    That block has too few channels to use a core efficiently.
    """
    layers = get_layers(model)[:10]
    layers[2] = (-1, nn.Identity())
    layers[9] = (-1, ESPPFCSPC(256, 128))
    neck_blocks = [build_relu_conv(128, 64, 1), build_neck_block(192, 64, 2), build_neck_block(128, 32, 1)]
    level_indices = add_top_down_neck(layers, (6, 4), neck_blocks)
    _set_layers_and_head(model, layers, level_indices, (32, 64, 64), create_pointwise_branch_builder(32), bin_count=1)
    _replace_silu_with_relu(model)


def _prune_scout_stem(model: DetectionModel) -> None:
    """Halve the stem and remove six blocks: Scout spends more time on writing large tensors than on arithmetic."""
    stem = model.model[0]
    next_conv = model.model[1][0].conv
    for tensor in (stem.conv.weight, stem.bn.weight, stem.bn.bias, stem.bn.running_mean, stem.bn.running_var):
        tensor.data = tensor.data[_KEPT_STEM_CHANNELS]
    next_conv.weight.data = next_conv.weight.data[:, _KEPT_STEM_CHANNELS]
    channel_count = len(_KEPT_STEM_CHANNELS)
    stem.conv.out_channels = channel_count
    stem.bn.num_features = channel_count
    next_conv.in_channels = channel_count
    model.freeze_layers(1)
    _remove_residual_blocks(model, {3: (2, 3, 4), 4: (2, 3, 5)})
    layers = get_layers(model)[:-1]
    build_branch = create_pointwise_branch_builder(32)
    _set_layers_and_head(model, layers, model.model[-1].f, (48, 64, 64), build_branch, bin_count=1)


def _prune_scout_neck(model: DetectionModel) -> None:
    """Remove two more backbone blocks, and replace the neck and head with narrower ones."""
    _remove_residual_blocks(model, {3: (5,), 4: (4,)})
    layers = get_layers(model)[:5]
    stride_8_block = nn.Sequential(build_relu_conv(112, 16, 1), build_relu_conv(16, 32, 3))
    neck_blocks = [build_neck_block(128, 64, 2), build_neck_block(160, 48, 1), stride_8_block]
    level_indices = add_top_down_neck(layers, (3, 2), neck_blocks)
    _set_layers_and_head(model, layers, level_indices, (32, 48, 64), build_linear_branch, bin_count=1)


def _prune_tds_yolo(model: DetectionModel) -> None:
    """Replace the neck, and the state mixers at strides 4 and 8, which are memory-bound.

    The mask prototypes take their detail directly from stride 4.
    """
    layers = get_layers(model)[:11]
    early_modules = [
        build_relu_conv(32, 32, 3),
        build_relu_conv(32, 64, 3, 2),
        C2f(64, 64, shortcut=True),
        build_relu_conv(64, 128, 3, 2),
    ]
    layers[2:6] = [(-1, module) for module in early_modules]
    neck_blocks = [build_relu_conv(256, 64, 1), build_neck_block(192, 64, 1), build_neck_block(128, 48, 1)]
    level_indices = add_top_down_neck(layers, (6, 4), neck_blocks)
    level_channels = (48, 64, 64)
    stem_indices = list(range(len(layers), len(layers) + len(level_channels)))
    layers += zip(level_indices, map(build_head_stem, level_channels), strict=True)
    layers.append((level_indices[0], nn.Sequential(build_relu_conv(48, 32, 1), nn.Upsample(scale_factor=2))))
    layers.append(([-1, 2], Concat()))
    prototype_module = nn.Sequential(
        build_relu_conv(64, _PROTOTYPE_COUNT, 1), Conv(_PROTOTYPE_COUNT, _PROTOTYPE_COUNT, 3, act=False)
    )
    head = build_head(
        _get_class_count(model),
        level_channels,
        build_linear_branch,
        (_PROTOTYPE_COUNT, prototype_module),
        bin_count=1,
        segment_class=HighResolutionSegment,
    )
    set_layers(model, [*layers, ([*stem_indices, len(layers) - 1], head)])
    _replace_silu_with_relu(model)


class PruningStep(NamedTuple):
    """Derives an architecture from its parent: `apply` prunes a model of `parent_architecture` in place."""

    parent_architecture: str
    apply: Callable[[DetectionModel], None]


PRUNING_STEPS = {
    "yolo-ssm-edge-1": PruningStep("yolo-ssm", _prune_yolo_ssm_head),
    "yolo-ssm-edge": PruningStep("yolo-ssm-edge-1", _prune_yolo_ssm_neck),
    "scout-edge": PruningStep("scout", _prune_scout_stem),
    "scout-mini": PruningStep("scout-edge", _prune_scout_neck),
    "tds-yolo-edge": PruningStep("tds-yolo", _prune_tds_yolo),
}


def get_pruning_chain(architecture: str) -> list[str]:
    """Return the unpruned architecture, then each one derived from it, ending with `architecture`."""
    if architecture not in PRUNING_STEPS:
        return [architecture]
    return [*get_pruning_chain(PRUNING_STEPS[architecture].parent_architecture), architecture]
