"""Device payloads, and clients and processes for the dashboard."""

import json
import re
import time
from contextlib import contextmanager
from functools import lru_cache
from types import SimpleNamespace

from edge.device.storage.journal import OutboxMessage, Priority
from edge.farm.dashboard.app import create_app
from edge.protocol.topics import build_device_topic, build_evidence_topic
from edge.utils.web import add_access_control
from tests.support.commands import build_command, start_process, wait_until
from tests.support.servers import HOST

CONNECTED = SimpleNamespace(is_connected=True)
"""A broker status for `create_app`."""


def format_timestamp(days_ago=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - days_ago * 86400))


def build_alert(number, **fields):
    """Return an alert payload with the required fields, overridden by `fields`."""
    required_fields = {
        "schema": 1,
        "id": f"id-{number}",
        "episode": f"episode-{number}",
        "event": "opened",
        "device": "block-7",
        "camera": "north",
        "disease": "leaf_rust",
        "confidence": 0.8,
        "count": 2,
        "time": format_timestamp(),
        "model": "m@1",
    }
    return json.dumps(required_fields | fields).encode()


def build_report(days_ago=0, **fields):
    """Return the payload of a camera state, a health report or settings."""
    return json.dumps({"time": format_timestamp(days_ago)} | fields).encode()


def build_alert_with_photo(number, device="block-7", photo_bytes=2000):
    """Return the outbox messages of an alert and its photo."""
    topic = build_evidence_topic("north", f"id-{number}")
    jpeg = b"\xff\xd8\xff" + f"{device} {number}".encode().ljust(photo_bytes)
    payload = build_alert(number, device=device, evidence=build_device_topic(device, topic))
    return [OutboxMessage("alert", payload, Priority.ESSENTIAL), OutboxMessage.from_photo(topic, jpeg)]


def enqueue_alerts(store, numbers):
    """Add an alert and a photo for each of `numbers` to a device's outbox."""
    store.enqueue_messages([message for number in numbers for message in build_alert_with_photo(number)])


def receive_message(history, subtopic, payload, retained=False):
    """Ingest a message from the device `block-7`."""
    history.ingest_message(build_device_topic("block-7", subtopic), payload, retained)


def drain_outbox(store, history, is_delivered=lambda: True):
    """Send the outbox of `block-7` as its publisher does, through a broker that may drop messages."""
    for priority in Priority:
        while unsent := store.get_next_unsent(priority):
            position, message = unsent
            store.mark_sent(position)
            if is_delivered():
                receive_message(history, message.topic, store.journal.build_payload(message))
    journal, sequence = store.journal.get_head()
    newest_id = store.journal.get_event_id(sequence)
    head = {"journal": journal, "sequence": sequence, "newest_id": newest_id, "cameras": ["north"]}
    receive_message(history, "journal", json.dumps(head).encode())


def count_events_and_photos(history):
    with history.open_reader() as db:
        return tuple(db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("events", "photos"))


@lru_cache(maxsize=1)
def get_client(history, password=None):
    """Return a client of the dashboard with access control. It is cached, so that templates compile once."""
    app = create_app(history, CONNECTED)
    add_access_control(app, password)
    return app.test_client()


def get_page(history, path):
    response = get_client(history).get(path)
    assert response.status_code == 200
    return response.text


def get_home_page(history):
    return get_page(history, "/")


def count_cards(history):
    """Return the number of episode cards on the home page."""
    return get_home_page(history).count("<article")


@contextmanager
def run_web_command(log_path, *arguments):
    """Run an `edge` command that serves a page, and yield its URL and the process. Exiting sends SIGKILL."""
    with start_process(build_command("edge", *arguments), log_path) as process:
        yield wait_until(lambda: re.search(r"http://\S+/", log_path.read_text()))[0], process


def run_dashboard_process(directory, broker_port, listen=0, config=None):
    """Return `run_web_command` for `edge dashboard`, with its state in `directory/farm`."""
    arguments = ["--broker", f"mqtt://{HOST}:{broker_port}", "--listen", listen, "--state-dir", directory / "farm"]
    if config:
        arguments += ["--config", config]
    return run_web_command(directory / "dashboard.log", "dashboard", *arguments)


@contextmanager
def open_browser_page(chromium, **options):
    """Yield a Playwright page in a Chromium that can reach only loopback."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--disable-quic", "--disable-gpu", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]
        browser = playwright.chromium.launch(executable_path=chromium, args=arguments)
        yield browser.new_page(**options)
        browser.close()
