import json
import os
import re
import shutil
import socket
from datetime import datetime, timezone

import pytest

from edge import Detector
from edge.cameras.base import Source
from edge.cameras.factory import open_camera
from edge.cameras.simulated import HEALTHY_FRAME_COUNT
from edge.datasets.dataset import Dataset
from edge.protocol.loopback import LOOPBACK_HOST, find_free_port, run_embedded_broker, run_subscriber
from tests.support.brokers import record_messages
from tests.support.commands import assert_success, build_command, get_error_line, run_cli, wait_until
from tests.support.network_monitor import NetworkMonitor
from tests.support.photos import get_scene, write_photo, write_scenes


def is_outbox_empty(device):
    return not device.query_state("SELECT 1 FROM outbox")


@pytest.mark.parametrize("disease", ["mosquito_bug", "leaf_rust"])
def test_daemon_emits_correct_alert_for_real_photos(device, mosquitto, real_data, disease):
    dataset = Dataset(real_data / "tea-field")
    for sample in dataset.get_samples("test"):
        if {dataset.class_names[class_id] for class_id in sample.labels.class_ids} == {disease}:
            shutil.copy2(sample.image_path, device.photo_directory)
    mosquitto.start()
    with record_messages(mosquitto.port) as recorder, device.run_daemon(mosquitto.port, model="") as daemon:
        device.wait_until_photos_processed()
        wait_until(lambda: recorder.statuses)
        daemon.terminate()
        wait_until(lambda: recorder.statuses == ["online", "stopped"])
    assert [(alert["event"], alert["disease"]) for alert in recorder.alerts] == [("opened", disease)]
    assert recorder.alerts[0]["variant"].endswith("-int8")


def test_daemon_emits_documented_alert_once_across_restart(device):
    write_scenes(device.photo_directory, [0, 0, 1, 1, 1, 1])
    port = find_free_port()
    with run_embedded_broker(port), record_messages(port) as recorder:
        for run_number in (1, 2):
            with device.run_daemon(port) as daemon:
                write_scenes(device.photo_directory, [1, 1, 1], prefix=f"later{run_number}-")
                device.wait_until_photos_processed()
                wait_until(lambda: recorder.statuses[-1:] == ["online"] and is_outbox_empty(device))
                daemon.terminate()
                assert daemon.wait() == 0
                wait_until(lambda: recorder.statuses[-1] == "stopped")
    (alert,) = recorder.alerts
    topics = {topic.removeprefix("teawatch/block-7/") for topic, _ in recorder.messages} - {"summary"}
    evidence_topic = f"cameras/north/evidence/{alert['id']}"
    assert topics == {"status", "alert", "health", "settings", "journal", "cameras/north/state", evidence_topic}
    expected_fields = {
        "schema": 1,
        "event": "opened",
        "device": "block-7",
        "camera": "north",
        "disease": "mosquito_bug",
        "count": 1,
        "frames_seen": 3,
        "frames_checked": 5,
        "simulated": False,
    }
    assert alert.items() >= expected_fields.items()
    assert alert["id"] != alert["episode"]
    assert 0.25 <= alert["confidence"] <= 1
    assert alert["model"].startswith("starter@")
    alert_age = datetime.now(timezone.utc) - datetime.strptime(alert["time"], "%Y-%m-%dT%H:%M:%S%z")
    assert abs(alert_age.total_seconds()) < 900


def test_daemon_delivers_alert_after_outage_and_kill_and_sets_last_will(device, mosquitto):
    write_scenes(device.photo_directory, [1, 1, 1])
    with device.run_daemon(mosquitto.port):
        device.wait_until_photos_processed()
        wait_until(lambda: "Connection refused. Start it, or check [mqtt]" in device.log_file.read_text())
    ((unsent_payload,),) = device.query_state("SELECT payload FROM outbox WHERE topic = 'alert'")
    mosquitto.start()
    with record_messages(mosquitto.port) as recorder:
        with device.run_daemon(mosquitto.port):
            wait_until(lambda: is_outbox_empty(device))
        wait_until(lambda: recorder.statuses == ["online", "offline"])
    journal_name = recorder.get_payloads("journal")[0]["journal"]
    assert recorder.alerts == [json.loads(unsent_payload) | {"journal": journal_name, "sequence": 1}]
    with record_messages(mosquitto.port) as late_recorder:
        wait_until(lambda: late_recorder.statuses == ["offline"])


