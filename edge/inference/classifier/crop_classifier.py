"""Turns the detector's proposals into detections by classifying the crop of each.

The damage head decides whether a leaf is damaged. A damaged leaf gets a class only if the class head is confident,
and is `unidentified_damage` otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from edge.images import ImageArray
from edge.inference.classifier.weights import ClassifierWeights, Floats, compute_rbf_kernel, pool_patch_features
from edge.inference.detections import Detections
from edge.inference.manifest import UNIDENTIFIED, ClassInfo, CropClassifierInfo
from edge.inference.runtimes.base import Session, SessionFactory
from edge.inference.session_pool import SessionPool
from edge.utils.concurrency import limit_blas_threads
from edge.vision.boxes import compute_area, compute_ios, compute_iou

PROPOSAL_CLASSES = [UNIDENTIFIED, "healthy"]
"""The classes of the proposal detector, in the order of its channels."""
PATCH_OUTPUT_NAME = "patches"


@dataclass(frozen=True)
class CropPrediction:
    """The classifier's output for one crop."""

    class_id: int
    damage_logit: float
    """Positive if the leaf is damaged."""
    embedding: Floats
    is_custom_match: bool = False
    """Whether the class is from `edge teach`."""


@dataclass(frozen=True)
class ClassifiedLeaf:
    """A proposal with its prediction, before thresholding."""

    xyxy: Floats
    prediction: CropPrediction
    proposal_score: float
    """The detector's score for damage in this box."""
    score: float
    """From 0 to 1: the confidence that it is damaged or, if it is not, that it is a healthy leaf."""

    @property
    def is_damaged(self) -> bool:
        """Whether the damage logit is positive."""
        return self.prediction.damage_logit > 0

    @property
    def area(self) -> float:
        """The box's area, in pixels."""
        return float(compute_area(self.xyxy))


@dataclass(frozen=True)
class PatchFeatureExtractor:
    """Crops a leaf and runs the classifier's network on it, so that every leaf is seen at the same scale."""

    input_side: int
    patch_grid_side: int
    margin: float
    max_aspect_ratio: float
    """See `CropClassifierConfig` for this and `margin`."""

    def extract_features(self, frame: ImageArray, xyxy: Floats, session: Session) -> tuple[Floats, NDArray[np.bool_]]:
        """Return the crop's features of shape (patches, features), and a mask (patches,) of those inside the box."""
        crop, box_patch_mask = self.crop_box(frame, xyxy)
        return session.run(crop[None])[PATCH_OUTPUT_NAME].reshape(len(box_patch_mask), -1), box_patch_mask

    def crop_box(self, frame: ImageArray, xyxy: Floats) -> tuple[ImageArray, NDArray[np.bool_]]:
        """Return the crop of shape (input_side, input_side, 3), and a row-major mask of its patches inside the box."""
        frame_wh = np.array(frame.shape[1::-1])
        crop_wh = (xyxy[2:] - xyxy[:2]) * (1 + 2 * self.margin)
        crop_wh = np.maximum(crop_wh, crop_wh.max() / self.max_aspect_ratio).round().clip(1, frame_wh).astype(int)
        origin_xy = ((xyxy[:2] + xyxy[2:] - crop_wh) / 2).round().clip(0, frame_wh - crop_wh).astype(int)
        left, top = origin_xy
        right, bottom = origin_xy + crop_wh
        interpolation = cv2.INTER_AREA if crop_wh.min() > self.input_side else cv2.INTER_CUBIC
        crop = cv2.resize(frame[top:bottom, left:right], (self.input_side,) * 2, interpolation=interpolation)

        start_xy, end_xy = (xyxy.reshape(2, 2) - origin_xy) / crop_wh * self.patch_grid_side
        patch_centres = np.arange(self.patch_grid_side)[:, None] + 0.5
        # Half a patch of tolerance keeps the nearest patches even of a very thin box.
        columns, rows = ((patch_centres >= start_xy - 0.5) & (patch_centres <= end_xy + 0.5)).T
        return np.asarray(crop, np.uint8), np.outer(rows, columns).ravel()


