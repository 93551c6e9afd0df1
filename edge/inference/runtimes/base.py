"""The interface that every runtime module implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.utils.errors import VariantError

ModelFiles = dict[str, bytes]
"""File name → content."""
Outputs = dict[str, NDArray[np.float32]]
"""Output name → tensor."""


class Session(Protocol):
    """A loaded network. It serves one caller at a time."""

    def run(self, pixels: NDArray[Any]) -> Outputs:
        """Run the network on a batch of one: for a bundle, uint8 BGR of shape (1, height, width, 3).

        The outputs may share the runtime's buffers, so they are valid only until the next call.
        """


SessionFactory = Callable[[int], Session]
"""Creates a session that uses the given number of threads."""


@dataclass(frozen=True)
class UltralyticsSpec:
    """What a runtime must know to run an Ultralytics export."""

    input_hw: tuple[int, int]
    includes_nms: bool
    """Whether the graph outputs final boxes, and not one candidate for each grid cell."""


class Backend(ABC):
    """Creates the sessions of one runtime. Only `create_session` is required."""

    @abstractmethod
    def create_session(self, files: ModelFiles, thread_count: int) -> Session:
        """Load a bundle's network at the input size that it was exported for."""

    def create_dynamic_session(self, files: ModelFiles) -> Session:
        """Load a bundle's network on one thread, for inputs of any height and width.

        Raises `VariantError` if the runtime or the graph does not support that. Tiling then uses fixed-size tiles.
        """
        raise VariantError(f"{type(self).__name__} does not support dynamic input shapes")

    def create_ultralytics_session(self, files: ModelFiles, spec: UltralyticsSpec, thread_count: int) -> Session:
        """Load an Ultralytics export.

        The session takes float32 RGB from 0 to 1, of shape (1, 3, height, width). It returns boxes in input pixels,
        and any mask prototypes with channels first.
        """
        raise VariantError(f"{type(self).__name__} does not support Ultralytics exports")

    def read_ultralytics_metadata(self, model_path: Path) -> Any:
        """Return the metadata inside an Ultralytics export. Required if `RuntimeSpec.embeds_metadata` is set."""
        raise VariantError(f"{type(self).__name__} does not read embedded metadata")


def validate_dynamic_operators(operators: Iterable[str], supported: Collection[str]) -> None:
    """Raise `VariantError` unless all of a graph's `operators` are known to work at any input size.

    `supported` is an allowlist because other operators, such as those of attention, have the input size built in.
    """
    if unsupported := sorted(set(operators).difference(supported)):
        raise VariantError(f"dynamic input shapes do not support these operators: {', '.join(unsupported)}")
