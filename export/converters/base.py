"""The converter interface, and the loading of a converter by its runtime's name."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from edge.images import ImageArray
from edge.inference.runtimes.base import ModelFiles
from edge.utils.errors import MissingExtraError, VariantError, create_missing_extra_error
from edge.utils.processes import suppress_output
from export.graph_transforms import FLOAT_ONLY_NAME
from training.export_model import ExportableModel

MAX_WEIGHT_LEVELS = {8: 127, 7: 64}
"""Weight bits → the integer that a filter's largest weight is quantized to."""


@dataclass(frozen=True)
class QuantizationConfig:
    """The layers that mixed-precision quantization keeps in float."""

    float_layers: Sequence[str] = ()
    """Every module whose path contains one of these names stays in float."""
    restored_weights: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    """For each weight and bias of those layers: the rounded tensor that was converted, and its unrounded value."""


class Converter(ABC):
    """Converts an `ExportableModel` to one runtime's files.

    The files take (1, height, width, 3) uint8 pixels, and return the model's named outputs in float32.
    A subclass implements `_convert_to_float` and, if its format supports INT8, `_convert_to_int8`.
    """

    weight_bits: ClassVar[int] = 8
    """The precision of INT8 weights, except depthwise ones.

    Without VNNI, some runtimes' x86 kernels add pairs of products in 16 bits, which 8-bit weights overflow. With 7
    bits, a file gives the same outputs on every processor.
    """
    tool_distributions: ClassVar[tuple[str, ...]]
    """The Python distributions whose versions the bundle's manifest records."""

    def __init__(self, model: ExportableModel) -> None:
        self._model = model

    @suppress_output()
    def build_float_files(self) -> ModelFiles:
        """Return the floating-point model's files. The conversion tools' console output is suppressed."""
        return self._convert_to_float()

    @suppress_output()
    def build_int8_files(self, calibration_frames: Sequence[ImageArray], config: QuantizationConfig) -> ModelFiles:
        """Return the INT8 model's files. Every `FloatOnlyModule` stays in float, as do `config.float_layers`."""
        config = replace(config, float_layers=[FLOAT_ONLY_NAME, *config.float_layers])
        return self._convert_to_int8(calibration_frames, config)

    @abstractmethod
    def _convert_to_float(self) -> ModelFiles: ...

    def _convert_to_int8(self, calibration_frames: Sequence[ImageArray], config: QuantizationConfig) -> ModelFiles:
        raise VariantError(f"{type(self).__name__} does not support INT8")


def load_converter_class(runtime: str) -> type[Converter]:
    """Import the converter for `runtime`. Raise `MissingExtraError` if one of its tools is not installed."""
    with _translate_import_errors(), suppress_output():
        converter_class: type[Converter] = importlib.import_module(f"{__package__}.{runtime}").CONVERTER_CLASS
    return converter_class


def create_converter(runtime: str, model: ExportableModel) -> Converter:
    """Create the converter for `runtime`. Most converters trace `model` here, which takes seconds."""
    converter_class = load_converter_class(runtime)
    with _translate_import_errors(), suppress_output():
        return converter_class(model)


@contextmanager
def _translate_import_errors() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name == "litert_torch":  # on Python 3.14, no extra can install it
            raise MissingExtraError(
                "litert_torch is not installed. In the teawatch directory, run `make workstation` and use its .venv"
            ) from None
        raise create_missing_extra_error("export", error.name) from None
