"""The NCNN converter."""

import re
import subprocess
import tempfile
from pathlib import Path

import pnnx
import torch

from edge.inference.runtimes.base import ModelFiles
from edge.inference.runtimes.ncnn import GRAPH_FILE, INPUT_NAME, WEIGHTS_FILE
from export.converters.base import Converter
from training.export_model import ExportableModel


class _ChannelsFirstModel(torch.nn.Module):
    def __init__(self, model: ExportableModel) -> None:
        super().__init__()
        self.network = model

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.network.forward_channels_first(pixels)


class NcnnConverter(Converter):
    """Converts to channels-first float16 NCNN with pnnx. NCNN's Python packages do not include its INT8 tools."""

    tool_distributions = ("ncnn", "pnnx")

    def _convert_to_float(self) -> ModelFiles:
        input_shape = [1, 3, *self._model.input_hw]
        traced = torch.jit.trace(_ChannelsFirstModel(self._model).eval(), torch.zeros(input_shape), check_trace=False)
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            traced.save(directory / "model.pt")
            # Run the executable directly, since pnnx's Python wrapper goes on to import the code that it generates.
            arguments = [pnnx.EXEC_PATH, "model.pt", f"inputshape={input_shape}".replace(" ", ""), "fp16=1"]
            subprocess.run(arguments, cwd=directory, capture_output=True, check=True)
            graph = (directory / "model.ncnn.param").read_text()
            weights = (directory / "model.ncnn.bin").read_bytes()
        blob_names = {"in0": INPUT_NAME} | {f"out{index}": name for index, name in enumerate(self._model.output_names)}
        graph = re.sub(r"(?<= )(in|out)\d+\b", lambda match: blob_names[match[0]], graph)
        return {GRAPH_FILE: graph.encode(), WEIGHTS_FILE: weights}


CONVERTER_CLASS = NcnnConverter
