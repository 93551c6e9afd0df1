"""A bundle's manifest: its tensors, classes, variants and accuracy. A device infers nothing from tensor shapes.

Each field's `alias` is its key in `manifest.json`. Aliases are the file format and never change; field names may.
"""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import InitErrorDetails

FORMAT_VERSION = 4
UNIDENTIFIED = "unidentified_damage"
"""The label of damage that a model detects and cannot classify."""
MAX_INPUT_SIDE = 4096

InputSide = Annotated[int, Field(gt=0, le=MAX_INPUT_SIDE)]
Probability = Annotated[float, Field(gt=0, le=1)]
Task = Literal["detect", "segment", "classify"]
"""Boxes; boxes and masks; or a class activation map for each class, whose mean is that class's logit."""

_OUTPUT_KINDS_BY_TASK = {
    "detect": ["scores", "boxes"],
    "segment": ["scores", "boxes", "coefficients"],
    "classify": ["scores"],
}


class _StoredContext(NamedTuple):
    """Marks the validation of a stored manifest."""

    format_version: int


class _ManifestRecord(BaseModel):
    """Code builds a record from field names and defaults. A stored record must have exactly the declared keys."""

    model_config = ConfigDict(populate_by_name=True, extra="forbid")

    key_versions: ClassVar[dict[str, int]] = {}
    """Key → the first format version in which it is required. List each new key here."""

    @model_validator(mode="before")
    @classmethod
    def _validate_stored_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(info.context, _StoredContext) or not isinstance(data, dict):
            return data
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        version = info.context.format_version
        missing_keys = [key for key in keys if key not in data and version >= cls.key_versions.get(key, 0)]
        errors = [InitErrorDetails(type="missing", loc=(key,), input=data) for key in missing_keys]
        errors += [InitErrorDetails(type="extra_forbidden", loc=(key,), input=data) for key in data if key not in keys]
        if errors:
            raise ValidationError.from_exception_data(cls.__name__, errors)
        return data


class ClassInfo(_ManifestRecord):
    """One class: its role, its threshold, and its precision-recall curve on the `val` split."""

    key_versions = {"precisions_by_recall": 3}

    name: str = Field(alias="name")
    is_disease: bool = Field(alias="disease")
    """Only diseases raise alerts."""
    threshold: float = Field(alias="threshold", ge=0, le=1)
    """The lowest score that is reported."""
    is_leaf: bool = Field(default=False, alias="leaf")
    """Whether its masks are whole leaves, against which lesion area is measured."""
    scores_by_recall: list[float] = Field(default=[], alias="scores_by_recall")
    """The thresholds that give a recall of 1%, 2%, …, 100%."""
    precisions_by_recall: list[float] = Field(default=[], alias="precisions_by_recall")
    """The precision at each of those thresholds."""

    @property
    def recall(self) -> float | None:
        """The recall at `threshold`. None if it was not measured."""
        return float(self.compute_recall(self.threshold)) if self.scores_by_recall else None

    @property
    def precision(self) -> float | None:
        """The precision at `threshold`. None if it was not measured, or if the recall is 0."""
        if not self.recall or not self.precisions_by_recall:
            return None
        return self.precisions_by_recall[round(100 * self.recall) - 1]

    def compute_recall(self, thresholds: ArrayLike) -> NDArray[np.float64]:
        """Return the recall, from 0 to 1, at each of `thresholds`."""
        return np.asarray(np.greater_equal(self.scores_by_recall, np.expand_dims(thresholds, -1)).sum(-1) / 100)


