"""Few-shot learning: fits custom classes to the embeddings of a user's photos, by kernel ridge regression."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edge.inference.classifier.weights import (
    BUILTIN_PHOTO_ID,
    ClassifierWeights,
    Floats,
    compute_rbf_kernel,
    quantize_embeddings,
)

# The larger the ridge penalty, the less closely the fit follows an exemplar.
_CUSTOM_RIDGE_LAMBDA = 0.05
# A built-in exemplar is assumed to belong to a custom class if it is closer to it than this quantile of its members.
_MEMBER_SIMILARITY_QUANTILE = 0.25
# The decision threshold is this quantile of the held-out confidences of correct predictions, clipped to the range.
_THRESHOLD_QUANTILE = 0.08
_THRESHOLD_RANGE = (0.3, 0.55)


@dataclass(frozen=True)
class FitResult:
    """The fitted weights, and their leave-one-photo-out cross-validation."""

    weights: ClassifierWeights
    held_out_confidences: Floats
    """(new photos, classes): what a fit without each photo gives its main leaf. From 1 up, a class matches."""


def fit_custom_classes(
    base_weights: ClassifierWeights,
    photo_embeddings: Sequence[Floats],
    class_ids: Sequence[int],
    class_count: int,
    builtin_ridge_lambda: float,
) -> FitResult:
    """Add photos as exemplars, and refit all custom classes.

    `photo_embeddings` has an array (n, size) for each photo, and `class_ids` has each photo's class. They replace any
    earlier custom exemplars of the same classes. `class_count` counts all classes, built-in and custom.
    """
    weights = _replace_exemplars(base_weights, photo_embeddings, class_ids, class_count)
    is_custom = weights.exemplar_photo_ids != BUILTIN_PHOTO_ID
    kernel = compute_rbf_kernel(weights.exemplar_embeddings, weights.exemplar_embeddings)
    # The other built-in exemplars are negatives for every custom class, so that other damage stays unidentified.
    used = np.flatnonzero(is_custom | ~_find_custom_class_members(weights, kernel))
    targets = np.eye(class_count)[weights.exemplar_class_ids[used]] * is_custom[used, None]
    ridge_lambdas = np.where(is_custom[used], _CUSTOM_RIDGE_LAMBDA, builtin_ridge_lambda)
    inverse = np.linalg.inv(kernel[np.ix_(used, used)] + np.diag(ridge_lambdas))
    coefficients = inverse @ targets

    photo_ids = np.unique(weights.exemplar_photo_ids[is_custom])
    rows_by_photo = [np.flatnonzero(weights.exemplar_photo_ids[used] == photo_id) for photo_id in photo_ids]
    # Ridge regression has a closed form for the residuals of a fit without some rows. Row 0 is the photo's main leaf.
    residuals = [np.linalg.solve(inverse[np.ix_(rows, rows)], coefficients[rows])[0] for rows in rows_by_photo]
    photo_targets = targets[[rows[0] for rows in rows_by_photo]]
    held_out = photo_targets - np.array(residuals)
    predicted_ids = held_out.argmax(1)
    confidences = held_out.max(1)
    is_correct = predicted_ids == photo_targets.argmax(1)
    threshold = np.quantile(confidences[is_correct], _THRESHOLD_QUANTILE) if is_correct.any() else 1
    threshold = np.clip(threshold, *_THRESHOLD_RANGE)

    custom_class_weights = np.zeros_like(weights.builtin_class_weights)
    custom_class_weights[used] = coefficients / threshold
    held_out_confidences = (held_out[-len(photo_embeddings) :] / threshold).astype(np.float32)
    return FitResult(replace(weights, custom_class_weights=custom_class_weights), held_out_confidences)


def _replace_exemplars(
    weights: ClassifierWeights, photo_embeddings: Sequence[Floats], class_ids: Sequence[int], class_count: int
) -> ClassifierWeights:
    """Drop the custom exemplars of `class_ids`, and append the new ones. `custom_class_weights` is left stale."""
    is_kept = (weights.exemplar_photo_ids == BUILTIN_PHOTO_ID) | ~np.isin(weights.exemplar_class_ids, class_ids)
    row_counts = [len(embeddings) for embeddings in photo_embeddings]
    photo_ids = weights.exemplar_photo_ids.max() + 1 + np.arange(len(photo_embeddings))
    new_exemplars = map(quantize_embeddings, photo_embeddings)
    padding = (0, sum(row_counts)), (0, class_count - weights.builtin_class_weights.shape[1])
    return replace(
        weights,
        quantized_exemplars=np.concatenate([weights.quantized_exemplars[is_kept], *new_exemplars]),
        exemplar_class_ids=np.concatenate([weights.exemplar_class_ids[is_kept], np.repeat(class_ids, row_counts)]),
        exemplar_photo_ids=np.concatenate([weights.exemplar_photo_ids[is_kept], np.repeat(photo_ids, row_counts)]),
        builtin_class_weights=np.pad(weights.builtin_class_weights[is_kept], padding),
    )


def _find_custom_class_members(weights: ClassifierWeights, kernel: Floats) -> NDArray[np.bool_]:
    """Return a mask of the exemplars that belong to a custom class, by label or by similarity.

    Similarity matters because the built-in `unidentified_damage` exemplars include diseases that a user may teach.
    """
    photo_ids = weights.exemplar_photo_ids
    class_ids = weights.exemplar_class_ids
    is_custom = photo_ids != BUILTIN_PHOTO_ID
    is_member = np.zeros(len(photo_ids), np.bool_)
    for class_id in np.unique(class_ids[is_custom]):
        examples = (class_ids == class_id) & is_custom
        # Each exemplar's highest similarity to an example of the class from another photo.
        similarities = np.where(photo_ids[:, None] == photo_ids[examples], 0, kernel[:, examples]).max(1)
        min_similarity = np.quantile(similarities[examples], _MEMBER_SIMILARITY_QUANTILE)
        is_member |= (class_ids == class_id) | (similarities >= min_similarity)
    return is_member
