"""The configuration of a training run, its fingerprint, and the `--imgsz` option."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from ultralytics.nn.tasks import DetectionModel

from edge.datasets.labels import Sample
from edge.inference.manifest import MAX_INPUT_SIDE
from edge.utils.errors import TeawatchError
from edge.utils.files import compute_file_checksum

_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters and inputs of one training run."""

    architecture: str
    input_hw: tuple[int, int]
    epochs: int
    batch_size: int
    seed: int = 0
    background_directory: Path | None = None
    """Disease-free frames, used as negative examples and as the canvas for copy-paste augmentation."""
    synthetic_scene_count: int = 0
    strong_augmentation: bool = True
    """Adds camera effects, and copy-paste for a detector or estimated foreground boxes for a classifier."""
    initial_checkpoint: Path | None = None
    teacher_checkpoint: Path | None = None


def build_run_fingerprint(config: TrainingConfig, samples: list[Sample]) -> dict[str, str | int]:
    """Return the settings and data digests that must match for an interrupted run to resume.

    The keys are stored in checkpoint headers, so they must not change.
    """
    data_digest = hashlib.sha256()
    for sample in samples:
        data_digest.update(os.fsencode(sample.image_path.name))
        data_digest.update(sample.labels.class_ids.tobytes())
        data_digest.update(sample.labels.xyxy.tobytes())
    background_directory = config.background_directory
    fingerprint: dict[str, str | int] = {
        "epochs": config.epochs,
        "batch": config.batch_size,
        "seed": config.seed,
        "data": data_digest.hexdigest()[:_DIGEST_LENGTH],
        "background": "/".join(background_directory.resolve().parts[-2:]) if background_directory else "",
        "drawn_scenes": config.synthetic_scene_count,
        "harden": int(config.strong_augmentation),  # the header stores only strings and integers
    }
    if config.initial_checkpoint:
        fingerprint["start_from"] = compute_file_checksum(config.initial_checkpoint)[:_DIGEST_LENGTH]
    if config.teacher_checkpoint:
        fingerprint["teacher"] = compute_file_checksum(config.teacher_checkpoint)[:_DIGEST_LENGTH]
    return fingerprint


def parse_imgsz(text: str) -> tuple[int, int]:
    """Parse `640` or `480x640` into (height, width) in pixels."""
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×,]\s*(\d{1,9})\s*)?", text)):
        raise TeawatchError(f"--imgsz is {text!r}. Give one side, such as 640, or height and width, such as 480x640.")
    return int(match[1]), int(match[2] or match[1])


def format_imgsz(input_hw: tuple[int, int]) -> str:
    """Format (height, width) as a value of `--imgsz`."""
    height, width = input_hw
    return str(height) if height == width else f"{height}x{width}"


def validate_imgsz(model: DetectionModel, input_hw: tuple[int, int]) -> None:
    """Raise `TeawatchError` unless both sides are in range and are multiples of the largest stride of `model`."""
    stride = int(model.model[-1].stride.max())
    if any(side % stride or not 2 * stride <= side <= MAX_INPUT_SIDE for side in input_hw):
        raise TeawatchError(
            f"--imgsz is {format_imgsz(input_hw)}. "
            f"Use a multiple of {stride} from {2 * stride} to {MAX_INPUT_SIDE}, such as 640."
        )
