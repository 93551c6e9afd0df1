"""`edge run --once`, for a board that sleeps."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.brokers import record_messages
from tests.support.commands import assert_success
from tests.support.fleet import DIRECTORY_CAMERA, get_latest_payload
from tests.support.photos import write_scenes

LIVE_CAMERA = '[[camera]]\nname = "live"\nsource = "simulated"\n'


def test_run_once_confirms_episode_across_wake_cycles_and_broker_outage(fleet, mosquitto):
    directory = fleet.add_device("solar", DIRECTORY_CAMERA + "interval = 600\n" + LIVE_CAMERA)
    write_scenes(directory / "photos", [0, 0, 1, 1])
    offline_result = fleet.run_once("solar")
    assert_success(offline_result)
    assert "No connection" in offline_result.stderr

    mosquitto.start()
    write_scenes(directory / "photos", [1], prefix="later")
    mosquitto.publish("teawatch/solar/status", "sleeping", retain=True)
    with record_messages(mosquitto.port) as recorder, ThreadPoolExecutor() as executor:
        photo_command = executor.submit(fleet.run_fleet, "photo", "solar", "--camera", "live")
        assert_success(fleet.run_once("solar", "--every", "30"))
    assert "solar.jpg, taken" in assert_success(photo_command.result())
    (alert,) = recorder.alerts
    assert alert["event"] == "opened"
    assert alert["frames_seen"] == 3
    assert recorder.statuses[1:] == ["online", "sleeping"]
    assert alert["evidence"] in dict(recorder.messages)
    assert [health["next_wake_s"] for health in recorder.get_payloads("health")] == [1800]
    assert get_latest_payload(recorder, "solar", "cameras/live/state")["usable"]
    assert get_latest_payload(recorder, "solar", "cameras/north/state")["episodes"][0]["episode"] == alert["episode"]
