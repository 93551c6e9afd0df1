import math

import pytest
import torch

from training.losses.classification import compute_foreground_loss, compute_multilabel_loss


def test_multilabel_loss_equals_binary_cross_entropy():
    activation_maps = torch.tensor([2.0, -1.0, 0.5]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    batch = {"batch_idx": torch.zeros(3), "cls": torch.tensor([[0.0], [1.0], [1.0]])}
    (loss,) = compute_multilabel_loss(activation_maps, batch)
    assert loss.item() == pytest.approx(sum(math.log(1 + math.exp(x)) for x in (-2, 1, 0.5)))


def test_foreground_loss_penalizes_only_activation_outside_box():
    activation_maps = torch.zeros(2, 2, 4, 8)
    activation_maps[1, 0, 1:3, 4:7] = 9
    batch = {"batch_idx": torch.ones(1), "cls": torch.zeros(1, 1), "bboxes": torch.tensor([[5.5 / 8, 0.5, 3 / 8, 0.5]])}
    (multilabel_loss,) = compute_multilabel_loss(activation_maps, batch)
    (aligned_loss,) = compute_foreground_loss(activation_maps, batch)
    (misaligned_loss,) = compute_foreground_loss(activation_maps.flip(3), batch)
    assert aligned_loss.item() == pytest.approx(multilabel_loss.item())
    assert misaligned_loss > multilabel_loss + 1
