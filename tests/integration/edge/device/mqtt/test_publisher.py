import json
import socket
import time
import tracemalloc
from contextlib import closing

import pytest

from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.protocol.connection import Broker, ClientOptions, Connector
from edge.protocol.loopback import LOOPBACK_HOST, find_free_port, run_embedded_broker, run_subscriber
from tests.support.brokers import record_messages, run_publisher
from tests.support.commands import wait_until
from tests.support.replay import read_outbox
from tests.support.tcp_proxy import TcpProxy


def create_alert(alert_id, padding_bytes=0):
    fields = {"id": alert_id, "pad": " " * padding_bytes} if padding_bytes else {"id": alert_id}
    return OutboxMessage("alert", json.dumps(fields).encode(), Priority.ESSENTIAL)


def create_photo(event_id, size_bytes):
    return OutboxMessage.from_photo(f"cameras/a/evidence/{event_id}", b"x" * size_bytes)


@pytest.fixture
def store(tmp_path):
    """A store with the unsent alerts 0, 1 and 2."""
    with closing(StateStore(tmp_path)) as store:
        store.enqueue_messages([create_alert(alert_id) for alert_id in range(3)])
        yield store


def test_publisher_sends_backlog_in_order_to_mqtt3_broker(store):
    port = find_free_port()
    with run_embedded_broker(port), record_messages(port) as recorder:
        with run_publisher(store, port):
            wait_until(lambda: not store.count_unsent())
        wait_until(lambda: recorder.statuses == ["online", "stopped"])
    assert [alert["id"] for alert in recorder.alerts] == [0, 1, 2]


def test_publisher_keeps_alert_in_outbox_without_puback(store):
    with socket.create_server((LOOPBACK_HOST, 0)) as server, run_publisher(store, server.getsockname()[1]):
        client, _ = server.accept()
        with client:
            client.recv(999)
            client.sendall(bytes([0x20, 3, 0, 0, 0]))  # CONNACK
            assert b"command/resend" in client.recv(999)
            client.sendall(bytes([0x90, 4, 0, 1, 0, 1]))  # SUBACK
            assert b"online" in client.recv(999)
            client.sendall(bytes([0x40, 2, 0, 2]))  # PUBACK
            assert b'"sequence":3' in client.recv(999)  # the journal head
            client.sendall(bytes([0x40, 2, 0, 3]))
            assert b'{"id":0,' in client.recv(999)
            server.close()
    assert read_outbox(store)[0] == {"id": 0}


def test_publisher_retries_rejected_alerts_once_authorized(store, mosquitto, caplog):
    acl_file = mosquitto.directory / "acl"
    acl_file.write_text("topic readwrite teawatch/+/status\ntopic teawatch/+/notice\n")
    mosquitto.start(f"acl_file {acl_file}")
    store.enqueue_messages([OutboxMessage("notice", b"{}", Priority.ESSENTIAL)])
    with run_publisher(store, mosquitto.port):
        wait_until(lambda: store.count_unsent() == 3)
        assert len(read_outbox(store, "alert")) == 3
        assert caplog.text.count("refused a message (Not authorized)") == 3
        mosquitto.stop()
        mosquitto.start()
        wait_until(lambda: not store.count_unsent())


def test_publisher_skips_message_that_causes_disconnects(store, mosquitto, monkeypatch):
    monkeypatch.setattr("edge.protocol.connection._INITIAL_RETRY_DELAY_S", 0.05)
    mosquitto.start("max_packet_size 2000")
    store.enqueue_messages([create_alert(3, padding_bytes=5000), create_alert(4)])
    with run_publisher(store, mosquitto.port):
        wait_until(lambda: [alert["id"] for alert in read_outbox(store)] == [3])


def test_publisher_sends_alerts_but_holds_photos_over_budget(store, mosquitto):
    mosquitto.start()
    store.enqueue_messages([create_photo(event_id, 30_000) for event_id in range(5)])
    with run_publisher(store, mosquitto.port, budget_bytes=70_000):
        wait_until(lambda: store.count_unsent() == 3)
        store.enqueue_messages([create_alert(alert_id, padding_bytes=9000) for alert_id in range(5)])
        wait_until(lambda: not read_outbox(store))
    with run_publisher(store, mosquitto.port, budget_bytes=70_000):  # a restart does not renew the budget
        time.sleep(0.5)
    assert len(read_outbox(store, priority=Priority.PHOTO)) == 3


