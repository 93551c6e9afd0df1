"""The table of runtimes. Importing it loads none of them.

To add a runtime, write a module with a `Backend` subclass in this package, and add its `RuntimeSpec` to `RUNTIMES`.
"""

import importlib
from dataclasses import dataclass
from importlib import metadata

from edge.inference.runtimes.base import Backend, ModelFiles, Session
from edge.utils.errors import VariantError, require_extra, summarize_error


@dataclass(frozen=True, kw_only=True)
class RuntimeSpec:
    """What is known about a runtime without importing it."""

    backend: str
    """Its `Backend` subclass in this package, as `module:Class`."""
    import_name: str
    """The library's top-level module."""
    extra: str | None
    """The teawatch extra that installs the library. None if the base install has it."""
    distributions: tuple[str, ...]
    """The packages that can provide the library. Reports use the first name."""
    precisions: tuple[str, ...] = ("fp32", "int8")
    file_suffixes: tuple[str, ...] = ()
    """The suffix of its graph file, then that of its weights file if it has one."""
    embeds_metadata: bool = False
    """Whether Ultralytics stores metadata inside the graph file, and not in a `metadata.yaml` beside it."""
    source_variant: str | None = None
    """For a GPU runtime, which has no files of its own: the variant whose files it runs."""

    def get_installed_version(self) -> str | None:
        """Return the library's version, or None if it is not installed."""
        installed = (package for name in self.distributions for package in metadata.distributions(name=name))
        return next((package.version for package in installed), None)


RUNTIMES = {
    "onnx": RuntimeSpec(
        backend="onnx:OnnxBackend",
        import_name="onnxruntime",
        extra="onnx",
        distributions=("onnxruntime", "onnxruntime-gpu"),
        file_suffixes=(".onnx",),
        embeds_metadata=True,
    ),
    "openvino": RuntimeSpec(
        backend="openvino:OpenVinoBackend",
        import_name="openvino",
        extra="openvino",
        distributions=("openvino",),
        file_suffixes=(".xml", ".bin"),
    ),
    "tflite": RuntimeSpec(
        backend="tflite:TfliteBackend",
        import_name="ai_edge_litert",
        extra=None,
        distributions=("ai-edge-litert",),
        file_suffixes=(".tflite",),
        embeds_metadata=True,
    ),
    "ncnn": RuntimeSpec(
        backend="ncnn:NcnnBackend",
        import_name="ncnn",
        extra="ncnn",
        distributions=("ncnn",),
        precisions=("fp16",),
        file_suffixes=(".param", ".bin"),
    ),
    "tensorrt": RuntimeSpec(
        backend="onnx:TensorRtBackend",
        import_name="onnxruntime",
        extra="onnx",
        distributions=("onnxruntime-gpu",),
        precisions=("fp16",),
        source_variant="onnx-fp32",
    ),
    "cuda": RuntimeSpec(
        backend="onnx:CudaBackend",
        import_name="onnxruntime",
        extra="onnx",
        distributions=("onnxruntime-gpu",),
        precisions=("fp32",),
        source_variant="onnx-fp32",
    ),
}
VARIANTS = [
    f"{name}-{precision}" for name, spec in RUNTIMES.items() if not spec.source_variant for precision in spec.precisions
]
"""The variants that export can write."""
GPU_VARIANTS = {f"{name}-{spec.precisions[0]}": name for name, spec in RUNTIMES.items() if spec.source_variant}
"""Variant → runtime, for the variants that run another variant's files."""


def get_runtime_versions() -> dict[str, str]:
    """Return package → version for the runtimes that are installed."""
    versions = {spec.distributions[0]: spec.get_installed_version() for spec in RUNTIMES.values()}
    return {package: version for package, version in versions.items() if version}


def require_runtime(runtime: str) -> None:
    """Raise a `TeawatchError` that gives the fix if `runtime` is unknown or is not installed."""
    if runtime not in RUNTIMES:
        raise VariantError(f"This teawatch has no runtime {runtime!r}. Upgrade teawatch")
    spec = RUNTIMES[runtime]
    if spec.extra:
        require_extra(spec.extra, [spec.import_name])


def load_backend(runtime: str) -> Backend:
    """Import the module of an installed runtime, and return its backend."""
    module_name, class_name = RUNTIMES[runtime].backend.split(":")
    backend_type: type[Backend] = getattr(importlib.import_module(f"{__package__}.{module_name}"), class_name)
    return backend_type()


def create_session(runtime: str, files: ModelFiles, thread_count: int) -> Session:
    """Load a bundle's network in `runtime`. Raises `VariantError` if the runtime cannot load it."""
    require_runtime(runtime)
    try:
        return load_backend(runtime).create_session(files, thread_count)
    except Exception as error:  # each runtime has its own exception types
        raise VariantError(f"{RUNTIMES[runtime].import_name} cannot load it: {summarize_error(error)}") from error
