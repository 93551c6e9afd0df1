"""Stock Ultralytics, exported and run as its documentation describes. Importing this module loads PyTorch."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import training  # noqa: F401 (keeps Ultralytics offline)

# isort: split
import torch
import yaml
from ultralytics import YOLO
from ultralytics.engine.results import Results

from benchmarks.speed.ultralytics_comparison.entries import BATCH_SIZE, INPUT_SIDE, Entry
from edge.images import ImageArray
from edge.inference.detections import Detections
from edge.vision.boxes import get_pixel_bounds
from training.checkpoint import load_checkpoint
from training.models.registry import get_task

_EXPORT_OPTIONS: dict[str, dict[str, object]] = {
    "openvino-int8": {"format": "openvino", "quantize": 8},
    "openvino-int8-batch": {"format": "openvino", "quantize": 8, "batch": BATCH_SIZE},
    "onnx-int8": {"format": "onnx", "quantize": 8, "simplify": True},
    "tflite-int8": {"format": "litert", "quantize": 8},
    "onnx-fp32": {"format": "onnx", "simplify": True},
}


def export_baseline(entry: Entry, calibration_photos: Sequence[Path], output_directory: Path) -> Path:
    """Export `entry` with Ultralytics into `output_directory`, and return the export's path."""
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint = load_checkpoint(entry.checkpoint_path)
    class_names = checkpoint.metadata.class_names
    checkpoint.model.names = dict(enumerate(class_names))
    train_args = {"imgsz": INPUT_SIDE, "task": get_task(checkpoint.model)}
    weights_path = output_directory / "baseline.pt"
    torch.save({"model": checkpoint.model, "train_args": train_args}, weights_path)
    options = dict(_EXPORT_OPTIONS[entry.format])
    if "quantize" in options:
        options["data"] = str(_write_calibration_dataset(calibration_photos, class_names, output_directory))
    return Path(YOLO(weights_path).export(imgsz=INPUT_SIDE, **options))


def _write_calibration_dataset(photos: Sequence[Path], class_names: list[str], output_directory: Path) -> Path:
    """Return the data.yaml of a copy of `photos`. Ultralytics writes a cache beside the photos that it reads."""
    for name in ("images", "labels"):
        (output_directory / name).mkdir(exist_ok=True)
    for photo in photos:
        shutil.copyfile(photo, output_directory / "images" / photo.name)
        (output_directory / "labels" / f"{photo.stem}.txt").touch()
    config = {"path": str(output_directory.absolute()), "train": "images", "val": "images", "names": class_names}
    config_path = output_directory / "data.yaml"
    config_path.write_text(yaml.safe_dump(config))
    return config_path


class BaselineModel:
    """Runs an export through Ultralytics' `predict`."""

    def __init__(self, export_path: Path, entry: Entry, conf: float, full_size_masks: bool = False) -> None:
        self._model = YOLO(export_path, task="segment" if entry.has_masks else "detect")
        self._batch_size = BATCH_SIZE if entry.is_batched else 1
        self._predict_options = {
            "imgsz": INPUT_SIDE,
            "conf": conf,
            "batch": self._batch_size,
            "rect": False,
            "verbose": False,
            "retina_masks": full_size_masks,
        }

    def stream(self, frames: Sequence[ImageArray]) -> Iterator[Results]:
        """Yield Ultralytics' result for each frame. The last batch is padded to the export's batch size."""
        for start in range(0, len(frames), self._batch_size):
            batch = list(frames[start : start + self._batch_size])
            padding = [batch[-1]] * (self._batch_size - len(batch))
            yield from self._model.predict(batch + padding, **self._predict_options)[: len(batch)]

    def stream_detections(self, frames: Sequence[ImageArray]) -> Iterator[Detections]:
        """Yield each frame's result as `Detections`, for evaluation. Timing excludes this conversion."""
        for frame, result in zip(frames, self.stream(frames), strict=True):
            boxes = result.boxes.numpy()
            labels = [result.names[int(class_id)] for class_id in boxes.cls]
            masks = None
            if result.masks is not None:
                pairs = zip(result.masks.numpy().data, map(get_pixel_bounds, boxes.xyxy), strict=True)
                masks = [mask[top:bottom, left:right] > 0 for mask, (left, top, right, bottom) in pairs]
            yield Detections(boxes.xyxy, boxes.conf, labels, frame.shape[1::-1], masks)
