"""Runs unmodified Ultralytics exports without PyTorch, so that `edge-bench` can time them beside bundles."""

from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from edge.images import ImageArray
from edge.inference.detections import Detections
from edge.inference.engine import Engine
from edge.inference.manifest import InputSide, ModelSpec
from edge.inference.postprocessing import Candidates, Decoder
from edge.inference.preprocessing import LetterboxTransform
from edge.inference.runtimes.base import ModelFiles, Outputs, UltralyticsSpec
from edge.inference.runtimes.registry import RUNTIMES, load_backend, require_runtime
from edge.utils.errors import TeawatchError, summarize_error, summarize_validation_error
from edge.utils.files import path_exists

DEFAULT_CONF = 0.25
"""Ultralytics' default score threshold."""

_RUNTIMES_BY_GRAPH_SUFFIX = {spec.file_suffixes[0]: name for name, spec in RUNTIMES.items() if spec.file_suffixes}
# Ultralytics files that cannot be timed. They are recognized so that the error can say what to give instead.
_UNSUPPORTED_SUFFIXES = (".pt", ".engine")
_PRECISIONS_BY_BIT_WIDTH = {"8": "int8", "16": "fp16", "32": "fp32"}
_BOX_COLUMN_COUNT = 4
_FORMAT_HINT = "Give a .teawatch bundle, or an Ultralytics export: .onnx, .tflite, or an OpenVINO or NCNN directory."


class UltralyticsMetadata(BaseModel):
    """The metadata that Ultralytics writes with an export, under its own keys."""

    task: str
    imgsz: tuple[InputSide, InputSide]
    names: dict[int, str] = Field(min_length=1)
    stride: int = Field(32, gt=0)
    batch: int = 1
    head: str = "Detect"
    end2end: bool = False
    args: dict[str, Any] = {}

    @property
    def includes_nms(self) -> bool:
        """Whether the graph outputs final boxes, through NMS or an end-to-end head."""
        return self.end2end or bool(self.args.get("nms"))

    @property
    def precision(self) -> str:
        """The precision as in a variant's name, such as `int8`."""
        if bit_width := self.args.get("quantize"):
            return _PRECISIONS_BY_BIT_WIDTH.get(str(bit_width), str(bit_width))
        # Earlier releases have a flag for each precision.
        if self.args.get("int8"):
            return "int8"
        return "fp16" if self.args.get("half") else "fp32"


def is_ultralytics_export(path: Path) -> bool:
    """Return whether `path` looks like an Ultralytics model, and not like a bundle."""
    return path.is_dir() or path.suffix.lower() in (*_RUNTIMES_BY_GRAPH_SUFFIX, *_UNSUPPORTED_SUFFIXES)


