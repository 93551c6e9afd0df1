"""Notifications through Apprise, to a real SMTP server and a webhook."""

import base64
import email
import json
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
import requests
from aiosmtpd.controller import Controller

from edge.farm.notifications.channels import send_test_notification
from edge.utils.errors import ConfigError
from tests.support.commands import wait_until
from tests.support.farm import build_alert_with_photo, run_dashboard_process
from tests.support.servers import HOST, find_free_port, serve_http

SECRET = "s3cret-token"


@contextmanager
def run_smtp_server(port):
    """Yield the list of received emails."""
    emails = []

    async def handle_data(_server, _session, envelope):
        emails.append(email.message_from_bytes(envelope.content))
        return "250 OK"

    server = Controller(SimpleNamespace(handle_DATA=handle_data), hostname=HOST, port=port, server_hostname="localhost")
    server.start()
    try:
        yield emails
    finally:
        server.stop()


@pytest.fixture
def webhook():
    webhook = SimpleNamespace(is_available=True, messages=[])

    def handle_request(request):
        message = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        if not webhook.is_available:
            return 503, {}, b""
        webhook.messages.append(message)
        return 200, {}, b""

    with serve_http(handle_request) as host:
        webhook.url = f"json://{host}/{SECRET}"
        yield webhook


def write_config(directory, *urls):
    path = directory / "farm.toml"
    path.write_text("".join(f'[[notify]]\nurl = "{url}"\n' for url in urls))
    return path


def count_outbox_entries(directory):
    with closing(sqlite3.connect(directory / "farm/history.sqlite")) as db:
        return db.execute("SELECT count(*) FROM outbox").fetchone()[0]


def test_notifier_delivers_alert_and_photo_once_across_outage_and_crash(mosquitto, webhook, tmp_path):
    def publish_messages(*messages):
        for message in messages:
            mosquitto.publish(f"teawatch/block-7/{message.topic}", message.payload)

    mosquitto.start()
    webhook.is_available = False
    smtp_port = find_free_port()
    email_url = f"mailto://{HOST}:{smtp_port}?from=farm@x.example&to={SECRET}@x.example"
    config_path = write_config(tmp_path, webhook.url, email_url)
    first_alert, first_photo = build_alert_with_photo(1)
    second_alert, second_photo = build_alert_with_photo(2)

    with run_dashboard_process(tmp_path, mosquitto.port, config=config_path) as (url, _):
        publish_messages(first_alert, first_photo)
        wait_until(lambda: requests.get(url, timeout=30).text.count("has taken no message") == 2)
        for path in ("", "metrics"):
            assert SECRET not in requests.get(url + path, timeout=30).text
    assert SECRET not in (tmp_path / "dashboard.log").read_text()
    for path in (tmp_path / "farm").iterdir():
        assert SECRET.encode() not in path.read_bytes()

    # A duplicate and a new alert arrive while the dashboard is down.
    publish_messages(first_alert, first_photo, second_alert, second_photo)
    webhook.is_available = True
    with run_smtp_server(smtp_port) as emails, run_dashboard_process(tmp_path, mosquitto.port, config=config_path):
        wait_until(lambda: len(emails) >= 2 and len(webhook.messages) >= 2 and not count_outbox_entries(tmp_path))
    webhook_photos = [
        [base64.b64decode(attachment["base64"]) for attachment in message["attachments"]]
        for message in webhook.messages
    ]
    email_photos = [
        [part.get_payload(decode=True) for part in message.walk() if part.get_filename()] for message in emails
    ]
    assert webhook_photos == [[first_photo.payload], [second_photo.payload]]
    assert email_photos == [[first_photo.payload], [second_photo.payload]]
    assert webhook.messages[0]["title"] == "Inspect block-7 / north for leaf rust"
    assert emails[0]["Subject"] == "Inspect block-7 / north for leaf rust"


def test_send_test_notification_attaches_photo_and_reports_failure_by_label(webhook, tmp_path):
    config_path = write_config(tmp_path, webhook.url, webhook.url)
    sent_labels = []
    send_test_notification(config_path, sent_labels.append)
    assert sent_labels == ["notify[1] (JSON)"]
    assert [message["attachments"][0]["mimetype"] for message in webhook.messages] == ["image/jpeg"]
    webhook.is_available = False
    with pytest.raises(ConfigError, match=r"Not sent to notify\[1\] \(JSON\)\. Check"):
        send_test_notification(config_path, sent_labels.append)
