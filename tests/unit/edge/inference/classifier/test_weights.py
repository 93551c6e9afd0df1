import io

import numpy as np
import pytest

from edge.inference.bundle import CLASSIFIER_WEIGHTS_FILE, Bundle
from edge.inference.classifier.weights import ClassifierWeights
from tests.support.bundles import TWO_STAGE_BUNDLE


@pytest.fixture
def arrays():
    return dict(np.load(io.BytesIO(Bundle(TWO_STAGE_BUNDLE).read_classifier_files()[CLASSIFIER_WEIGHTS_FILE])))


def serialize_arrays(arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize("key", ["hidden_bias", "centre"])
def test_stored_weights_name_missing_key(arrays, key):
    del arrays[key]
    with pytest.raises(ValueError, match=f"lack these keys: {key}"):
        ClassifierWeights.from_bytes(serialize_arrays(arrays))


def test_stored_weights_name_unknown_key(arrays):
    with pytest.raises(ValueError, match="unknown keys: surplus"):
        ClassifierWeights.from_bytes(serialize_arrays(arrays | {"surplus": np.zeros(1)}))
