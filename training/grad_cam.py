"""Heatmaps of the image regions that raise a class's score."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edge.images import ImageArray
from edge.inference.preprocessing import letterbox
from training.checkpoint import Checkpoint
from training.export_model import ExportModel

_FEATURE_STRIDES = (8, 16)
# Cells whose logit is within this margin of the maximum contribute too, so that every detected leaf is highlighted.
_LOGIT_MARGIN = 1.5


class GradCam:
    """Element-wise Grad-CAM: each cell of a feature map is weighted by its own gradient, not by its channel's mean."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._class_names = checkpoint.metadata.class_names
        self._model = ExportModel(checkpoint.model, checkpoint.metadata.input_hw)
        self._layer_outputs: list[Tensor] = []
        for name, block in self._model.blocks.items():
            if not name.startswith("head"):
                block.register_forward_hook(lambda _block, _inputs, output: self._layer_outputs.append(output))

    def compute_heatmap(self, frame: ImageArray, label: str | None) -> tuple[NDArray[np.float32], str, float]:
        """Return a (height, width) heatmap from 0 to 1 at the size of `frame`, its class name and that class's score.

        If `label` is None, the highest-scoring class is used.
        """
        spec = self._model.spec
        pixels, transform = letterbox(frame, spec.input_hw)
        logits = self._compute_logits(pixels)
        class_id = int(logits.amax(0).argmax()) if label is None else self._class_names.index(label)
        cell_logits = logits[:, class_id]
        target = cell_logits[cell_logits >= cell_logits.max() - _LOGIT_MARGIN].sum()
        feature_maps = self._get_backbone_feature_maps()
        heatmap = np.zeros(spec.input_hw, np.float32)
        for feature_map, gradient in zip(feature_maps, torch.autograd.grad(target, feature_maps), strict=True):
            level_map = (feature_map.detach() * gradient).sum(1)[0].clamp(min=0).numpy()
            level_map = cv2.GaussianBlur(level_map / (level_map.max() + 1e-12), (3, 3), 0)
            heatmap += cv2.resize(level_map, spec.input_hw[::-1])

        left, top = transform.offset_xy
        width, height = transform.resized_wh
        unpadded = heatmap[top : top + height, left : left + width]
        heatmap = np.asarray(cv2.resize(unpadded, transform.frame_wh), np.float32)
        score = cell_logits.max().sigmoid().item()
        return heatmap / (heatmap.max() + np.float32(1e-12)), self._class_names[class_id], score

    def _compute_logits(self, pixels: ImageArray) -> Tensor:
        """Run the model and return (cells, classes) logits. A classifier has one cell: the mean of its maps."""
        spec = self._model.spec
        self._layer_outputs.clear()
        outputs = self._model(torch.tensor(pixels, dtype=torch.float32, requires_grad=True))
        outputs_by_name = dict(zip(spec.output_names, outputs, strict=True))
        logits = torch.cat([outputs_by_name[f"scores_{stride}"].flatten(0, 2) for stride in spec.strides])
        return logits.mean(0, keepdim=True) if spec.task == "classify" else logits

    def _get_backbone_feature_maps(self) -> list[Tensor]:
        """Return the backbone's last output at each feature stride. The neck's would only highlight box centers."""
        strides = [self._model.spec.input_hw[0] // output.shape[2] for output in self._layer_outputs]
        backbone_layer_count = len(strides) if max(strides) in _FEATURE_STRIDES else strides.index(max(strides))
        last_output_by_stride = dict(zip(strides[:backbone_layer_count], self._layer_outputs, strict=False))
        return [last_output_by_stride[stride] for stride in _FEATURE_STRIDES]
