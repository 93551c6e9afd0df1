"""Adds custom classes to a bundle's crop classifier, from a few photos of each. `edge teach` runs this."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from edge.images import ImageArray, read_photo, shrink_to_fit
from edge.inference.bundle import CLASSIFIER_WEIGHTS_FILE, Bundle, compute_checksums
from edge.inference.class_names import is_healthy_class_name
from edge.inference.classifier.crop_classifier import ClassifiedLeaf, CropClassifier
from edge.inference.classifier.few_shot import fit_custom_classes
from edge.inference.classifier.weights import Floats
from edge.inference.engine import Engine
from edge.inference.manifest import UNIDENTIFIED, ClassInfo, compute_scores_by_recall
from edge.inference.postprocessing import Decoder
from edge.inference.session_pool import get_worker_count
from edge.inference.variant_selection import load_crop_classifier, select_fastest_variant
from edge.utils.errors import BundleError, DataError, ImageError
from edge.utils.files import get_cache_directory

_MIN_PHOTO_SIDE_PX = 100
# One augmentation shrinks the leaf to this size, at which a mounted camera would see it.
_DISTANT_LEAF_SIDE_PX = 120
# In a photo of a disease, a leaf below this fraction of the largest damaged leaf's area is background.
_MIN_LEAF_AREA_FRACTION = 0.3

_MIN_PHOTOS_PER_CLASS = 5
# The photos share this many augmented crops, so that many photos take little longer than a few.
_AUGMENTATION_BUDGET = 260
# A disease is subtle if the damage head flags less than this fraction of its photos.
_MIN_FLAGGED_FRACTION = 0.7
_HEALTHY_LOGIT_MARGIN = 1.0
# The candidates for a disease's `damage_logit_gains` entry, and what is added so that other variants also detect it.
_DAMAGE_LOGIT_GAINS = np.arange(0, 20, 0.25).tolist()
_DAMAGE_LOGIT_GAIN_MARGIN = 0.5


@dataclass(frozen=True)
class PhotoResult:
    """The labels that one teaching photo's main leaf gets."""

    photo: Path
    label: str
    """From the new bundle."""
    held_out_label: str
    """From a fit without this photo, which is what to expect for a similar new one."""


@dataclass(frozen=True)
class LeafEmbedding:
    """The training data that one photo gives."""

    photo: Path
    leaf: ClassifiedLeaf
    """The photo's main leaf, which `edge detect` would report first."""
    embeddings: Floats
    """(n, size): of `leaf`, then of the photo's other leaves, then of augmented copies of `leaf`."""


class EmbeddingExtractor:
    """Finds and embeds the leaves of a photo, with up to `augmentation_count` augmented copies. It is thread-safe."""

    def __init__(self, proposal_engine: Engine, classifier: CropClassifier, augmentation_count: int) -> None:
        self._proposal_engine = proposal_engine
        self._augmentation_count = augmentation_count
        # Earlier custom classes are disabled, because they would alter the damage logits.
        weights = classifier.weights
        self._classifier = copy.copy(classifier)
        self._classifier.weights = replace(weights, custom_class_weights=np.zeros_like(weights.custom_class_weights))

    def embed_photo(self, photo: Path, is_disease: bool) -> LeafEmbedding:
        """Embed a photo of a disease or of a healthy class. Raises `ImageError` with the reason if it is unusable."""
        frame = read_photo(photo)
        if min(frame.shape[:2]) < _MIN_PHOTO_SIDE_PX:
            raise ImageError(f"it is under {_MIN_PHOTO_SIDE_PX} pixels across")
        session = self._classifier.session_pool.get_thread_local()
        proposals = self._proposal_engine.submit(frame).result()
        leaves = self._classifier.classify_proposals(frame, proposals, 1, session)
        if not leaves:
            raise ImageError("no leaf was found in it")
        leaves = _select_training_leaves(leaves, is_disease)
        predictions = [leaf.prediction for leaf in leaves]
        for image, xyxy in islice(_augment_leaf(frame, leaves[0].xyxy), self._augmentation_count):
            predictions.append(self._classifier.classify_crop(image, xyxy, session))
        return LeafEmbedding(photo, leaves[0], np.array([prediction.embedding for prediction in predictions]))


def _select_training_leaves(leaves: list[ClassifiedLeaf], is_disease: bool) -> list[ClassifiedLeaf]:
    """Return the leaves that represent a photo's class, the main one first."""
    damaged = sorted((leaf for leaf in leaves if leaf.is_damaged), key=lambda leaf: -leaf.score)
    if not is_disease:
        return damaged or leaves
    if not damaged:
        return leaves[:1]
    max_area = max(leaf.area for leaf in damaged)
    return [leaf for leaf in damaged if leaf.area >= _MIN_LEAF_AREA_FRACTION * max_area]


