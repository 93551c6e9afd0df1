import copy

import numpy as np

from export.quantization.bias_correction import round_weights
from tests.support.commands import REPOSITORY
from tests.support.photos import get_scene
from training.checkpoint import load_checkpoint
from training.export_model import ExportModel, TorchSession


def test_bias_correction_removes_most_of_weight_rounding_error():
    model = ExportModel(load_checkpoint(REPOSITORY / "weights/scout.safetensors").model, (160, 160))
    *calibration_frames, test_frame = (get_scene(index).render(1)[None, ::4, ::4].copy() for index in range(4))
    corrected_model = round_weights(model, calibration_frames)
    uncorrected_model = copy.deepcopy(model)
    for name, parameter in corrected_model.named_parameters():
        if name.endswith("weight"):
            uncorrected_model.get_parameter(name).copy_(parameter)
            filter_peaks = parameter.abs().amax((1, 2, 3), keepdim=True)
            if filter_peaks.min() >= 1e-9:  # an all-zero filter has no quantization grid
                levels = 127 * parameter / filter_peaks
                assert (levels - levels.round()).abs().max() < 0.01, name
    expected_logits = TorchSession(model).run(test_frame)["scores_16"]

    def compute_error(rounded_model):
        return np.square(TorchSession(rounded_model).run(test_frame)["scores_16"] - expected_logits).mean()

    assert compute_error(corrected_model) < compute_error(uncorrected_model) / 2
