"""The ONNX converter."""

import ast
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxslim
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from edge.images import ImageArray
from edge.inference.runtimes.base import ModelFiles
from edge.inference.runtimes.onnx import MODEL_FILE
from export.converters.base import Converter, QuantizationConfig
from training.export_model import ExportableModel

_OPSET_VERSION = 18
_INPUT_NAME = "pixels"


def trace_to_onnx(model: ExportableModel) -> bytes:
    """Return `model` as serialized float ONNX with a float input. Each node's name starts with its module's path."""
    program = torch.onnx.export(
        model,
        (torch.zeros(1, *model.input_hw, 3),),
        opset_version=_OPSET_VERSION,
        input_names=[_INPUT_NAME],
        output_names=model.output_names,
    )
    assert program is not None
    module_path = ""
    for node in program.model.graph:
        # A node that the optimizer created has no scope metadata, and takes the path of the previous node.
        if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
            module_path = ast.literal_eval(scopes)[-2]
        node.name = f"/{module_path}/{node.name}"
    serialized_model: bytes = onnxslim.slim(program.model_proto).SerializeToString()
    return serialized_model


def restore_weights(serialized_model: bytes, config: QuantizationConfig) -> onnx.ModelProto:
    """Parse an ONNX model, and replace the rounded tensors in `config.restored_weights` with their unrounded values.

    Tensors are matched by value, since the exporter renames them.
    """
    onnx_model = onnx.load_from_string(serialized_model)
    replacements = {rounded.tobytes(): unrounded.tobytes() for rounded, unrounded in config.restored_weights}
    for tensor in onnx_model.graph.initializer:
        if tensor.raw_data in replacements:
            tensor.raw_data = replacements[tensor.raw_data]
    return onnx_model


class _CalibrationFrameReader(CalibrationDataReader):
    def __init__(self, frames: Sequence[ImageArray]) -> None:
        self._frames = iter(frames)

    def get_next(self) -> dict[str, np.ndarray] | None:
        frame = next(self._frames, None)
        return None if frame is None else {_INPUT_NAME: frame.astype(np.float32)}


class OnnxConverter(Converter):
    """Converts to ONNX. INT8 uses quantize-dequantize (QDQ) pairs, which ONNX Runtime fuses into integer kernels."""

    weight_bits = 7
    tool_distributions = ("onnx", "onnxruntime")

    def __init__(self, model: ExportableModel) -> None:
        super().__init__(model)
        self._serialized_model = trace_to_onnx(model)

    def _convert_to_float(self) -> ModelFiles:
        onnx_model = onnx.load_from_string(self._serialized_model)
        # Zeroing a weight's lowest byte changes it by at most 0.003%, and makes the compressed file a fifth smaller.
        for tensor in filter(_is_float_kernel, onnx_model.graph.initializer):
            tensor.raw_data = (onnx.numpy_helper.to_array(tensor).view(np.uint32) & 0xFFFFFF00).tobytes()
        return _serialize_with_uint8_input(onnx_model)

    def _convert_to_int8(self, calibration_frames: Sequence[ImageArray], config: QuantizationConfig) -> ModelFiles:
        onnx_model = restore_weights(self._serialized_model, config)
        float_node_names = [
            node.name
            for node in onnx_model.graph.node
            if any(layer_name in node.name for layer_name in config.float_layers)
        ]
        overrides: dict[str, Any] = {
            name: [{"axis": 0, "reduce_range": False}] for name in _find_depthwise_weight_names(onnx_model)
        }
        overrides[_INPUT_NAME] = [{"scale": np.array(1, np.float32), "zero_point": np.array(0, np.uint8)}]
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory) / MODEL_FILE
            quantize_static(
                onnx_model,
                path,
                _CalibrationFrameReader(calibration_frames),
                per_channel=True,
                reduce_range=True,  # 7-bit weights
                # Unsigned activations with signed weights is the combination that has fast kernels on x86 and Arm.
                activation_type=QuantType.QUInt8,
                weight_type=QuantType.QInt8,
                nodes_to_exclude=float_node_names,
                extra_options={"TensorQuantOverrides": overrides},
            )
            return _serialize_with_uint8_input(onnx.load(path))


class CompactOnnxConverter(OnnxConverter):
    """Stores the float model's kernels in float16, which halves its size. A runtime casts them back as it loads."""

    def _convert_to_float(self) -> ModelFiles:
        onnx_model = onnx.load_from_string(self._serialized_model)
        graph = onnx_model.graph
        for tensor in filter(_is_float_kernel, graph.initializer):
            name = tensor.name
            kernel = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(kernel, f"{name}_float16"))
            graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
        return _serialize_with_uint8_input(onnx_model)


def _is_float_kernel(tensor: onnx.TensorProto) -> bool:
    return tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 4


def _find_depthwise_weight_names(onnx_model: onnx.ModelProto) -> list[str]:
    channel_counts_by_name = {tensor.name: tensor.dims[:2] for tensor in onnx_model.graph.initializer}
    return [
        node.input[1]
        for node in onnx_model.graph.node
        if node.op_type == "Conv"
        and channel_counts_by_name.get(node.input[1]) == [onnx.helper.get_node_attr_value(node, "group"), 1]
    ]


def _serialize_with_uint8_input(onnx_model: onnx.ModelProto) -> ModelFiles:
    graph = onnx_model.graph
    graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    first_node = next(node for node in graph.node if _INPUT_NAME in node.input)
    if first_node.op_type == "QuantizeLinear":  # its scale is 1, so the uint8 pixels already equal its output
        first_node.CopyFrom(onnx.helper.make_node("Identity", [_INPUT_NAME], first_node.output))
    else:
        first_node.input[0] = "float_pixels"
        graph.node.insert(0, onnx.helper.make_node("Cast", [_INPUT_NAME], ["float_pixels"], to=onnx.TensorProto.FLOAT))
    return {MODEL_FILE: onnx_model.SerializeToString()}


CONVERTER_CLASS = OnnxConverter
