"""Signed commands, from `edge fleet` to real daemons on Mosquitto."""

import base64
import json
import re
import zipfile
from contextlib import closing

from paho.mqtt.subscribe import simple

from edge.farm.config import load_broker
from edge.farm.fleet.client import FleetClient
from edge.images import read_photo
from edge.protocol.loopback import LOOPBACK_HOST
from edge.protocol.signed_commands import SettingsTask, SignedCommand, sign_command
from edge.protocol.signing import sign_model
from tests.support.brokers import record_messages
from tests.support.commands import assert_success, get_error_line, wait_until
from tests.support.fleet import DIRECTORY_CAMERA, SMALL_BUNDLE, get_latest_payload
from tests.support.photos import write_scenes

TWO_CAMERAS = DIRECTORY_CAMERA + DIRECTORY_CAMERA.replace("north", "south")


class UnvalidatedCommand(SignedCommand):
    task: dict


def get_thresholds(recorder, device_id):
    cameras = get_latest_payload(recorder, device_id, "settings").get("cameras", {})
    return [camera["thresholds"]["mosquito_bug"] for camera in cameras.values()]


def read_registry(fleet):
    with closing(FleetClient(load_broker(None, fleet.url))) as client:
        client.discover_devices()
    return client.registry


def build_threshold_command(serial, threshold, device_id="block-1"):
    return SignedCommand(device=device_id, serial=serial, task=SettingsTask(thresholds={"mosquito_bug": threshold}))


def build_forgeries(private_key):
    command = build_threshold_command(9, 0.1)
    signed_original = base64.b64decode(sign_command(build_threshold_command(9, 0.8), private_key))
    forbidden_task = {"action": "set", "interval": 5, "source": "simulated"}
    return {
        "unsigned": command.model_dump_json(),
        "altered": base64.b64encode(signed_original.replace(b"0.8", b"0.1")),
        "wrong key": sign_command(command, bytes(32)),
        "wrong device": sign_command(build_threshold_command(9, 0.1, "block-2"), private_key),
        "wrong prefix": sign_model(b"teawatch update 1\n", command, private_key),
        "forbidden setting": sign_model(
            b"teawatch order 1\n", UnvalidatedCommand(device="block-1", serial=9, task=forbidden_task), private_key
        ),
    }


def test_set_applies_to_online_device_and_waits_for_offline_device(fleet, mosquitto):
    def get_camera_state(camera):
        return get_latest_payload(recorder, "block-1", f"cameras/{camera}/state")

    mosquitto.start()
    online_directory = fleet.add_device("block-1", TWO_CAMERAS)
    fleet.add_device("block-2", TWO_CAMERAS)
    with record_messages(mosquitto.port) as recorder, fleet.run_daemon("block-1"):
        with fleet.run_daemon("block-2"):
            wait_until(lambda: get_thresholds(recorder, "block-1") and get_thresholds(recorder, "block-2"))
        wait_until(lambda: "offline" in recorder.statuses)
        output = assert_success(fleet.run_signed("set", "block-*", "--threshold", "mosquito_bug=0.15"))
        assert sorted(output.splitlines()) == [
            "block-1: Changed the settings of north, south.",
            "block-2: It is offline. The order waits for it.",
        ]
        options = ["--camera", "south", "--threshold", "mosquito_bug=0.99", "--block", "7"]
        assert_success(fleet.run_signed("set", "*", *options))
        assert re.search(r"block-2 +offline .* 2 waiting", assert_success(fleet.run_fleet("list")))

        # The model gives this leaf scores of about 0.85 and 0.3, and its default threshold lies between them.
        write_scenes(online_directory / "photos", [1])
        wait_until(lambda: all(get_camera_state(camera).get("usable") for camera in ("north", "south")))
        assert get_camera_state("north")["findings"]["mosquito_bug"] > 1
        assert get_camera_state("south")["findings"]["mosquito_bug"] == 0

        with fleet.run_daemon("block-2"):
            wait_until(lambda: get_thresholds(recorder, "block-2") == [0.15, 0.99])
            wait_until(lambda: not read_registry(fleet)["block-2"].retained_commands)
    assert "thresholds*: mosquito_bug 0.99, leaf_rust 0.5" in assert_success(fleet.run_fleet("show", "block-2"))


