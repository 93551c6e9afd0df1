"""The MPDIoU box loss, which YOLO-SSM uses instead of CIoU."""

from torch import Tensor
from ultralytics.utils.loss import BboxLoss
from ultralytics.utils.metrics import bbox_iou


def compute_mpdiou(predicted_xyxy: Tensor, target_xyxy: Tensor, image_hw: Tensor) -> Tensor:
    """Return the IoU minus the squared distances of both corners, divided by the squared image diagonal.

    The boxes are (n, 4) in pixels, and the result is (n, 1).
    """
    squared_corner_distances = (predicted_xyxy - target_xyxy).square().sum(-1, keepdim=True)
    iou: Tensor = bbox_iou(predicted_xyxy, target_xyxy, xywh=False)
    return iou - squared_corner_distances / image_hw.square().sum()


class MpdIouLoss(BboxLoss):
    """Ultralytics' box loss with MPDIoU as its overlap term."""

    def forward(
        self,
        pred_dist: Tensor,
        pred_bboxes: Tensor,
        anchor_points: Tensor,
        target_bboxes: Tensor,
        target_scores: Tensor,
        target_scores_sum: Tensor,
        fg_mask: Tensor,
        imgsz: Tensor,
        stride: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the MPDIoU loss and the unchanged distribution focal loss."""
        _, distribution_loss = super().forward(
            pred_dist,
            pred_bboxes,
            anchor_points,
            target_bboxes,
            target_scores,
            target_scores_sum,
            fg_mask,
            imgsz,
            stride,
        )
        # The boxes are in cells of their own level, and the image diagonal is in pixels.
        mpdiou = compute_mpdiou((pred_bboxes * stride)[fg_mask], (target_bboxes * stride)[fg_mask], imgsz)
        weights = target_scores[fg_mask].sum(-1, keepdim=True)
        return ((1 - mpdiou) * weights).sum() / target_scores_sum, distribution_loss
