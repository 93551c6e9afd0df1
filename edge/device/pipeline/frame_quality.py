"""Whether one frame, on its own, is usable. The daemon, the preview and the doctor all use this assessment."""

from dataclasses import dataclass

from edge.images import ImageArray
from edge.inference.detector import Detector
from edge.inference.tiling import plan_regions
from edge.vision.quality import (
    MIN_SHARPNESS,
    QUALITY_HINTS,
    QualityIssue,
    QualityMetrics,
    find_quality_issue,
    measure_quality,
)
from edge.vision.scene import SCENE_HINTS, SceneDescriptor, compute_scene_descriptor

_HINTS: dict[str | None, str] = dict([*QUALITY_HINTS.items(), *SCENE_HINTS.items()])
# A leaf this long, as a fraction of the frame's longer side, makes the frame a close-up.
_MIN_CLOSE_UP_SIDE_FRACTION = 0.25
# Downscaled whole, a frame of many small leaves is all fine detail. A close-up is less sharp than this.
_MAX_CLOSE_UP_SHARPNESS = 0.8


@dataclass(frozen=True)
class QualityAssessment:
    """The result of `assess_frame_quality`."""

    scale: float
    """The scale at which the frame was assessed. See `compute_model_scale`."""
    metrics: QualityMetrics
    quality_issue: QualityIssue | None
    """A problem of exposure, contrast or focus. A problem with the content is in `scene.issue`."""
    scene: SceneDescriptor | None
    """None if there is a `quality_issue`."""

    @property
    def hint(self) -> str | None:
        """How to fix the frame's problem, of either kind, or None if the frame is usable."""
        return get_quality_hint(self.scene.issue if self.scene else self.quality_issue)


def get_quality_hint(issue: str | None) -> str | None:
    """Return the instruction for fixing a quality or scene `issue`, or None if there is no issue."""
    return _HINTS.get(issue)


def assess_frame_quality(image: ImageArray, detector: Detector | None = None, tile: bool = True) -> QualityAssessment:
    """Assess the BGR `image` at the scale at which `detector` sees it. Without a detector, the scale is 1."""
    scale = compute_model_scale(image, detector, tile) if detector else 1.0
    metrics = measure_quality(image, scale)
    if quality_issue := find_quality_issue(metrics):
        return QualityAssessment(scale, metrics, quality_issue, scene=None)
    return QualityAssessment(scale, metrics, None, compute_scene_descriptor(image, scale))


def compute_model_scale(image: ImageArray, detector: Detector, tile: bool) -> float:
    """Return the pixels of the model's training images for each pixel of `image`: 1 if tiled, less if resized whole."""
    height, width = image.shape[:2]
    tile_hw = detector.bundle.manifest.spec.tile_hw
    full_frame_scale = float(min(tile_hw[0] / height, tile_hw[1] / width))
    is_tiled = tile and len(plan_regions((width, height), tile_hw)) > 1
    return 1.0 if is_tiled and not _is_soft_close_up(image, detector, full_frame_scale) else full_frame_scale


def _is_soft_close_up(image: ImageArray, detector: Detector, full_frame_scale: float) -> bool:
    """Return whether `image` is a large photo of one leaf, which is soft in every tile but usable when resized whole.

    Only the model can distinguish that from a defocused bush, which also looks sharp when it is downscaled.
    """
    if measure_quality(image).sharpness >= MIN_SHARPNESS:
        return False
    if not MIN_SHARPNESS <= measure_quality(image, full_frame_scale).sharpness <= _MAX_CLOSE_UP_SHARPNESS:
        return False
    xyxy = detector(image).xyxy
    return bool((xyxy[:, 2:] - xyxy[:, :2] >= _MIN_CLOSE_UP_SIDE_FRACTION * max(image.shape[:2])).any())
