"""The YOLO-SSM detector. Feature maps are (batch, channels, height, width)."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.torch_utils import initialize_weights

from training.losses.mpdiou import MpdIouLoss
from training.models.layers import get_layers, set_layers

# Indices in YOLOv8n's layer list: the convolutions that downsample to strides 8, 16 and 32, and SPPF.
_DOWNSAMPLING_INDICES = (3, 5, 7)
_SPPF_INDEX = 9


class SimAM(nn.Module):
    """Parameter-free attention: a pixel's weight grows with its distance from its channel's mean."""

    LAMBDA = 1e-4

    def forward(self, x: Tensor) -> Tensor:
        """Scale each element of `x` by its attention weight."""
        squared_deviation = (x - x.mean((2, 3), keepdim=True)).square()
        variance = squared_deviation.mean((2, 3), keepdim=True)
        return x * torch.sigmoid(squared_deviation * (0.25 / (variance + self.LAMBDA)) + 0.5)


class SSPDConv(nn.Module):
    """Space-to-depth, a 1×1 convolution, then SimAM.

    The first two are exactly a 2×2 convolution with stride 2, for which every runtime has a fast kernel.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = Conv(in_channels, out_channels, k=2, s=2, p=0)
        self.attention = SimAM()

    def forward(self, x: Tensor) -> Tensor:
        """Downsample `x` to half its height and width."""
        output: Tensor = self.attention(self.conv(x))
        return output


class ESPPFCSPC(nn.Module):
    """SPPFCSPC whose two branches start with a dilated 3×3 convolution instead of a 1×1."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        hidden_channels = out_channels // 2
        self.before_pooling = nn.Sequential(
            Conv(in_channels, hidden_channels, 3, d=2),
            Conv(hidden_channels, hidden_channels, 3),
            Conv(hidden_channels, hidden_channels, 1),
        )
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.after_pooling = nn.Sequential(
            Conv(4 * hidden_channels, hidden_channels, 1), Conv(hidden_channels, hidden_channels, 3)
        )
        self.bypass = Conv(in_channels, hidden_channels, 3, d=2)
        self.merge = Conv(2 * hidden_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Merge a pooling pyramid of `x` with the bypass branch, at the same height and width."""
        pyramid = [self.before_pooling(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        output: Tensor = self.merge(torch.cat([self.after_pooling(torch.cat(pyramid, 1)), self.bypass(x)], 1))
        return output


class YoloSsm(DetectionModel):
    """YOLOv8n with SSPDConv downsampling, ESPPFCSPC pooling and the MPDIoU loss."""

    def __init__(self, class_count: int) -> None:
        super().__init__("yolov8n.yaml", nc=class_count, verbose=False)
        layers = get_layers(self)
        for index in _DOWNSAMPLING_INDICES:
            strided_conv = self.model[index].conv
            layers[index] = (-1, SSPDConv(strided_conv.in_channels, strided_conv.out_channels))
        channels = self.model[_SPPF_INDEX].cv2.conv.out_channels
        layers[_SPPF_INDEX] = (-1, ESPPFCSPC(channels, channels))
        set_layers(self, layers)
        initialize_weights(self)

    def init_criterion(self) -> v8DetectionLoss:
        """Create YOLOv8's detection loss, with MPDIoU instead of CIoU."""
        criterion = v8DetectionLoss(self)
        criterion.bbox_loss = MpdIouLoss(criterion.reg_max)
        return criterion
