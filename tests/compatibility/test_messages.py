"""MQTT payloads as release 0.1.0 sent them. Never regenerate the sample."""

import json
from pathlib import Path

from edge.protocol.messages import MESSAGE_TYPES

SAMPLE_PATH = Path(__file__).parent / "samples/messages-1.txt"


def contains_all_fields(actual, expected):
    """Return whether `actual` equals `expected`, apart from additional dictionary keys at any depth."""
    if isinstance(expected, dict):
        return all(key in actual and contains_all_fields(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains_all_fields, actual, expected))
    return actual == expected


def test_schema_1_messages_keep_every_field_when_reserialized():
    checked_kinds = set()
    for line in SAMPLE_PATH.read_text().splitlines():
        topic, payload = line.split(" ", 1)
        kind = topic.rpartition("/")[2].replace("state", "camera-state")
        if kind != "status":
            reserialized = MESSAGE_TYPES[kind].model_validate_json(payload).to_bytes()
            assert contains_all_fields(json.loads(reserialized), json.loads(payload)), topic
            checked_kinds.add(kind)
    assert checked_kinds == {"alert", "sighting", "notice", "summary", "health", "camera-state", "command", "reply"}
