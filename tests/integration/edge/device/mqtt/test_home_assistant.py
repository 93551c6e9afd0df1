import json
import os
import subprocess
from pathlib import Path

import pytest

from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.mqtt.home_assistant import build_discovery_message
from edge.protocol.messages.device import Health
from tests.support.commands import assert_success
from tests.support.replay import Replay

CAMERA_NAME = "北 \"row\" {{ 7*7 }} 'a'\\"


def test_discovery_message_is_accepted_and_rendered_by_home_assistant(tmp_path):
    python = Path(os.environ.get("TEAWATCH_TOOLS", "/nonexistent"), "bin/python")
    if not python.exists():
        pytest.skip("Home Assistant is not installed")
    replay = Replay(tmp_path, name=CAMERA_NAME)
    camera_states = []
    alerts = []
    for labels, quality_issue in (([], None), ([], "dark"), (["leaf_rust"] * 2, None)):
        for _ in range(5):
            alerts += replay.process_labels(*labels, quality_issue=quality_issue)
        camera_states.append(replay.recorder.build_camera_state())
    replay.store.close()
    cameras = [
        CameraConfig(name=CAMERA_NAME, source="simulated"),
        CameraConfig(name="cart", source="simulated", mode="scouting"),
    ]
    discovery_topic, discovery_payload = build_discovery_message("block 7", cameras, ["leaf_rust", "茶饼/病"])
    time_fields = HeaderFactory("").build_time_fields()
    messages_by_topic = {
        f"cameras/{CAMERA_NAME}/state": camera_states,
        "alert": [alerts[0], alerts[0].model_copy(update={"camera": "other"})],
        "health": [Health(**time_fields, temperature_c=85, slowed=True), Health(**time_fields)],
    }
    payloads = {
        f"teawatch/block 7/{topic}": [message.to_bytes().decode() for message in messages]
        for topic, messages in messages_by_topic.items()
    }
    request = json.dumps({"topic": discovery_topic, "message": json.loads(discovery_payload), "payloads": payloads})

    script = Path(__file__).with_name("validate_discovery.py")
    result = subprocess.run([python, "-I", script], input=request, capture_output=True, text=True)

    entity_states = json.loads(assert_success(result))
    assert entity_states[f"{CAMERA_NAME} usable"] == ["ON", "OFF", "ON"]
    assert entity_states[f"{CAMERA_NAME} leaf_rust"] == ["OFF", "None", "ON"]
    assert entity_states[f"{CAMERA_NAME} leaf_rust count"] == ["0", "None", "2"]
    assert json.loads(entity_states[f"{CAMERA_NAME} alert"][0])["event_type"] == "opened"
    assert entity_states[f"{CAMERA_NAME} alert"][1] == ""
    assert entity_states["Temperature"] == ["85.0", "None"]
    assert entity_states["Heat, power or disk"] == ["ON", "OFF"]
