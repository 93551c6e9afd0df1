"""The persistent queue of notifications for each channel, in the history database."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from edge.farm.history.events import PHOTO_COLUMN_SQL
from edge.farm.notifications.channels import Channel

NotificationKind = Literal["alert", "trouble", "other", "digest"]
"""These values are stored. `trouble` is an outage of a camera, a device or the broker."""


@dataclass(frozen=True)
class Notification:
    """A plain-text message about something that happened at the Unix time `time_s`."""

    kind: NotificationKind
    title: str
    body: str
    time_s: float
    event_number: int | None = None
    """The event whose photo is attached."""


@dataclass(frozen=True)
class OutboxEntry:
    """A notification in one channel's queue."""

    number: int
    notification: Notification
    photo_number: int | None
    is_photo_pending: bool
    """Whether its event has a photo that has not arrived."""


@dataclass(frozen=True)
class ChannelStatus:
    """A channel's delivery status."""

    label: str
    failing_since_s: float | None
    """The Unix time of the first of its consecutive failures."""
    pending_count: int


def register_channels(db: sqlite3.Connection, channels: Sequence[Channel]) -> None:
    """Replace the stored channels.

    The queues of removed channels pass to the new ones, so that correcting a URL loses no notification.
    """
    known_keys = {key for (key,) in db.execute("SELECT key FROM receivers UNION SELECT receiver FROM outbox")}
    db.execute("DELETE FROM receivers")
    query = "INSERT INTO receivers (key, label) VALUES (?, ?)"
    db.executemany(query, [(channel.key, channel.label) for channel in channels])
    if not channels:
        return
    orphaned_rows = "FROM outbox WHERE receiver NOT IN (SELECT key FROM receivers)"
    columns = "queued, kind, title, body, time, event"
    for key in {channel.key for channel in channels} - known_keys:
        db.execute(f"INSERT INTO outbox (receiver, {columns}) SELECT DISTINCT ?, {columns} {orphaned_rows}", (key,))
    db.execute(f"DELETE {orphaned_rows}")


def enqueue_notification(db: sqlite3.Connection, notification: Notification) -> None:
    """Add `notification` to the queue of every channel. A digest replaces any unsent digest."""
    if notification.kind == "digest":
        db.execute("DELETE FROM outbox WHERE kind = 'digest'")
    db.execute(
        """INSERT INTO outbox (receiver, queued, kind, title, body, time, event)
        SELECT key, ?, ?, ?, ?, ?, ? FROM receivers""",
        (
            time.time(),
            notification.kind,
            notification.title,
            notification.body,
            notification.time_s,
            notification.event_number,
        ),
    )


def query_entries(db: sqlite3.Connection, channel: Channel) -> list[OutboxEntry]:
    """Return the queue of `channel`, oldest first."""
    query = f"""SELECT o.*, json_extract(e.payload, '$.evidence') AS evidence, {PHOTO_COLUMN_SQL}
        FROM outbox o LEFT JOIN events e ON e.number = o.event WHERE receiver = ? ORDER BY o.time, o.number"""
    return [
        OutboxEntry(
            number=row["number"],
            notification=Notification(row["kind"], row["title"], row["body"], row["time"], row["event"]),
            photo_number=row["photo"],
            is_photo_pending=bool(row["evidence"]) and row["photo"] is None,
        )
        for row in db.execute(query, (channel.key,))
    ]


def delete_sent_entries(db: sqlite3.Connection, channel: Channel, entries: Sequence[OutboxEntry]) -> None:
    """Delete `entries`, which `channel` accepted, and clear its failure time."""
    db.executemany("DELETE FROM outbox WHERE number = ?", [(entry.number,) for entry in entries])
    set_failure_time(db, channel, None)


def set_failure_time(db: sqlite3.Connection, channel: Channel, failing_since_s: float | None) -> None:
    """Store the Unix time since which `channel` has been failing, or None if it works."""
    db.execute("UPDATE receivers SET failing_since = ? WHERE key = ?", (failing_since_s, channel.key))


def query_channel_statuses(db: sqlite3.Connection) -> list[ChannelStatus]:
    """Return the delivery status of every registered channel."""
    query = "SELECT label, failing_since, (SELECT count(*) FROM outbox WHERE receiver = key) FROM receivers"
    return [ChannelStatus(*row) for row in db.execute(query)]
