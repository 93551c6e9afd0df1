"""Label assignment: which anchor cells are trained on which ground-truth object."""

import torch
from torch import Tensor
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.loss import E2ELoss, v8DetectionLoss
from ultralytics.utils.tal import TaskAlignedAssigner, make_anchors

MAX_OBJECT_SIDE_CELLS = 12


class SizeLimitedAssigner(TaskAlignedAssigner):
    """Task-aligned assignment in which only the coarsest level gets objects over `MAX_OBJECT_SIDE_CELLS` cells long.

    From random weights, the finest level otherwise gets every object in the first epochs. The coarser levels then
    learn to predict only background, and no level can detect a leaf that fills the frame.
    """

    def __init__(self, base: TaskAlignedAssigner, input_hw: tuple[int, int]) -> None:
        super().__init__(base.topk, base.num_classes, base.alpha, base.beta, base.stride, topk2=base.topk2)
        grids = [torch.empty(1, 0, *(side // int(stride) for side in input_hw)) for stride in self.stride]
        anchor_strides = make_anchors(grids, self.stride)[1][:, 0]
        is_coarsest = anchor_strides == anchor_strides.max()
        self._max_side_px = torch.where(is_coarsest, torch.inf, anchor_strides * MAX_OBJECT_SIDE_CELLS)

    def select_candidates_in_gts(
        self, xy_centers: Tensor, gt_bboxes: Tensor, mask_gt: Tensor, eps: float = 1e-9
    ) -> Tensor:
        """Return the (batch, objects, anchors) mask of anchors that are inside an object and within its size limit."""
        is_inside: Tensor = super().select_candidates_in_gts(xy_centers, gt_bboxes, mask_gt, eps)
        longest_side_px = (gt_bboxes[..., 2:] - gt_bboxes[..., :2]).amax(-1, keepdim=True)
        return is_inside & (longest_side_px <= self._max_side_px.to(is_inside.device))


def build_criterion(
    model: DetectionModel, input_hw: tuple[int, int], completed_epochs: int
) -> v8DetectionLoss | E2ELoss:
    """Build the loss of a detection or segmentation model for its next epoch, with `SizeLimitedAssigner`."""
    criterion: v8DetectionLoss | E2ELoss = model.init_criterion()
    if isinstance(criterion, E2ELoss):
        head_losses = [criterion.one2many, criterion.one2one]
        for _ in range(completed_epochs):  # YOLO26 shifts loss weight between its two heads after each epoch
            criterion.update()
    else:
        head_losses = [criterion]
    for head_loss in head_losses:
        head_loss.assigner = SizeLimitedAssigner(head_loss.assigner, input_hw)
    return criterion
