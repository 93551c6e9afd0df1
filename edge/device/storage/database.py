"""An SQLite database that falls back to memory on a full, read-only or corrupt disk, and returns when it can."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar

from edge.device.storage import recovery
from edge.device.storage.schema import MIGRATIONS
from edge.protocol.messages.device import NoticeKind
from edge.utils.errors import StateError, summarize_error
from edge.utils.files import path_exists
from edge.utils.state import migrate_database

ResultT = TypeVar("ResultT")

log = logging.getLogger(__name__)


class Database:
    """A thread-safe connection to the state file, or to an in-memory copy while `in_memory` is set.

    `pending_notices` holds the kind and text of each storage notice until the device monitor sends it.
    """

    def __init__(self, path: Path, spill_file_bytes: int) -> None:
        self._path = path
        self._spill_file = recovery.SpillFile(path.with_suffix(".reserve"), spill_file_bytes)
        self._lock = threading.Lock()
        self.pending_notices: SimpleQueue[tuple[NoticeKind, str]] = SimpleQueue()
        self.in_memory = False
        self._connection = _open_connection(":memory:")  # a placeholder until the file is open
        try:
            with closing(self._connection):
                self._connection = _open_connection(path)
            if self._connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("PRAGMA quick_check failed")
            migrate_database(self._connection, MIGRATIONS, path)
        except sqlite3.DatabaseError as error:
            self._move_to_memory(error, is_opening=True)
        self.run_transaction(self._spill_file.restore_rows, durable=True)
        if not self.in_memory:
            self._spill_file.reset_content()

    def run_transaction(self, operation: Callable[[sqlite3.Connection], ResultT], durable: bool = False) -> ResultT:
        """Run `operation` in one transaction, and once more in memory if the disk fails.

        A `durable` transaction survives a power cut.
        """

        def run_once() -> ResultT:
            with self._connection:
                self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                result = operation(self._connection)
            if durable and self.in_memory:
                self._spill_file.save_rows(self._connection)
            return result

        with self._lock:
            try:
                return run_once()
            except sqlite3.DatabaseError as error:
                if self.in_memory or type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
                    raise self._create_state_error(error) from None
                self._move_to_memory(error)
                return run_once()

    def execute_query(self, query: str, *parameters: object) -> list[tuple]:
        """Execute one statement in its own transaction, and return all its rows."""
        return self.run_transaction(lambda connection: connection.execute(query, parameters).fetchall())

    def retry_disk(self) -> None:
        """Move an in-memory database back to the disk, if the disk is writable again."""
        with self._lock:
            if self.in_memory and self._move_to_disk():
                self.pending_notices.put(("storage_restored", "The disk can be written again."))

    def persist_state(self) -> bool:
        """Write the state to the database file or the spill file, and return whether the next start will find it."""
        self.retry_disk()
        with self._lock:
            return not self.in_memory or self._spill_file.save_rows(self._connection)

    def copy_to(self, path: Path) -> None:
        """Write a copy of the database to `path`, or raise sqlite3.Error."""
        with self._lock, closing(_open_connection(path)) as target:
            recovery.copy_database(self._connection, target)

    def close(self) -> None:
        """Persist the state and close the connection."""
        self.persist_state()
        with self._lock:
            self._connection.close()

    def _move_to_memory(self, error: sqlite3.DatabaseError, is_opening: bool = False) -> None:
        memory_connection = _open_connection(":memory:")
        # A disk failure raises the subclass OperationalError; only corruption raises the base class.
        is_corrupt = type(error) is sqlite3.DatabaseError
        if is_corrupt:
            recovery.recover_readable_rows(self._connection, memory_connection, self._path)
        elif not is_opening or path_exists(self._path):
            self._copy_intact_database(memory_connection, error, is_opening)
        migrate_database(memory_connection, MIGRATIONS, self._path)
        self._connection.close()
        self._connection = memory_connection
        self.in_memory = True
        if is_corrupt:
            quarantine_path = recovery.quarantine_database(self._path)
            text = f"The state file was damaged. What could be read is kept; see {quarantine_path}."
            self.pending_notices.put(("state_damaged", text))
            # While opening, the spill file has not been restored yet.
            if self._move_to_disk(reset_spill_file=not is_opening):
                return
        text = f"The disk cannot be written ({summarize_error(error)}). Alerts still go out. Free or replace the card."
        self.pending_notices.put(("storage_failed", text))

    def _copy_intact_database(self, target: sqlite3.Connection, cause: sqlite3.Error, is_opening: bool) -> None:
        """Copy the file into `target`. An unreadable file raises StateError, so that it is not overwritten later."""
        if not is_opening:
            with suppress(sqlite3.Error):
                self._connection.rollback()
                recovery.copy_database(self._connection, target)
                return
        try:
            recovery.copy_unwritable_database(self._path, target)
        except sqlite3.Error:
            raise self._create_state_error(cause) from None

    def _move_to_disk(self, reset_spill_file: bool = True) -> bool:
        disk_connection = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            disk_connection = _open_connection(self._path)
            recovery.copy_database(self._connection, disk_connection)
            disk_connection.execute("PRAGMA journal_mode = WAL")
        except (OSError, sqlite3.Error) as error:
            log.debug("The disk still cannot be written: %s", error)
            if disk_connection:
                disk_connection.close()
            return False
        self._connection.close()
        self._connection = disk_connection
        self.in_memory = False
        if reset_spill_file:
            self._spill_file.reset_content()
        return True

    def _create_state_error(self, cause: BaseException) -> StateError:
        return StateError(
            f"Cannot use {self._path}: {summarize_error(cause)}. Check the directory's owner and free space."
        )


def _open_connection(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, check_same_thread=False)
