"""The journal: a size-limited log of a device's numbered events and their snapshots. Its unsent rows are the outbox."""

import json
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from edge.device.storage.database import Database
from edge.protocol.messages import EVENT_TYPES
from edge.protocol.messages.base import Event
from edge.protocol.messages.events import Sighting

# Eviction goes below the size limit, so that it runs rarely.
_EVICTION_TARGET_FRACTION = 0.8
# Sent events must leave space for unsent snapshots.
_MAX_SENT_EVENTS_FRACTION = 0.25


class Priority(IntEnum):
    """The send order. Higher values are the first to be held back by the data budget or evicted by the size limit.

    The values are stored in the column `rank`.
    """

    ESSENTIAL = 0
    SIGHTING = 1
    PHOTO = 2


@dataclass(frozen=True)
class OutboxMessage:
    """One MQTT message that is stored before it is sent."""

    topic: str
    """Relative to the device's topic prefix."""
    payload: bytes
    priority: int
    sequence: int | None = None
    """Assigned to an event when it is stored."""

    @classmethod
    def from_event(cls, event: Event) -> "OutboxMessage":
        """Create the message for `event`, with the topic and priority of its type."""
        topic = next(topic for topic, event_type in EVENT_TYPES.items() if type(event) is event_type)
        return cls(topic, event.to_bytes(), Priority.SIGHTING if isinstance(event, Sighting) else Priority.ESSENTIAL)

    @classmethod
    def from_photo(cls, topic: str, jpeg: bytes) -> "OutboxMessage":
        """Create the message for a JPEG snapshot."""
        return cls(topic, jpeg, Priority.PHOTO)

    @classmethod
    def create_tombstone(cls, topic: str) -> "OutboxMessage":
        """Create the empty message that deletes a retained topic from the broker."""
        return cls(topic, b"", Priority.ESSENTIAL)


def append_messages(connection: sqlite3.Connection, messages: Sequence[OutboxMessage], max_bytes: float) -> None:
    """Number and insert `messages` in the caller's transaction, and evict rows if the database exceeds `max_bytes`."""
    # The journal can be ahead of the counter after recovery from a corrupt file.
    query = "SELECT max(sequence, coalesce((SELECT max(sequence) FROM journal), 0)) FROM identity"
    (last_sequence,) = connection.execute(query).fetchone()
    for message in messages:
        sequence = None
        if message.topic in EVENT_TYPES:
            last_sequence += 1
            sequence = last_sequence
        connection.execute(
            "INSERT INTO journal (sequence, topic, rank, payload) VALUES (?, ?, ?, ?)",
            (sequence, message.topic, message.priority, message.payload),
        )
    connection.execute("UPDATE identity SET sequence = ?", (last_sequence,))
    if _compute_used_bytes(connection) > max_bytes:
        _evict_rows(connection, _MAX_SENT_EVENTS_FRACTION * max_bytes, condition="sent AND sequence IS NOT NULL")
        _evict_rows(connection, _EVICTION_TARGET_FRACTION * max_bytes, condition="TRUE")


def _compute_used_bytes(connection: sqlite3.Connection) -> int:
    page_count, free_page_count, page_bytes = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((page_count - free_page_count) * page_bytes)


def _evict_rows(connection: sqlite3.Connection, max_bytes: float, condition: str) -> None:
    """Reduce the rows that match the SQL `condition` to `max_bytes`.

    Snapshots are evicted before sightings, sent before unsent, and old before new. An unsent alert is never evicted.
    """
    connection.execute(
        f"""DELETE FROM journal WHERE position IN (SELECT position FROM (
            SELECT position, rank, sent, sum(size) OVER (ORDER BY rank, sent, position DESC) AS total
            FROM (SELECT position, rank, sent, length(payload) AS size FROM journal WHERE {condition})
        ) WHERE total > ? AND (sent OR rank != ?))""",
        (max_bytes, Priority.ESSENTIAL),
    )


class Journal:
    """Thread-safe read access to the journal."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get_head(self) -> tuple[str, int]:
        """Return the journal's name and its last sequence number."""
        ((name, sequence),) = self._database.execute_query("SELECT journal, sequence FROM identity")
        return name, sequence

    def get_event_id(self, sequence: int) -> str | None:
        """Return the id of the event numbered `sequence`, or None if it was evicted or is corrupt."""
        rows = self._database.execute_query("SELECT payload FROM journal WHERE sequence = ?", sequence)
        event_id = _parse_fields(rows[0][0]).get("id") if rows else None
        return event_id if isinstance(event_id, str) else None

    def build_payload(self, message: OutboxMessage) -> bytes:
        """Return the payload to publish: an event gains `journal` and `sequence`, unless it is corrupt."""
        if message.sequence is None or not (fields := _parse_fields(message.payload)):
            return message.payload
        journal_name, _ = self.get_head()
        fields |= {"journal": journal_name, "sequence": message.sequence}
        return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()

    def query_sent_events(self, first: int, last: int, topics: Collection[str], limit: int) -> list[OutboxMessage]:
        """Return up to `limit` sent events on `topics`, with sequence numbers from `first` to `last` inclusive."""
        query = f"""SELECT topic, payload, rank, sequence FROM journal WHERE sequence BETWEEN ? AND ? AND sent
            AND topic IN ({", ".join("?" * len(topics))}) ORDER BY sequence LIMIT ?"""
        return [OutboxMessage(*row) for row in self._database.execute_query(query, first, last, *topics, limit)]

    def find_evicted_ranges(self, first: int, last: int) -> list[tuple[int, int]]:
        """Return the inclusive ranges of sequence numbers from `first` to `last` that were assigned and evicted."""
        _, head_sequence = self.get_head()
        last = min(last, head_sequence)
        query = "SELECT sequence FROM journal WHERE sequence BETWEEN ? AND ? ORDER BY sequence"
        evicted_ranges = []
        expected_sequence = first
        for (sequence,) in [*self._database.execute_query(query, first, last), (last + 1,)]:
            if sequence > expected_sequence:
                evicted_ranges.append((expected_sequence, sequence - 1))
            expected_sequence = sequence + 1
        return evicted_ranges

    def get_photo(self, topic: str) -> tuple[bytes, bool] | None:
        """Return the JPEG stored for `topic` and whether it was sent, or None if there is none."""
        query = "SELECT payload, sent FROM journal INDEXED BY photos WHERE sequence IS NULL AND topic = ?"
        return next(((jpeg, bool(sent)) for jpeg, sent in self._database.execute_query(query, topic)), None)


def _parse_fields(payload: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(payload)
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}
