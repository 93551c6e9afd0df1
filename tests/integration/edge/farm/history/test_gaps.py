"""Backfill from a real device journal, through a simulated broker that drops messages."""

import random
import shutil
from contextlib import closing

import pytest

from edge.device.mqtt.limits import DataBudget
from edge.device.mqtt.resend import Resender
from edge.device.storage.store import StateStore
from edge.farm.history import gaps
from tests.support.farm import (
    count_events_and_photos,
    drain_outbox,
    enqueue_alerts,
    get_home_page,
    get_page,
    receive_message,
)

DEVICE_PATH = "/device?device=block-7"


@pytest.fixture
def store(tmp_path):
    with closing(StateStore(tmp_path / "state")) as store:
        yield store


def run_backfill(store, history, is_delivered=lambda: True, budget_bytes=None, max_request_count=500):
    """Return whether everything fetchable was fetched within `max_request_count` requests."""
    resender = Resender("block-7", store.journal, DataBudget(store, budget_bytes, lambda: "today"))
    for _ in range(max_request_count):
        with history.begin_write() as db:
            request = gaps.create_resend_request(db, "block-7")
        if not request:
            return True
        for subtopic, payload in resender.iter_response(request):
            if is_delivered():
                receive_message(history, subtopic, payload)
    return False


@pytest.mark.parametrize("seed", range(8))
def test_backfill_stores_everything_once_at_any_loss_rate(store, history, seed):
    rng = random.Random(seed)
    for start in (0, 30, 60):
        enqueue_alerts(store, range(start, start + 30))
        drain_outbox(store, history, lambda: rng.random() < seed / 8)
    assert run_backfill(store, history, lambda: rng.random() < 0.7)
    assert count_events_and_photos(history) == (90, 90)
    assert "Missing" not in get_page(history, DEVICE_PATH)


def test_backfill_reports_evicted_items_as_lost(tmp_path, history):
    with closing(StateStore(tmp_path / "small", 100_000)) as store:
        for number in range(150):
            enqueue_alerts(store, [number])
            drain_outbox(store, history, lambda: False)
        assert run_backfill(store, history)
    event_count, photo_count = count_events_and_photos(history)
    assert 0 < photo_count < event_count < 150
    assert f"{150 - event_count} events never arrived" in get_home_page(history)
    assert f"{event_count - photo_count} photos never arrived" in get_page(history, DEVICE_PATH)


def test_backfill_reports_gap_as_lost_after_journal_is_replaced(tmp_path, store, history):
    enqueue_alerts(store, range(3))
    drain_outbox(store, history, lambda: False)
    with closing(StateStore(tmp_path / "new state")) as new_store:
        drain_outbox(new_store, history)
        assert run_backfill(new_store, history, max_request_count=1)
    assert "3 events never arrived" in get_home_page(history)


def test_backfill_loses_nothing_when_restored_backup_reuses_sequence_numbers(tmp_path, history):
    with closing(StateStore(tmp_path / "original")) as store:
        enqueue_alerts(store, range(2))
    shutil.copytree(tmp_path / "original", tmp_path / "backup")
    with closing(StateStore(tmp_path / "original")) as store:
        enqueue_alerts(store, range(2, 9))
        drain_outbox(store, history)
    with closing(StateStore(tmp_path / "backup")) as store:
        enqueue_alerts(store, range(100, 103))
        drain_outbox(store, history, lambda: False)
        assert run_backfill(store, history)
    assert count_events_and_photos(history) == (12, 12)
    assert "Missing" not in get_home_page(history)


def test_backfill_fetches_alerts_and_defers_photos_when_over_budget(store, history):
    enqueue_alerts(store, range(5))
    drain_outbox(store, history, lambda: False)
    assert not run_backfill(store, history, budget_bytes=0, max_request_count=5)
    assert count_events_and_photos(history) == (5, 0)
    assert "5 photos will be fetched" in get_page(history, DEVICE_PATH)
    assert run_backfill(store, history)
    assert count_events_and_photos(history) == (5, 5)
