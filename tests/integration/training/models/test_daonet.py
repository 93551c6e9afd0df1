import pytest
import torch
from ultralytics.nn.modules import C2f

from training.models.daonet import DAFM, ChannelAttention, DSConv, OAHead
from training.models.registry import build_model


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_daonet_contains_paper_modules():
    modules = list(build_model("daonet", 4).modules())
    assert {type(block) for module in modules if isinstance(module, C2f) for block in module.m} == {DSConv}
    assert sum(isinstance(module, DAFM) for module in modules) == 1
    assert sum(isinstance(module, OAHead) for module in modules) == 6


def test_channel_attention_mixes_channels_within_group():
    attention = ChannelAttention()
    attention.log_a.data.fill_(0.7)
    query, key, value = torch.randn(3, 1, 16, 3, 5)
    q, k, v = (tensor[0, 2:4].flatten(1) for tensor in (query, key, value))
    expected = torch.softmax(q @ k.T / 15 / torch.tensor(0.7).exp(), dim=1) @ v
    torch.testing.assert_close(attention(query, key, value)[0, 2:4].flatten(1), expected)


def test_dafm_has_global_receptive_field_only_through_attention():
    block = DAFM(16).eval()
    x = torch.randn(1, 16, 12, 12, requires_grad=True)
    block(x)[0, :, 0, 0].sum().backward()
    assert x.grad[0, :, -1, -1].abs().sum() > 0
    block.project.bn.weight.data.zero_()
    torch.testing.assert_close(block(x), x + block.local(x))


def test_oahead_scales_each_channel_by_input_dependent_gain():
    x = torch.rand(2, 8, 5, 5) + 1
    gains = OAHead(8).eval()(x) / x
    torch.testing.assert_close(gains, gains[..., :1, :1].expand_as(x))
    assert 0 < gains.min() < gains.max() < 1
    assert not torch.equal(gains[0], gains[1])


def test_dsconv_mixes_three_kernels_by_softmax_of_pooled_input():
    block = DSConv(4, shortcut=False).eval()
    x = torch.randn(2, 4, 9, 9)
    logits = (x.mean((2, 3)) @ block.score.weight[:, :, 0, 0].T + block.score.bias).reshape(2, 3, 4)
    weights = logits.exp() / logits.exp().sum(1, keepdim=True)
    mixed = torch.einsum("bkc,kbchw->bchw", weights, torch.stack([branch(x) for branch in block.branches]))
    torch.testing.assert_close(block(x), block.pointwise(mixed))
    assert [branch.conv.weight.shape[1:] for branch in block.branches] == [(1, 3, 3), (1, 7, 1), (1, 1, 7)]
