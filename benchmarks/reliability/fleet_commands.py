"""Changes a threshold on 20 real daemons, five of them offline, with one command. Then forges and replays it.

python -m benchmarks.reliability.fleet_commands
"""

import argparse
import base64
import time
from contextlib import ExitStack

from benchmarks.harness import create_testbed
from edge.protocol.signed_commands import SettingsTask, SignedCommand, sign_command
from tests.support.brokers import MessageRecorder, Mosquitto, record_messages
from tests.support.commands import assert_success, wait_until
from tests.support.fleet import FleetHarness, get_latest_payload
from tests.support.photos import write_scenes

DEVICE_IDS = [f"block-{index:02}" for index in range(20)]
OFFLINE_DEVICE_IDS = DEVICE_IDS[:5]
# On the synthetic leaf, the small model has several detections at this threshold, and one at its default.
LOWERED_THRESHOLD = 0.15
_STARTUP_TIMEOUT_S = 300


def _get_thresholds(recorder: MessageRecorder) -> list[float | None]:
    """Return the threshold that each device last reported, or None where it has reported no settings."""
    reports = (get_latest_payload(recorder, device_id, "settings") for device_id in DEVICE_IDS)
    return [report["cameras"]["north"]["thresholds"]["mosquito_bug"] if report else None for report in reports]


def _build_forgeries(device_id: str, private_key: bytes) -> list[bytes]:
    """Return an unsigned command, an altered one, and a correctly signed one with a stale serial."""
    task = SettingsTask(thresholds={"mosquito_bug": 0.9})
    future_command = SignedCommand(device=device_id, serial=2**50, task=task)
    stale_command = SignedCommand(device=device_id, serial=1, task=task)
    altered = base64.b64encode(base64.b64decode(sign_command(future_command, private_key)).replace(b"0.9", b"0.8"))
    return [future_command.model_dump_json().encode(), altered, sign_command(stale_command, private_key)]


def _start_fleet(fleet: FleetHarness, recorder: MessageRecorder, daemons: ExitStack) -> None:
    """Start every daemon, and kill those in `OFFLINE_DEVICE_IDS` once all have reported their settings."""
    with ExitStack() as offline_daemons:
        for device_id in DEVICE_IDS:
            fleet.add_device(device_id)
            (offline_daemons if device_id in OFFLINE_DEVICE_IDS else daemons).enter_context(fleet.run_daemon(device_id))
        wait_until(lambda: all(_get_thresholds(recorder)), _STARTUP_TIMEOUT_S)
    wait_until(lambda: recorder.statuses.count("offline") == len(OFFLINE_DEVICE_IDS))


def _lower_threshold(fleet: FleetHarness) -> None:
    started_s = time.monotonic()
    output = assert_success(fleet.run_signed("set", "*", "--threshold", f"mosquito_bug={LOWERED_THRESHOLD}"))
    elapsed_s = time.monotonic() - started_s
    print(f"In {elapsed_s:.1f} s: {output.count('Changed')} changed, and {output.count('waits')} pending")
    print(assert_success(fleet.run_fleet("list")))


def _send_forgeries(
    fleet: FleetHarness, broker: Mosquitto, recorder: MessageRecorder, replays: list[tuple[str, str]]
) -> None:
    def count_ignored() -> int:
        logs = ((fleet.directory / device_id / "log").read_text() for device_id in DEVICE_IDS)
        return sum(log.count("Ignored an order") for log in logs)

    forgeries = [
        (f"teawatch/{device_id}/command/order/1", payload)
        for device_id in DEVICE_IDS
        for payload in _build_forgeries(device_id, fleet.private_key)
    ]
    messages = [*forgeries, *replays]
    for topic, payload in messages:
        broker.publish(topic, payload)
    wait_until(lambda: count_ignored() >= len(messages))
    # Each device has one result from the genuine command.
    reports = (get_latest_payload(recorder, device_id, "settings") for device_id in DEVICE_IDS)
    executed_count = sum(len(report["outcomes"]) - 1 for report in reports)
    print(f"Of {len(messages)} forged or replayed commands: {count_ignored()} ignored, {executed_count} executed")


def _check_detections(fleet: FleetHarness, recorder: MessageRecorder) -> None:
    def get_camera_states() -> list[dict]:
        return [get_latest_payload(recorder, device_id, "cameras/north/state") for device_id in DEVICE_IDS]

    for device_id in DEVICE_IDS:
        write_scenes(fleet.directory / device_id / "photos", [1])
    wait_until(lambda: all(state.get("usable") for state in get_camera_states()))
    device_count = sum(state["findings"]["mosquito_bug"] > 1 for state in get_camera_states())
    print(f"{device_count} of {len(DEVICE_IDS)} devices then had detections that only the new threshold admits")


def main() -> None:
    """Run the benchmark and print its results."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    with create_testbed() as (device, broker), ExitStack() as daemons:
        broker.start()
        fleet = FleetHarness(device.directory, broker.port)
        recorder = daemons.enter_context(record_messages(broker.port))
        _start_fleet(fleet, recorder, daemons)
        _lower_threshold(fleet)
        replays = [(topic, payload) for topic, payload in recorder.messages if "/command/order/" in topic and payload]
        for device_id in OFFLINE_DEVICE_IDS:
            daemons.enter_context(fleet.run_daemon(device_id))
        wait_until(lambda: set(_get_thresholds(recorder)) == {LOWERED_THRESHOLD}, _STARTUP_TIMEOUT_S)
        _send_forgeries(fleet, broker, recorder, replays)
        _check_detections(fleet, recorder)
        print(assert_success(fleet.run_fleet("show", DEVICE_IDS[0])))


if __name__ == "__main__":
    main()
