"""The files in docs/recipes, run as the manual describes."""

import json
import os
import sys
from contextlib import closing

from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.protocol.loopback import LOOPBACK_HOST, find_free_port
from tests.support.brokers import run_publisher
from tests.support.commands import REPOSITORY, start_process, wait_until
from tests.support.tools import require_tool

RECIPES = REPOSITORY / "docs/recipes"


def publish_alerts(mosquitto, directory):
    """Publish an invalid payload, alert `a` twice, and alert `b`."""
    alerts = [
        json.dumps({"id": alert_id, "device": "block-7", "event": "opened", "text": f"Inspect {alert_id}"})
        for alert_id in "aab"
    ]
    messages = [OutboxMessage("alert", payload.encode(), Priority.ESSENTIAL) for payload in ("junk", *alerts)]
    with closing(StateStore(directory / "state")) as store, run_publisher(store, mosquitto.port):
        store.enqueue_messages(messages)
        wait_until(lambda: not store.count_unsent())


def test_subscriber_receives_alerts_published_while_offline(mosquitto, tmp_path):
    mosquitto.start()
    command = [sys.executable, RECIPES / "subscriber.py", LOOPBACK_HOST, str(mosquitto.port)]
    log_path = tmp_path / "log"
    with start_process(command, log_path):
        wait_until(lambda: "Listening" in log_path.read_text())
    publish_alerts(mosquitto, tmp_path)
    with start_process(command, log_path):
        wait_until(lambda: "Inspect b" in log_path.read_text())
    assert log_path.read_text().count("Inspect a") == 1


def test_node_red_flow_logs_each_alert_once(mosquitto, tmp_path):
    mosquitto.start(f"log_type subscribe\nlog_dest file {tmp_path}/broker.log")
    (tmp_path / "flows.json").write_text((RECIPES / "node-red.json").read_text().replace("1883", str(mosquitto.port)))
    (tmp_path / "settings.js").write_text(
        f"module.exports = {{httpAdminRoot: false, httpNodeRoot: false, "
        f"uiHost: '{LOOPBACK_HOST}', uiPort: {find_free_port()}, telemetry: {{enabled: false}}}}"
    )
    env = os.environ | {"PATH": f"{os.path.dirname(require_tool('node'))}:{os.environ['PATH']}"}
    command = [require_tool("node-red"), "--userDir", tmp_path, "flows.json"]
    alerts_path = tmp_path / "alerts.jsonl"
    with start_process(command, tmp_path / "log", cwd=tmp_path, env=env):
        wait_until(lambda: "teawatch/+/alert" in (tmp_path / "broker.log").read_text())
        publish_alerts(mosquitto, tmp_path)
        wait_until(lambda: alerts_path.exists() and "Inspect b" in alerts_path.read_text())
    assert [json.loads(line)["id"] for line in alerts_path.read_text().splitlines()] == ["a", "b"]


def test_acl_restricts_device_to_own_topics_with_client_certificates(mosquitto, tmp_path, caplog):
    directory = mosquitto.directory
    mosquitto.create_certificates("block-7", "block-8")
    (directory / "acl").write_text((RECIPES / "acl").read_text())
    settings = (RECIPES / "mosquitto.conf").read_text()
    mosquitto.start(settings.replace("listener 8883", "").replace("/etc/mosquitto/farm", str(directory)))

    def run_with_certificate(store, name):
        credentials = {"cert_file": directory / f"{name}.pem", "key_file": directory / f"{name}.key"}
        return run_publisher(store, mosquitto.port, "mqtts", ca_file=directory / "ca.pem", **credentials)

    with closing(StateStore(tmp_path / "state")) as store:
        store.enqueue_messages([OutboxMessage("alert", b"{}", Priority.ESSENTIAL)])
        assert store.count_unsent() == 1
        with run_with_certificate(store, "block-8"):
            wait_until(lambda: "Not authorized" in caplog.text)
        assert store.count_unsent() == 1
        with run_with_certificate(store, "block-7"):
            wait_until(lambda: not store.count_unsent())
