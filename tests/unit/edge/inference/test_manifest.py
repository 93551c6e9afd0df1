import json

import pytest
from pydantic import ValidationError

from edge.inference.bundle import Bundle
from edge.inference.manifest import FORMAT_VERSION, Manifest
from edge.utils.errors import summarize_validation_error
from tests.support.bundles import TWO_STAGE_BUNDLE

RECORD_PATHS = [
    (),
    ("network",),
    ("classes", 0),
    ("reference_accuracy",),
    ("variants", "tflite-fp32"),
    ("site",),
    ("examiner",),
    ("examiner", "config"),
]


@pytest.fixture
def stored():
    return json.loads(Bundle(TWO_STAGE_BUNDLE).manifest.to_json()) | {"format_version": FORMAT_VERSION}


def get_record(stored, path):
    for key in path:
        stored = stored[key]
    return stored


def get_validation_message(stored):
    with pytest.raises(ValidationError) as caught:
        Manifest.from_stored(stored)
    return summarize_validation_error(caught.value)


@pytest.mark.parametrize("path", RECORD_PATHS, ids=str)
def test_stored_manifest_names_each_missing_key(stored, path):
    record = get_record(stored, path)
    for key in list(record):
        value = record.pop(key)
        assert get_validation_message(stored) == f"{'.'.join(map(str, (*path, key)))}: Field required"
        record[key] = value


@pytest.mark.parametrize("path", RECORD_PATHS, ids=str)
def test_stored_manifest_names_unknown_key(stored, path):
    get_record(stored, path)["surplus"] = 1
    assert get_validation_message(stored).startswith(".".join(map(str, (*path, "surplus"))))


def test_stored_manifest_rejects_field_name_as_key(stored):
    stored["crop_classifier"] = stored["examiner"]
    assert get_validation_message(stored).startswith("crop_classifier")
