"""Checkpoint loading and saving.

A teawatch checkpoint is one safetensors file with versioned JSON metadata in its header, and contains no pickle.
Stock Ultralytics `.pt` files can be loaded too.
"""

import copy
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor
from ultralytics.nn.tasks import DetectionModel, torch_safe_load

from edge.utils.errors import CheckpointError, summarize_error, validate_format_version
from edge.utils.files import path_exists, write_atomically
from training.models.pruning import PRUNING_STEPS, get_pruning_chain
from training.models.registry import SUPPORTED_HEADS, build_model

FORMAT_VERSION = 3
CHECKPOINT_SUFFIX = ".safetensors"
_HEADER_ENTRY = "teawatch"
# The stored key of each `CheckpointMetadata` field. Every format version has exactly these keys.
_STORED_KEYS = {
    "format_version": "format_version",
    "architecture": "arch",
    "class_names": "names",
    "imgsz": "imgsz",
    "completed_epochs": "epochs_done",
    "run_fingerprint": "recipe",
}
# Before format version 3, this name meant a wider architecture.
_ARCHITECTURES_RENAMED_IN_VERSION_3 = {"yolo-ssm-edge": "yolo-ssm-edge-1"}
_ULTRALYTICS_DEFAULT_IMGSZ = 640


class CheckpointMetadata(BaseModel):
    """The architecture, classes and training progress that a checkpoint's header records."""

    model_config = ConfigDict(extra="forbid")

    format_version: int = FORMAT_VERSION
    architecture: str
    class_names: list[str]
    imgsz: int | tuple[int, int]
    """(height, width) in pixels, or the side of a square input, as format version 1 stored it."""
    completed_epochs: int = 0
    run_fingerprint: dict[str, str | int] = {}
    """The settings and data that a run must share with this one to resume it."""

    @property
    def input_hw(self) -> tuple[int, int]:
        """The input height and width in pixels."""
        return (self.imgsz, self.imgsz) if isinstance(self.imgsz, int) else self.imgsz

    def to_header(self) -> dict[str, Any]:
        """Return the fields as JSON values under their stored keys."""
        return {_STORED_KEYS[field]: value for field, value in self.model_dump(mode="json").items()}