class CropClassifier:
    """Selects proposals, classifies their crops and scores them. `conf` overrides the thresholds of `classes`."""

    def __init__(
        self,
        session_factory: SessionFactory,
        info: CropClassifierInfo,
        weights: ClassifierWeights,
        classes: Sequence[ClassInfo],
        conf: float | None = None,
    ) -> None:
        self.session_pool = SessionPool(session_factory)
        self.weights = weights
        self.proposal_thresholds = dict.fromkeys(PROPOSAL_CLASSES, info.config.min_proposal_score)
        """The thresholds for the first stage's `Decoder`."""
        self._info = info
        self._config = info.config
        self._classes = classes
        self._thresholds = [class_info.threshold if conf is None else conf for class_info in classes]
        self._unidentified_id = [class_info.name for class_info in classes].index(UNIDENTIFIED)
        self._feature_extractor = PatchFeatureExtractor(
            info.input_side, info.patch_grid_side, info.config.crop_margin, info.config.max_crop_aspect_ratio
        )

    def detect(self, frame: ImageArray, proposals: Detections, region_count: int, session: Session) -> Detections:
        """Return the leaves of `classify_proposals` that reach the threshold of their class."""
        leaves = list(filter(self.is_reported, self.classify_proposals(frame, proposals, region_count, session)))
        leaves.sort(key=lambda leaf: -leaf.score)
        return Detections(
            np.array([leaf.xyxy for leaf in leaves], np.float32).reshape(-1, 4),
            np.array([leaf.score for leaf in leaves], np.float32),
            [self._classes[leaf.prediction.class_id].name for leaf in leaves],
            proposals.frame_wh,
        )

    def is_reported(self, leaf: ClassifiedLeaf) -> bool:
        """Return whether `leaf` reaches the threshold of its class."""
        return leaf.score >= self._thresholds[leaf.prediction.class_id]

    def classify_proposals(
        self, frame: ImageArray, proposals: Detections, region_count: int, session: Session
    ) -> list[ClassifiedLeaf]:
        """Classify the proposals that are most likely to be damaged, in that order, skipping duplicates.

        `region_count` is above 1 if the frame was tiled. `frame` may be a downscaled copy of the proposals' frame.
        """
        config = self._config
        box_scale = np.tile(np.divide(frame.shape[1::-1], proposals.frame_wh), 2).astype(np.float32)
        proposes_damage = np.array([label == UNIDENTIFIED for label in proposals.labels], np.bool_)
        damage_scores = proposals.scores * np.where(proposes_damage, 1, config.healthy_proposal_weight)
        small_leaf_area = config.small_leaf_area_fraction * math.prod(proposals.frame_wh) if region_count > 1 else 0
        weak_budget = config.weak_proposals_per_frame + int(region_count / config.regions_per_weak_proposal)
        leaves: list[ClassifiedLeaf] = []
        for index in np.argsort(-damage_scores, kind="stable"):
            xyxy = proposals.xyxy[index]
            damage_score = float(damage_scores[index])
            if len(leaves) == config.max_crop_count:
                break
            if damage_score < config.min_score_after_damage and any(leaf.is_damaged for leaf in leaves):
                break
            if self._is_duplicate(xyxy, leaves):
                continue
            if damage_score < config.strong_proposal_score:
                weak_budget -= 1
            if weak_budget < 0:
                break
            prediction = self.classify_crop(frame, xyxy * box_scale, session)
            if prediction.damage_logit > 0:
                is_small = float(compute_area(xyxy)) < small_leaf_area
                leaves.append(self.score_damaged_leaf(xyxy, prediction, damage_score, is_small))
            else:
                score = _apply_sigmoid(-prediction.damage_logit) * float(proposals.scores[index])
                leaves.append(ClassifiedLeaf(xyxy, prediction, damage_score, score))
        return leaves

    def classify_crop(self, frame: ImageArray, xyxy: Floats, session: Session) -> CropPrediction:
        """Run the network and both heads on the box `xyxy`, which is in the pixels of `frame`."""
        patches, box_patch_mask = self._feature_extractor.extract_features(frame, xyxy, session)
        # BLAS threads gain nothing on products this small, and then spin on the cores that the network needs.
        with limit_blas_threads():
            damage_logit, pooled_features = pool_patch_features(self.weights.head, patches[box_patch_mask])
            return self.predict_class(self.weights.compute_embedding(pooled_features), damage_logit)

    def predict_class(
        self, embedding: Floats, damage_logit: float, custom_confidences: Floats | None = None
    ) -> CropPrediction:
        """Choose a leaf's class from its embedding and the damage head's logit.

        `custom_confidences`, one for each class, replace those that the custom class weights give.
        """
        similarities = compute_rbf_kernel(embedding, self.weights.exemplar_embeddings)
        if custom_confidences is None:
            custom_confidences = similarities @ self.weights.custom_class_weights
        if custom_match := self._match_custom_class(custom_confidences, damage_logit):
            return CropPrediction(*custom_match, embedding, is_custom_match=True)
        return CropPrediction(self._match_builtin_class(similarities, damage_logit), damage_logit, embedding)

    def score_damaged_leaf(
        self, xyxy: Floats, prediction: CropPrediction, proposal_score: float, is_small: bool = False
    ) -> ClassifiedLeaf:
        """Combine both stages' confidence. `is_small` marks a leaf that is one of many in a tiled frame."""
        config = self._config
        logit = prediction.damage_logit
        if config.max_damage_logit is not None and not prediction.is_custom_match:
            logit = min(logit, config.max_damage_logit)
        logit += config.proposal_logit_weight * _compute_logit(proposal_score)
        score = _apply_sigmoid(logit + config.small_leaf_logit_offset if is_small else logit)
        if is_small and score < config.small_leaf_min_class_score:
            prediction = replace(prediction, class_id=self._unidentified_id)
        return ClassifiedLeaf(xyxy, prediction, proposal_score, score)

    def _match_custom_class(self, confidences: Floats, damage_logit: float) -> tuple[int, float] | None:
        """Return the id of the class from `edge teach` that the leaf matches, if any, and its adjusted damage logit."""
        class_id = int(confidences.argmax())
        confidence = float(confidences[class_id])
        if not confidence >= 1:
            return None
        match_logit = self._config.custom_class_logit_scale * confidence
        if not self._classes[class_id].is_disease:
            return (class_id, min(damage_logit, -match_logit)) if damage_logit <= self._info.max_healthy_logit else None
        if class_id in self._info.subtle_class_ids:
            damage_logit = max(damage_logit, match_logit)
        # A leaf that only just matches gains nothing, since it may share no more than the photos' surroundings.
        damage_logit += self._info.damage_logit_gains.get(class_id, 0) * (confidence - 1)
        return (class_id, damage_logit) if damage_logit > 0 else None

    def _match_builtin_class(self, similarities: Floats, damage_logit: float) -> int:
        """Return the id of the healthy class, of a confidently matched built-in disease, or of `UNIDENTIFIED`."""
        if damage_logit <= 0:
            return self._info.healthy_class_id
        confidences = similarities @ self.weights.builtin_class_weights
        confidences[[self._info.healthy_class_id, self._unidentified_id]] = 0
        is_confident = confidences.max() >= self._config.min_class_confidence
        return int(confidences.argmax()) if is_confident else self._unidentified_id

    def _is_duplicate(self, xyxy: Floats, leaves: list[ClassifiedLeaf]) -> bool:
        # Plain floats are several times faster here than NumPy scalars, and a large frame has hundreds of leaves.
        box = xyxy.tolist()
        return any(
            (compute_ios if leaf.is_damaged else compute_iou)(box, leaf.xyxy.tolist()) > self._config.duplicate_overlap
            for leaf in leaves
        )


def _apply_sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def _compute_logit(probability: float) -> float:
    return math.log(probability / max(1 - probability, 1e-6))
