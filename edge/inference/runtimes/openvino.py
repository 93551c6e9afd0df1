"""OpenVINO on the CPU."""

import ctypes
import platform

import numpy as np
import openvino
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

GRAPH_FILE = "model.xml"
WEIGHTS_FILE = "model.bin"

_DYNAMIC_SHAPE = (1, -1, -1, 3)
_DYNAMIC_SHAPE_OPERATORS = {
    *("Parameter", "Result", "Constant", "Convert", "FakeQuantize", "Transpose", "Concat", "Interpolate"),
    *("Convolution", "GroupConvolution", "ConvolutionBackpropData", "MaxPool", "SpaceToDepth", "ReduceMean"),
    *("Add", "Subtract", "Multiply", "Divide", "Power", "Relu", "PRelu", "Clamp", "Sigmoid", "Swish", "HSwish"),
}


class OpenVinoBackend(Backend):
    """Creates OpenVINO sessions."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network."""
        return OpenVinoSession(files, thread_count)

    def create_dynamic_session(self, files: ModelFiles) -> Session:
        """Load a bundle's network, to be compiled when the input size is known."""
        return _DynamicShapeSession(files)

    def create_ultralytics_session(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> Session:
        """Load an Ultralytics export."""
        return _UltralyticsSession(files, spec, thread_count)


def read_model(core: openvino.Core, files: ModelFiles) -> openvino.Model:
    """Parse a variant's graph and weights."""
    return core.read_model(files[GRAPH_FILE], files[WEIGHTS_FILE])


def build_compile_config(thread_count: int) -> dict[str, int | str]:
    """Return the properties for `Core.compile_model`."""
    return {
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": thread_count,
        # With pinning, every session would run on the first core.
        "ENABLE_CPU_PINNING": False,
        # The default is 16 bits where the processor supports it, which is not what export evaluated.
        "INFERENCE_PRECISION_HINT": "f32",
    }


class OpenVinoSession:
    """A network in OpenVINO, with preallocated input and output tensors."""

    def __init__(self, files: ModelFiles, thread_count: int) -> None:
        core = openvino.Core()
        compiled = core.compile_model(read_model(core, files), "CPU", build_compile_config(thread_count))
        self._request = compiled.create_infer_request()
        self._input = self._request.get_input_tensor().data
        self._outputs = {port.any_name: self._request.get_tensor(port).data for port in compiled.outputs}
        # Compiling frees several MB for each session, which glibc would never return to the system.
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def run(self, pixels: ImageArray) -> Outputs:
        """Run the network on uint8 BGR of shape (1, height, width, 3)."""
        np.copyto(self._input, pixels)
        self._request.infer(share_outputs=True)
        return self._outputs


class _DynamicShapeSession:
    """Compiles once for the first input shape, and once more with a dynamic shape for all others.

    A static shape runs 10% faster, and a camera's frame size is constant. But compiling takes as long as ten runs.
    """

    def __init__(self, files: ModelFiles) -> None:
        self._core = openvino.Core()
        self._model = read_model(self._core, files)
        operators = (operator.get_type_name() for operator in self._model.get_ops())
        validate_dynamic_operators(operators, _DYNAMIC_SHAPE_OPERATORS)
        self._requests: dict[tuple[int, ...], openvino.InferRequest] = {}

    def run(self, pixels: ImageArray) -> Outputs:
        shape = pixels.shape if pixels.shape in self._requests or not self._requests else _DYNAMIC_SHAPE
        if shape not in self._requests:
            self._model.reshape(list(shape))
            compiled = self._core.compile_model(self._model, "CPU", build_compile_config(1))
            self._requests[shape] = compiled.create_infer_request()
        outputs = self._requests[shape].infer(pixels, share_inputs=True, share_outputs=True)
        return {port.any_name: output for port, output in outputs.items()}


class _UltralyticsSession:
    def __init__(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> None:
        core = openvino.Core()
        model = read_model(core, files)
        model.reshape([1, 3, *spec.input_hw])  # it may have been exported with a dynamic shape
        self._request = core.compile_model(model, "CPU", build_compile_config(thread_count)).create_infer_request()

    def run(self, pixels: NDArray) -> Outputs:
        outputs = self._request.infer(pixels, share_inputs=True, share_outputs=True).to_tuple()
        return {str(index): output for index, output in enumerate(outputs)}
