"""Scout: this project's detector for INT8 inference on a small CPU."""

from typing import cast

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import BatchNormAct2d, ConvNormAct
from timm.models._efficientnet_blocks import ConvBnAct
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, Segment
from ultralytics.nn.tasks import BaseModel, DetectionModel
from ultralytics.utils.loss import v8DetectionLoss, v8SegmentationLoss

from training.models.layers import (
    LayerSpec,
    add_top_down_neck,
    build_head,
    build_neck_block,
    build_relu_conv,
    create_pointwise_branch_builder,
    create_timm_model,
    set_layers,
)

BACKBONE_NAME = "mobilenetv4_conv_small.e2400_r224_in1k"
_BACKBONE_LAYER_COUNT = 5
_FROZEN_LAYER_COUNT = 2
_HEAD_CHANNELS = 48
_PROTOTYPE_COUNT = 16


class _Float32Conv(Conv):
    """A `Conv` that disables autocast: on a CPU, a strided depthwise gradient is ten times slower in bfloat16."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            convolved = self.conv(x.float())
        output: Tensor = self.act(self.bn(convolved.to(x.dtype)))
        return output


def _to_ultralytics_conv(convolution: nn.Conv2d, norm: BatchNormAct2d) -> nn.Module:
    """Return an equivalent Ultralytics `Conv`, whose batch normalization Ultralytics can fuse."""
    is_strided_depthwise = convolution.groups > 1 and convolution.stride[0] > 1
    layer: Conv = (_Float32Conv if is_strided_depthwise else Conv)(1, 1, act=norm.act)
    layer.conv = convolution
    layer.bn = nn.BatchNorm2d(norm.num_features, norm.eps, momentum=0.03)
    layer.bn.load_state_dict(norm.state_dict())
    return cast(nn.Module, layer)


def _convert_timm_module(module: nn.Module) -> nn.Module:
    """Recursively replace timm's convolution blocks with Ultralytics' `Conv`."""
    if isinstance(module, ConvNormAct):
        return _to_ultralytics_conv(module.conv, module.bn)
    if isinstance(module, ConvBnAct):
        return _to_ultralytics_conv(module.conv, module.bn1)
    for name, child in module.named_children():
        setattr(module, name, _convert_timm_module(child))
    return module


def build_backbone(pretrained: bool) -> list[nn.Module]:
    """Build MobileNetV4 as five layers with strides 2 to 32, for RGB input from 0 to 1, without its wide last stage."""
    mobilenet = create_timm_model(BACKBONE_NAME, pretrained)
    stem: Conv = _to_ultralytics_conv(mobilenet.conv_stem, mobilenet.bn1)
    # The input ranges from 0 to 1, so ImageNet normalization is folded into the stem.
    stem.conv.weight.data /= torch.tensor(IMAGENET_DEFAULT_STD).view(3, 1, 1)
    stem.bn.running_mean += stem.conv.weight.data.sum((2, 3)) @ torch.tensor(IMAGENET_DEFAULT_MEAN)
    return [stem, *map(_convert_timm_module, mobilenet.blocks[: _BACKBONE_LAYER_COUNT - 1])]


def _build_prototype_module() -> nn.Module:
    return nn.Sequential(
        build_relu_conv(48, 32, 3), nn.Upsample(scale_factor=2), Conv(32, _PROTOTYPE_COUNT, 3, act=False)
    )


class Scout(DetectionModel):
    """A MobileNetV4 backbone with a narrow neck and head, and ReLU throughout. `with_masks` adds segmentation."""

    def __init__(self, class_count: int, with_masks: bool = False) -> None:
        BaseModel.__init__(self)  # DetectionModel.__init__ would build the layers from a YAML file
        layers: list[LayerSpec] = [(-1, layer) for layer in build_backbone(pretrained=False)]
        neck_blocks = [
            nn.Sequential(build_relu_conv(128, 96, 3), build_relu_conv(96, 64, 3)),
            build_neck_block(160, 64, 2),
            build_neck_block(128, 48, 1),
        ]
        level_indices = add_top_down_neck(layers, (3, 2), neck_blocks)
        prototypes = (_PROTOTYPE_COUNT, _build_prototype_module()) if with_masks else None
        head = build_head(class_count, (48, 64, 64), create_pointwise_branch_builder(_HEAD_CHANNELS), prototypes)
        set_layers(self, [*layers, (level_indices, head)])
        # These layers take half of the training time on a CPU, and their low-level features need no fine-tuning.
        self.freeze_layers(_FROZEN_LAYER_COUNT)

    @property
    def backbone(self) -> nn.Module:
        """The MobileNetV4 layers."""
        return cast(nn.Module, self.model[:_BACKBONE_LAYER_COUNT])

    def load_pretrained_backbone(self) -> None:
        """Load the backbone's ImageNet weights. This downloads 15 MB unless they are cached."""
        self.backbone.load_state_dict(nn.Sequential(*build_backbone(pretrained=True)).state_dict())

    def freeze_layers(self, layer_count: int) -> None:
        """Freeze the first `layer_count` layers and the backbone's kernels larger than 3×3, and unfreeze the rest."""
        self._frozen_layer_count = layer_count
        self.requires_grad_(True)
        self.model[-1].dfl.requires_grad_(False)
        self.model[:layer_count].requires_grad_(False)
        for module in self.backbone.modules():
            if isinstance(module, nn.Conv2d) and module.kernel_size[0] > 3:
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> "Scout":
        """Set the training mode. Frozen layers stay in evaluation mode, so that their statistics do not change."""
        super().train(mode)
        self.model[: self._frozen_layer_count].eval()
        return self

    def init_criterion(self) -> v8DetectionLoss:
        """Create the detection or segmentation loss, to match the head."""
        return (v8SegmentationLoss if isinstance(self.model[-1], Segment) else v8DetectionLoss)(self)
