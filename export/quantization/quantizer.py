"""Builds one format's INT8 files."""

from collections.abc import Sequence

from edge.images import ImageArray
from edge.inference.runtimes.base import ModelFiles
from export.converters.base import MAX_WEIGHT_LEVELS, QuantizationConfig, create_converter, load_converter_class
from export.quantization.bias_correction import round_weights
from export.quantization.equalization import equalize_weights
from training.export_model import ExportableModel

# Equalization and bias correction subsample the calibration frames to about this number.
_STATISTICS_FRAME_COUNT = 16


class Quantizer:
    """Equalizes, rounds and converts `model` once, and then quantizes it with any set of layers kept in float.

    Each of `calibration_frames` is a (1, height, width, 3) uint8 input. `equalize` must be False for a model from
    quantization-aware training, since it would move the weights off their grid.
    """

    def __init__(
        self, runtime: str, model: ExportableModel, calibration_frames: Sequence[ImageArray], equalize: bool = True
    ) -> None:
        statistics_frames = calibration_frames[:: max(1, len(calibration_frames) // _STATISTICS_FRAME_COUNT)]
        max_level = MAX_WEIGHT_LEVELS[load_converter_class(runtime).weight_bits]
        self._calibration_frames = calibration_frames
        self._equalized_model = equalize_weights(model, statistics_frames) if equalize else model
        self._rounded_model = round_weights(self._equalized_model, statistics_frames, max_level)
        self._converter = create_converter(runtime, self._rounded_model)

    def build_files(self, float_layers: Sequence[str] = ()) -> ModelFiles:
        """Return the INT8 files, with the blocks named in `float_layers` in float and their weights unrounded."""
        unrounded_state = self._equalized_model.state_dict()
        restored_weights = [
            (rounded.numpy(), unrounded_state[name].numpy())
            for name, rounded in self._rounded_model.named_parameters()
            if any(layer_name in name for layer_name in float_layers)
        ]
        config = QuantizationConfig(float_layers, restored_weights)
        return self._converter.build_int8_files(self._calibration_frames, config)