def _augment_leaf(frame: ImageArray, xyxy: Floats) -> Iterator[tuple[ImageArray, Floats]]:
    """Yield copies of `frame` and of the leaf's box, the most useful first: transposed, downscaled, rotated by 180°."""
    yield np.asarray(cv2.transpose(frame), np.uint8), xyxy[[1, 0, 3, 2]]
    scale = min(1.0, _DISTANT_LEAF_SIDE_PX / float((xyxy[2:] - xyxy[:2]).max()))
    yield shrink_to_fit(frame, round(scale * max(frame.shape[:2]))), xyxy * scale
    frame_whwh = np.array(frame.shape[1::-1] * 2, np.float32)
    yield np.asarray(cv2.flip(frame, -1), np.uint8), frame_whwh - xyxy[[2, 3, 0, 1]]


class TeachingJob:
    """Builds a copy of `bundle` with custom classes. Call `embed_photos`, `fit_classes` and `write_bundle` in order."""

    def __init__(self, bundle: Bundle) -> None:
        self.manifest = bundle.manifest.model_copy(deep=True)
        if self.manifest.crop_classifier is None:
            raise BundleError(
                f"{bundle.path} has no crop classifier to teach. "
                "Leave out --model, or give a bundle made from the starter."
            )
        variant, session_factory = select_fastest_variant(bundle, get_cache_directory())
        classifier = load_crop_classifier(bundle, variant)
        assert classifier is not None
        self._bundle = bundle
        self._classifier = classifier
        self._proposal_engine = Engine(session_factory, Decoder(self.manifest.spec, classifier.proposal_thresholds))
        self._classifier_info = self.manifest.crop_classifier
        self._weights = classifier.weights
        self._samples_by_class: dict[str, list[LeafEmbedding]] = {}

    @property
    def subtle_diseases(self) -> list[str]:
        """The custom diseases that the damage head misses, so that only their similarity to exemplars detects them."""
        return [self.manifest.classes[class_id].name for class_id in self._classifier_info.subtle_class_ids]

    def embed_photos(self, photos_by_class: Mapping[str, Sequence[Path]]) -> dict[Path, str]:
        """Add any new classes, and embed their photos on all cores. Return photo → reason for the unusable ones."""
        self._add_classes(list(photos_by_class))
        augmentation_count = _AUGMENTATION_BUDGET // max(1, sum(map(len, photos_by_class.values())))
        extractor = EmbeddingExtractor(self._proposal_engine, self._classifier, augmentation_count)
        self._samples_by_class = {name: [] for name in photos_by_class}
        rejected = {}
        with ThreadPoolExecutor(get_worker_count()) as executor:
            jobs = [
                (name, photo, executor.submit(extractor.embed_photo, photo, name in self.manifest.diseases))
                for name, photos in photos_by_class.items()
                for photo in photos
            ]
            for name, photo, future in jobs:
                try:
                    self._samples_by_class[name].append(future.result())
                except ImageError as error:
                    rejected[photo] = str(error)
        return rejected

    def fit_classes(self) -> dict[str, list[PhotoResult]]:
        """Fit the custom classes. Return the result of each class's photos."""
        self._validate_photo_counts()
        class_names = self.manifest.class_names
        for name, samples in self._samples_by_class.items():
            self._update_damage_overrides(class_names.index(name), samples)
        labelled = [(name, sample) for name, samples in self._samples_by_class.items() for sample in samples]
        result = fit_custom_classes(
            self._classifier.weights,
            [sample.embeddings for _, sample in labelled],
            [class_names.index(name) for name, _ in labelled],
            len(class_names),
            self._classifier_info.config.builtin_exemplar_ridge_lambda,
        )
        self._weights = result.weights
        # It shares `_classifier_info`, so it uses each gain as soon as that is set.
        session_factory = self._classifier.session_pool.session_factory
        classifier = CropClassifier(session_factory, self._classifier_info, self._weights, self.manifest.classes)
        for name in self._samples_by_class.keys() & self.manifest.diseases:
            self._fit_damage_logit_gain(classifier, name)
        results: dict[str, list[PhotoResult]] = {name: [] for name in self._samples_by_class}
        for (name, sample), confidences in zip(labelled, result.held_out_confidences, strict=True):
            label = self._predict_label(classifier, sample.leaf)
            results[name].append(
                PhotoResult(sample.photo, label, self._predict_label(classifier, sample.leaf, confidences))
            )
        held_out_labels = {name: [photo.held_out_label for photo in photos] for name, photos in results.items()}
        for new_class in self.manifest.classes[len(self._bundle.manifest.classes) :]:
            self._record_accuracy(new_class, held_out_labels)
        return results

    def write_bundle(self, output_path: Path) -> None:
        """Write the bundle with the fitted classes."""
        files = self._bundle.read_classifier_files() | {CLASSIFIER_WEIGHTS_FILE: self._weights.to_bytes()}
        self._classifier_info.files = compute_checksums(files)
        self._bundle.copy_to(output_path, self.manifest, files)

    def _add_classes(self, names: list[str]) -> None:
        known_classes = {info.name: info for info in self.manifest.classes}
        threshold = known_classes[UNIDENTIFIED].threshold
        self.manifest.classes += [
            ClassInfo(name=name, is_disease=not is_healthy_class_name(name), threshold=threshold)
            for name in names
            if name not in known_classes
        ]

    def _validate_photo_counts(self) -> None:
        counts = {name: len(samples) for name, samples in self._samples_by_class.items()}
        if shortfalls := [f"{name} has {count}" for name, count in counts.items() if count < _MIN_PHOTOS_PER_CLASS]:
            raise DataError(
                f"A class needs at least {_MIN_PHOTOS_PER_CLASS} usable photos, but {' and '.join(shortfalls)}. "
                "Add more."
            )

    def _update_damage_overrides(self, class_id: int, samples: Sequence[LeafEmbedding]) -> None:
        """Let a match with this class override the damage head, but only as far as its photos require."""
        info = self._classifier_info
        is_disease = self.manifest.classes[class_id].is_disease
        damage_logits = np.array([sample.leaf.prediction.damage_logit for sample in samples])
        info.subtle_class_ids = [other_id for other_id in info.subtle_class_ids if other_id != class_id]
        if is_disease and (damage_logits > 0).mean() < _MIN_FLAGGED_FRACTION:
            info.subtle_class_ids.append(class_id)
        if not is_disease and damage_logits.max() > 0:
            info.max_healthy_logit = max(info.max_healthy_logit, float(damage_logits.max()) + _HEALTHY_LOGIT_MARGIN)

    def _fit_damage_logit_gain(self, classifier: CropClassifier, disease: str) -> None:
        """Set the smallest gain at which the most photos of `disease` are detected, if the damage head misses any."""
        class_id = self.manifest.class_names.index(disease)
        gains = self._classifier_info.damage_logit_gains
        missed_leaves = [sample.leaf for sample in self._samples_by_class[disease]]
        required_gain = 0.0
        for gain in _DAMAGE_LOGIT_GAINS:
            gains[class_id] = gain
            remaining = [leaf for leaf in missed_leaves if self._predict_label(classifier, leaf) != disease]
            if len(remaining) < len(missed_leaves):
                required_gain = gain
            missed_leaves = remaining
        gains[class_id] = required_gain + _DAMAGE_LOGIT_GAIN_MARGIN if required_gain else 0

    def _predict_label(
        self, classifier: CropClassifier, leaf: ClassifiedLeaf, custom_confidences: Floats | None = None
    ) -> str:
        """Return the label that `classifier` gives `leaf`. Damage below its threshold counts as healthy."""
        prediction = classifier.predict_class(
            leaf.prediction.embedding, leaf.prediction.damage_logit, custom_confidences
        )
        is_missed = prediction.damage_logit > 0 and not classifier.is_reported(
            classifier.score_damaged_leaf(leaf.xyxy, prediction, leaf.proposal_score)
        )
        return self.manifest.classes[self._classifier_info.healthy_class_id if is_missed else prediction.class_id].name

    def _record_accuracy(self, class_info: ClassInfo, held_out_labels: Mapping[str, list[str]]) -> None:
        """Store a class's recall and precision, for `edge classes` and for `edge calibrate` to weigh a threshold."""
        name = class_info.name
        labels = held_out_labels[name]
        class_info.scores_by_recall = compute_scores_by_recall(
            [
                max(sample.leaf.score, class_info.threshold) if label == name else 0
                for sample, label in zip(self._samples_by_class[name], labels, strict=True)
            ]
        )
        predicted_count = sum(class_labels.count(name) for class_labels in held_out_labels.values())
        class_info.precisions_by_recall = [round(labels.count(name) / max(predicted_count, 1), 3)] * 100
