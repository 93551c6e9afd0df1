"""Everything that runs in the field. No module in this package imports PyTorch.

The public API is imported on first use, so that a subpackage such as `edge.alerts` loads without OpenCV.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edge.environment import configure_runtime_environment

__all__ = ["Detections", "Detector", "TeawatchError"]

# Python runs this file before any module of the package, so this precedes every import of an inference runtime.
configure_runtime_environment()

if TYPE_CHECKING:
    from edge.inference.detections import Detections
    from edge.inference.detector import Detector
    from edge.utils.errors import TeawatchError
else:
    _MODULE_BY_NAME = {
        "Detections": "edge.inference.detections",
        "Detector": "edge.inference.detector",
        "TeawatchError": "edge.utils.errors",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULE_BY_NAME[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
