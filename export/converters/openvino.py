"""The OpenVINO converter."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nncf
import numpy as np
import openvino
from nncf.quantization.range_estimator import RangeEstimatorParametersSet
from openvino._offline_transformations import compress_quantize_weights_transformation
from openvino.preprocess import PrePostProcessor

from edge.images import ImageArray
from edge.inference.runtimes.base import ModelFiles
from edge.inference.runtimes.openvino import GRAPH_FILE, WEIGHTS_FILE
from export.converters.base import MAX_WEIGHT_LEVELS, Converter, QuantizationConfig
from export.converters.onnx import restore_weights, trace_to_onnx
from training.export_model import ExportableModel


class OpenVinoConverter(Converter):
    """Converts to OpenVINO IR through ONNX, and quantizes with NNCF."""

    weight_bits = 7
    tool_distributions = ("onnx", "openvino", "nncf")

    def __init__(self, model: ExportableModel) -> None:
        super().__init__(model)
        self._serialized_onnx = trace_to_onnx(model)

    def _convert_to_float(self) -> ModelFiles:
        return _serialize_model(_convert_onnx_model(self._serialized_onnx))

    def _convert_to_int8(self, calibration_frames: Sequence[ImageArray], config: QuantizationConfig) -> ModelFiles:
        float_model = _convert_onnx_model(restore_weights(self._serialized_onnx, config).SerializeToString())
        float_operation_names = _find_operation_names(float_model, config.float_layers)
        quantized_model = nncf.quantize(
            float_model,
            nncf.Dataset(calibration_frames),
            subset_size=len(calibration_frames),
            # SiLU's output is asymmetric, so symmetric activation quantization would waste half of the range.
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.IgnoredScope(names=float_operation_names, validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                # The default averages each image's minimum and maximum, which clips the highest scores.
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                # `export.quantization.bias_correction` has already done this, for every format.
                disable_bias_correction=True,
                overflow_fix=nncf.OverflowFix.ENABLE,  # 7-bit weights
                backend_params={"compress_weights": False},
            ),
        )
        _align_7_bit_weight_grid(quantized_model)
        compress_quantize_weights_transformation(quantized_model)
        return _serialize_model(quantized_model)


def _align_7_bit_weight_grid(model: openvino.Model) -> None:
    """Narrow the range of each 7-bit weight, so that its quantization grid is the one that it was rounded to.

    NNCF gets 7 bits by doubling a filter's range, which puts the largest weight halfway between two levels.
    """
    range_scale = np.float32(MAX_WEIGHT_LEVELS[8] / 2 / MAX_WEIGHT_LEVELS[7])
    for operation in model.get_ops():
        if operation.get_type_name() != "FakeQuantize":
            continue
        weights, *limits = (source.get_node() for source in operation.input_values())
        while weights.get_type_name() == "Reshape":  # a grouped convolution reshapes its weights
            weights = weights.input_value(0).get_node()
        if weights.get_type_name() == "Constant" and np.isclose(limits[-1].data.max(), 2 * abs(weights.data).max()):
            for port, limit in zip(operation.inputs()[1:], limits, strict=True):
                port.replace_source_output(openvino.op.Constant(limit.data * range_scale).output(0))


def _convert_onnx_model(serialized_onnx: bytes) -> openvino.Model:
    # Unlike `read_model`, `convert_model` fuses Sigmoid and Multiply into Swish, which fuses into the convolutions.
    preprocessor = PrePostProcessor(openvino.convert_model(io.BytesIO(serialized_onnx)))
    preprocessor.input().tensor().set_element_type(openvino.Type.u8)
    return preprocessor.build()


def _find_operation_names(model: openvino.Model, layer_names: Sequence[str]) -> list[str]:
    """Return the names of the operations whose module path contains one of `layer_names`.

    Conversion decomposes some operations, such as layer normalization, and only the last part keeps the module path.
    An operation without a path therefore takes that of its first consumer.
    """
    module_paths: dict[str, str] = {}
    for operation in reversed(model.get_ordered_ops()):
        name = operation.friendly_name
        consumers = (port.get_node() for output in operation.outputs() for port in output.get_target_inputs())
        consumer_paths = (module_paths[consumer.friendly_name] for consumer in consumers)
        module_paths[name] = name if name.startswith("/") else next(consumer_paths, "")
    return [name for name, path in module_paths.items() if any(layer_name in path for layer_name in layer_names)]


def _serialize_model(model: openvino.Model) -> ModelFiles:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        openvino.save_model(model, directory / GRAPH_FILE, compress_to_fp16=False)
        return {name: (directory / name).read_bytes() for name in (GRAPH_FILE, WEIGHTS_FILE)}


CONVERTER_CLASS = OpenVinoConverter
