"""Process settings that third-party libraries read when they are imported."""

import os
import sys


def configure_runtime_environment() -> None:
    """Disable the telemetry of the inference runtimes and shorten OpenBLAS's busy wait. `import edge` calls this."""
    # ONNX Runtime and OpenVINO send telemetry by default, starting at import. OpenVINO and NNCF fall back to a no-op
    # stub when their telemetry package cannot be imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    # After each matrix product, OpenBLAS's threads busy-wait for 2^28 cycles on the cores that inference needs. This
    # has no effect if NumPy is already imported, so per-frame code also uses `limit_blas_threads`.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")


def configure_training_environment() -> None:
    """Keep Ultralytics and Hugging Face offline, and enable PyTorch's huge pages. Call this before importing them."""
    # By default, Ultralytics probes the network, sends analytics and installs packages at run time.
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    # Without huge pages, PyTorch takes a page fault for every 4 kB of every large tensor.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
