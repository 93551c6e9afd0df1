"""NCNN on the CPU. It computes in float16 on processors that support it, such as a Pi 5's."""

import ncnn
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

GRAPH_FILE = "model.param"
WEIGHTS_FILE = "model.bin"
INPUT_NAME = "pixels"

_GRAPH_HEADER_LINE_COUNT = 2
_DYNAMIC_SHAPE_OPERATORS = {
    *("Input", "Split", "Concat", "Interp", "Padding", "Reorg", "Reduction"),
    *("Convolution", "ConvolutionDepthWise", "Deconvolution", "Pooling"),
    *("BinaryOp", "UnaryOp", "Eltwise", "ReLU", "Clip", "Sigmoid", "Swish", "HardSwish"),
}


class NcnnBackend(Backend):
    """Creates NCNN sessions."""

    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network."""
        return NcnnSession(files, thread_count)

    def create_dynamic_session(self, files: ModelFiles) -> Session:
        """Load the graph unchanged, since NCNN's layers declare no input size."""
        layers = files[GRAPH_FILE].decode().splitlines()[_GRAPH_HEADER_LINE_COUNT:]
        validate_dynamic_operators((layer.split()[0] for layer in layers), _DYNAMIC_SHAPE_OPERATORS)
        return NcnnSession(files, 1)

    def create_ultralytics_session(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> Session:
        """Load an Ultralytics export."""
        return _UltralyticsSession(files, thread_count)


class NcnnSession:
    """A network in NCNN. Its files have channels first, and `run` transposes the outputs to channels last."""

    def __init__(self, files: ModelFiles, thread_count: int) -> None:
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads = thread_count
        options.use_vulkan_compute = False
        options.use_bf16_storage = False  # bfloat16 has too little precision to pass the self-test
        options.openmp_blocktime = 0  # spinning between frames wastes power
        self._weights = files[WEIGHTS_FILE]  # NCNN keeps pointers into these bytes
        if self._net.load_param_mem(files[GRAPH_FILE].decode()):
            raise ValueError("the graph has a layer that this version of NCNN does not support")
        self._net.load_model_mem(self._weights)
        self._output_names = self._net.output_names()

    def run(self, pixels: ImageArray) -> Outputs:
        """Run the network on uint8 BGR of shape (1, height, width, 3)."""
        height, width = pixels.shape[1:3]
        planes = ncnn.Mat.from_pixels(pixels[0], ncnn.Mat.PixelType.PIXEL_BGR, width, height)
        outputs = self._extract_outputs(INPUT_NAME, planes)
        return {name: output.transpose(1, 2, 0)[None] for name, output in outputs.items()}

    def _extract_outputs(self, input_name: str, planes: ncnn.Mat) -> Outputs:
        with self._net.create_extractor() as extractor:
            extractor.input(input_name, planes)
            return {name: np.array(extractor.extract(name)[1]) for name in self._output_names}


class _UltralyticsSession(NcnnSession):
    def run(self, pixels: NDArray) -> Outputs:
        outputs = self._extract_outputs(self._net.input_names()[0], ncnn.Mat(pixels[0]))
        return {name: output[None] for name, output in outputs.items()}
