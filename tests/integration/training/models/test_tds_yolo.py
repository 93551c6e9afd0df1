import pytest
import torch
from torch.nn import functional

from training.models.registry import build_model
from training.models.tds_yolo import ConvGLU, EViMBlock, HiddenStateMixer, Mona, ScaledNorm


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def find_layer_indices(model, module_type):
    return [layer.i for layer in model.model if any(isinstance(module, module_type) for module in layer.modules())]


def test_tds_yolo_contains_paper_modules():
    model = build_model("tds-yolo", 2)
    assert find_layer_indices(model, EViMBlock) == [2, 4, 6, 8]
    assert find_layer_indices(model, Mona) == [10]
    head_stems = [model.model[index] for index in model.model[-1].f]
    assert [[layer.conv.groups for layer in stem] for stem in head_stems] == [[4, 4], [8, 8], [16, 16]]


def test_hidden_state_mixer_follows_equation_with_bounded_output():
    mixer = HiddenStateMixer(6)
    x = torch.randn(1, 6, 4, 5)
    b, c, delta = torch.randn(3, 1, 3, 4, 5)
    pixel_weights = delta[0].exp() / delta[0].exp().sum((1, 2), keepdim=True)
    hidden_states = torch.einsum("nyx,dyx->nd", pixel_weights * b[0], x[0])
    value = hidden_states @ mixer.value.weight.T
    gate = hidden_states @ mixer.gate.weight.T
    mixed = (value * gate * gate.sigmoid() + value * mixer.skip) @ mixer.project.weight.T
    torch.testing.assert_close(mixer(x, b, c, delta)[0], torch.einsum("nyx,nd->dyx", c[0], mixer.norm(mixed)))
    assert mixer(100 * x, 100 * b, c, delta).abs().max() < 10


def test_convglu_gates_value_by_gelu_of_depthwise_convolution():
    block = ConvGLU(4).eval()
    x = torch.randn(1, 4, 6, 6)
    pointwise, depthwise = block.gate
    gate = functional.gelu(depthwise.bn(functional.conv2d(pointwise(x), depthwise.conv.weight, padding=1, groups=4)))
    torch.testing.assert_close(block(x), x + block.project(gate * block.value(x)))


def test_scaled_norm_blends_layer_norm_with_input():
    norm = ScaledNorm(5)
    x = torch.randn(2, 5, 3, 3)
    norm.s1.data.fill_(2)
    norm.s2.data.fill_(0.5)
    normalized = (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + 1e-5).sqrt()
    torch.testing.assert_close(norm(x), 2 * normalized + 0.5 * x)


def test_mona_averages_three_kernel_sizes_between_projections():
    block = Mona(8)
    x = torch.randn(1, 8, 9, 9)
    hidden = block.down(block.norm(x))
    mean_weight = sum(functional.pad(conv.weight, [(7 - conv.kernel_size[0]) // 2] * 4) for conv in block.scales) / 3
    mean_bias = sum(conv.bias for conv in block.scales) / 3
    hidden = hidden + functional.conv2d(hidden, mean_weight, mean_bias, padding=3, groups=64)
    torch.testing.assert_close(block(x), x + block.up(functional.gelu(hidden + block.pointwise(hidden))))
    assert [conv.kernel_size[0] for conv in block.scales] == [3, 5, 7]
