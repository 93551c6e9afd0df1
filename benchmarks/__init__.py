"""Benchmarks of speed, accuracy and reliability. Run each from the repository root with `python -m`."""

# Sets the telemetry opt-outs and the BLAS thread timeout before any benchmark imports NumPy or a runtime.
import edge  # noqa: F401