def test_forged_and_replayed_commands_are_ignored_after_restart(fleet, mosquitto):
    first_command = sign_command(build_threshold_command(1, 0.8), fleet.private_key)
    second_command = sign_command(build_threshold_command(2, 0.9), fleet.private_key)
    forgeries = build_forgeries(fleet.private_key) | {"replayed": first_command}
    mosquitto.start()
    directory = fleet.add_device("block-1")
    # The broker delivers these in the order in which it received them, which is not that of their serials.
    mosquitto.publish("teawatch/block-1/command/order/2", second_command, retain=True)
    mosquitto.publish("teawatch/block-1/command/order/1", first_command, retain=True)
    with record_messages(mosquitto.port) as recorder, fleet.run_daemon("block-1"):
        wait_until(lambda: get_thresholds(recorder, "block-1") == [0.9])
        results = get_latest_payload(recorder, "block-1", "settings")["outcomes"]
        assert [result["serial"] for result in results] == [1, 2]

        (directory / "photos").rename(directory / "moved")
        assert "would not start again" in get_error_line(fleet.run_signed("restart", "block-1"))
        (directory / "moved").rename(directory / "photos")
        assert assert_success(fleet.run_signed("restart", "block-1")) == "block-1: Restarted.\n"
        wait_until(lambda: recorder.statuses == ["online", "stopped", "online"])

        stored_before = (directory / "state/orders.json").read_text()
        for index, forgery in enumerate(forgeries.values()):
            mosquitto.publish(f"teawatch/block-1/command/order/{10 + index}", forgery, retain=True)
        wait_until(lambda: (directory / "log").read_text().count("Ignored an order") >= len(forgeries))
        log_output = assert_success(fleet.run_fleet("logs", "block-1"))
        assert (directory / "state/orders.json").read_text() == stored_before
        assert get_thresholds(recorder, "block-1") == [0.9]
    assert log_output.count("is running") == 2


def test_collect_saves_full_size_frames_despite_unconfirmed_detection(fleet, mosquitto):
    def get_remaining_count():
        return get_latest_payload(recorder, "block-1", "settings")["cameras"]["north"]["frames_to_collect"]

    mosquitto.start()
    directory = fleet.add_device("block-1")
    with record_messages(mosquitto.port) as recorder, fleet.run_daemon("block-1"):
        wait_until(lambda: get_thresholds(recorder, "block-1"))
        assert "has no class rust" in get_error_line(fleet.run_signed("set", "block-1", "--threshold", "rust=0.5"))
        assert_success(fleet.run_signed("collect", "block-1", "--count", "4"))
        write_scenes(directory / "photos", [0, 1, 0, 0, 0, 0])
        wait_until(lambda: len(list(directory.glob("state/frames/*.json"))) >= 4)
        wait_until(lambda: not get_remaining_count())
        assert "4 new frames" in assert_success(fleet.run_fleet("frames", "block-1", "--out", "field"))
    downloaded_paths = fleet.directory.glob("field/block-1/ordinary-*.jpg")
    assert [read_photo(path).shape for path in downloaded_paths] == [(640, 640, 3)] * 4


def test_update_waits_for_next_wake_and_can_be_rolled_back(fleet, mosquitto):
    def get_model_id():
        return get_latest_payload(recorder, "block-1", "health")["model"]

    with zipfile.ZipFile(SMALL_BUNDLE) as source, zipfile.ZipFile(fleet.directory / "new.teawatch", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            copy.writestr(name, json.dumps(json.loads(data) | {"name": "new"}) if name == "manifest.json" else data)
    mosquitto.start()
    fleet.add_device("block-1")
    with record_messages(mosquitto.port) as recorder:
        with fleet.run_daemon("block-1"):
            wait_until(lambda: get_thresholds(recorder, "block-1"))
        wait_until(lambda: "offline" in recorder.statuses)
        assert "It is offline. The update waits" in assert_success(fleet.run_signed("update", "new.teawatch", "*"))
        (chunk_count,) = read_registry(fleet).chunk_counts.values()
        assert chunk_count > 1

        assert_success(fleet.run_once("block-1"))
        assert get_model_id().startswith("new@")
        assert "sleeping" in assert_success(fleet.run_signed("rollback", "block-1"))

        # The first retained message is this sentinel only if the bundle's chunks have been cleared.
        mosquitto.publish("teawatch-updates/~", "sentinel", retain=True)
        assert simple("teawatch-updates/#", hostname=LOOPBACK_HOST, port=mosquitto.port).topic == "teawatch-updates/~"
        with fleet.run_daemon("block-1"):
            wait_until(lambda: get_model_id().startswith("bundle-2@"))
