"""Decides what to notify. Each notification is queued in the transaction that marks its cause as notified."""

import json
import sqlite3
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from edge.farm.config import SiteConfig
from edge.farm.history import episodes, events
from edge.farm.history.events import StoredEvent
from edge.farm.history.status import DeviceStatus, FleetStatus, query_camera_block
from edge.farm.notifications import templates
from edge.farm.notifications.outbox import Notification, enqueue_notification

_ROUTINE_NOTICES = ("clock_jumped", "hot", "update_installed", "settings_changed")
# The user who gave the verdict already knows that it ended the episode.
_VERDICT_RESOLUTION_REASONS = ("marked_wrong", "other_name")
# The first start backfills whole journals. An event this long before it is notified only if its episode is open.
_MAX_BACKFILL_AGE_S = 24 * 3600
# Longer than a brief occlusion, such as a hand or a bird in front of the lens.
_CAMERA_OUTAGE_DELAY_S = 3600
_NEXT_REPORT_TIMEOUT_S = 20 * 60
# An intermittent outage is notified at most once in this interval.
_OUTAGE_COOLDOWN_S = 6 * 3600
# A `blind` notice and the camera state for the same outage arrive within this interval.
_SAME_OUTAGE_WINDOW_S = 120
# No device id can contain an MQTT wildcard.
_BROKER_OUTAGE_KEY = "#"


class _Outage(NamedTuple):
    key: str
    delay_s: float
    """How long it must last before it is notified."""
    notification: Notification


def initialize_cursor(db: sqlite3.Connection, config: SiteConfig, now_s: float) -> None:
    """On the first start only, mark the stored events and the latest digest as already notified."""
    query = """INSERT INTO notifier SELECT (SELECT coalesce(max(number), 0) FROM events), ?, ?
        WHERE NOT EXISTS (SELECT 1 FROM notifier)"""
    db.execute(query, (now_s, _get_latest_digest_day(config, now_s)))


def enqueue_event_notifications(db: sqlite3.Connection, config: SiteConfig, now_s: float) -> None:
    """Queue notifications for the alerts and notices after the cursor, and advance it. `now_s` is a Unix time."""
    cursor, first_start_s = db.execute("SELECT cursor, started FROM notifier").fetchone()
    new_events = events.query_alerts_and_notices(db, cursor)
    for event in new_events:
        if not _is_obsolete(db, event, first_start_s) and _claim_event(db, event, now_s):
            block = query_camera_block(db, event.device_id, event.camera)
            enqueue_notification(db, templates.render_event(event, block, config.page_url))
    if new_events:
        db.execute("UPDATE notifier SET cursor = ?", (new_events[-1].number,))


def _is_obsolete(db: sqlite3.Connection, event: StoredEvent, first_start_s: float) -> bool:
    is_old = event.time_source != "unset_clock" and event.time_s < first_start_s - _MAX_BACKFILL_AGE_S
    return is_old and not episodes.is_episode_open(db, event.device_id, event.episode_id)


def _claim_event(db: sqlite3.Connection, event: StoredEvent, now_s: float) -> bool:
    """Return whether to notify `event`. A `blind` notice claims its camera's outage, so that it is notified once."""
    if event.kind == "alert":
        return event.resolution_reason not in _VERDICT_RESOLUTION_REASONS
    if event.subtype == "blind":
        return _claim_outage(db, _build_outage_key(event.device_id, event.camera), 0, now_s)
    return event.subtype not in _ROUTINE_NOTICES


def enqueue_outage_notifications(
    db: sqlite3.Connection, fleet: FleetStatus, config: SiteConfig, is_connected: bool, now_s: float
) -> None:
    """Queue notifications for the outages that have lasted long enough.

    Without the broker every device would seem unreachable, so then only the broker's outage is notified.
    """
    if not is_connected:
        if _claim_outage(db, _BROKER_OUTAGE_KEY, 60 * config.silent_minutes, now_s):
            enqueue_notification(db, templates.render_broker_outage())
        return
    active_keys = []
    for outage in _iter_outages(fleet, config):
        active_keys.append(outage.key)
        if _claim_outage(db, outage.key, outage.delay_s, now_s):
            enqueue_notification(db, outage.notification)
    query = "UPDATE troubles SET since = NULL WHERE since AND subject NOT IN (SELECT value FROM json_each(?))"
    db.execute(query, (json.dumps(active_keys),))


def _iter_outages(fleet: FleetStatus, config: SiteConfig) -> Iterator[_Outage]:
    for device in fleet.unreachable_devices:
        yield _Outage(
            _build_outage_key(device.device_id),
            _get_device_outage_delay_s(device, config),
            templates.render_device_outage(device, config.page_url),
        )
    for camera in fleet.cameras_in_outage:
        yield _Outage(
            _build_outage_key(camera.device_id, camera.name),
            0 if camera.state and camera.state.blind else _CAMERA_OUTAGE_DELAY_S,
            templates.render_camera_outage(camera, config.page_url),
        )


def _get_device_outage_delay_s(device: DeviceStatus, config: SiteConfig) -> float:
    is_last_seen_reliable = device.last_seen_s and (device.health is None or device.health.time_trusted)
    if device.is_overdue and is_last_seen_reliable:
        return 0
    # After dashboard downtime, a report from an unset clock makes a live device seem overdue until its next report.
    return _NEXT_REPORT_TIMEOUT_S if device.connection_status == "online" else 60 * config.silent_minutes


def _build_outage_key(device_id: str, camera: str | None = None) -> str:
    return device_id if camera is None else f"{device_id}/{camera}"


def _claim_outage(db: sqlite3.Connection, key: str, delay_s: float, now_s: float) -> bool:
    """Record that an outage is active. If its notification is due, mark it as notified and return True."""
    query = """INSERT INTO troubles (subject, since) VALUES (?, ?)
        ON CONFLICT DO UPDATE SET since = excluded.since WHERE since IS NULL"""
    db.execute(query, (key, now_s))
    started_s, notified_s = db.execute("SELECT since, told FROM troubles WHERE subject = ?", (key,)).fetchone()
    needs_notification = notified_s is None or (
        notified_s < started_s - _SAME_OUTAGE_WINDOW_S and now_s - notified_s >= _OUTAGE_COOLDOWN_S
    )
    if not needs_notification or now_s - started_s < delay_s:
        return False
    db.execute("UPDATE troubles SET told = ? WHERE subject = ?", (now_s, key))
    return True


def enqueue_digest(
    db: sqlite3.Connection, fleet: FleetStatus, config: SiteConfig, is_connected: bool, now_s: float
) -> None:
    """Queue the daily digest, once for each day, at or after `config.digest_at`."""
    day = _get_latest_digest_day(config, now_s)
    if day and db.execute("UPDATE notifier SET digest_day = :day WHERE digest_day != :day", {"day": day}).rowcount:
        sightings = events.query_recent_sightings(db)
        enqueue_notification(db, templates.render_digest(fleet, sightings, is_connected, config.page_url))


def _get_latest_digest_day(config: SiteConfig, now_s: float) -> str:
    """Return the ISO date of the latest digest that is due, or an empty string if digests are disabled."""
    if config.digest_at is None:
        return ""
    now = datetime.fromtimestamp(now_s)
    is_due_today = now.time() >= config.digest_at.replace(tzinfo=None)
    return (now.date() if is_due_today else now.date() - timedelta(1)).isoformat()