@dataclass(frozen=True)
class Checkpoint:
    """A trained model and its metadata."""

    model: DetectionModel
    metadata: CheckpointMetadata


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: CheckpointMetadata) -> None:
    """Atomically write `tensors` to a safetensors file, with `metadata` in its header."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header_json = json.dumps(metadata.to_header(), ensure_ascii=False, separators=(",", ":"))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(cpu_tensors, {_HEADER_ENTRY: header_json}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], CheckpointMetadata]:
    """Read a file from `write_tensors`, and migrate its metadata to the current format version."""
    try:
        with safe_open(path, "pt") as file:
            metadata = _parse_header(path, (file.metadata() or {}).get(_HEADER_ENTRY, ""))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"Cannot read {path}: {summarize_error(error)}. Copy the checkpoint again.") from None
    if metadata.format_version < 3:
        metadata.architecture = _ARCHITECTURES_RENAMED_IN_VERSION_3.get(metadata.architecture, metadata.architecture)
    metadata.format_version = FORMAT_VERSION
    return tensors, metadata


def _parse_header(path: Path, header_json: str) -> CheckpointMetadata:
    def create_error(reason: str) -> CheckpointError:
        return CheckpointError(f"{path} is not a teawatch checkpoint: {reason}. Give a file made by edge-train.")

    try:
        header = json.loads(header_json)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise create_error(f"its header has no valid {_HEADER_ENTRY!r} entry")
    # The version is checked first, since a newer one may have other keys.
    if isinstance(version := header.get(_STORED_KEYS["format_version"]), int):
        validate_format_version(path, version, FORMAT_VERSION, CheckpointError)
    if missing_keys := [key for key in _STORED_KEYS.values() if key not in header]:
        raise create_error(f"header key {missing_keys[0]!r} is missing")
    if unknown_keys := [key for key in header if key not in _STORED_KEYS.values()]:
        raise create_error(f"header key {unknown_keys[0][:80]!r} is unknown")
    try:
        return CheckpointMetadata.model_validate({field: header[key] for field, key in _STORED_KEYS.items()})
    except ValidationError as error:
        invalid_key = _STORED_KEYS[str(error.errors()[0]["loc"][0])]
        raise create_error(f"header key {invalid_key!r} has an invalid value") from None


def compress_kernels(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` with its convolution kernels in float16. Biases and normalization statistics are unchanged."""
    return {name: tensor.half() if tensor.ndim == 4 else tensor for name, tensor in state.items()}


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` with compressed kernels, which halves the file size."""
    write_tensors(path, compress_kernels(checkpoint.model.state_dict()), checkpoint.metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    """Load a teawatch `.safetensors` or a stock Ultralytics `.pt` file, with the model in evaluation mode."""
    hint = f"Give a {CHECKPOINT_SUFFIX} file from edge-train, or a .pt file from Ultralytics."
    if not path_exists(path) or not path.is_file():
        raise CheckpointError(f"There is no checkpoint at {path}. {hint}")
    if path.suffix.lower() == CHECKPOINT_SUFFIX:
        return _load_safetensors_checkpoint(path)
    if path.suffix.lower() == ".pt":
        return _load_ultralytics_checkpoint(path)
    raise CheckpointError(f"{path} is not a checkpoint. {hint}")


def _load_safetensors_checkpoint(path: Path) -> Checkpoint:
    tensors, metadata = read_tensors(path)
    model = build_model(metadata.architecture, len(metadata.class_names))
    try:
        model.load_state_dict(tensors)
    except RuntimeError:
        raise CheckpointError(
            f"{path} does not hold the weights of a {metadata.architecture}. Give the final checkpoint of edge-train."
        ) from None
    return Checkpoint(model.eval(), metadata)


def _load_ultralytics_checkpoint(path: Path) -> Checkpoint:
    with tempfile.TemporaryDirectory() as temporary_directory:
        # Load through a neutral file name, because Ultralytics rewrites some names and downloads others.
        link_path = Path(temporary_directory) / "checkpoint.pt"
        link_path.symlink_to(path.absolute())
        try:
            # A .pt is a pickle. This mode builds only Ultralytics' and PyTorch's own layers, and runs no other code.
            contents, _ = torch_safe_load(link_path, safe_only=True)
        except Exception as error:  # a corrupt pickle can raise any exception type
            raise CheckpointError(
                f"{path} is corrupt, or contains more than stock Ultralytics layers. "
                "Give the best.pt of a YOLOv8, YOLO11 or YOLO26 run."
            ) from error
    model = contents.get("ema") or contents.get("model")
    if not isinstance(model, DetectionModel) or type(model.model[-1]) not in SUPPORTED_HEADS:
        raise CheckpointError(
            f"{path} predicts neither boxes nor masks. Give a YOLOv8, YOLO11 or YOLO26 detect or segment model."
        )
    if (channel_count := model.yaml.get("channels", 3)) != 3:
        raise CheckpointError(f"{path} has {channel_count} input channels. Give a model with three input channels.")
    head = model.model[-1]
    if head.cv2 is not None:  # as Ultralytics does, prefer YOLO26's more accurate head, which needs NMS
        head.end2end = False
    imgsz = (contents.get("train_args") or {}).get("imgsz") or _ULTRALYTICS_DEFAULT_IMGSZ
    metadata = CheckpointMetadata(
        architecture=Path(model.yaml.get("yaml_file") or "ultralytics").stem,
        class_names=[str(model.names[index]) for index in range(head.nc)],
        imgsz=imgsz if isinstance(imgsz, int) else max(imgsz),
    )
    return Checkpoint(model.float().eval(), metadata)


def load_initial_weights(model: DetectionModel, architecture: str, path: Path) -> Checkpoint | None:
    """Initialize `model` from the checkpoint at `path`, which is pruned to `architecture` first if necessary.

    Tensors whose shapes differ, such as the output layer's for another class count, keep their values.
    Return the checkpoint if `architecture` is pruned from it, so that it can be the teacher, and otherwise None.
    """
    checkpoint = load_checkpoint(path)
    source_architecture = checkpoint.metadata.architecture
    pruning_chain = get_pruning_chain(architecture)
    if source_architecture not in pruning_chain:
        raise CheckpointError(
            f"{path} is a {source_architecture}. Train that architecture, or start from a {architecture} checkpoint."
        )
    source_model = copy.deepcopy(checkpoint.model)
    for pruned_architecture in pruning_chain[pruning_chain.index(source_architecture) + 1 :]:
        PRUNING_STEPS[pruned_architecture].apply(source_model)
    target_state = model.state_dict()
    matching_tensors = {
        name: tensor
        for name, tensor in source_model.state_dict().items()
        if name in target_state and target_state[name].shape == tensor.shape
    }
    model.load_state_dict(matching_tensors, strict=False)
    return None if architecture == source_architecture else checkpoint
