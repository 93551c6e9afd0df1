import torch
from torch.nn import functional

from training.models.lightteanet import ChannelFocus, ClassActivationHead, DWConvBlock


def test_dwconv_block_is_depthwise_then_pointwise():
    assert [layer.conv.weight.shape for layer in DWConvBlock(8, 16, 2)] == [(8, 1, 3, 3), (16, 8, 1, 1)]


def test_channel_focus_equals_squeeze_and_excitation():
    block = ChannelFocus(32)
    x = torch.randn(2, 32, 4, 4)
    reduction, _, expansion, _ = block.gate
    hidden = functional.linear(x.mean((2, 3)), reduction.weight.flatten(1), reduction.bias).relu()
    gains = functional.linear(hidden, expansion.weight.flatten(1), expansion.bias).sigmoid()
    torch.testing.assert_close(block(x), x * gains[..., None, None])


def test_class_activation_head_mean_equals_linear_layer_on_pooled_features():
    head = ClassActivationHead(6, 3)
    features = torch.randn(2, 6, 5, 5)
    logits = functional.linear(features.mean((2, 3)), head.classifier.weight.flatten(1), head.classifier.bias)
    torch.testing.assert_close(head([features]).mean((2, 3)), logits)
