"""Dashboard histories as releases 0.1.0 (version 1) and 0.2.0 (version 2) wrote them. Never regenerate the samples."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

from edge.device.storage.journal import Priority
from edge.device.storage.store import StateStore
from edge.farm.history import episodes, events, feedback, gaps
from edge.farm.history.database import History, read_verdicts
from edge.farm.history.events import EventFilter
from edge.farm.history.gaps import MissingCounts
from edge.farm.history.status import query_fleet_status
from edge.farm.notifications import outbox
from edge.farm.notifications.outbox import ChannelStatus
from edge.protocol.messages.events import SeverityTrend
from edge.utils.errors import StateError
from tests.support.farm import count_events_and_photos, drain_outbox, get_home_page, get_page

SAMPLES = Path(__file__).parent / "samples"
HISTORY_2_TIME_S = 1_799_323_200  # when the sample was written: 2027-01-07 12:00 UTC
DAY_S = 86400


def query_file(path, query):
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute(query).fetchall()


def open_sample(name, directory):
    shutil.copy(SAMPLES / name, directory / "history.sqlite")
    return closing(History(directory))


@pytest.fixture
def history_2(tmp_path, monkeypatch):
    monkeypatch.setattr("time.time", lambda: HISTORY_2_TIME_S + 120)
    with open_sample("history-2.sqlite", tmp_path) as history:
        yield history


@pytest.fixture
def db(history_2):
    with history_2.open_reader() as db:
        yield db


def test_history_1_migration_preserves_rows_and_verdicts(tmp_path):
    with open_sample("history-1.sqlite", tmp_path):
        pass
    for query in (
        "SELECT number, device, id, kind, camera, time, payload, verdict FROM events",
        "SELECT device, episode, camera, zone, disease, open, since, alert, course FROM episodes",
        "SELECT device, status, health, heard FROM devices",
        "SELECT device, camera, state FROM cameras",
        "SELECT * FROM photos",
        "SELECT * FROM subscriber",
    ):
        assert query_file(tmp_path / "history.sqlite", query) == query_file(SAMPLES / "history-1.sqlite", query)
    assert sorted(read_verdicts(tmp_path).values()) == ["right", "wrong"]


@pytest.mark.parametrize("is_redelivered", [False, True], ids=["as migrated", "after redelivery"])
def test_history_1_renders_its_episodes(tmp_path, is_redelivered):
    with open_sample("history-1.sqlite", tmp_path) as history:
        for line in (SAMPLES / "messages-1.txt").read_text().splitlines() if is_redelivered else []:
            topic, payload = line.split(" ", 1)
            history.ingest_message(topic, payload.encode())
        # Of the two open episodes, one is marked wrong.
        page = get_home_page(history)
        assert page.count("<article") == 1
        assert "mosquito bug" in page
        assert "2026-12-28" in get_page(history, "/camera?device=block-7&camera=north")
        assert "starter@1 as tflite-int8" in get_page(history, "/device?device=block-7")
        assert "left saw leaf_rust." in get_page(history, "/history")


def test_unsent_messages_of_device_state_2_arrive_after_upgrade(tmp_path):
    unsent = query_file(SAMPLES / "state-2.sqlite", "SELECT rank, payload FROM outbox")
    expected_events = [json.loads(payload) for priority, payload in unsent if priority != Priority.PHOTO]
    shutil.copy(SAMPLES / "state-2.sqlite", tmp_path / "state.sqlite")
    with closing(StateStore(tmp_path)) as store, closing(History(tmp_path)) as history:
        store.bind_to_device("block-7")
        drain_outbox(store, history)
        assert count_events_and_photos(history) == (7, 5)
        with history.open_reader() as db:
            stored_ids = {event_id for (event_id,) in db.execute("SELECT id FROM events")}
        assert stored_ids == {event["id"] for event in expected_events}
        assert "mosquito bug" in get_home_page(history)


def test_history_2_keeps_client_id(history_2):
    assert history_2.client_id == "teawatch-farm-00000010"


def test_history_2_keeps_events_and_feedback(db):
    stored_events = events.query_event_page(db, EventFilter())
    subtypes = [event.subtype for event in stored_events]
    assert subtypes == ["sighting", "view_changed", "opened", "resolved", "opened", "opened"]
    assert [event.verdict for event in stored_events] == ["right", None, "wrong", None, None, "other_name"]
    oldest = stored_events[-1]
    assert oldest.message.text == "Event 1"
    assert oldest.time_s == HISTORY_2_TIME_S - 5 * DAY_S
    assert oldest.time_source == "clock"
    assert oldest.zone == "row"
    assert oldest.custom_label == "blister_blight"
    assert oldest.is_verdict_pending
    assert events.read_photo_jpeg(db, oldest.photo_number).startswith(b"\xff\xd8\xff")
    (summary,) = events.query_daily_summaries(db, "block-7", "north")
    assert summary.frames_with == {"leaf_rust": 9, "blight": 0}


def test_history_2_keeps_episodes_and_timeline(db):
    (episode,) = episodes.query_open_episodes(db, None)
    assert episode.episode_id == "e1"
    assert episode.opened_s == HISTORY_2_TIME_S - 5 * DAY_S
    assert episode.triage_state == "seen"
    assert episode.severity == SeverityTrend(
        measure=1, unit="found per frame", trend="falling", daily=[2, 5, 6, 3, 2, 1]
    )
    timeline = episodes.query_timeline(db, episode)
    assert timeline.severity_by_day == {date(2027, 1, day): value for day, value in enumerate([2, 5, 6, 3, 2, 1], 2)}
    assert timeline.actions == [
        episodes.Action(1, "treatment", "Pruned", date(2027, 1, 4)),
        episodes.Action(2, "note", "Worst by the drain", date(2027, 1, 7)),
        episodes.Action(3, "seen", "", date(2027, 1, 7)),
    ]
    assert episodes.query_episode(db, "block-7", "e2").resolution_reason == "clear"
    assert episodes.query_episode(db, "block-7", "e3").is_dismissed


def test_history_2_keeps_device_and_camera_status(db):
    fleet = query_fleet_status(db)
    online_device, offline_device = fleet.devices
    assert online_device.last_seen_s == HISTORY_2_TIME_S
    assert online_device.health.temperature_c == 51.5
    assert online_device.journal_head.sequence == 12
    assert online_device.settings.outcomes[0].text == "Changed interval."
    assert fleet.unreachable_devices == [offline_device]
    assert offline_device.warnings == ["under-voltage"]
    north, south = fleet.cameras
    assert north.block == "Upper"
    assert north.position == (7.001, 80.001)
    assert len(north.state.standing) == 2
    assert south.availability == "outage"


def test_history_2_keeps_gaps_and_pending_verdicts(db):
    assert gaps.count_missing_events(db) == {"block-7": MissingCounts(lost=2, pending=3)}
    assert gaps.count_missing_photos(db, "block-7") == MissingCounts(lost=0, pending=1)
    ((_, subtopic, payload),) = feedback.query_retained_requests(db)
    assert subtopic == "command/verdicts"
    assert [item["verdict"] for item in json.loads(payload)["verdicts"]] == ["other_name", "wrong"]


def test_history_2_keeps_unsent_notifications(db):
    assert outbox.query_channel_statuses(db) == [ChannelStatus("notify[1] (JSON)", HISTORY_2_TIME_S, 5)]
    entries = outbox.query_entries(db, SimpleNamespace(key="0123456789abcdef"))
    assert [entry.notification.kind for entry in entries] == ["alert", "alert", "other", "trouble", "trouble"]
    assert entries[0].notification.title == "Inspect Upper (block-7 / north / row) for leaf rust"
    assert entries[0].photo_number == 1
    assert entries[1].is_photo_pending


@pytest.mark.parametrize(
    ("path", "expected_text"),
    [
        ("/", "Treated 2027-01-04: 4.3 before, 2 since"),
        ("/map", "Not on the map: 1 camera"),
        ("/devices", "under-voltage"),
        ("/history", 'value="blister blight"'),
        ("/device?device=block-7", "Changed interval."),
        ("/camera?device=block-7&camera=north", "Silenced spots"),
        ("/episode?device=block-7&episode=e1", "Worst by the drain"),
        ("/alerts.csv", '"block-7-1","other_name","","blister_blight","Upper"'),
        ("/metrics", 'teawatch_missing_events{device="block-7",fate="lost"} 2.0'),
    ],
)
def test_history_2_renders_page(history_2, path, expected_text):
    assert expected_text in get_page(history_2, path)


@pytest.mark.parametrize(
    ("edit_sql", "key"),
    [("json_remove(course, '$.trend')", "trend"), ("json_set(course, '$.slope', 1)", "slope")],
    ids=["missing", "unknown"],
)
def test_history_2_severity_with_mismatched_key_raises_state_error(history_2, edit_sql, key):
    with history_2.begin_write() as db:
        db.execute(f"UPDATE episodes SET course = {edit_sql}")
        with pytest.raises(StateError, match=f"keys: {key}"):
            episodes.query_episode(db, "block-7", "e1")
