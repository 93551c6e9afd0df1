"""The device's state: each camera's alert state and processed files, the outbox, and the bytes sent today."""

import errno
import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from edge.cameras.base import ProcessedFile
from edge.device.storage.database import Database
from edge.device.storage.journal import Journal, OutboxMessage, append_messages
from edge.protocol.topics import build_state_topic
from edge.utils.errors import StateError, summarize_error
from edge.utils.state import lock_directory

STATE_FILE_NAME = "state.sqlite"
_SPILL_FILE_BYTES = 2_000_000
_DISK_FAILURE_ERRNOS = (errno.EROFS, errno.ENOSPC, errno.EIO)

log = logging.getLogger(__name__)


class StateStore:
    """Thread-safe access to `state.sqlite`. It locks `state_dir` until it is closed.

    `on_enqueue` is called after messages are added to the outbox.
    """

    def __init__(self, state_dir: Path, max_journal_bytes: float = 50e6) -> None:
        self._state_dir = state_dir
        self._max_journal_bytes = max_journal_bytes
        self._lock_descriptor = _lock_state_directory(state_dir)
        self.on_enqueue: Callable[[], None] = lambda: None
        try:
            self.database = Database(state_dir / STATE_FILE_NAME, int(min(_SPILL_FILE_BYTES, max_journal_bytes)))
        except BaseException:
            self._release_lock()
            raise
        self.journal = Journal(self.database)

    def close(self) -> None:
        """Close the database and unlock the state directory."""
        self.database.close()
        self._release_lock()

    def bind_to_device(self, device_id: str) -> None:
        """Record `device_id` as the owner of the state.

        State cloned from another device is reset, because it would report that device's episodes.
        """
        ((owner_id, journal_name),) = self.database.execute_query("SELECT device, journal FROM identity")
        if owner_id not in (None, device_id):
            self._reset_cloned_state(owner_id, self._state_dir / f"state-{journal_name}.sqlite")
        if owner_id != device_id:
            self.database.run_transaction(
                lambda connection: connection.execute("UPDATE identity SET device = ?", (device_id,)), durable=True
            )

    def ensure_findings_persisted(self) -> None:
        """Persist the state before a stop. If unsent alerts or sightings would be lost, log them and raise."""
        if self.database.persist_state():
            return
        if rows := self.database.execute_query("SELECT payload FROM outbox WHERE topic IN ('alert', 'sighting')"):
            for (payload,) in rows:
                log.error("Not delivered: %s", payload.decode(errors="replace"))
            raise StateError(
                f"Neither the broker nor {self._state_dir} could take the findings above. Free or replace the card."
            )

    def list_cameras(self) -> list[str]:
        """Return the names of the cameras that have stored alert state."""
        return [name for (name,) in self.database.execute_query("SELECT camera FROM cameras")]

    def get_alert_state(self, camera: str) -> str | None:
        """Return the serialized alert state of `camera`, or None if it has none."""
        rows = self.database.execute_query("SELECT memory FROM cameras WHERE camera = ?", camera)
        return rows[0][0] if rows else None

    def get_processed_files(self, camera: str) -> dict[bytes, str]:
        """Return the version of each file that `camera` has processed, by file name."""
        return dict(self.database.execute_query("SELECT name, version FROM receipts WHERE camera = ?", camera))

    def save_camera(
        self,
        camera: str,
        alert_state: str,
        processed_files: Sequence[ProcessedFile],
        messages: Sequence[OutboxMessage],
    ) -> None:
        """Save state and messages in one transaction, so that an episode and its alert are never stored apart."""

        def write_rows(connection: sqlite3.Connection) -> None:
            connection.execute("INSERT OR REPLACE INTO cameras VALUES (?, ?)", (camera, alert_state))
            for file in processed_files:
                removed_keys = [(camera, name) for name in file.removed_names]
                connection.executemany("DELETE FROM receipts WHERE camera = ? AND name = ?", removed_keys)
                row = camera, file.name, file.version
                connection.execute("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?)", row)

        self._commit_with_messages(messages, write_rows)

    def remove_camera(self, camera: str, final_messages: Sequence[OutboxMessage]) -> None:
        """Delete the state of `camera`, and enqueue `final_messages` and a tombstone for its state topic."""

        def delete_rows(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM cameras WHERE camera = ?", (camera,))
            connection.execute("DELETE FROM receipts WHERE camera = ?", (camera,))

        tombstone = OutboxMessage.create_tombstone(build_state_topic(camera))
        self._commit_with_messages([*final_messages, tombstone], delete_rows)

    def enqueue_messages(self, messages: Sequence[OutboxMessage]) -> None:
        """Add `messages` to the outbox durably."""
        self._commit_with_messages(messages)

    def get_next_unsent(self, priority: int, after_position: int = 0) -> tuple[int, OutboxMessage] | None:
        """Return the position and content of the oldest unsent message of `priority` after `after_position`."""
        query = """SELECT position, topic, payload, rank, sequence FROM outbox
            WHERE rank = ? AND position > ? ORDER BY position LIMIT 1"""
        rows = self.database.execute_query(query, priority, after_position)
        return next(((position, OutboxMessage(*fields)) for position, *fields in rows), None)

    def mark_sent(self, position: int) -> None:
        """Remove a message from the outbox. It stays in the journal, because the broker may still lose it."""
        self.database.execute_query("UPDATE journal SET sent = 1 WHERE position = ?", position)

    def count_unsent(self) -> int:
        """Return the number of messages in the outbox."""
        return int(self.database.execute_query("SELECT count(*) FROM outbox")[0][0])

    def get_bytes_sent(self, day: str) -> int:
        """Return the saved byte count of `day`, or 0 if another day's is saved."""
        return sum(row[0] for row in self.database.execute_query("SELECT bytes FROM usage WHERE day = ?", day))

    def save_bytes_sent(self, day: str, byte_count: int) -> None:
        """Replace the saved byte count with that of `day`."""

        def write_row(connection: sqlite3.Connection) -> None:
            connection.execute("DELETE FROM usage")
            connection.execute("INSERT INTO usage VALUES (?, ?)", (day, byte_count))

        self.database.run_transaction(write_row)

    def _commit_with_messages(
        self, messages: Sequence[OutboxMessage], operation: Callable[[sqlite3.Connection], None] | None = None
    ) -> None:
        def write_rows(connection: sqlite3.Connection) -> None:
            if operation:
                operation(connection)
            if messages:
                append_messages(connection, messages, self._max_journal_bytes)

        # A message must be durable before it is sent: if a power cut lost it, it would be recreated with a new id.
        self.database.run_transaction(write_rows, durable=bool(messages))
        if messages:
            self.on_enqueue()

    def _reset_cloned_state(self, owner_id: str, backup_path: Path) -> None:
        try:
            self.database.copy_to(backup_path)
            backup_text = f"It is kept as {backup_path.name}."
        except sqlite3.Error as error:
            backup_text = f"No copy could be kept: {summarize_error(error)}."

        def reset_tables(connection: sqlite3.Connection) -> None:
            # The processed files stay, so that the other device's photos are not processed as this device's.
            for table in ("cameras", "journal", "usage"):
                connection.execute(f"DELETE FROM {table}")
            connection.execute("UPDATE identity SET journal = lower(hex(randomblob(6))), sequence = 0")

        self.database.run_transaction(reset_tables, durable=True)
        text = f"This card held the state of device {owner_id}, so it starts afresh. {backup_text}"
        self.database.pending_notices.put(("state_set_aside", text))

    def _release_lock(self) -> None:
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)


def _lock_state_directory(state_dir: Path) -> int | None:
    """Return the lock's descriptor, or None if a disk failure prevents creating `state_dir`.

    A disk failure must not stop the daemon, but an invalid path must.
    """
    try:
        state_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in _DISK_FAILURE_ERRNOS:
            return None
    return lock_directory(state_dir, "daemon", "device.state_dir")
