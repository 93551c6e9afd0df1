"""File system helpers. After a kill or a power cut, an atomic write leaves the old content or the new, never a part."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.utils.errors import TeawatchError

_CHECKSUM_BLOCK_BYTES = 2**20


def path_exists(path: Path) -> bool:
    """Return whether `path` exists, or raise OSError if that cannot be determined.

    From Python 3.14, `Path.exists` returns False for a path that the process has no permission to access.
    """
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def find_unused_path(directory: Path, stem: str, suffix: str) -> Path:
    """Return the first of `STEM.SUFFIX`, `STEM-2.SUFFIX`, … that does not exist in `directory`."""
    path = directory / f"{stem}{suffix}"
    copy_number = 1
    while path.exists():
        copy_number += 1
        path = directory / f"{stem}-{copy_number}{suffix}"
    return path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = _get_temporary_path(path)
    try:
        yield temporary_path
        move_durably(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that becomes `path` if the block succeeds. `path` must be missing or empty."""
    if path_exists(path) and (not path.is_dir() or any(path.iterdir())):
        raise TeawatchError(f"{path} already exists. Choose a new directory.")
    path = path.resolve()
    temporary_path = _get_temporary_path(path)
    temporary_path.mkdir(parents=True)
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.part")


def move_durably(source_path: Path, target_path: Path) -> None:
    """Rename `source_path` over `target_path`, and flush both the content and the directory entry to disk."""
    _sync_path(source_path)
    source_path.replace(target_path)
    _sync_path(target_path.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def get_cache_directory() -> Path:
    """Return the directory for this user's cache files. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "teawatch"
