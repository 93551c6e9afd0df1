"""The requests and direct transfers of `edge fleet`, against a running daemon on Mosquitto."""

import json
import subprocess
import time

import pytest

from edge.device.management.active_model import ModelSlots
from edge.images import read_photo
from edge.protocol.loopback import LOOPBACK_HOST
from tests.support.brokers import record_messages
from tests.support.bundles import write_modified_bundle
from tests.support.commands import assert_success, build_command, get_error_line, run_cli, wait_until

CAMERA = '[[camera]]\nname = "north"\nsource = "simulated"\ninterval = 600\n'
YEAR_S = 365 * 86400


@pytest.fixture
def run_fleet(mosquitto, tmp_path):
    broker_url = f"mqtt://{LOOPBACK_HOST}:{mosquitto.port}"
    return lambda *arguments: run_cli("edge", "fleet", *arguments, "--broker", broker_url, cwd=tmp_path)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_requests_return_photo_diagnostics_and_frames_within_rate_limit(device, mosquitto, run_fleet, tmp_path):
    mosquitto.start()
    with record_messages(mosquitto.port) as recorder, device.run_daemon(mosquitto.port, extra_config=CAMERA):
        wait_until(lambda: recorder.get_payloads("cameras/north/state"))
        assert "taken 0 s ago" in assert_success(run_fleet("photo", "block-7"))
        assert read_photo(tmp_path / "block-7.jpg").shape == (640, 640, 3)

        report = json.loads(assert_success(run_fleet("diagnostics", "block-7")).removeprefix("block-7: "))
        assert report["health"]["variant"] == "tflite-int8"
        assert report["cameras"]["north"]["usable"] is True
        assert report["thresholds"]["source"] == "the bundle"
        assert "leaf_rust" in report["thresholds"]["by_class"]

        assert "1 new frames" in assert_success(run_fleet("frames", "block-7", "--out", "field"))
        assert read_files(tmp_path / "field/block-7") == read_files(device.state_dir / "frames")
        assert "No answer" in get_error_line(run_fleet("diagnostics", "nobody", "--patience", "1"))

        requests = [{"action": "frame", "name": "../state.sqlite"}, {"action": "reboot"}, *[{"action": "photo"}] * 6]
        for index, fields in enumerate(requests):
            mosquitto.publish("teawatch/block-7/command", json.dumps({"id": f"r{index}", **fields}))
        wait_until(lambda: any(reply["id"] == "r7" for reply in recorder.get_payloads("reply")))
    error_prefixes = [(reply["error"] or "")[:13] for reply in recorder.get_payloads("reply")[-8:]]
    assert error_prefixes == ["There is no s", "Not a command", *[""] * 4, *["Too many requ"] * 2]


def test_update_resumes_after_broker_restart_without_daemon_restart(device, mosquitto, tmp_path):
    def is_update_confirmed(health):
        return health["update"] == "kept" and "farm@" in health["model"]

    mosquitto.start()
    key_config = assert_success(run_cli("edge", "fleet", "keygen", "owner.key", cwd=tmp_path))
    key_file = tmp_path / "owner.key"
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert "File exists" in get_error_line(run_cli("edge", "fleet", "keygen", "owner.key", cwd=tmp_path))
    bundle = write_modified_bundle(tmp_path / "farm.teawatch", lambda manifest: manifest.update(name="farm"))
    command = build_command("edge", "fleet", "update", bundle, "block-7", "--key", key_file)
    # The last update came from a sender whose clock was a year ahead.
    (device.state_dir / "models").mkdir(parents=True)
    slots = ModelSlots.create_empty(last_serial=round(1000 * (time.time() + YEAR_S)))
    (device.state_dir / "models/slots.json").write_text(slots.model_dump_json(by_alias=True))
    with device.run_daemon(mosquitto.port, extra_config=key_config + CAMERA.replace("600", "0.1")) as daemon:
        wait_until(lambda: "Connected" in device.log_file.read_text())
        with subprocess.Popen([*command, "--config", device.config_file], stdout=subprocess.PIPE, text=True) as sender:
            wait_until(lambda: any(path.stat().st_size for path in device.state_dir.glob("models/[!.]*.part")))
            mosquitto.stop()
            mosquitto.start()
            assert "block-7: runs farm@" in sender.communicate(timeout=300)[0]
        with record_messages(mosquitto.port) as recorder:
            wait_until(lambda: any(map(is_update_confirmed, recorder.get_payloads("health"))))
        assert daemon.poll() is None
