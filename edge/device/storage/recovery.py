"""Recovery from disk failures: reading a corrupt or unwritable database, and the spill file for a full disk."""

import base64
import json
import os
import sqlite3
import zlib
from collections.abc import Collection
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from edge.device.storage.schema import MIGRATIONS
from edge.utils.errors import StateError, validate_format_version
from edge.utils.files import path_exists
from edge.utils.state import migrate_database

SPILL_FORMAT_VERSION = 1

# The stored format of the spill file. A row is a JSON array, so the column order is part of the format.
_VERSION_KEY = "format_version"
_TABLES_KEY = "tables"
_BYTES_KEY = "base64"
_SPILLED_COLUMNS = {
    "identity": ("only_row", "device", "journal", "sequence"),
    "cameras": ("camera", "memory"),
    "usage": ("day", "bytes"),
    "receipts": ("camera", "name", "version"),
    "journal": ("position", "sequence", "topic", "rank", "sent", "payload"),
}
# The one table of which only some rows are spilled.
_JOURNAL_TABLE = "journal"

# All unsent alerts; then, up to a byte limit, the other unsent messages and the latest sent alerts.
_JOURNAL_FILTER = """WHERE position IN (SELECT position FROM (
    SELECT position, sent, rank, sum(size) OVER (ORDER BY sent, rank, position DESC) AS total
    FROM (SELECT position, sent, rank, length(payload) AS size FROM journal WHERE NOT sent OR rank = 0)
) WHERE total <= ? OR (NOT sent AND rank = 0))"""
# An invalid zlib header marks the file as empty.
_EMPTY_MARKER = bytes(8)
_SQLITE_BUSY = 5


class SpillFile:
    """A preallocated file for the most important rows. Overwriting it needs no new blocks, so it works on a full disk.

    The content is zlib-compressed JSON, followed by stale bytes.
    """

    def __init__(self, path: Path, size_bytes: int) -> None:
        self._path = path
        self._size_bytes = size_bytes

    def save_rows(self, connection: sqlite3.Connection) -> bool:
        """Write the rows of `connection` that must survive a restart, and return whether the write succeeded."""
        tables = {}
        for table, columns in _SPILLED_COLUMNS.items():
            query = f"SELECT {', '.join(columns)} FROM {table}"
            if table == _JOURNAL_TABLE:
                # Half of the file is left for the other tables.
                cursor = connection.execute(f"{query} {_JOURNAL_FILTER}", (self._size_bytes // 2,))
            else:
                cursor = connection.execute(query)
            tables[table] = cursor.fetchall()
        text = json.dumps({_VERSION_KEY: SPILL_FORMAT_VERSION, _TABLES_KEY: tables}, default=_encode_bytes)
        return self._overwrite_content(zlib.compress(text.encode(), zlib.Z_BEST_SPEED))

    def restore_rows(self, connection: sqlite3.Connection) -> bool:
        """Insert the saved rows into `connection`, and return whether there were any. The caller commits."""
        try:
            document = json.loads(zlib.decompressobj().decompress(self._path.read_bytes()), object_hook=_decode_bytes)
        except (OSError, ValueError, zlib.error):  # missing, empty, or torn by a power cut
            return False
        validate_format_version(self._path, document.get(_VERSION_KEY, 0), SPILL_FORMAT_VERSION, StateError)
        self._validate_keys(document, (_VERSION_KEY, _TABLES_KEY))
        self._validate_keys(document[_TABLES_KEY], _SPILLED_COLUMNS)
        for table, columns in _SPILLED_COLUMNS.items():
            if table != _JOURNAL_TABLE:
                connection.execute(f"DELETE FROM {table}")
            connection.executemany(_build_insert_statement(table, columns), document[_TABLES_KEY][table])
        return True

    def reset_content(self) -> None:
        """Mark the file as empty, and preallocate its full size if the disk has the space."""
        if self._overwrite_content(_EMPTY_MARKER):
            with suppress(OSError), self._path.open("ab") as file:
                file.write(bytes(max(0, self._size_bytes - file.tell())))

    def _validate_keys(self, keys: Collection[str], expected_keys: Collection[str]) -> None:
        problems = [f"the key `{key}` is missing" for key in expected_keys if key not in keys]
        problems += [f"the key `{key}` is unknown" for key in keys if key not in expected_keys]
        if problems:
            raise StateError(f"Cannot read {self._path}: {', '.join(problems)}. Move the file away.")

    def _overwrite_content(self, data: bytes) -> bool:
        try:
            # No O_TRUNC, which would release the preallocated blocks.
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            return False
        return True


def copy_database(source: sqlite3.Connection, target: sqlite3.Connection) -> None:
    """Copy `source` over `target`. A locked database raises sqlite3.OperationalError."""

    def raise_if_busy(status: int, _remaining_pages: int, _total_pages: int) -> None:
        """Stop the backup, which Python would otherwise retry indefinitely."""
        if status == _SQLITE_BUSY:
            raise sqlite3.OperationalError("database is locked")

    source.backup(target, progress=raise_if_busy)


def copy_unwritable_database(path: Path, target: sqlite3.Connection) -> None:
    """Copy the database at `path` into `target` without the `-shm` and `-wal` files that a normal read creates."""
    has_wal = path_exists(Path(f"{path}-wal"))
    # With exclusive locking, the WAL index is built in memory. The `unix-none` VFS takes no file lock, which would
    # fail on a read-only file; the daemon already locks the whole directory.
    options = "mode=ro&vfs=unix-none" if has_wal else "immutable=1"
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{options}", uri=True)) as source:
        source.execute("PRAGMA locking_mode = EXCLUSIVE")
        copy_database(source, target)


def recover_readable_rows(corrupt: sqlite3.Connection, target: sqlite3.Connection, path: Path) -> None:
    """Copy each table of `corrupt` into `target`, scanning from both ends up to the corrupt page."""
    version = 0
    with suppress(sqlite3.Error):
        (version,) = corrupt.execute("PRAGMA user_version").fetchone()
    if version not in MIGRATIONS:
        return
    migrate_database(target, {number: script for number, script in MIGRATIONS.items() if number <= version}, path)
    tables = target.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
    for (table,) in tables.fetchall():
        columns = [column[1] for column in target.execute(f"PRAGMA table_info({table})")]
        insert_statement = _build_insert_statement(table, columns)
        for direction in ("ASC", "DESC"):
            with suppress(sqlite3.Error):
                for row in corrupt.execute(f"SELECT {', '.join(columns)} FROM {table} ORDER BY 1 {direction}"):
                    target.execute(insert_statement, row)
    target.commit()


def quarantine_database(path: Path) -> Path:
    """Rename the database and its WAL files to `*.damaged`, and return the new path."""
    quarantine_path = path.with_suffix(".damaged")
    for suffix in ("-wal", "-shm", ""):
        with suppress(OSError):
            os.replace(f"{path}{suffix}", f"{quarantine_path}{suffix}")
    return quarantine_path


def _build_insert_statement(table: str, columns: Collection[str]) -> str:
    return f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _encode_bytes(value: bytes) -> dict[str, str]:
    return {_BYTES_KEY: base64.b64encode(value).decode()}


def _decode_bytes(fields: dict[str, Any]) -> Any:
    return base64.b64decode(fields[_BYTES_KEY]) if _BYTES_KEY in fields else fields
