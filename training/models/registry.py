"""Builds a model from its architecture name: one of this package's, or a stock Ultralytics model."""

import re
from collections.abc import Callable
from functools import partial

from ultralytics.cfg import get_cfg
from ultralytics.nn.modules import Detect, Segment, Segment26
from ultralytics.nn.tasks import DetectionModel, SegmentationModel, guess_model_task, yaml_model_load

from edge.inference.manifest import Task
from edge.utils.errors import TeawatchError
from training.models.daonet import DaoNet
from training.models.lightteanet import LightTeaNet
from training.models.pruning import PRUNING_STEPS
from training.models.scout import Scout
from training.models.tds_yolo import TdsYolo
from training.models.yolo_ssm import YoloSsm

SUPPORTED_HEADS = (Detect, Segment, Segment26)
PAPER_FPS = {"yolo-ssm": 164.3, "tds-yolo": 96.0}
"""The frame rate that each architecture's paper reports, at 640 pixels on a desktop GPU."""


def _build_pruned_model(architecture: str, class_count: int) -> DetectionModel:
    step = PRUNING_STEPS[architecture]
    model = MODEL_BUILDERS[step.parent_architecture](class_count)
    step.apply(model)
    return model


MODEL_BUILDERS: dict[str, Callable[[int], DetectionModel]] = {
    "scout": Scout,
    "scout-seg": partial(Scout, with_masks=True),
    "yolo-ssm": YoloSsm,
    "tds-yolo": TdsYolo,
    "daonet": DaoNet,
    "lightteanet": LightTeaNet,
    **{architecture: partial(_build_pruned_model, architecture) for architecture in PRUNING_STEPS},
}
"""Architecture name → a function that builds the model for a class count."""


def build_model(architecture: str, class_count: int) -> DetectionModel:
    """Build a model with random weights. Raise `TeawatchError` if `architecture` is unknown."""
    if architecture in MODEL_BUILDERS:
        model = MODEL_BUILDERS[architecture](class_count)
    else:
        model = _build_ultralytics_model(architecture, class_count)
    model.args = get_cfg(overrides={"overlap_mask": False})
    return model


def get_task(model: DetectionModel) -> Task:
    """Return whether `model` detects, segments or classifies."""
    if isinstance(model, LightTeaNet):
        return "classify"
    return "segment" if isinstance(model.model[-1], Segment) else "detect"


def _build_ultralytics_model(architecture: str, class_count: int) -> DetectionModel:
    unknown_architecture_error = TeawatchError(
        f"Unknown architecture {architecture!r}. Use {', '.join(MODEL_BUILDERS)}, or an Ultralytics detection or "
        "segmentation model such as yolov8n, yolo11n-seg or yolo26n."
    )
    # The name also comes from checkpoint headers, so it must never act as a path or a URL.
    if not re.fullmatch(r"yolo[a-z0-9-]+", architecture):
        raise unknown_architecture_error
    try:
        definition = yaml_model_load(f"{architecture}.yaml")
    except FileNotFoundError:
        raise unknown_architecture_error from None
    head_class_name = definition["head"][-1][2]
    if head_class_name not in {head_class.__name__ for head_class in SUPPORTED_HEADS}:
        raise unknown_architecture_error
    model_class = SegmentationModel if guess_model_task(definition) == "segment" else DetectionModel
    return model_class(definition, nc=class_count, verbose=False)
