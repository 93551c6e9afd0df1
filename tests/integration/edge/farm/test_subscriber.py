"""Backfill through Mosquitto, from a real publisher."""

import threading
from contextlib import closing, contextmanager

import pytest

from edge.device.storage.store import StateStore
from edge.farm.subscriber import Subscriber
from edge.protocol.config import MqttConfig
from tests.support.brokers import record_messages, run_publisher
from tests.support.commands import REPOSITORY, wait_until
from tests.support.farm import count_events_and_photos, enqueue_alerts
from tests.support.servers import HOST


@pytest.fixture
def store(tmp_path):
    with closing(StateStore(tmp_path / "state")) as store:
        yield store


@contextmanager
def run_subscriber(history, port, **settings):
    subscriber = Subscriber(MqttConfig(url=f"mqtt://{HOST}:{port}", **settings).build_broker(), history)
    thread = threading.Thread(target=subscriber.run)
    thread.start()
    try:
        yield
    finally:
        subscriber.stop()
        thread.join()


def test_subscriber_backfills_whole_journal_under_documented_acl(store, history, mosquitto):
    mosquitto.start(f"acl_file {REPOSITORY / 'docs/recipes/acl'}")
    enqueue_alerts(store, range(100))
    with run_publisher(store, mosquitto.port, username="block-7"):
        wait_until(lambda: not store.count_unsent())
        with run_subscriber(history, mosquitto.port, username="farm"):
            wait_until(lambda: count_events_and_photos(history) == (100, 100))


def test_subscriber_backfills_after_broker_crash_without_republishing_alerts(store, history, mosquitto, monkeypatch):
    monkeypatch.setattr("edge.protocol.connection._INITIAL_RETRY_DELAY_S", 0.2)
    mosquitto.start()
    with run_publisher(store, mosquitto.port):
        with run_subscriber(history, mosquitto.port):
            enqueue_alerts(store, range(3))
            wait_until(lambda: count_events_and_photos(history) == (3, 3))
        enqueue_alerts(store, range(3, 6))
        wait_until(lambda: not store.count_unsent())
        mosquitto.kill()
        mosquitto.start()
        with record_messages(mosquitto.port) as recorder, run_subscriber(history, mosquitto.port):
            wait_until(lambda: count_events_and_photos(history) == (6, 6))
    assert recorder.alerts == []
