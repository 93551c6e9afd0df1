import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from export.quantization.bias_correction import round_kernels
from export.quantization.qat import drop_outlier_images, fine_tune_quantized
from training.export_model import ExportableModel


class TinyModel(ExportableModel):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 1), nn.ReLU(), nn.Conv2d(32, 8, 1)
        )
        self._fold_preprocessing()

    def forward_channels_first(self, pixels):
        return (self.layers(pixels),)


@pytest.mark.parametrize("seed", range(5))
def test_fine_tuning_puts_weights_on_the_grid_with_less_error_than_rounding(seed):
    torch.manual_seed(seed)
    model = TinyModel()
    images = np.random.default_rng(seed).integers(0, 256, (64, 12, 12, 3), np.uint8)
    pixels = torch.from_numpy(images).float()
    (expected,) = model(pixels)
    tuned = fine_tune_quantized(model, images, images, functional.mse_loss, 150)
    for conv, tuned_conv in zip(model.layers[::2], tuned.layers[::2], strict=True):
        torch.testing.assert_close(round_kernels(tuned_conv.weight, 64), tuned_conv.weight)
        conv.weight.data = round_kernels(conv.weight, 64)
    assert functional.mse_loss(tuned(pixels)[0], expected) < functional.mse_loss(model(pixels)[0], expected)


def test_drop_outlier_images_keeps_all_but_the_one_with_extreme_activations():
    torch.manual_seed(0)
    model = TinyModel()
    images = np.random.default_rng(0).integers(0, 40, (20, 12, 12, 3), np.uint8)
    images[7] *= 6
    np.testing.assert_array_equal(drop_outlier_images(model, images), np.delete(images, 7, 0))
