"""The TFLite converter."""

import copy
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import litert_torch
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe, recipe_manager
from ai_edge_quantizer.utils import qsv_utils

from edge.images import ImageArray
from edge.inference.runtimes.base import ModelFiles
from edge.inference.runtimes.tflite import MODEL_FILE
from edge.utils.system import count_usable_cores
from export.converters.base import Converter, QuantizationConfig
from training.export_model import ExportableModel

# TFLite's permutation of PyTorch's weight axes: for a regular convolution, and for a depthwise one.
_KERNEL_AXIS_ORDERS = [(0, 2, 3, 1), (1, 2, 3, 0)]


class TfliteConverter(Converter):
    """Converts to TFLite for LiteRT with litert-torch, and quantizes with ai-edge-quantizer."""

    tool_distributions = ("litert-torch", "ai-edge-quantizer", "ai-edge-litert")

    def __init__(self, model: ExportableModel) -> None:
        super().__init__(model)
        self._output_names = model.output_names
        self._flatbuffer = _convert_to_flatbuffer(model, model.input_hw)
        self._activation_ranges: dict[str, Any] = {}  # measured once, and reused for each set of float layers

    def _convert_to_float(self) -> ModelFiles:
        return _finalize_model(self._flatbuffer, self._output_names)

    def _convert_to_int8(self, calibration_frames: Sequence[ImageArray], config: QuantizationConfig) -> ModelFiles:
        model_quantizer = quantizer.Quantizer(self._restore_weights(config), recipe.static_wi8_ai8())
        if not self._activation_ranges:
            self._activation_ranges = self._measure_activation_ranges(calibration_frames)
        no_quantize = recipe.AlgorithmName.NO_QUANTIZE
        model_quantizer.update_quantization_recipe(".*", qtyping.TFLOperationName.OUTPUT, algorithm_key=no_quantize)
        # The last tensor of a head block is named after its output index instead of its module path.
        output_tensor_names = {
            f"head_{name}": f"serving_default_output_{index}_" for index, name in enumerate(self._output_names)
        }
        float_output_names = [output_tensor_names[name] for name in config.float_layers if name in output_tensor_names]
        for name in [*config.float_layers, *float_output_names]:
            # A tensor's name starts with its own module's path. Other modules' paths may follow a semicolon.
            model_quantizer.update_quantization_recipe(
                f"^[^;]*{name}", qtyping.TFLOperationName.ALL_SUPPORTED, algorithm_key=no_quantize
            )
        result = model_quantizer.quantize(
            copy.deepcopy(self._activation_ranges), enable_progress_bar=False, enable_progress_report=False
        )
        return _finalize_model(bytes(result.quantized_model), self._output_names)

    def _restore_weights(self, config: QuantizationConfig) -> bytearray:
        """Return the float model with the rounded tensors in `config.restored_weights` unrounded.

        Tensors are matched by value, since the converter renames them.
        """
        replacements = {}
        for rounded, unrounded in config.restored_weights:
            for axes in _KERNEL_AXIS_ORDERS if rounded.ndim == 4 else [None]:
                replacements[rounded.transpose(axes).tobytes()] = unrounded.transpose(axes).tobytes()
        tflite_model = flatbuffer_utils.read_model_from_bytearray(bytearray(self._flatbuffer))
        for buffer in tflite_model.buffers:
            if buffer.data is not None and (replacement := replacements.get(bytes(buffer.data))):
                buffer.data = np.frombuffer(replacement, np.uint8)
        return bytearray(flatbuffer_utils.convert_object_to_bytearray(tflite_model))

    def _measure_activation_ranges(self, calibration_frames: Sequence[ImageArray]) -> dict[str, Any]:
        """Return each tensor's minimum and maximum over `calibration_frames`, with the input's fixed at 0 and 255."""
        full_int8_recipe = recipe_manager.RecipeManager()
        full_int8_recipe.load_quantization_recipe(recipe.static_wi8_ai8())
        # The default update averages each image's minimum and maximum, which clips the highest scores to one value.
        range_calibrator = calibrator.Calibrator(
            self._flatbuffer, count_usable_cores(), qsv_update_func=qsv_utils.min_max_update
        )
        inputs = [{"args_0": frame.astype(np.float32)} for frame in calibration_frames]
        range_calibrator.calibrate({"serving_default": inputs}, full_int8_recipe)
        ranges: dict[str, Any] = range_calibrator.get_model_qsvs()
        input_range = ranges["serving_default_args_0"]
        input_range["min"] = np.zeros_like(input_range["min"])
        input_range["max"] = np.full_like(input_range["max"], 255)
        return ranges


def _convert_to_flatbuffer(model: torch.nn.Module, input_hw: tuple[int, int]) -> bytes:
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / MODEL_FILE
        litert_torch.convert(model, (torch.zeros(1, *input_hw, 3),)).export(str(path))
        return path.read_bytes()


def _finalize_model(flatbuffer: bytes, output_names: list[str]) -> ModelFiles:
    """Name the outputs, and prepend a uint8 input with an operator that converts it to the original input's type."""
    tflite_model = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    graph = tflite_model.subgraphs[0]
    signature = tflite_model.signatureDefs[0]
    for output in signature.outputs:
        graph.tensors[output.tensorIndex].name = output_names[int(output.name.rpartition(b"_")[2])]

    original_input = graph.tensors[graph.inputs[0]]
    unit_scale = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
    graph.tensors.append(
        schema.TensorT(shape=original_input.shape, type=schema.TensorType.UINT8, name="pixels", quantization=unit_scale)
    )
    input_index = len(graph.tensors) - 1
    is_int8 = original_input.type == schema.TensorType.INT8
    opcode = schema.BuiltinOperator.QUANTIZE if is_int8 else schema.BuiltinOperator.DEQUANTIZE
    tflite_model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=opcode, builtinCode=opcode))
    opcode_index = len(tflite_model.operatorCodes) - 1
    graph.operators.insert(0, schema.OperatorT(opcode_index, [input_index], list(graph.inputs)))
    graph.inputs = [input_index]
    signature.inputs[0].tensorIndex = input_index
    return {MODEL_FILE: bytes(flatbuffer_utils.convert_object_to_bytearray(tflite_model))}


CONVERTER_CLASS = TfliteConverter
