"""Time the dashboard with 500 devices and a season of history, then kill it and the broker under load.

python -m benchmarks.reliability.fleet_load [--devices 500] [--no-kills]

Each device is the daemon's real outbox and publisher, on its own connection, with synthetic alerts. Mosquitto has its
default settings.
"""

import logging
import random
import resource
import sqlite3
import time
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing import get_context
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import create_testbed, measure_seconds
from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.farm.history import ingest
from edge.farm.history.database import History
from edge.images import encode_jpeg
from edge.utils.console import create_cli_app, run_command
from tests.support.brokers import Mosquitto, run_publisher
from tests.support.commands import wait_until
from tests.support.farm import build_alert, build_report, open_browser_page, run_dashboard_process
from tests.support.photos import get_scene
from tests.support.tools import require_tool

_ROUND_COUNT = 10
_ROUND_S = 4
_SEASON_DAYS = 90
# paho waits with select(), which accepts only a process's first 1,024 file descriptors.
_DEVICES_PER_PROCESS = 100
_JOURNAL_BYTES = 200_000
_PAGE_LOAD_COUNT = 5
_LIVE_ALERT_COUNT = 15
_POLL_INTERVAL_S = 0.5
_TIMEOUT_S = 300
_SUMMARY_FIELDS = {
    "camera": "north",
    "date": "",
    "frames": 144,
    "usable_share": 0.5,
    "unusable": {},
    "frames_with": {},
    "open_episodes": 0,
}
_SEVERITY_FIELDS = {"measure": 3, "unit": "found per frame", "daily": [1, 2] * 7}

app = create_cli_app()


def _build_season_messages(device_index: int, jpeg: bytes) -> list[tuple[str, bytes]]:
    """Return one device's `(subtopic, payload)` pairs. Every fifth device ends with an open episode."""
    camera_settings = {
        "block": f"b{device_index // 10}",
        "latitude": 7 + device_index // 25 / 1000,
        "longitude": device_index % 25 / 1000,
    }
    messages = [
        ("health", build_report()),
        ("settings", build_report(cameras={"north": camera_settings})),
        ("cameras/north/state", build_report(usable=True)),
    ]
    messages += [("summary", build_alert(f"day{day}", **_SUMMARY_FIELDS)) for day in range(_SEASON_DAYS)]
    for index in range(20 + (device_index % 5 == 0)):
        fields = _SEVERITY_FIELDS | {"episode": f"old{index // 2}", "event": ("opened", "resolved")[index % 2]}
        messages.append(("alert", build_alert(f"old{index}", **fields)))
    return [*messages, ("cameras/north/evidence/id-old20", jpeg)]


def _populate_history(state_directory: Path, device_count: int) -> int:
    """Store a season of messages from each device, and return the event count."""
    state_directory.mkdir()
    jpeg = encode_jpeg(get_scene(0).render(1), 60)
    with closing(History(state_directory)) as history, history.begin_write() as db:
        for index in range(device_count):
            for subtopic, payload in _build_season_messages(index, jpeg):
                ingest.store_message(db, f"d{index}", subtopic.split("/"), payload, retained=False)
        return db.execute("SELECT count(*) FROM events").fetchone()[0]


def _run_devices(directory: Path, indices: range, broker_port: int, stop_event: Event) -> None:
    """Publish one alert from each device in each round, then serve backfill requests until `stop_event` is set."""
    logging.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with ExitStack() as stack:
        stores = [
            stack.enter_context(closing(StateStore(directory / f"d{index}", _JOURNAL_BYTES))) for index in indices
        ]
        for index, store in zip(indices, stores, strict=True):
            stack.enter_context(run_publisher(store, broker_port, device=f"d{index}"))
        for round_index in range(_ROUND_COUNT):
            for store in stores:
                store.enqueue_messages([OutboxMessage("alert", build_alert(f"new{round_index}"), Priority.ESSENTIAL)])
                time.sleep(_ROUND_S / len(stores))
        stop_event.wait()


def _time_page_loads(directory: Path, broker_port: int) -> None:
    with (
        run_dashboard_process(directory, broker_port) as (url, process),
        open_browser_page(require_tool("chromium")) as page,
    ):
        server = psutil.Process(process.pid)
        for path in ("", "map", "devices", "history", "camera?device=d5&camera=north", "metrics"):
            start_cpu_s = sum(server.cpu_times()[:2])
            times_s = [measure_seconds(partial(page.goto, url + path)) for _ in range(_PAGE_LOAD_COUNT)]
            cpu_s = (sum(server.cpu_times()[:2]) - start_cpu_s) / _PAGE_LOAD_COUNT
            print(f"/{path}: median {median(times_s):.2f} s, maximum {max(times_s):.2f} s, server CPU {cpu_s:.2f} s")


def _time_live_alerts(url: str, broker: Mosquitto) -> None:
    with open_browser_page(require_tool("chromium")) as page:

        def publish_and_wait(label: str) -> None:
            broker.publish("teawatch/d1/alert", build_alert(label, disease=label))
            page.wait_for_function(
                "label => document.querySelector('h3').innerText.toLowerCase().includes(label)", arg=label
            )

        page.goto(url)
        latencies_s = []
        for index in range(_LIVE_ALERT_COUNT):
            time.sleep(random.random())  # a random phase relative to the page's polling
            latencies_s.append(measure_seconds(partial(publish_and_wait, f"live{index}")))
        print(f"From alert to page: median {median(latencies_s):.2f} s, maximum {max(latencies_s):.2f} s")


def _run_crash_test(directory: Path, broker: Mosquitto, device_count: int) -> None:
    context = get_context("fork")
    stop_event = context.Event()
    processes = []
    for start in range(0, device_count, _DEVICES_PER_PROCESS):
        indices = range(start, min(start + _DEVICES_PER_PROCESS, device_count))
        arguments = directory, indices, broker.port, stop_event
        processes.append(context.Process(target=_run_devices, args=arguments, daemon=True))
    with run_dashboard_process(directory, broker.port):  # exiting sends SIGKILL
        for process in processes:
            process.start()
        time.sleep(3 * _ROUND_S)
    time.sleep(2 * _ROUND_S)
    with (
        run_dashboard_process(directory, broker.port) as (url, _),
        closing(sqlite3.connect(directory / "farm/history.sqlite")) as db,
    ):
        time.sleep(_ROUND_S * random.uniform(1, 2))
        broker.kill()
        time.sleep(2)
        broker.start()
        sent_count = device_count * _ROUND_COUNT
        query = "SELECT count(*), count(DISTINCT device || id) FROM events WHERE id LIKE 'id-new%'"

        def is_complete() -> bool:
            time.sleep(_POLL_INTERVAL_S)
            return db.execute(query).fetchone()[0] >= sent_count

        wait_until(is_complete, _TIMEOUT_S)
        stop_event.set()
        for process in processes:
            process.join()
        stored_count, distinct_count = db.execute(query).fetchone()
        print(f"Alerts sent: {sent_count}; stored: {stored_count}; distinct: {distinct_count}", flush=True)
        _time_live_alerts(url, broker)


@app.command()
def run_load_test(devices: int = 500, kills: bool = True) -> None:
    """Time each page, then kill the dashboard and the broker while the devices publish."""
    with create_testbed() as (device, broker):
        print(f"History: {_populate_history(device.directory / 'farm', devices)} events", flush=True)
        broker.start()
        _time_page_loads(device.directory, broker.port)
        if kills:
            _run_crash_test(device.directory, broker, devices)


if __name__ == "__main__":
    run_command(app)