def test_publisher_drains_30_day_backlog_in_order_with_bounded_memory(store, mosquitto):
    mosquitto.start("max_queued_messages 0")
    for day in range(30):
        store.enqueue_messages([create_alert(3 + 40 * day + index, padding_bytes=800) for index in range(40)])
        store.enqueue_messages([create_photo(day, 50_000)] * 10)
    received = []

    def on_message(topic, payload):
        if not topic.endswith("/journal"):
            received.append(json.loads(payload)["id"] if topic.endswith("/alert") else payload[:12])

    with run_subscriber(LOOPBACK_HOST, mosquitto.port, on_message):
        tracemalloc.start()
        with run_publisher(store, mosquitto.port):
            wait_until(lambda: not store.count_unsent())
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        wait_until(lambda: received[-1] == "stopped")
    assert received[1:-1] == list(range(1203)) + ["x" * 12] * 300
    assert peak_bytes < 5e6


def test_publisher_verifies_tls_and_never_logs_password(store, mosquitto, caplog):
    directory = mosquitto.directory
    mosquitto.create_certificates()
    mosquitto.run_command("mosquitto_passwd -b -c passwords block-7 hunter2")
    mosquitto.start(
        f"certfile {directory}/broker.pem\nkeyfile {directory}/broker.key\npassword_file {directory}/passwords"
    )
    password_file = directory / "secret"
    password_file.write_bytes(b"hunter22\r\n")
    credentials = {"username": "block-7", "password_file": password_file}
    with run_publisher(store, mosquitto.port, "mqtts", **credentials):
        wait_until(lambda: "certificate verify failed" in caplog.text)
    with run_publisher(store, mosquitto.port, "mqtts", ca_file=directory / "ca.pem", **credentials):
        wait_until(lambda: "Not authorized" in caplog.text)
    password_file.write_bytes(b"hunter2\r\n")
    with run_publisher(store, mosquitto.port, "mqtts", ca_file=directory / "ca.pem", **credentials):
        wait_until(lambda: not store.count_unsent())
    assert "hunter2" not in caplog.text


def test_publisher_does_not_repeat_retained_topics_on_reconnect_over_budget(store, mosquitto, monkeypatch):
    monkeypatch.setattr("edge.protocol.connection._INITIAL_RETRY_DELAY_S", 0.2)
    mosquitto.start()
    with run_publisher(store, mosquitto.port, budget_bytes=0) as publisher:
        with record_messages(mosquitto.port) as recorder:
            publisher.publish_retained("teawatch/block-7/health", b"{}")
            wait_until(lambda: recorder.get_payloads("health"))
        mosquitto.kill()
        mosquitto.start()
        with record_messages(mosquitto.port) as recorder:
            wait_until(lambda: recorder.statuses)
            publisher.publish_retained("teawatch/block-7/cameras/new/state", b"{}")
            wait_until(lambda: recorder.get_payloads("state"))
    assert recorder.get_payloads("health") == []


@pytest.mark.parametrize("delays_s", [[2, 0, 0], [0.6, 0.6, 0.6]], ids=["first connection", "every connection"])
def test_connector_does_not_downgrade_to_mqtt3_on_slow_link(mosquitto, monkeypatch, delays_s):
    monkeypatch.setattr("edge.protocol.connection._FIRST_PROBE_TIMEOUT_S", 0.3)
    monkeypatch.setattr("edge.protocol.connection._SECOND_PROBE_TIMEOUT_S", 0.3)
    mosquitto.start()
    with closing(TcpProxy(mosquitto.port, delays_s)) as proxy:
        connection = Connector(Broker(LOOPBACK_HOST, proxy.port), ClientOptions("slow")).connect()
        connection.close()
    assert connection.is_mqtt5
