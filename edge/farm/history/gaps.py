"""Tracks what the history lacks of each device's journal: ranges of sequence numbers, and photos of stored events."""

import sqlite3
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from edge.farm.history.events import WARNING_DURATION_S, build_conditions
from edge.protocol.messages.events import DetectionEvent
from edge.protocol.messages.journal import MAX_PHOTOS, MAX_RANGES, JournalHead, ResendRequest, SequenceRange

# How many events to fetch again when a device has reused a sequence number.
_REFETCH_EVENT_COUNT = 1000
# A newer gap is most likely a message in transit.
_MIN_REPORTED_GAP_AGE_S = 60
# Only the device's current journal can be fetched from.
_FETCHABLE_SQL = "JOIN devices USING (device, journal) WHERE NOT gone"
# For a row `m` of `gaps` or `missing_photos`, joined with `devices d`.
_IS_LOST_SQL = "(gone OR coalesce(m.journal != d.journal, FALSE))"


@dataclass(frozen=True)
class MissingCounts:
    """The numbers of one device's missing events, or of its missing photos."""

    lost: int
    """Evicted from the journal, or in a journal that was replaced."""
    pending: int
    """Still fetchable."""


def record_event(db: sqlite3.Connection, device_id: str, journal: str, sequence: int, event_id: str) -> None:
    """Assign `sequence` to a stored event and remove it from the gaps."""
    _advance_journal(db, device_id, journal, sequence, event_id)
    _subtract_range(db, device_id, journal, sequence, sequence)
    query = "UPDATE events SET journal = ?, sequence = ? WHERE device = ? AND id = ?"
    db.execute(query, (journal, sequence, device_id, event_id))


def record_journal_head(db: sqlite3.Connection, device_id: str, head: JournalHead) -> None:
    """Add a gap for the events up to `head.sequence` that were not yet known."""
    _advance_journal(db, device_id, head.journal, head.sequence, head.newest_id)


def mark_items_lost(
    db: sqlite3.Connection,
    device_id: str,
    journal: str,
    event_ranges: Sequence[SequenceRange],
    photo_topics: Sequence[str],
) -> None:
    """Mark the missing events in `event_ranges`, and the missing photos in `photo_topics`, as unrecoverable."""
    for first, last in event_ranges:
        for lost_range in _subtract_range(db, device_id, journal, first, last):
            _insert_gap(db, device_id, journal, lost_range, time.time(), is_lost=True)
    query = "UPDATE missing_photos SET gone = 1 WHERE device = ? AND evidence = ?"
    db.executemany(query, [(device_id, topic) for topic in photo_topics])


def expect_photo(db: sqlite3.Connection, device_id: str, journal: str, event: DetectionEvent) -> None:
    """Record the photo of `event` as missing, unless it has already arrived."""
    if not db.execute("SELECT 1 FROM photos WHERE device = ? AND id = ?", (device_id, event.id)).fetchone():
        query = "INSERT OR IGNORE INTO missing_photos (device, id, journal, camera, evidence) VALUES (?, ?, ?, ?, ?)"
        db.execute(query, (device_id, event.id, journal, event.camera, event.evidence))


def record_photo(db: sqlite3.Connection, device_id: str, event_id: str) -> None:
    """Record that an event's photo is no longer missing."""
    db.execute("DELETE FROM missing_photos WHERE device = ? AND id = ?", (device_id, event_id))


def find_missing_photo_camera(db: sqlite3.Connection, device_id: str, event_id: str) -> str | None:
    """Return the camera of an event whose photo is missing, or None if that photo is not expected."""
    rows = db.execute("SELECT camera FROM missing_photos WHERE device = ? AND id = ?", (device_id, event_id))
    return next((camera for (camera,) in rows), None)


def count_fetchable_items(db: sqlite3.Connection) -> dict[str, int]:
    """Return the number of fetchable events and photos for each device that has any and may be online."""
    source = f"{_FETCHABLE_SQL} AND coalesce(status, 'online') = 'online'"
    query = f"""SELECT device, total(count) FROM (
        SELECT device, last - first + 1 AS count FROM gaps {source}
        UNION ALL SELECT device, 1 FROM missing_photos {source}) GROUP BY device"""
    return {device_id: int(count) for device_id, count in db.execute(query)}


def create_resend_request(db: sqlite3.Connection, device_id: str) -> ResendRequest | None:
    """Return the next request for a device and mark its items as requested. Return None if nothing is fetchable.

    The least recently requested items come first, so that those which the device defers never block the others.
    """
    source = f"{_FETCHABLE_SQL} AND device = ? ORDER BY asked"
    query = f"SELECT gaps.rowid, journal, first, last FROM gaps {source}, first DESC LIMIT {MAX_RANGES}"
    gap_rows = db.execute(query, (device_id,)).fetchall()
    query = f"SELECT m.rowid, journal, evidence FROM missing_photos m {source}, m.rowid DESC LIMIT {MAX_PHOTOS}"
    photo_rows = db.execute(query, (device_id,)).fetchall()
    if not (gap_rows or photo_rows):
        return None
    for table, rows in (("gaps", gap_rows), ("missing_photos", photo_rows)):
        db.executemany(f"UPDATE {table} SET asked = ? WHERE rowid = ?", [(time.time(), row[0]) for row in rows])
    return ResendRequest(
        id=uuid.uuid4().hex[:12],
        journal=(gap_rows or photo_rows)[0]["journal"],
        events=[(row["first"], row["last"]) for row in gap_rows],
        photos=[row["evidence"] for row in photo_rows],
    )


