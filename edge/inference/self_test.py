"""Verifies that a variant computes, on this processor, what the PyTorch model computed at export.

INT8 kernels can saturate on some processors and still return plausible values.
"""

import io
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.inference.runtimes.base import Outputs, Session
from edge.utils.errors import VariantError, summarize_error

# The input's key in `self-test.npz`. Every other key is the name of an output.
_INPUT_KEY = "pixels"
_MAX_SAMPLED_CELLS = 500
_MIN_VARIANCE = 0.01
# Processors round differently, so the error varies a little. Saturation multiplies it.
_ERROR_TOLERANCE_FACTOR = 2
_ERROR_TOLERANCE_OFFSET = 0.02


@dataclass(frozen=True)
class SelfTest:
    """A synthetic input, and a sample of the reference model's outputs for it."""

    pixels: ImageArray
    """(1, height, width, 3)"""
    expected: Outputs
    """Output name → (sampled cells, channels)."""

    @classmethod
    def record(cls, pixels: ImageArray, reference: Session) -> "SelfTest":
        """Run `reference` on `pixels`, and keep a sample of its outputs."""
        return cls(pixels, {name: _sample_cells(output).copy() for name, output in reference.run(pixels).items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "SelfTest":
        """Parse `self-test.npz`."""
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        return cls(arrays.pop(_INPUT_KEY), arrays)

    def to_bytes(self) -> bytes:
        """Return the content of `self-test.npz`."""
        buffer = io.BytesIO()
        np.savez(buffer, **{_INPUT_KEY: self.pixels}, **self.expected)  # type: ignore[arg-type]
        return buffer.getvalue()

    def measure_error(self, session: Session) -> float:
        """Return the RMS error of the worst kind of output, relative to its standard deviation across the image."""
        try:
            outputs = session.run(self.pixels)
        except Exception as error:  # each runtime has its own exception types
            raise VariantError(f"it fails its self-test ({summarize_error(error)})") from error
        # Feature levels are pooled, because a level that is almost constant would magnify rounding noise.
        levels_by_kind: dict[str, list[tuple[np.floating, np.floating]]] = defaultdict(list)
        for name, expected in self.expected.items():
            squared_error = np.square(_sample_cells(outputs[name]) - expected).mean()
            levels_by_kind[name.partition("_")[0]].append((squared_error, expected.var(axis=0).mean()))
        squared_errors, variances = np.transpose([np.mean(levels, axis=0) for levels in levels_by_kind.values()])
        return float(np.sqrt(squared_errors / variances.clip(_MIN_VARIANCE)).max())

    def verify(self, session: Session, error_at_export: float) -> None:
        """Raise `VariantError` if the session's error is NaN, or much larger than `error_at_export`."""
        error = self.measure_error(session)
        if not error <= _ERROR_TOLERANCE_FACTOR * error_at_export + _ERROR_TOLERANCE_OFFSET:
            raise VariantError(
                f"it fails its self-test on this processor (error {error:.3f}, against {error_at_export:.3f} at export)"
            )


def _sample_cells(output: NDArray[np.float32]) -> NDArray[np.float32]:
    """Subsample (1, height, width, channels) to (cells, channels), to keep the bundle small."""
    cells = output.reshape(-1, output.shape[-1])
    return cells[:: math.ceil(len(cells) / _MAX_SAMPLED_CELLS) | 1]