class UltralyticsExport:
    """An exported YOLO detection or segmentation model: a graph file, or the directory that holds one."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._graph_path = _find_graph_file(self.path)
        self.runtime = _RUNTIMES_BY_GRAPH_SUFFIX[self._graph_path.suffix.lower()]
        self.metadata = self._read_metadata()
        if self.metadata.task not in ("detect", "segment") or self.metadata.head.startswith("RTDETR"):
            raise TeawatchError(f"{path} is not a YOLO detect or segment model, which is all that edge-bench times.")
        if self.metadata.batch > 1 and not self.metadata.args.get("dynamic"):
            raise TeawatchError(f"{path} takes batches of {self.metadata.batch}. Export it again with batch=1.")

    @property
    def variant(self) -> str:
        """The name that a bundle would give it, such as `onnx-fp32`."""
        return f"{self.runtime}-{self.metadata.precision}"

    @property
    def spec(self) -> ModelSpec:
        """Its task, input size and NMS threshold, for the decoder."""
        metadata = self.metadata
        fields = {"task": metadata.task, "input_hw": metadata.imgsz, "strides": [metadata.stride], "box_bins": 1}
        if metadata.includes_nms:
            fields["nms_iou"] = 1  # suppresses nothing
        return ModelSpec.model_validate(fields)

    def read_files(self) -> ModelFiles:
        """Return its graph and any weights file, under the names that a bundle gives them."""
        weight_paths = map(self._graph_path.with_suffix, RUNTIMES[self.runtime].file_suffixes[1:])
        return {f"model{path.suffix.lower()}": path.read_bytes() for path in (self._graph_path, *weight_paths)}

    def _read_metadata(self) -> UltralyticsMetadata:
        try:
            if RUNTIMES[self.runtime].embeds_metadata:
                require_runtime(self.runtime)
                fields = load_backend(self.runtime).read_ultralytics_metadata(self._graph_path)
            else:
                fields = yaml.safe_load(self._graph_path.with_name("metadata.yaml").read_bytes())
            return UltralyticsMetadata.model_validate(fields)
        except TeawatchError:
            raise
        except Exception as error:  # each runtime and parser has its own exception types
            cause = summarize_validation_error(error) if isinstance(error, ValidationError) else summarize_error(error)
            raise TeawatchError(
                f"{self.path} is damaged, or lacks the metadata that Ultralytics writes ({cause}). Export it again."
            ) from None


def _find_graph_file(path: Path) -> Path:
    if not path_exists(path):
        raise TeawatchError(f"There is no model at {path}. {_FORMAT_HINT}")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    graphs = [file for file in files if file.suffix.lower() in _RUNTIMES_BY_GRAPH_SUFFIX and file.name[0] != "."]
    if not graphs:
        raise TeawatchError(f"{path} is not a model that edge-bench runs. {_FORMAT_HINT}")
    if len(graphs) > 1:
        raise TeawatchError(f"{path} holds {len(graphs)} models. Name the files to time, such as {graphs[0]}.")
    return graphs[0]


class UltralyticsEngine(Engine):
    """Runs an export with this package's letterbox, workers, NMS and mask decoding."""

    def __init__(self, export: UltralyticsExport, conf: float = DEFAULT_CONF) -> None:
        require_runtime(export.runtime)
        spec = UltralyticsSpec(export.metadata.imgsz, export.metadata.includes_nms)
        session_factory = partial(load_backend(export.runtime).create_ultralytics_session, export.read_files(), spec)
        super().__init__(session_factory, _UltralyticsDecoder(export, conf))

    def preprocess(self, frame: ImageArray) -> tuple[NDArray, LetterboxTransform]:
        """Letterbox `frame` into float32 RGB from 0 to 1, of shape (1, 3, height, width)."""
        pixels, transform = super().preprocess(frame)
        planes = np.array(cv2.split(pixels[0])[::-1], np.float32)
        planes /= 255
        return planes[None], transform


class _UltralyticsDecoder(Decoder):
    """Decodes an export's predictions, in which the graph has already computed boxes and scores."""

    def __init__(self, export: UltralyticsExport, conf: float) -> None:
        class_names = [name for _, name in sorted(export.metadata.names.items())]
        super().__init__(export.spec, dict.fromkeys(class_names, conf))
        self._class_names = class_names  # unlike in a bundle, two classes may share a name
        self._conf = conf
        self._includes_nms = export.metadata.includes_nms

    def __call__(self, outputs: Outputs, transform: LetterboxTransform) -> Detections:
        """Decode the outputs and, as Ultralytics does, drop each box whose mask is empty."""
        detections = super().__call__(outputs, transform)
        if detections.box_masks is None:
            return detections
        return detections.select([index for index, mask in enumerate(detections.box_masks) if mask.any()])

    def _decode_candidates(self, outputs: Outputs, transform: LetterboxTransform) -> list[Candidates]:
        predictions = _find_output(outputs, rank=3)[0]
        return [self._decode_final_boxes(predictions) if self._includes_nms else self._decode_cells(predictions)]

    def _get_prototypes(self, outputs: Outputs) -> NDArray[np.float32]:
        return _find_output(outputs, rank=4).squeeze(0).transpose(1, 2, 0)

    def _decode_cells(self, predictions: NDArray[np.float32]) -> Candidates:
        """Decode a column for each cell: centre, size, a score for each class, then any mask coefficients."""
        scores_end = _BOX_COLUMN_COUNT + len(self._class_names)
        rows = predictions[:, predictions[_BOX_COLUMN_COUNT:scores_end].max(axis=0) > self._conf].T
        centres, sizes, scores, coefficients = np.split(rows, [2, _BOX_COLUMN_COUNT, scores_end], axis=1)
        xyxy = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)
        return [xyxy, scores.max(axis=1), scores.argmax(axis=1), coefficients]

    def _decode_final_boxes(self, predictions: NDArray[np.float32]) -> Candidates:
        """Decode a row for each box: corners, score, class, then any mask coefficients."""
        rows = predictions[predictions[:, _BOX_COLUMN_COUNT] > self._conf]
        xyxy, scores, class_ids, coefficients = np.split(rows, [_BOX_COLUMN_COUNT, 5, 6], axis=1)
        return [xyxy, scores[:, 0], class_ids[:, 0].round().astype(np.intp), coefficients]


def _find_output(outputs: Outputs, rank: int) -> NDArray[np.float32]:
    """Select by rank, since formats name and order outputs differently: predictions have 3 axes, and prototypes 4."""
    return next(output for output in outputs.values() if output.ndim == rank)
