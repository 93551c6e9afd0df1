import os
import re

from edge.device.management.active_model import ModelSlots, get_update_path
from edge.protocol.loopback import find_free_port
from tests.support.bundles import write_modified_bundle
from tests.support.commands import assert_success, run_cli
from tests.support.photos import get_scene, write_photo, write_scenes


def test_doctor_passes_working_device_and_saves_frame(device, mosquitto, tmp_path):
    mosquitto.start()
    write_scenes(device.photo_directory, [0])
    output = assert_success(run_cli("edge", "doctor", "--config", device.write_config(mosquitto.port), cwd=tmp_path))
    subjects = re.findall(r"^(?:ok|note) +([\w ]+):", output, re.MULTILINE)
    assert subjects == ["config", "model", "camera north", "broker", "disk", "heat", "memory", "power", "clock"]
    assert (tmp_path / "camera-north.jpg").exists()
    assert not device.state_dir.exists()


def test_doctor_reports_every_failure_without_passwords(device, tmp_path):
    write_photo(device.photo_directory / "night.jpg", get_scene(0).render(0) // 20)
    port = find_free_port()
    cameras = (
        '[[camera]]\nname = "a"\nsource = "photos"\n'
        f'[[camera]]\nname = "b"\nsource = "http://me:hunter2@127.0.0.1:{port}/"'
    )
    result = run_cli("edge", "doctor", "--config", device.write_config(port, 'variant = "none"', cameras), cwd=tmp_path)
    failures = dict(re.findall(r"^FAIL +([\w ]+): (.*)", result.stdout, re.MULTILINE))
    assert result.returncode == 1
    assert list(failures) == ["model", "camera a", "camera b", "broker"]
    assert "Too dark" in failures["camera a"]
    assert "hunter2" not in result.stdout + result.stderr


def test_doctor_checks_active_update_and_shows_local_time(device, tmp_path):
    config_file = device.write_config(find_free_port(), 'variant = "tflite-int8"\nconf = 0.35')
    update_path = get_update_path(device.state_dir, "ab" * 32)
    update_path.parent.mkdir(parents=True)
    slots = ModelSlots.create_empty().model_copy(update={"current_sha256": update_path.stem})
    (update_path.parent / "slots.json").write_text(slots.model_dump_json(by_alias=True))
    write_modified_bundle(update_path, lambda manifest: manifest.update(name="site"))
    env = os.environ | {"TZ": "Asia/Colombo"}
    output = run_cli("edge", "doctor", "--config", config_file, cwd=tmp_path, env=env).stdout
    assert re.search(r"ok +model: site@\w+, a remote update, passes .* Thresholds: \w+ 0.35", output), output
    assert "in Asia/Colombo (UTC+0530)" in output
    update_path.write_bytes(b"damaged")
    assert "FAIL  model" in run_cli("edge", "doctor", "--config", config_file, cwd=tmp_path).stdout
