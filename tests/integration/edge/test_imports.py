"""The side effects of importing the packages, each in a new interpreter."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import assert_success


def run_python(program):
    """Return the output of `program`, run without the variables that importing teawatch has set in this process."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "YOLO_"))}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    return assert_success(result).strip()


def test_alerts_import_does_not_load_opencv():
    program = """
import importlib, pkgutil, sys
import edge.alerts
for module in pkgutil.iter_modules(edge.alerts.__path__, "edge.alerts."):
    importlib.import_module(module.name)
print("cv2" in sys.modules)
"""
    assert run_python(program) == "False"


def test_public_names_resolve_lazily():
    program = "import edge; print(*(getattr(edge, name).__name__ for name in edge.__all__), hasattr(edge, 'missing'))"
    assert run_python(program) == "Detections Detector TeawatchError False"


@pytest.mark.parametrize(
    ("package", "expression", "expected"),
    [
        ("edge", "os.environ['ORT_DISABLE_TELEMETRY']", "1"),
        ("edge", "sys.modules['openvino_telemetry']", "None"),
        ("training", "os.environ['YOLO_OFFLINE']", "true"),
    ],
)
def test_package_import_disables_telemetry(package, expression, expected):
    assert run_python(f"import os, sys, {package}; print({expression})") == expected
