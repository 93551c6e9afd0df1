"""Stores MQTT messages by topic, within the caller's transaction."""

import logging
import sqlite3
import time

from pydantic import ValidationError

from edge.farm.history import episodes, feedback, gaps, reconciliation
from edge.farm.history.timestamps import estimate_timestamp
from edge.protocol.messages import EVENT_TYPES
from edge.protocol.messages.base import Event, TimestampedMessage
from edge.protocol.messages.device import Health, Settings
from edge.protocol.messages.events import Alert, CameraState, DetectionEvent
from edge.protocol.messages.journal import JournalHead, JournalPage
from edge.utils.errors import summarize_validation_error

JPEG_SIGNATURE = b"\xff\xd8\xff"
_MAX_PHOTO_COUNT = 100_000

log = logging.getLogger(__name__)


def store_message(
    db: sqlite3.Connection, device_id: str, topic_levels: list[str], payload: bytes, retained: bool
) -> None:
    """Store one message from `teawatch/<device_id>/<topic_levels>`. Raise ValidationError for an invalid payload.

    `device_id` comes from the topic, which the broker's ACL authorizes, and never from the payload.
    """
    if not payload:
        _deregister_source(db, device_id, topic_levels)
        return
    db.execute("INSERT OR IGNORE INTO devices (device, heard) VALUES (?, 0)", (device_id,))
    if not retained and _is_heartbeat(topic_levels, payload):
        db.execute("UPDATE devices SET heard = ? WHERE device = ?", (time.time(), device_id))
    match topic_levels:
        case [kind] if kind in EVENT_TYPES:
            _store_event(db, device_id, kind, EVENT_TYPES[kind].model_validate_json(payload))
        case ["status"] if payload in (b"online", b"offline", b"stopped", b"sleeping"):
            db.execute("UPDATE devices SET status = ? WHERE device = ?", (payload.decode(), device_id))
        case ["health"]:
            _store_health(db, device_id, Health.model_validate_json(payload))
        case ["settings"]:
            _store_settings(db, device_id, Settings.model_validate_json(payload))
        case ["cameras", camera, "state"]:
            _store_camera_state(db, device_id, camera, CameraState.model_validate_json(payload), retained)
        case ["cameras", camera, "evidence", event_id]:
            _store_photo(db, device_id, camera, event_id, payload)
        case ["journal"]:
            _store_journal_head(db, device_id, JournalHead.model_validate_json(payload), retained)
        case ["journal", "page"]:
            _store_journal_page(db, device_id, JournalPage.model_validate_json(payload))
        case ["journal", "photo", event_id] if photo_camera := gaps.find_missing_photo_camera(db, device_id, event_id):
            _store_photo(db, device_id, photo_camera, event_id, payload)


def _is_heartbeat(topic_levels: list[str], payload: bytes) -> bool:
    """Return whether a message shows that its device is running now.

    A last will comes from the broker, and events and photos may have been queued there for days.
    """
    if topic_levels == ["status"]:
        return payload != b"offline"
    return topic_levels in (["health"], ["settings"], ["journal"]) or topic_levels[-1] == "state"


def _update_last_seen(db: sqlite3.Connection, device_id: str, message: TimestampedMessage) -> None:
    """Advance the device's last-seen time to the timestamp of `message`, which may have been queued."""
    time_s, time_source = estimate_timestamp(message)
    if time_source != "arrival":
        db.execute("UPDATE devices SET heard = max(heard, ?) WHERE device = ?", (time_s, device_id))


def _register_camera(db: sqlite3.Connection, device_id: str, camera: str) -> None:
    db.execute("INSERT OR IGNORE INTO cameras (device, camera) VALUES (?, ?)", (device_id, camera))


