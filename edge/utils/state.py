"""A service's state directory: its default location, its lock, and the migration of its SQLite databases."""

import fcntl
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

from edge.utils.errors import StateError, summarize_error, validate_format_version


def get_default_state_directory(name: str = "teawatch") -> Path:
    """Return the state directory that systemd provides, or else `name` under the user's XDG state directory."""
    if systemd_directories := os.environ.get("STATE_DIRECTORY"):
        return Path(systemd_directories.split(":")[0])
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / name


def lock_directory(directory: Path, owner: str, setting: str) -> int:
    """Create `directory`, lock it exclusively and return the file descriptor. Closing that releases the lock.

    Errors name `owner`, the kind of process that takes the lock, and `setting`, which selects the directory.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise StateError(
            f"Cannot use {directory}: {summarize_error(error)}. Set {setting} to a writable directory."
        ) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StateError(f"Another {owner} is using {directory}. Stop it, or set another {setting}.") from None
    return descriptor


def migrate_database(connection: sqlite3.Connection, migrations: Mapping[int, str], path: Path) -> None:
    """Upgrade the database at `path` to the latest version, with one transaction for each version.

    `migrations` maps a version to the SQL script that builds it from the previous one. The first starts from empty.
    """
    (stored_version,) = connection.execute("PRAGMA user_version").fetchone()
    validate_format_version(path, stored_version, max(migrations), StateError)
    if stored_version and stored_version not in migrations:
        raise StateError(f"{path} was not written by a release of teawatch. Move it away.")
    connection.execute("PRAGMA journal_mode = WAL")
    for version, script in migrations.items():
        if version > stored_version:
            connection.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
