import numpy as np
import pytest

from edge.inference.bundle import CLASSIFIER_WEIGHTS_FILE, Bundle
from edge.inference.classifier.few_shot import fit_custom_classes
from edge.inference.classifier.weights import ClassifierWeights, compute_rbf_kernel

RIDGE_LAMBDA = Bundle().manifest.crop_classifier.config.builtin_exemplar_ridge_lambda


@pytest.fixture(scope="module")
def starter_weights():
    return ClassifierWeights.from_bytes(Bundle().read_classifier_files()[CLASSIFIER_WEIGHTS_FILE])


def generate_embeddings(seed, weights, class_count, photo_count=10):
    """Return clustered unit vectors of shape (classes, photos, 2 augmentations, size)."""
    rng = np.random.default_rng(seed)
    size = weights.quantized_exemplars.shape[1]
    class_centres = rng.normal(size=(class_count, 1, 1, size))
    photo_centres = class_centres + rng.normal(size=(class_count, photo_count, 1, size))
    embeddings = photo_centres + rng.normal(0, 0.2, (class_count, photo_count, 2, size))
    return (embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True)).astype(np.float32)


def predict_last_photo(weights, photos):
    confidences = compute_rbf_kernel(photos[-1, 0], weights.exemplar_embeddings) @ weights.custom_class_weights
    return confidences.argmax() if confidences.max() >= 1 else None


@pytest.mark.parametrize("seed", range(3))
def test_cross_validation_holds_out_all_augmentations_of_a_photo(starter_weights, seed):
    (photos,) = generate_embeddings(seed, starter_weights, 1, photo_count=40)
    class_ids = [5, 6] * 20
    result = fit_custom_classes(starter_weights, list(photos), class_ids, 7, RIDGE_LAMBDA)
    assert np.mean(result.held_out_confidences.argmax(1) == class_ids) < 0.7


def test_later_fit_keeps_earlier_classes_and_replaces_repeated_ones(starter_weights):
    first, second, replacement = clusters = generate_embeddings(0, starter_weights, 3)
    one_class = fit_custom_classes(starter_weights, list(first[:-1]), [5] * 9, 6, RIDGE_LAMBDA).weights
    two_classes = fit_custom_classes(one_class, list(second[:-1]), [6] * 9, 7, RIDGE_LAMBDA).weights
    replaced = fit_custom_classes(two_classes, list(replacement[:-1]), [5] * 9, 7, RIDGE_LAMBDA).weights
    assert [predict_last_photo(two_classes, photos) for photos in clusters] == [5, 6, None]
    assert [predict_last_photo(replaced, photos) for photos in clusters] == [None, 6, 5]
