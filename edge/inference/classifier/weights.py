"""The crop classifier's two heads, which take the patch features of its frozen network.

The damage head scores each patch. The class head is kernel ridge regression: a leaf's score for a class is a weighted
sum of its embedding's similarity to those of labelled exemplars.
"""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

TOP_PATCH_COUNT = 3
"""A leaf's damage logit is the mean of this many of its highest patch logits."""
BUILTIN_PHOTO_ID = -1
"""The photo id of the exemplars that came with the model, and not from `edge teach`."""
# Embeddings have unit length, so their components are small enough to fit int8 at this scale.
_EXEMPLAR_QUANTIZATION_SCALE = 1 / 1000

# Key in `knowledge.npz` → field. The keys are the file format, and never change.
_HEAD_FIELDS_BY_KEY = {
    "hidden_weights": "hidden_weights",
    "hidden_bias": "hidden_bias",
    "output_weights": "output_weights",
    "output_bias": "output_bias",
}
_FIELDS_BY_KEY = {
    "centre": "feature_mean",
    "spread": "feature_std",
    "exemplars": "quantized_exemplars",
    "exemplar_classes": "exemplar_class_ids",
    "exemplar_photos": "exemplar_photo_ids",
    "name_weights": "builtin_class_weights",
    "taught_weights": "custom_class_weights",
}


@dataclass(frozen=True, eq=False)
class DamageHead:
    """An MLP with one hidden layer, applied to each patch."""

    hidden_weights: Floats
    hidden_bias: Floats
    output_weights: Floats
    output_bias: Floats

    def __call__(self, patches: Floats) -> Floats:
        """Return the damage logits (patches,) for features of shape (patches, features)."""
        hidden = np.maximum(patches @ self.hidden_weights + self.hidden_bias, 0)
        return np.asarray(hidden @ self.output_weights + self.output_bias)


@dataclass(frozen=True, eq=False)
class ClassifierWeights:
    """The parameters of both heads. Class ids are indices into the manifest's classes."""

    head: DamageHead
    feature_mean: Floats
    """(2, features): the mean of `pool_patch_features` over damaged leaves."""
    feature_std: Floats
    """(2, features): its standard deviation."""
    quantized_exemplars: NDArray[np.int8]
    """(exemplars, 2 · features): the embeddings of labelled leaves, from `quantize_embeddings`."""
    exemplar_class_ids: NDArray[np.int64]
    exemplar_photo_ids: NDArray[np.int64]
    """Which of the user's photos each exemplar came from, or `BUILTIN_PHOTO_ID`."""
    builtin_class_weights: Floats
    """(exemplars, classes): maps a leaf's similarity to each exemplar to a confidence for each built-in class."""
    custom_class_weights: Floats
    """The same for the classes from `edge teach`, scaled so that the decision threshold is 1."""

    @classmethod
    def from_bytes(cls, data: bytes) -> "ClassifierWeights":
        """Parse `knowledge.npz`. An unknown or missing key raises a `ValueError` that names it."""
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        expected_keys = _HEAD_FIELDS_BY_KEY.keys() | _FIELDS_BY_KEY.keys()
        if missing_keys := sorted(expected_keys - arrays.keys()):
            raise ValueError(f"its weights lack these keys: {', '.join(missing_keys)}")
        if unknown_keys := sorted(arrays.keys() - expected_keys):
            raise ValueError(f"its weights have unknown keys: {', '.join(unknown_keys)}")
        head = DamageHead(**{field: arrays[key] for key, field in _HEAD_FIELDS_BY_KEY.items()})
        return cls(head, **{field: arrays[key] for key, field in _FIELDS_BY_KEY.items()})

    def to_bytes(self) -> bytes:
        """Return the content of `knowledge.npz`."""
        arrays = {key: getattr(self.head, field) for key, field in _HEAD_FIELDS_BY_KEY.items()}
        arrays |= {key: getattr(self, field) for key, field in _FIELDS_BY_KEY.items()}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    @cached_property
    def exemplar_embeddings(self) -> Floats:
        """The dequantized exemplars, of shape (exemplars, 2 · features)."""
        return self.quantized_exemplars * np.float32(_EXEMPLAR_QUANTIZATION_SCALE)

    def compute_embedding(self, pooled_features: Floats) -> Floats:
        """Standardize pooled features (..., 2, features), and return unit vectors of shape (..., 2 · features)."""
        standardized = (pooled_features - self.feature_mean) / self.feature_std
        normalized = standardized / np.linalg.norm(standardized, axis=-1, keepdims=True)
        return np.asarray(normalized.reshape(*pooled_features.shape[:-2], -1) / np.sqrt(2), np.float32)


def pool_patch_features(head: DamageHead, patches: Floats) -> tuple[float, Floats]:
    """Reduce one leaf's features of shape (patches, features) to its damage logit and pooled features (2, features).

    The first row is the mean weighted by the softmax of the patch logits, so it describes the lesions. The second is
    the plain mean, which describes the whole leaf.
    """
    logits = head(patches)
    attention = np.exp(logits - logits.max())
    pooled_features = np.stack([attention @ patches / attention.sum(), patches.mean(0)])
    return float(np.sort(logits)[-TOP_PATCH_COUNT:].mean()), pooled_features


def compute_rbf_kernel(embeddings: Floats, other_embeddings: Floats) -> Floats:
    """Return the similarities (..., m) between unit vectors (..., size) and (m, size). Equal vectors give 1."""
    return np.asarray(np.exp(embeddings @ other_embeddings.T - 1))


def quantize_embeddings(embeddings: Floats) -> NDArray[np.int8]:
    """Convert embeddings to the int8 form in which exemplars are stored."""
    return (embeddings / _EXEMPLAR_QUANTIZATION_SCALE).round().clip(-127, 127).astype(np.int8)