def test_daemon_notifies_systemd_without_broker(device):
    socket_name = f"teawatch-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{socket_name}")
        notify_socket.settimeout(90)
        with device.run_daemon(find_free_port(), env=os.environ | {"NOTIFY_SOCKET": f"@{socket_name}"}) as daemon:
            assert notify_socket.recv(99) == b"READY=1"
            assert notify_socket.recv(99) == b"WATCHDOG=1"
            daemon.terminate()
            notifications_before_stop = set(iter(lambda: notify_socket.recv(99), b"STOPPING=1"))
            assert notifications_before_stop <= {b"WATCHDOG=1"}
            assert daemon.wait() == 0


def test_daemon_reports_failed_cameras_without_stalling_others(device, mosquitto):
    mosquitto.start()
    write_photo(device.directory / "night/a.jpg", get_scene(0).render(1) // 12)
    with socket.create_server((LOOPBACK_HOST, 0)) as unresponsive_server, record_messages(mosquitto.port) as recorder:
        sources = {
            "hung": f"http://{LOOPBACK_HOST}:{unresponsive_server.getsockname()[1]}/",
            "night": "night",
            "north": "photos",
            "unreachable": f"rtsp://me:hunter2@{LOOPBACK_HOST}:{find_free_port()}/",
        }
        cameras = "".join(f'[[camera]]\nname = "{name}"\nsource = "{source}"\n' for name, source in sources.items())
        write_scenes(device.photo_directory, [1, 1, 1])
        with device.run_daemon(mosquitto.port, extra_config=cameras):
            wait_until(lambda: all(map(recorder.get_payloads, ("alert", "night/state", "unreachable/state", "health"))))
    assert recorder.get_payloads("night/state")[-1]["reason"] == "dark"
    assert recorder.get_payloads("unreachable/state")[-1]["reason"] == "offline"
    assert "hunter2" not in str(recorder.messages) + device.log_file.read_text()


def test_daemon_republishes_discovery_when_home_assistant_restarts(device, mosquitto):
    mosquitto.start()
    topics = []
    with run_subscriber(LOOPBACK_HOST, mosquitto.port, lambda topic, _: topics.append(topic), "homeassistant/device/#"):
        with device.run_daemon(mosquitto.port):
            wait_until(lambda: topics)
            mosquitto.publish("homeassistant/status", "online")
            wait_until(lambda: len(topics) > 1)
        assert topics == ["homeassistant/device/block-7/config"] * 2


def test_daemon_reports_unknown_config_key_in_one_line(tmp_path):
    (tmp_path / "edge.toml").write_text("[mqqt]")
    assert "Did you mean `mqtt`?" in get_error_line(run_cli("edge", "run", "--config", tmp_path / "edge.toml"))


def test_simulated_camera_starts_with_healthy_frames():
    camera = open_camera(Source("simulated", ""))
    detector = Detector(variant="tflite-int8")
    labels = {label for _ in range(HEALTHY_FRAME_COUNT) for label in detector(camera.read().image).labels}
    assert not labels & set(detector.bundle.manifest.diseases)


def test_demo_emits_alert_and_connects_only_to_broker(tmp_path):
    monitor = NetworkMonitor(tmp_path)
    result = monitor.run(build_command("edge", "demo"))
    output = assert_success(result)
    assert "SIMULATED" in output
    assert "Dashboard: http://127.0.0.1:" in output
    assert result.stderr == ""
    (alert,) = map(json.loads, re.findall(r"^teawatch/demo/alert (.*)$", output, re.MULTILINE))
    assert alert["event"] == "opened"
    assert alert["disease"] == "mosquito_bug"
    assert alert["simulated"] is True
    # Port 0 is the dashboard binding to any free port.
    assert monitor.addresses - {"127.0.0.1:0"} == set(re.findall(r"mqtt://([\d.:]+)", output))
    # A runtime that sends telemetry first stores an identifier in the home directory.
    assert {path.parent.name for path in monitor.home.rglob("*") if path.is_file()} <= {"teawatch"}
