"""A model's output for one frame, and its conversion to the inputs of the alert rules."""

from dataclasses import dataclass, field

from edge.alerts.state import COUNT_UNIT
from edge.alerts.types import Detection
from edge.inference.detections import Detections
from edge.inference.manifest import Manifest
from edge.inference.severity import compute_affected_area
from edge.vision.boxes import normalize_boxes

_BOX_DECIMALS = 4


@dataclass(frozen=True)
class InferenceResult:
    """The detections in a usable frame, with the model that gave them, since that can change between frames."""

    detections: Detections
    manifest: Manifest
    model_id: str
    variant: str
    thresholds: dict[str, float] = field(default_factory=dict)
    """The effective thresholds by class. They take priority over the manifest's."""

    @property
    def disease_thresholds(self) -> dict[str, float]:
        """The effective threshold of each disease."""
        diseases = (info for info in self.manifest.classes if info.is_disease)
        return {info.name: self.thresholds.get(info.name, info.threshold) for info in diseases}

    @property
    def has_masks(self) -> bool:
        """Whether the model is a segmentation model."""
        return self.manifest.spec.task == "segment"

    @property
    def severity_unit(self) -> str:
        """The unit in which this model measures severity."""
        return f"percent of the {self._area_basis}" if self.has_masks else COUNT_UNIT

    @property
    def _area_basis(self) -> str:
        return "leaf" if self.manifest.leaf_classes else "frame"

    def extract_damage(self, detections: Detections) -> list[Detection]:
        """Return the diseases among `detections`, a subset of this result's, with normalized boxes."""
        boxes = normalize_boxes(detections.xyxy.astype(float), detections.frame_wh).round(_BOX_DECIMALS).tolist()
        diseases = self.manifest.diseases
        return [
            Detection(label, score, tuple(box))
            for label, score, box in zip(detections.labels, detections.scores.tolist(), boxes, strict=True)
            if label in diseases
        ]

    def compute_areas(self, detections: Detections) -> dict[str, float | None]:
        """Return the area of each disease in `detections`, in `severity_unit`.

        It is None for lesions whose leaf was not detected, which have no percentage of a leaf.
        """
        areas: dict[str, float | None] = {}
        for disease in set(detections.labels).intersection(self.manifest.diseases):
            area = compute_affected_area(detections, disease, self.manifest.leaf_classes)
            areas[disease] = area.percent if area and area.of == self._area_basis else None
        return areas
