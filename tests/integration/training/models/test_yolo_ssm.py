import torch
from torch.nn import functional

from training.losses.assigner import build_criterion
from training.losses.mpdiou import MpdIouLoss
from training.models.registry import build_model
from training.models.yolo_ssm import ESPPFCSPC, SimAM, SSPDConv


def test_yolo_ssm_contains_paper_modules():
    model = build_model("yolo-ssm", 4)
    layer_types = [type(layer) for layer in model.model]
    assert layer_types.count(SSPDConv) == 3
    assert layer_types.count(ESPPFCSPC) == 1
    assert isinstance(build_criterion(model, (64, 64), 0).bbox_loss, MpdIouLoss)


def test_simam_follows_equation_including_constant_channel():
    x = torch.tensor([[[[1.0, 1.0], [1.0, 5.0]], [[2.0, 2.0], [2.0, 2.0]]]])
    squared_deviation = torch.tensor([[[1.0, 1.0], [1.0, 9.0]], [[0.0, 0.0], [0.0, 0.0]]])
    variance = torch.tensor([3.0, 0.0]).view(2, 1, 1)
    torch.testing.assert_close(SimAM()(x), x * torch.sigmoid(squared_deviation / (4 * (variance + 1e-4)) + 0.5))


def test_sspdconv_equals_space_to_depth_then_pointwise_convolution():
    convolution = SSPDConv(3, 5).conv.conv
    x = torch.randn(2, 3, 8, 6)
    expected = functional.conv2d(functional.pixel_unshuffle(x, 2), convolution.weight.reshape(5, 12, 1, 1))
    torch.testing.assert_close(convolution(x), expected)


def test_esppfcspc_bypass_is_dilated():
    x = torch.randn(1, 8, 9, 9, requires_grad=True)
    ESPPFCSPC(8, 8).eval().bypass(x)[0, :, 4, 4].sum().backward()
    assert x.grad[0, 0].nonzero().tolist() == [[row, column] for row in (2, 4, 6) for column in (2, 4, 6)]
