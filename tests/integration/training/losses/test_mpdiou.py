import pytest
import torch

from training.losses.mpdiou import MpdIouLoss, compute_mpdiou

IMAGE_HW = torch.tensor([30.0, 40])


@pytest.mark.parametrize(
    ("predicted_xyxy", "expected"),
    [([0, 0, 10, 10], 1), ([5, 0, 15, 10], 1 / 3 - 50 / 2500), ([20, 20, 30, 30], -1600 / 2500)],
)
def test_mpdiou_follows_equation(predicted_xyxy, expected):
    mpdiou = compute_mpdiou(torch.tensor([predicted_xyxy]).float(), torch.tensor([[0.0, 0, 10, 10]]), IMAGE_HW)
    assert mpdiou.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("stride", [2.0, 8.0])
def test_mpdiou_loss_measures_corners_in_pixels(stride):
    loss, _ = MpdIouLoss(16)(
        pred_dist=torch.zeros(1, 1, 64),
        pred_bboxes=torch.tensor([[[5.0, 0, 15, 10]]]) / stride,
        anchor_points=torch.ones(1, 2),
        target_bboxes=torch.tensor([[[0.0, 0, 10, 10]]]) / stride,
        target_scores=torch.ones(1, 1, 1),
        target_scores_sum=1.0,
        fg_mask=torch.tensor([[True]]),
        imgsz=IMAGE_HW,
        stride=torch.tensor([[stride]]),
    )
    assert loss.item() == pytest.approx(1 - (1 / 3 - 50 / 2500), abs=1e-5)
