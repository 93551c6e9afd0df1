import dataclasses
import json
import re

import pytest

from edge.alerts.confirmation import HitHistory
from edge.alerts.serialization import STORED_KEYS, STORED_TRACK_STATES, parse_alert_state, serialize_alert_state
from edge.alerts.state import AlertState
from edge.alerts.track import Track, TrackState
from edge.alerts.zone_tracker import ZoneTracker

TRACK_PATH = "state.tracks['left'].spots[0]"


@pytest.fixture
def stored():
    track = Track((0.1, 0.1, 0.2, 0.2), HitHistory({"leaf_rust": 5}, 1, 3), is_early=False, last_hit_s=0.0)
    return json.loads(serialize_alert_state(AlertState({"left": ZoneTracker("left", tracks=[track])})))


def assert_rejected(stored, expected_message):
    with pytest.raises(ValueError, match=re.escape(expected_message)):
        parse_alert_state(json.dumps(stored))


@pytest.mark.parametrize("record_type", STORED_KEYS)
def test_stored_keys_cover_every_field(record_type):
    assert list(STORED_KEYS[record_type]) == [field.name for field in dataclasses.fields(record_type)]


def test_stored_track_states_cover_every_state():
    assert set(STORED_TRACK_STATES) == set(TrackState)


def test_parse_alert_state_rejects_renamed_key(stored):
    stored["zone_trackers"] = stored.pop("tracks")
    assert_rejected(stored, "state: unknown key 'zone_trackers', missing key 'tracks'")


def test_parse_alert_state_rejects_missing_nested_key(stored):
    del stored["tracks"]["left"]["spots"][0]["quiet"]["frames"]
    assert_rejected(stored, f"{TRACK_PATH}.quiet: missing key 'frames'")


@pytest.mark.parametrize(
    ("key", "value", "expected_message"),
    [
        ("extra", 1, f"{TRACK_PATH}: unknown key 'extra'"),
        ("status", "alerted", f"{TRACK_PATH}.status is 'alerted'"),
        ("box", [0.1, 0.2], f"{TRACK_PATH}.box is [0.1, 0.2]"),
        ("alerts", None, f"{TRACK_PATH}.alerts is of type NoneType"),
    ],
)
def test_parse_alert_state_rejects_invalid_track(stored, key, value, expected_message):
    stored["tracks"]["left"]["spots"][0][key] = value
    assert_rejected(stored, expected_message)


def test_parse_alert_state_rejects_later_version(stored):
    assert_rejected(stored | {"format_version": 3}, "format_version is 3")


def test_parse_alert_state_does_not_migrate_version_2_without_version_key(stored):
    del stored["format_version"]
    assert_rejected(stored, "unknown key 'view'")


@pytest.mark.parametrize("value", [[], None, 5])
def test_parse_alert_state_rejects_non_object(value):
    assert_rejected(value, "not dict")
