"""`edge dashboard` with a real daemon and Mosquitto."""

import re

import requests

from tests.support.brokers import record_messages
from tests.support.commands import wait_until
from tests.support.device import DIRECTORY_CAMERA
from tests.support.farm import run_dashboard_process
from tests.support.photos import write_scenes


def fetch_page(url):
    return requests.get(url, timeout=30).text


def test_verdict_reaches_offline_device_across_broker_crash(device, mosquitto, tmp_path):
    mosquitto.start()
    write_scenes(device.photo_directory, [1] * 5)
    with run_dashboard_process(tmp_path, mosquitto.port) as (url, _):
        with device.run_daemon(mosquitto.port):
            form_path = wait_until(lambda: re.search(r'action="/(verdicts/\d+)"', fetch_page(url)))[1]
        requests.post(url + form_path, data={"verdict": "wrong"}, timeout=30).raise_for_status()
        assert "Not yet on the device" in fetch_page(url + "history")
        mosquitto.kill()
        mosquitto.start()
        with record_messages(mosquitto.port) as recorder:
            wait_until(lambda: recorder.get_payloads("command/verdicts"))
            with device.run_daemon(mosquitto.port):
                wait_until(lambda: "closed: marked wrong" in fetch_page(url + "history"))
                wait_until(lambda: "Not yet on the device" not in fetch_page(url + "history"))
                wait_until(lambda: ("teawatch/block-7/command/verdicts", "") in recorder.messages)
                assert "<article" not in fetch_page(url)


def test_renamed_camera_closes_its_episode_and_is_deregistered(device, mosquitto, tmp_path):
    mosquitto.start()
    write_scenes(device.photo_directory, [1] * 5)
    with run_dashboard_process(tmp_path, mosquitto.port) as (url, _), record_messages(mosquitto.port) as recorder:
        with device.run_daemon(mosquitto.port):
            wait_until(lambda: "<article" in fetch_page(url))
        for path in device.photo_directory.iterdir():
            path.unlink()
        with device.run_daemon(mosquitto.port, extra_config=DIRECTORY_CAMERA.replace("north", "east")):
            wait_until(lambda: "closed: camera removed" in fetch_page(url + "history"))
            wait_until(lambda: ("teawatch/block-7/cameras/north/state", "") in recorder.messages)
        assert "<article" not in fetch_page(url)
        assert "no longer in use" in fetch_page(url + "camera?device=block-7&camera=north")