def _store_event(db: sqlite3.Connection, device_id: str, kind: str, event: Event) -> None:
    camera = getattr(event, "camera", None)
    episode_id = getattr(event, "episode", None)
    disease = getattr(event, "disease", None)
    payload = event.to_bytes().decode()
    time_s, time_source = estimate_timestamp(event)
    _update_last_seen(db, device_id, event)
    inserted_count = db.execute(
        """INSERT OR IGNORE INTO events (device, id, kind, camera, episode, disease, payload, time, dated_by, arrived)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (device_id, event.id, kind, camera, episode_id, disease, payload, time_s, time_source, time.time()),
    ).rowcount
    if event.journal and event.sequence:
        gaps.record_event(db, device_id, event.journal, event.sequence, event.id)
    if not inserted_count:
        return
    if event.journal and isinstance(event, DetectionEvent) and event.evidence:
        gaps.expect_photo(db, device_id, event.journal, event)
    if camera is not None:
        _register_camera(db, device_id, camera)
    if isinstance(event, Alert):
        reconciliation.apply_alert(db, device_id, event, time_s)
        episodes.record_alert_severity(db, device_id, event)


def _store_health(db: sqlite3.Connection, device_id: str, health: Health) -> None:
    _update_last_seen(db, device_id, health)
    db.execute("UPDATE devices SET health = ? WHERE device = ?", (health.to_bytes().decode(), device_id))


def _store_settings(db: sqlite3.Connection, device_id: str, settings: Settings) -> None:
    db.execute("UPDATE devices SET settings = ? WHERE device = ?", (settings.to_bytes().decode(), device_id))
    for camera in settings.cameras:
        _register_camera(db, device_id, camera)


def _store_camera_state(
    db: sqlite3.Connection, device_id: str, camera: str, state: CameraState, retained: bool
) -> None:
    if retained and _is_stale_state(state, reconciliation.query_camera_state(db, device_id, camera)):
        return
    last_event_number = 0 if retained else db.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()[0]
    query = "INSERT OR REPLACE INTO cameras (device, camera, state, heard_after) VALUES (?, ?, ?, ?)"
    db.execute(query, (device_id, camera, state.to_bytes().decode(), last_event_number))
    _update_last_seen(db, device_id, state)
    reconciliation.apply_camera_state(db, device_id, camera, state)
    episodes.record_state_severities(db, device_id, state)


def _is_stale_state(retained: CameraState, stored: CameraState | None) -> bool:
    """Return whether `retained` is no newer than `stored`. After a crash, a broker restores what it last saved."""
    if stored is None or retained.journal != stored.journal:
        return False
    return retained == stored or (retained.sequence or 0) < (stored.sequence or 0)


def _store_photo(db: sqlite3.Connection, device_id: str, camera: str, event_id: str, jpeg: bytes) -> None:
    if jpeg.startswith(JPEG_SIGNATURE):
        query = "INSERT OR IGNORE INTO photos (device, camera, id, jpeg) VALUES (?, ?, ?, ?)"
        db.execute(query, (device_id, camera, event_id, jpeg))
        db.execute("DELETE FROM photos WHERE number <= (SELECT max(number) FROM photos) - ?", (_MAX_PHOTO_COUNT,))
    gaps.record_photo(db, device_id, event_id)


def _store_journal_head(db: sqlite3.Connection, device_id: str, head: JournalHead, retained: bool) -> None:
    payload = head.to_bytes().decode()
    query = "SELECT 1 FROM journals WHERE device = ? AND journal = ? AND head = ?"
    if retained and db.execute(query, (device_id, head.journal, payload)).fetchone():
        return
    previous_head = reconciliation.query_journal_head(db, device_id)
    gaps.record_journal_head(db, device_id, head)
    db.execute("UPDATE journals SET head = ? WHERE device = ? AND journal = ?", (payload, device_id, head.journal))
    db.execute("UPDATE devices SET journal = ? WHERE device = ?", (head.journal, device_id))
    feedback.handle_journal_head(db, device_id, head)
    if not previous_head or (previous_head.journal, previous_head.cameras) != (head.journal, head.cameras):
        reconciliation.reconcile_episodes(db, device_id)
    else:
        reconciliation.reconcile_removed_cameras(db, device_id, head)


def _store_journal_page(db: sqlite3.Connection, device_id: str, page: JournalPage) -> None:
    lost_ranges = list(page.gone_events)
    for resent in page.events:
        try:
            event = EVENT_TYPES[resent.topic].model_validate_json(resent.payload)
        except (KeyError, ValidationError) as error:  # a second request would return the same payload
            reason = summarize_validation_error(error) if isinstance(error, ValidationError) else "its topic is unknown"
            log.warning("Dropped event %d of %s: %s", resent.sequence, device_id, reason)
            lost_ranges.append((resent.sequence, resent.sequence))
            continue
        event.journal = page.journal
        event.sequence = resent.sequence
        _store_event(db, device_id, resent.topic, event)
    gaps.mark_items_lost(db, device_id, page.journal, lost_ranges, page.gone_photos)


def _deregister_source(db: sqlite3.Connection, device_id: str, topic_levels: list[str]) -> None:
    """Deregister the device or camera whose retained topic was cleared. Its events stay."""
    match topic_levels:
        case ["status"]:
            db.execute("DELETE FROM devices WHERE device = ?", (device_id,))
            db.execute("DELETE FROM cameras WHERE device = ?", (device_id,))
            db.execute("UPDATE journals SET head = NULL WHERE device = ?", (device_id,))
            reconciliation.close_deregistered_episodes(db, device_id)
        case ["cameras", camera, "state"]:
            db.execute("DELETE FROM cameras WHERE device = ? AND camera = ?", (device_id, camera))
            reconciliation.close_deregistered_episodes(db, device_id, camera)
