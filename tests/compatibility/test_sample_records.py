"""The training samples that each release stored ("kept frames")."""

import json
import shutil
from pathlib import Path

import pytest

from calibration.curation.sample_import import import_samples
from edge.device.storage.samples import SampleRecord, read_sample_record
from edge.utils.errors import DataError

SAMPLES = Path(__file__).with_name("samples")
ALERT_IDS = {1: "d6f1e48d-baf9-4298-94e5-4be392b322e7", 2: "a6287315-99b6-4791-986c-7fe56fc3bd17"}


def write_modified_record(directory, removed_key=None, **changes):
    """Write the record of version 2 with these changes, and return the path of its image."""
    stored = json.loads((SAMPLES / "kept-frame-2.json").read_text()) | changes
    stored.pop(removed_key, None)
    (directory / "sample.json").write_text(json.dumps(stored))
    return directory / "sample.jpg"


def test_version_2_keeps_every_field():
    assert read_sample_record(SAMPLES / "kept-frame-2.jpg") == SampleRecord(
        format_version=2,
        kind="alert",
        camera="north",
        model_id="starter@1",
        classes=["mosquito_bug", "leaf_rust", "red_spider", "healthy", "unidentified_damage"],
        diseases=["mosquito_bug", "leaf_rust", "red_spider", "unidentified_damage"],
        tile_hw=(640, 640),
        detections=[
            {"label": "leaf_rust", "score": 0.8, "box": [10, 10, 30, 30]},
            {"label": "healthy", "score": 0.8, "box": [60, 60, 90, 90]},
        ],
        alerts={ALERT_IDS[2]: "leaf_rust"},
        alert_boxes={ALERT_IDS[2]: [(0.1, 0.1, 0.3, 0.3)]},
    )


def test_version_2_is_written_back_unchanged():
    assert read_sample_record(SAMPLES / "kept-frame-2.jpg").to_bytes() == (SAMPLES / "kept-frame-2.json").read_bytes()


def test_version_1_has_no_alert_boxes():
    record = read_sample_record(SAMPLES / "kept-frame-1.jpg")
    assert record.alerts == {ALERT_IDS[1]: "leaf_rust"}
    assert record.alert_boxes == {}


def test_read_sample_record_rejects_missing_key(tmp_path):
    with pytest.raises(ValueError, match="missing key 'spots'"):
        read_sample_record(write_modified_record(tmp_path, removed_key="spots"))


def test_read_sample_record_rejects_unknown_key(tmp_path):
    with pytest.raises(ValueError, match="unknown key 'model_id'"):
        read_sample_record(write_modified_record(tmp_path, model_id="starter@1"))


def test_read_sample_record_rejects_later_version_before_its_keys(tmp_path):
    with pytest.raises(DataError):
        read_sample_record(write_modified_record(tmp_path, format_version=3, new_key=1))


@pytest.mark.parametrize(
    ("verdict", "expected_split", "has_labels"),
    [("right", "train", True), ("wrong", "train", False), ("other_name", "review", True)],
)
def test_version_1_is_imported_according_to_verdict(tmp_path, verdict, expected_split, has_labels):
    sample_directory = tmp_path / "samples"
    sample_directory.mkdir()
    for path in SAMPLES.glob("kept-frame-1.*"):
        shutil.copy(path, sample_directory)
    import_samples([sample_directory], {ALERT_IDS[1]: verdict}, None, tmp_path / "dataset")
    assert [path.parent.name for path in tmp_path.glob("dataset/images/*/*")] == [expected_split]
    assert any(path.read_text() for path in tmp_path.glob("dataset/labels/*/*.txt")) == has_labels
