import sqlite3
from contextlib import closing

import pytest

from edge.alerts.serialization import parse_alert_state
from edge.alerts.state import AlertState
from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.utils.errors import StateError
from tests.support.replay import Replay, read_outbox

PAGE_BYTES = 4096


def enqueue_alerts(store, alert_ids, padding_bytes=0):
    payloads = [f'{{"id": {alert_id}, "pad": "{"x" * padding_bytes}"}}'.encode() for alert_id in alert_ids]
    store.enqueue_messages([OutboxMessage("alert", payload, Priority.ESSENTIAL) for payload in payloads])


def get_unsent_ids(store):
    return [alert["id"] for alert in read_outbox(store)]


def drain_notice_kinds(store):
    notices = store.database.pending_notices
    return [notices.get()[0] for _ in range(notices.qsize())]


def test_save_camera_stores_no_episode_when_alert_insert_fails(tmp_path):
    replay = Replay(tmp_path)
    for _ in range(4):
        replay.process_labels("leaf_rust")
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as connection:
        connection.execute("CREATE TRIGGER stop BEFORE INSERT ON journal BEGIN SELECT RAISE(FAIL, 'stopped'); END")
    with closing(replay.store), pytest.raises(StateError, match="stopped"):
        replay.process_labels("leaf_rust")
    with closing(StateStore(tmp_path)) as store:
        stored_state = store.get_alert_state("north")
    alert_state = parse_alert_state(stored_state) if stored_state else AlertState()
    assert alert_state.list_episodes() == []


def test_size_limit_evicts_oldest_photos_then_sightings_but_never_alerts(tmp_path):
    with closing(StateStore(tmp_path, 200_000)) as store:
        store.enqueue_messages([OutboxMessage("sighting", b"{}", Priority.SIGHTING)])
        for index in range(100):
            store.enqueue_messages([OutboxMessage.from_photo("photo", bytes([index]) * 20_000)])
        kept_indices = [jpeg[0] for jpeg in read_outbox(store, priority=Priority.PHOTO)]
        assert kept_indices == list(range(100 - len(kept_indices), 100))
        assert 5 < len(kept_indices) <= 10
        assert read_outbox(store, priority=Priority.SIGHTING) == [{}]
        enqueue_alerts(store, range(300), padding_bytes=1000)
        store.enqueue_messages([OutboxMessage.from_photo("photo", b"x")])
        assert get_unsent_ids(store) == list(range(300))
        assert store.count_unsent() == 300


def test_size_limit_keeps_sent_alerts_during_photo_backlog(tmp_path):
    with closing(StateStore(tmp_path, 200_000)) as store:
        enqueue_alerts(store, [1])
        store.mark_sent(store.get_next_unsent(Priority.ESSENTIAL)[0])
        for _ in range(30):
            store.enqueue_messages([OutboxMessage.from_photo("photo", bytes(20_000))])
        assert store.journal.find_evicted_ranges(1, 1) == []


def test_store_moves_to_memory_and_back_when_disk_is_full(tmp_path):
    with closing(StateStore(tmp_path)) as store:
        enqueue_alerts(store, [0])
        store.database.execute_query("PRAGMA max_page_count = 1")
        enqueue_alerts(store, [1, 2], padding_bytes=9000)
        assert get_unsent_ids(store) == [0, 1, 2]
        assert drain_notice_kinds(store) == ["storage_failed"]
        assert store.database.in_memory
        store.database.retry_disk()
        assert drain_notice_kinds(store) == ["storage_restored"]
        assert not store.database.in_memory
        enqueue_alerts(store, [3])
    with closing(StateStore(tmp_path)) as store:
        assert get_unsent_ids(store) == [0, 1, 2, 3]


@pytest.mark.parametrize(("corrupt_position", "min_recovered_count"), [(0, 0), (0.5, 190)])
def test_store_quarantines_corrupt_file_and_recovers_readable_rows(tmp_path, corrupt_position, min_recovered_count):
    with closing(StateStore(tmp_path)) as store:
        enqueue_alerts(store, range(200), padding_bytes=900)
    data = bytearray((tmp_path / "state.sqlite").read_bytes())
    offset = int(corrupt_position * len(data)) // PAGE_BYTES * PAGE_BYTES
    data[offset : offset + PAGE_BYTES] = b"r" * PAGE_BYTES
    (tmp_path / "state.sqlite").write_bytes(data)
    with closing(StateStore(tmp_path)) as store:
        assert drain_notice_kinds(store) == ["state_damaged"]
        assert not store.database.in_memory
        enqueue_alerts(store, [999])
        unsent_ids = get_unsent_ids(store)
    assert unsent_ids == sorted(unsent_ids)
    assert len(unsent_ids) > min_recovered_count
    assert (tmp_path / "state.damaged").read_bytes() == data


def test_store_rejects_locked_directory(tmp_path):
    with closing(StateStore(tmp_path)), pytest.raises(StateError, match="Another daemon"):
        StateStore(tmp_path)


def test_store_rejects_newer_schema(tmp_path):
    StateStore(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match="newer teawatch"):
        StateStore(tmp_path)


def test_bind_to_device_resets_and_backs_up_state_of_another_device(tmp_path):
    with closing(StateStore(tmp_path)) as store:
        store.bind_to_device("block-7")
        store.save_camera("north", "{}", [], [OutboxMessage("alert", b'{"id": 1}', Priority.ESSENTIAL)])
        store.bind_to_device("block-7")
        assert get_unsent_ids(store) == [1]
        assert drain_notice_kinds(store) == []
        journal_name, _ = store.journal.get_head()
        store.bind_to_device("block-8")
        assert get_unsent_ids(store) == []
        assert store.list_cameras() == []
        assert drain_notice_kinds(store) == ["state_set_aside"]
        assert store.journal.get_head()[0] != journal_name
    (tmp_path / f"state-{journal_name}.sqlite").replace(tmp_path / "state.sqlite")
    with closing(StateStore(tmp_path)) as store:
        store.bind_to_device("block-7")
        assert get_unsent_ids(store) == [1]
        assert store.list_cameras() == ["north"]
