"""LiteRT, with its XNNPACK kernels."""

import ast
import json
import threading
import warnings
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.inference.runtimes.base import (
    Backend,
    ModelFiles,
    Outputs,
    Session,
    UltralyticsSpec,
    validate_dynamic_operators,
)
from edge.utils.processes import STDERR, suppress_output

# It warns that Python 3.10 is near its end of life, which JetPack 6 users cannot act on.
with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    from ai_edge_litert.interpreter import Interpreter

MODEL_FILE = "model.tflite"

# An upsampling operator reads its output size from a constant: (index of that input, offset of the height in it).
_UPSAMPLING_SIZE_INPUTS = {"RESIZE_NEAREST_NEIGHBOR": (1, 0), "RESIZE_BILINEAR": (1, 0), "TRANSPOSE_CONV": (0, 1)}
_DYNAMIC_SHAPE_OPERATORS = {
    *_UPSAMPLING_SIZE_INPUTS,
    *("QUANTIZE", "DEQUANTIZE", "TRANSPOSE", "CONCATENATION", "PAD", "PADV2"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "SPACE_TO_DEPTH", "MEAN"),
    *("ADD", "SUB", "MUL", "DIV", "SQUARE", "RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "HARD_SWISH"),
}

# Acquired by the first session of the process, and never released.
_first_session_lock = threading.Lock()


class TfliteBackend(Backend):
    """Creates LiteRT sessions."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network."""
        return TfliteSession(files, thread_count)

    def create_dynamic_session(self, files: ModelFiles) -> Session:
        """Load a bundle's network, to be resized for each new input size."""
        return _DynamicShapeSession(files[MODEL_FILE])

    def create_ultralytics_session(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> Session:
        """Load an Ultralytics export."""
        return _UltralyticsSession(files, spec, thread_count)

    def read_ultralytics_metadata(self, model_path: Path) -> Any:
        """Read the zip that is appended to the model. It holds JSON or, from earlier releases, a Python literal."""
        with zipfile.ZipFile(model_path) as archive:
            if "metadata.json" in archive.namelist():
                return json.loads(archive.read("metadata.json"))
            return ast.literal_eval(archive.read(archive.namelist()[0]).decode())


class TfliteSession:
    """A network in LiteRT."""

    def __init__(self, files: ModelFiles, thread_count: int) -> None:
        self._interpreter = Interpreter(model_content=files[MODEL_FILE], num_threads=thread_count)
        # LiteRT prints a line about XNNPACK once in each process, and has no setting to prevent that.
        with suppress_output((STDERR,)) if _first_session_lock.acquire(blocking=False) else nullcontext():
            self._interpreter.allocate_tensors()
        self._input_index = self._interpreter.get_input_details()[0]["index"]
        self._output_indices = {output["name"]: output["index"] for output in self._interpreter.get_output_details()}

    def run(self, pixels: ImageArray) -> Outputs:
        """Run the network on uint8 BGR of shape (1, height, width, 3)."""
        self._interpreter.set_tensor(self._input_index, pixels)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._output_indices.items()}


class _DynamicShapeSession:
    """A graph's sizes are constants, so each new input size gets an edited copy, which loads in milliseconds."""

    def __init__(self, flatbuffer: bytes) -> None:
        model = _import_schema().Model.GetRootAs(flatbuffer)
        # SimAM reshapes its channel means, whose shape does not depend on the input size.
        operator_names = (
            name
            for name, operator in _list_operators(model)
            if not (name == "RESHAPE" and _has_vector_output(model, operator))
        )
        validate_dynamic_operators(operator_names, _DYNAMIC_SHAPE_OPERATORS)
        self._flatbuffer = flatbuffer
        self._sessions_by_size: dict[tuple[int, ...], TfliteSession] = {}

    def run(self, pixels: ImageArray) -> Outputs:
        input_hw = pixels.shape[1:3]
        if input_hw not in self._sessions_by_size:
            self._sessions_by_size.clear()  # first, so that two sessions never hold memory at once
            self._sessions_by_size[input_hw] = TfliteSession({MODEL_FILE: _resize_graph(self._flatbuffer, input_hw)}, 1)
        return self._sessions_by_size[input_hw].run(pixels)


def _import_schema() -> Any:
    """Import the FlatBuffers schema, which would cost start-up time and memory in a detector that never tiles."""
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


def _list_operators(model: Any) -> list[tuple[str, Any]]:
    """Return the name and the FlatBuffers table of each operator."""
    names = {code: name for name, code in vars(_import_schema().BuiltinOperator).items() if name.isupper()}
    graph = model.Subgraphs(0)
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    return [(names[model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode()], operator) for operator in operators]


def _has_vector_output(model: Any, operator: Any) -> bool:
    shape = model.Subgraphs(0).Tensors(operator.Outputs(0)).ShapeAsNumpy()
    return bool(shape.prod() == shape.max())


def _resize_graph(flatbuffer: bytes, input_hw: tuple[int, ...]) -> bytes:
    """Return a copy for another input size. Only the input and each upsampling state a size; LiteRT infers the rest."""
    edited = bytearray(flatbuffer)
    model = _import_schema().Model.GetRootAs(edited)
    graph = model.Subgraphs(0)
    graph_input_hw = graph.Tensors(graph.Inputs(0)).ShapeAsNumpy()[1:3]
    height_offsets = {}  # by buffer, since operators may share one
    for name, operator in _list_operators(model):
        if name in _UPSAMPLING_SIZE_INPUTS:
            input_index, offset = _UPSAMPLING_SIZE_INPUTS[name]
            height_offsets[graph.Tensors(operator.Inputs(input_index)).Buffer()] = offset
    for buffer_index, offset in height_offsets.items():
        upsampled_hw = model.Buffers(buffer_index).DataAsNumpy().view("<i4")[offset : offset + 2]
        upsampled_hw[:] = upsampled_hw * input_hw // graph_input_hw
    graph_input_hw[:] = input_hw
    return bytes(edited)


class _UltralyticsSession(TfliteSession):
    """Exports of earlier Ultralytics releases have channels last, and some have integer inputs and outputs."""

    def __init__(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> None:
        super().__init__(files, thread_count)
        self._spec = spec
        (self._input_details,) = self._interpreter.get_input_details()
        self._output_details = {details["name"]: details for details in self._interpreter.get_output_details()}
        self._is_channels_last = self._input_details["shape"][-1] == 3

    def run(self, pixels: NDArray) -> Outputs:
        if self._is_channels_last:
            pixels = pixels.transpose(0, 2, 3, 1)
        outputs = super().run(_quantize_tensor(pixels, self._input_details))
        return {
            name: self._convert_output(_dequantize_tensor(output, self._output_details[name]))
            for name, output in outputs.items()
        }

    def _convert_output(self, output: NDArray[np.float32]) -> NDArray[np.float32]:
        """Match the other formats: prototypes with channels first, and boxes in pixels and not normalized."""
        if output.ndim == 4:
            return output.transpose(0, 3, 1, 2) if self._is_channels_last else output
        height, width = self._spec.input_hw
        box_scale = np.array([width, height, width, height], np.float32)
        if not self._spec.includes_nms:
            output[:, :4] *= box_scale[:, None]
        elif self._is_channels_last:
            output[..., :4] *= box_scale
        return output


def _quantize_tensor(values: NDArray[np.float32], details: dict[str, Any]) -> NDArray:
    if details["dtype"] == np.float32:
        return values
    scale, zero_point = details["quantization"]
    limits = np.iinfo(details["dtype"])
    return np.asarray(np.rint(values / scale + zero_point).clip(limits.min, limits.max), details["dtype"])


def _dequantize_tensor(values: NDArray, details: dict[str, Any]) -> NDArray[np.float32]:
    if details["dtype"] == np.float32:
        return values
    scale, zero_point = details["quantization"]
    return np.asarray((values.astype(np.float32) - zero_point) * scale, np.float32)