def count_missing_events(db: sqlite3.Connection, device_id: str | None = None) -> dict[str, MissingCounts]:
    """Return the missing event counts of each device that has any.

    With `device_id`, count only that device, and all of its losses. Without it, count only the losses within
    `WARNING_DURATION_S`.
    """
    conditions, parameters = build_conditions({"m.device = ?": device_id})
    query = f"""SELECT device,
        total(last - first + 1) FILTER (WHERE {_IS_LOST_SQL} AND noticed > ?) AS lost,
        total(last - first + 1) FILTER (WHERE NOT {_IS_LOST_SQL} AND noticed < ?) AS pending
        FROM gaps m JOIN devices d USING (device) WHERE 1{conditions} GROUP BY device HAVING lost OR pending"""
    lost_since_s = 0 if device_id else time.time() - WARNING_DURATION_S
    rows = db.execute(query, (lost_since_s, time.time() - _MIN_REPORTED_GAP_AGE_S, *parameters))
    return {row["device"]: MissingCounts(int(row["lost"]), int(row["pending"])) for row in rows}


def count_missing_photos(db: sqlite3.Connection, device_id: str) -> MissingCounts:
    """Return the missing photo counts of one device."""
    query = f"""SELECT count(*) FILTER (WHERE {_IS_LOST_SQL}), count(*) FILTER (WHERE NOT {_IS_LOST_SQL})
        FROM missing_photos m JOIN devices d USING (device) WHERE device = ?"""
    lost_count, pending_count = db.execute(query, (device_id,)).fetchone()
    return MissingCounts(lost_count, pending_count)


def _advance_journal(db: sqlite3.Connection, device_id: str, journal: str, sequence: int, event_id: str | None) -> None:
    """Record that `journal` has `event_id` at `sequence`. Every new sequence number up to it becomes a gap."""
    key = device_id, journal
    db.execute("INSERT OR IGNORE INTO journals (device, journal) VALUES (?, ?)", key)
    (newest_sequence,) = db.execute("SELECT newest FROM journals WHERE device = ? AND journal = ?", key).fetchone()
    query = "SELECT 1 FROM events WHERE device = ? AND journal = ? AND sequence = ? AND id != ?"
    if db.execute(query, (*key, sequence, event_id)).fetchone():
        # Another event has this number: the device's disk was restored from a backup, or in-memory state was lost.
        last_trusted_sequence = max(0, sequence - _REFETCH_EVENT_COUNT)
        _subtract_range(db, device_id, journal, last_trusted_sequence + 1, newest_sequence)
        query = "UPDATE events SET sequence = NULL WHERE device = ? AND journal = ? AND sequence > ?"
        db.execute(query, (*key, last_trusted_sequence))
        newest_sequence = last_trusted_sequence
    if sequence > newest_sequence:
        _insert_gap(db, device_id, journal, (newest_sequence + 1, sequence), time.time())
        db.execute("UPDATE journals SET newest = ? WHERE device = ? AND journal = ?", (sequence, *key))


def _subtract_range(db: sqlite3.Connection, device_id: str, journal: str, first: int, last: int) -> list[SequenceRange]:
    """Remove the inclusive range from the gaps, and return its intersections with them."""
    if first > last:
        return []
    query = "SELECT rowid, * FROM gaps WHERE device = ? AND journal = ? AND first <= ? AND last >= ?"
    intersections = []
    for gap in db.execute(query, (device_id, journal, last, first)).fetchall():
        db.execute("DELETE FROM gaps WHERE rowid = ?", (gap["rowid"],))
        for remainder in ((gap["first"], first - 1), (last + 1, gap["last"])):
            _insert_gap(db, device_id, journal, remainder, gap["noticed"], gap["gone"])
        intersections.append((max(first, gap["first"]), min(last, gap["last"])))
    return intersections


def _insert_gap(
    db: sqlite3.Connection,
    device_id: str,
    journal: str,
    sequence_range: SequenceRange,
    detected_s: float,
    is_lost: bool = False,
) -> None:
    first, last = sequence_range
    if first <= last:
        query = "INSERT OR REPLACE INTO gaps (device, journal, first, last, noticed, gone) VALUES (?, ?, ?, ?, ?, ?)"
        db.execute(query, (device_id, journal, first, last, detected_s, is_lost))