def compute_scores_by_recall(scores: Sequence[float]) -> list[float]:
    """Return `ClassInfo.scores_by_recall` from the score of each ground-truth object, which is 0 if it was missed."""
    ranked_scores = sorted(scores, reverse=True)
    return [round(ranked_scores[percent * len(ranked_scores) // 100], 3) for percent in range(100)]


class ModelSpec(_ManifestRecord):
    """The inputs and outputs of every variant. Tensors have a batch size of one, and channels last."""

    task: Task = Field(alias="task")
    input_hw: tuple[InputSide, InputSide] = Field(alias="input_hw")
    input_layout: Literal["nhwc-bgr-uint8"] = Field(default="nhwc-bgr-uint8", alias="input_layout")
    strides: list[PositiveInt] = Field(alias="strides", min_length=1)
    """Input pixels per grid cell, for each feature level."""
    box_bins: PositiveInt = Field(alias="box_bins")
    """DFL bins for each side of a box. 1 means that the output is the distance itself."""
    nms_iou: float = Field(default=0.7, alias="nms_iou", gt=0, le=1)
    photo_side: PositiveInt = Field(default=640, alias="photo_side")
    """The longer side of a typical training photo, in pixels."""

    @property
    def tile_hw(self) -> tuple[int, int]:
        """The size of the frame region that fills the input at the scale of the training photos."""
        height, width = (max(1, round(side * self.photo_side / max(self.input_hw))) for side in self.input_hw)
        return height, width

    @property
    def size_step(self) -> int:
        """Input sides are multiples of this. A backbone downsamples by 32, even if the head's strides are smaller."""
        return max(32, *self.strides)

    @property
    def output_names(self) -> list[str]:
        """The names of the output tensors, in export order."""
        names = [f"{kind}_{stride}" for stride in self.strides for kind in _OUTPUT_KINDS_BY_TASK[self.task]]
        return [*names, "prototypes"] if self.task == "segment" else names


class Accuracy(_ManifestRecord):
    """Metrics from 0 to 1. Average precision is COCO's, at IoU 0.5."""

    photos: int = Field(alias="photos")
    """The number of photos that were evaluated."""
    map50: float | None = Field(alias="map50")
    """None if the photos have no boxes."""
    ap50_by_class: dict[str, float] = Field(alias="ap50_by_class")
    """Of boxes, or of whole photos for the task `classify`."""
    mask_map50: float | None = Field(default=None, alias="mask_map50")
    photo_map: float | None = Field(default=None, alias="photo_map")
    """For the task `classify`: the mAP of photo-level labels."""
    photo_f1: float | None = Field(default=None, alias="photo_f1")
    """For the task `classify`: the F1 at a score of 0.5, weighted by class size."""
    agreement: float | None = Field(default=None, alias="agreement")
    """For unlabelled photos: the fraction of confident detections that match PyTorch's."""

    @property
    def gated_metric_name(self) -> str:
        """The display name of the first of `gated_metrics`."""
        if self.agreement is not None:
            return "agreement"
        return "mAP50" if self.photo_map is None else "photo mAP"

    @property
    def gated_metrics(self) -> list[float]:
        """The metrics that the accuracy gate checks. Boxes from class activation maps are too coarse to be gated."""
        metrics = [self.map50, self.mask_map50, self.agreement] if self.photo_map is None else [self.photo_map]
        return [metric for metric in metrics if metric is not None]

    def get_metrics(self) -> dict[str, float]:
        """Return table heading → value for the metrics that were measured."""
        metrics = {
            "mAP50": self.map50,
            "Mask mAP50": self.mask_map50,
            "Photo mAP": self.photo_map,
            "Photo F1": self.photo_f1,
            "Agreement": self.agreement,
        }
        return {heading: value for heading, value in metrics.items() if value is not None}

    def compute_drop_points(self, reference: "Accuracy") -> float:
        """Return the largest drop of a gated metric from `reference`, in percentage points."""
        pairs = zip(self.gated_metrics, reference.gated_metrics, strict=True)
        return 100 * max(reference_value - value for value, reference_value in pairs)


class Variant(_ManifestRecord):
    """The model in one runtime's format, at one precision."""

    key_versions = {"classifier_self_test_error": 4}

    runtime: str = Field(alias="runtime")
    files: dict[str, str] = Field(alias="files")
    """File name → SHA-256. Each file is stored as `<variant>/<name>`. The crop network's start with `classifier/`."""
    size_bytes: int = Field(alias="size_bytes")
    accuracy: Accuracy = Field(alias="accuracy")
    """On the `val` split, through the device's own inference code."""
    self_test_error: float = Field(alias="self_test_error")
    """As measured on the exporting machine."""
    float_layers: list[str] = Field(default=[], alias="float_layers")
    """The layers that were kept in float to pass the accuracy gate."""
    classifier_self_test_error: float | None = Field(default=None, alias="classifier_self_test_error")
    """The same measure for this variant's crop network. None if it has none of its own."""


class CropClassifierConfig(_ManifestRecord):
    """The constants that were tuned for one crop classifier: how it selects proposals, crops them and scores them."""

    crop_margin: float = Field(alias="crop_margin", ge=0, le=1)
    """Added on each side of a box, as a fraction of it."""
    max_crop_aspect_ratio: float = Field(alias="max_crop_aspect_ratio", ge=1)
    """A crop is resized to a square. Stretching a slender leaf by up to this factor puts more patches on it."""
    min_proposal_score: Probability = Field(alias="min_proposal_score")
    healthy_proposal_weight: Probability = Field(alias="healthy_proposal_weight")
    """A `healthy` proposal counts as a proposal of damage with this fraction of its score."""
    strong_proposal_score: Probability = Field(alias="strong_proposal_score")
    """All proposals from this score up are classified, and only the best few of the weak ones below it."""
    weak_proposals_per_frame: NonNegativeInt = Field(alias="weak_proposals_per_frame")
    regions_per_weak_proposal: float = Field(alias="regions_per_weak_proposal", gt=0)
    """A tiled frame gets one more weak proposal for this many tiles."""
    min_score_after_damage: Probability = Field(alias="min_score_after_damage")
    """Once a frame has a damaged leaf, proposals below this score are skipped."""
    max_crop_count: PositiveInt = Field(alias="max_crop_count")
    duplicate_overlap: Probability = Field(alias="duplicate_overlap")
    """A proposal duplicates a classified leaf above this: IoS if that leaf is damaged, and IoU if it is healthy."""
    proposal_logit_weight: float = Field(alias="proposal_logit_weight")
    """A score's logit is the damage logit plus this much of the proposal's, which ranks well-localized leaves first."""
    max_damage_logit: float | None = Field(alias="max_damage_logit")
    """Caps the damage logit in a built-in class's score, so that the detector ranks the plainly damaged leaves."""
    min_class_confidence: float = Field(alias="min_class_confidence")
    """Below this confidence in every built-in disease, damage is unidentified."""
    custom_class_logit_scale: float = Field(alias="custom_class_logit_scale", gt=0)
    """The damage logit that a custom class implies at its decision threshold."""
    builtin_exemplar_ridge_lambda: float = Field(alias="builtin_exemplar_ridge_lambda", gt=0)
    """The ridge penalty of the built-in exemplars as negatives for custom classes. More lets a class spread wider."""
    small_leaf_area_fraction: float = Field(alias="small_leaf_area_fraction", ge=0, le=1)
    """The next two fields apply to leaves below this fraction of a tiled frame's area."""
    small_leaf_logit_offset: float = Field(alias="small_leaf_logit_offset")
    small_leaf_min_class_score: float = Field(alias="small_leaf_min_class_score", ge=0, le=1)
    """Below this score, a small leaf is reported as unidentified."""


# Format version 3 stores no configuration. Its bundles were tuned with these values.
_VERSION_3_CLASSIFIER_CONFIG = CropClassifierConfig(
    crop_margin=0.06,
    max_crop_aspect_ratio=1.5,
    min_proposal_score=0.02,
    healthy_proposal_weight=0.25,
    strong_proposal_score=0.25,
    weak_proposals_per_frame=2,
    regions_per_weak_proposal=12,
    min_score_after_damage=0.08,
    max_crop_count=100,
    duplicate_overlap=0.5,
    proposal_logit_weight=0.4,
    max_damage_logit=None,
    min_class_confidence=0.36,
    custom_class_logit_scale=2.0,
    builtin_exemplar_ridge_lambda=0.3,
    small_leaf_area_fraction=0.08,
    small_leaf_logit_offset=-1.8,
    small_leaf_min_class_score=0.7,
)


class CropClassifierInfo(_ManifestRecord):
    """The second stage. With it, a variant's detector only proposes leaves, and this assigns their classes.

    Each variant has its own crop network. In a bundle from format version 3 they share one, which is among `files`.
    """

    key_versions = {"config": 4, "damage_logit_gains": 4}

    runtime: str | None = Field(default=None, alias="runtime")
    """The runtime of the shared crop network, if there is one."""
    files: dict[str, str] = Field(alias="files")
    """File name → SHA-256. Each file is stored as `examiner/<name>`."""
    input_side: InputSide = Field(alias="side")
    """The side of its square input, in pixels."""
    patch_grid_side: PositiveInt = Field(alias="patches_across")
    """The number of patches along that side."""
    self_test_error: float | None = Field(default=None, alias="self_test_error")
    """Of the shared crop network, as measured on the exporting machine."""
    config: CropClassifierConfig = Field(default=_VERSION_3_CLASSIFIER_CONFIG, alias="config")
    healthy_class_id: NonNegativeInt = Field(alias="healthy_id")
    """The class of an undamaged leaf, as an index into `Manifest.classes`."""
    subtle_class_ids: list[NonNegativeInt] = Field(default=[], alias="subtle_ids")
    """Custom diseases that the damage head misses. A leaf that matches one counts as damaged regardless."""
    max_healthy_logit: float = Field(default=0, alias="harmless_logit")
    """A leaf that matches a custom healthy class counts as healthy up to this damage logit."""
    damage_logit_gains: dict[NonNegativeInt, float] = Field(default={}, alias="damage_logit_gains")
    """Custom disease → what each unit of confidence above 1 adds to the damage logit, to fix the head's misses."""


class SiteCalibration(_ManifestRecord):
    """How `edge calibrate` set the thresholds."""

    frame_count: int = Field(alias="frames")
    false_alarm_rate: float = Field(alias="false_alarm_rate")
    calibrated_from: str = Field(alias="calibrated_from")
    """The `model_id` of the original bundle."""


class Manifest(_ManifestRecord):
    """The content of `manifest.json`."""

    key_versions = {"examiner": 3}

    format_version: int = Field(default=FORMAT_VERSION, alias="format_version")
    name: str = Field(alias="name")
    arch: str = Field(alias="arch")
    paper_fps: float | None = Field(default=None, alias="paper_fps")
    """The architecture's published frame rate, on a desktop GPU."""
    spec: ModelSpec = Field(alias="network")
    classes: list[ClassInfo] = Field(alias="classes", min_length=1)
    reference_accuracy: Accuracy = Field(alias="reference_accuracy")
    """Of the PyTorch model, on the `val` split."""
    variants: dict[str, Variant] = Field(alias="variants", min_length=1)
    rejected_variants: dict[str, str] = Field(default={}, alias="left_out")
    """Variant → the reason why export did not include it."""
    tool_versions: dict[str, str] = Field(default={}, alias="tools")
    """Package → version, at export."""
    site_calibration: SiteCalibration | None = Field(default=None, alias="site")
    crop_classifier: CropClassifierInfo | None = Field(default=None, alias="examiner")

    @classmethod
    def from_stored(cls, data: dict[str, Any]) -> "Manifest":
        """Validate the parsed `manifest.json`. An unknown or missing key raises a `ValidationError` that names it."""
        return cls.model_validate(data, context=_StoredContext(data.get("format_version", FORMAT_VERSION)))

    def to_json(self) -> str:
        """Return the text of `manifest.json`."""
        return self.model_dump_json(indent=2, by_alias=True)

    @property
    def class_names(self) -> list[str]:
        """The names of all classes, in the order of their ids."""
        return [info.name for info in self.classes]

    @property
    def diseases(self) -> list[str]:
        """The names of the classes that raise alerts."""
        return [info.name for info in self.classes if info.is_disease]

    @property
    def leaf_classes(self) -> list[str]:
        """The names of the classes whose masks are whole leaves."""
        return [info.name for info in self.classes if info.is_leaf]

    @model_validator(mode="after")
    def _validate_classes(self) -> "Manifest":
        if len(set(self.class_names)) < len(self.classes):
            raise ValueError("two classes share a name")
        if self.crop_classifier and UNIDENTIFIED not in self.class_names:
            raise ValueError(f"it has a crop classifier but no class {UNIDENTIFIED}")
        return self
