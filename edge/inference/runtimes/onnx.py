"""ONNX Runtime: on the CPU, and on an NVIDIA GPU through its CUDA and TensorRT execution providers."""

import ast
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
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
from edge.utils.files import get_cache_directory
from edge.utils.system import read_system_file

MODEL_FILE = "model.onnx"

Provider = tuple[str, dict[str, Any]]
"""An execution provider's name and options."""
_CPU_PROVIDER: Provider = ("CPUExecutionProvider", {})
# The default search tries every algorithm at each start, and takes memory that a Jetson shares with the CPU.
_CUDA_PROVIDER: Provider = ("CUDAExecutionProvider", {"cudnn_conv_algo_search": "HEURISTIC"})
_LOG_ERRORS_ONLY = 3

_DYNAMIC_SHAPE_OPERATORS = {
    *("Cast", "Identity", "QuantizeLinear", "DequantizeLinear", "Transpose", "Concat", "Resize"),
    *("Conv", "ConvTranspose", "MaxPool", "SpaceToDepth", "ReduceMean"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Reciprocal"),
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSwish"),
}
# A device has no `onnx` package. This subset of onnx.proto is enough, because protobuf preserves unknown fields.
# Message → field → (field number, the field's message type, or None to leave it as bytes).
_PROTO_SUBSET: dict[str, dict[str, tuple[int, str | None]]] = {
    "Model": {"graph": (7, "Graph")},
    "Graph": {"node": (1, "Node"), "input": (11, "Value"), "output": (12, "Value"), "value_info": (13, None)},
    "Node": {"op_type": (4, None)},
    "Value": {"type": (2, "Type")},
    "Type": {"tensor_type": (1, "Tensor")},
    "Tensor": {"shape": (2, "Shape")},
    "Shape": {"dim": (1, None)},
}


class OnnxBackend(Backend):
    """Creates ONNX Runtime sessions on the CPU."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network."""
        return OnnxSession(files, thread_count)

    def create_dynamic_session(self, files: ModelFiles) -> Session:
        """Load a copy of the graph that declares no height or width."""
        model = _parse_model(files[MODEL_FILE])
        (graph,) = model.graph
        validate_dynamic_operators((node.op_type[0].decode() for node in graph.node), _DYNAMIC_SHAPE_OPERATORS)
        graph.ClearField("value_info")
        for value in (*graph.input, *graph.output):
            value.type[0].tensor_type[0].shape[0].dim[1:3] = [b"", b""]  # an empty dimension is unknown
        return OnnxSession({MODEL_FILE: model.SerializeToString()}, 1)

    def create_ultralytics_session(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> Session:
        """Load an Ultralytics export, in float32 or float16."""
        return _UltralyticsSession(files, thread_count)

    def read_ultralytics_metadata(self, model_path: Path) -> dict[str, Any]:
        """Return the model's custom metadata."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model_path.read_bytes(), options, ["CPUExecutionProvider"])
        fields = dict(session.get_modelmeta().custom_metadata_map)
        # ONNX stores only strings, so Ultralytics writes other values as Python literals.
        for key, text in fields.items():
            with suppress(ValueError, SyntaxError):
                fields[key] = ast.literal_eval(text)
        return fields


class CudaBackend(Backend):
    """Creates ONNX Runtime sessions on an NVIDIA GPU, in float32."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network."""
        return OnnxSession(files, thread_count, (_CUDA_PROVIDER, _CPU_PROVIDER))


class TensorRtBackend(Backend):
    """Creates TensorRT sessions, in float16. An engine takes minutes to build, and serves one input size."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network, and build its engine unless the cache has it."""
        # The provider's own cache key ignores weights and versions, so a retrained model would get the old engine.
        versions = f"{onnxruntime.__version__} {read_system_file('/etc/nv_tegra_release')}"
        cache_key = hashlib.sha256(files[MODEL_FILE] + versions.encode()).hexdigest()[:16]
        engine_directory = get_cache_directory() / "tensorrt" / cache_key
        engine_directory.mkdir(parents=True, exist_ok=True)
        options = {
            "trt_fp16_enable": True,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(engine_directory),
        }
        return OnnxSession(files, thread_count, (("TensorrtExecutionProvider", options), _CUDA_PROVIDER, _CPU_PROVIDER))


class OnnxSession:
    """A network in ONNX Runtime. The first of `providers` must start; the others run only the layers that it lacks."""

    def __init__(self, files: ModelFiles, thread_count: int, providers: Sequence[Provider] = (_CPU_PROVIDER,)) -> None:
        required_provider = providers[0][0]
        if required_provider not in onnxruntime.get_available_providers():
            raise RuntimeError(f"this build has no {required_provider}. On a Jetson, install NVIDIA's onnxruntime-gpu")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.log_severity_level = _LOG_ERRORS_ONLY
        # Otherwise its threads keep spinning between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # By default, a provider that fails, now or in a later run, is silently replaced by the CPU.
        self._session = onnxruntime.InferenceSession(files[MODEL_FILE], options, list(providers), enable_fallback=0)
        if self._session.get_providers()[0] != required_provider:
            raise RuntimeError(
                f"{required_provider} is listed but did not start. Check the CUDA and TensorRT libraries"
            )
        self._input_name = self._session.get_inputs()[0].name
        self._output_names = [output.name for output in self._session.get_outputs()]

    def run(self, pixels: ImageArray) -> Outputs:
        """Run the network on uint8 BGR of shape (1, height, width, 3)."""
        return dict(zip(self._output_names, self._session.run(None, {self._input_name: pixels}), strict=True))


class _UltralyticsSession(OnnxSession):
    def __init__(self, files: ModelFiles, thread_count: int) -> None:
        super().__init__(files, thread_count)
        self._input_dtype = np.float16 if self._session.get_inputs()[0].type == "tensor(float16)" else np.float32

    def run(self, pixels: NDArray) -> Outputs:
        outputs = super().run(pixels.astype(self._input_dtype, copy=False))
        return {name: output.astype(np.float32, copy=False) for name, output in outputs.items()}


def _parse_model(data: bytes) -> Any:
    """Parse an ONNX file with `_PROTO_SUBSET`. Every field is declared as repeated, so each is read as a list."""
    # Imported here, so that a detector that never tiles does not pay for it in start-up time and memory.
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_proto = descriptor_pb2.FieldDescriptorProto
    file_proto = descriptor_pb2.FileDescriptorProto(name="onnx_subset")
    for message_name, fields in _PROTO_SUBSET.items():
        message = file_proto.message_type.add(name=message_name)
        for name, (number, type_name) in fields.items():
            field_type = field_proto.TYPE_MESSAGE if type_name else field_proto.TYPE_BYTES
            message.field.add(
                name=name, number=number, label=field_proto.LABEL_REPEATED, type=field_type, type_name=type_name
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file_proto)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model")).FromString(data)
