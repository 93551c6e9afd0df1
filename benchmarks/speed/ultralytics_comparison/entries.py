"""The models and export formats in the comparison, and the settings that all of them share."""

from pathlib import Path
from typing import NamedTuple

INPUT_SIDE = 640
CONFIDENCE_THRESHOLD = 0.25
BATCH_SIZE = 4
CALIBRATION_IMAGE_COUNT = 32
_SEGMENTATION_MODELS = ("tds-yolo", "tds-yolo-edge", "yolo11n-seg")


class Entry(NamedTuple):
    """One model in one export format."""

    model: str
    format: str

    @property
    def checkpoint_path(self) -> Path:
        """The model's trained weights, relative to the repository root."""
        return Path("weights", f"{self.model}.safetensors")

    @property
    def has_masks(self) -> bool:
        """Whether it is a segmentation model."""
        return self.model in _SEGMENTATION_MODELS

    @property
    def is_batched(self) -> bool:
        """Whether the export takes `BATCH_SIZE` frames at once."""
        return self.format.endswith("-batch")


def _list_entries(formats_by_model: dict[str, list[str]]) -> list[Entry]:
    return [Entry(model, format_name) for model, formats in formats_by_model.items() for format_name in formats]


BASELINE_ENTRIES = _list_entries(
    {
        "yolov8n": ["openvino-int8", "openvino-int8-batch", "tflite-int8", "onnx-fp32", "onnx-int8"],
        "yolo11n-seg": ["openvino-int8", "openvino-int8-batch"],
    }
)
TEAWATCH_ENTRIES = _list_entries(
    {
        "yolo-ssm": ["openvino-int8", "tflite-int8"],
        "yolo-ssm-edge": ["openvino-int8"],
        "scout": ["openvino-int8", "tflite-int8"],
        "scout-edge": ["openvino-int8", "tflite-int8"],
        "scout-mini": ["openvino-int8", "tflite-int8"],
        "yolov8n": ["openvino-int8", "tflite-int8", "onnx-int8"],
        "tds-yolo": ["openvino-int8"],
        "tds-yolo-edge": ["openvino-int8"],
    }
)
