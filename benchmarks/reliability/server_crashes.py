"""Check that every alert is stored once while Mosquitto and the dashboard are killed at random times.

python -m benchmarks.reliability.server_crashes [--devices 10] [--alerts 200] [--kills 12]

Each device is the daemon's real journal and publisher, with synthetic alerts and 30 kB photos. The devices drain a
backlog and raise more alerts during the run. Mosquitto has its default settings.
"""

import logging
import random
import sqlite3
import time
from contextlib import ExitStack, closing

from benchmarks.harness import create_testbed
from edge.device.storage.store import StateStore
from edge.utils.console import create_cli_app, run_command
from tests.support.brokers import run_publisher
from tests.support.commands import wait_until
from tests.support.farm import build_alert_with_photo, run_dashboard_process

_PHOTO_BYTES = 30_000
_MAX_KILL_INTERVAL_S = 4.0
_POLL_INTERVAL_S = 0.5
_TIMEOUT_S = 400

_PhotosByEvent = dict[tuple[str, str], bytes]
"""JPEG data by (device id, event id)."""

app = create_cli_app()


def _enqueue_alerts(stores: dict[str, StateStore], numbers: range) -> _PhotosByEvent:
    photos = {}
    for device_id, store in stores.items():
        for number in numbers:
            alert, photo = build_alert_with_photo(number, device_id, _PHOTO_BYTES)
            store.enqueue_messages([alert, photo])
            photos[device_id, f"id-{number}"] = photo.payload
    return photos


def _count_events_and_photos(db: sqlite3.Connection) -> tuple[int, ...]:
    return tuple(db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("events", "photos"))


@app.command()
def run_crash_test(devices: int = 10, alerts: int = 200, kills: int = 12, seed: int = 0) -> None:
    """Kill the dashboard and the broker alternately, then verify the history."""
    logging.disable()
    rng = random.Random(seed)
    with create_testbed() as (device, broker), ExitStack() as fleet_stack, ExitStack() as dashboard_stack:
        stores = {
            f"d{index}": fleet_stack.enter_context(closing(StateStore(device.directory / f"d{index}")))
            for index in range(devices)
        }
        expected_photos = _enqueue_alerts(stores, range(alerts))
        broker.start()
        dashboard_stack.enter_context(run_dashboard_process(device.directory, broker.port))
        db = fleet_stack.enter_context(closing(sqlite3.connect(device.directory / "farm/history.sqlite")))
        for device_id, store in stores.items():
            fleet_stack.enter_context(run_publisher(store, broker.port, device=device_id))
        for kill_index in range(kills):
            expected_photos |= _enqueue_alerts(stores, range(alerts + kill_index, alerts + kill_index + 1))
            time.sleep(rng.uniform(0, _MAX_KILL_INTERVAL_S))
            if kill_index % 2:
                broker.kill()
                broker.start()
            else:
                dashboard_stack.close()  # sends SIGKILL
                dashboard_stack.enter_context(run_dashboard_process(device.directory, broker.port))

        def is_complete() -> bool:
            time.sleep(_POLL_INTERVAL_S)
            return min(_count_events_and_photos(db)) >= len(expected_photos)

        last_kill_s = time.monotonic()
        print(f"Expected: {len(expected_photos)} alerts with photos.")
        print(f"Stored (alerts, photos) at the last of {kills} kills: {_count_events_and_photos(db)}.")
        wait_until(is_complete, _TIMEOUT_S)
        print(f"Stored {time.monotonic() - last_kill_s:.0f} s later: {_count_events_and_photos(db)}.")
        stored_events = sorted(db.execute("SELECT device, id FROM events"))
        photo_rows = db.execute("SELECT device, id, jpeg FROM photos")
        stored_photos = {(device_id, event_id): jpeg for device_id, event_id, jpeg in photo_rows}
        if stored_events != sorted(expected_photos) or stored_photos != expected_photos:
            raise SystemExit("An alert or a photo was lost, altered or stored twice.")


if __name__ == "__main__":
    run_command(app)
