"""A watched directory as a camera. Each photo is read once, in order of capture time, and is never modified."""

import hashlib
import logging
import math
import os
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge.cameras.base import Frame, ProcessedFile, Source
from edge.images import (
    ImageArray,
    estimate_decoded_bytes,
    is_photo_name,
    is_user_directory,
    read_photo,
    read_photo_size,
    read_photo_time,
    read_reduced_photo,
    shrink_to_fit,
)
from edge.utils.concurrency import MAX_PREFETCH_BYTES
from edge.utils.errors import CameraError, ImageError, summarize_error
from edge.utils.files import get_cache_directory

# A photo that was modified more recently than this may still be uploading.
MIN_FILE_AGE_S = 1.0
# While one is uploading, photos newer than this wait for it, so that a batch is sorted as a whole.
_BATCH_WINDOW_S = 5.0
# The delay between full scans, as a multiple of one's CPU time. It limits them to 0.5% of a core.
_FULL_SCAN_DELAY_FACTOR = 200
# FAT stores times to two seconds, so a directory can change again within them and keep its modification time.
_MTIME_RESOLUTION_S = 2.0
# A photo is skipped after this many crashes. One or two may have another cause, such as a power cut.
_MAX_CRASH_COUNT = 3
# Rotating, assessing and annotating a frame take this many times its own memory.
_WORKING_MEMORY_FACTOR = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _PhotoFile:
    name: bytes
    version: str
    modified_s: float

    def was_modified_within(self, duration_s: float) -> bool:
        # A time far in the future means a wrong clock, not an upload.
        return abs(time.time() - self.modified_s) < duration_s


class DirectoryCamera:
    """Yields the new and modified photos in a directory tree."""

    def __init__(self, source: Source) -> None:
        self._directory = Path(source.location)
        self._once = source.once
        self._reader_id = source.reader_id
        self._processed_versions = source.processed_versions
        self._index = _DirectoryIndex(os.fsencode(source.location))
        self._queue: deque[tuple[_PhotoFile, float | None]] = deque()
        self._names_to_recheck: set[bytes] = set()
        self._last_errors: dict[bytes, str] = {}
        self._removed_names: set[bytes] = set()
        self._next_full_scan_s = 0.0
        self._has_scanned = False
        self._crash_marker: _CrashMarker | None = None

    def read(self) -> Frame | None:
        """Return the next photo, or None if none is pending. With `once`, raise EOFError instead."""
        self._clear_crash_marker()
        if not self._queue and not (self._once and self._has_scanned):
            self._enqueue_pending_photos()
        while self._queue:
            photo, captured_s = self._queue.popleft()
            self._processed_versions[photo.name] = photo.version
            try:
                return self._load_frame(photo, captured_s)
            except ImageError as error:
                self._clear_crash_marker()
                self._skip_photo(photo, error)
        if self._once:
            raise EOFError
        return None

    def close(self) -> None:
        """Do nothing. A crash marker stays on disk, since a crash closes the camera too."""

    def _get_path(self, photo: _PhotoFile) -> Path:
        return self._directory / os.fsdecode(photo.name)

    def _load_frame(self, photo: _PhotoFile, captured_s: float | None) -> Frame:
        path = self._get_path(photo)
        marker = _CrashMarker(path, photo.version, self._reader_id)
        if marker.crash_count >= _MAX_CRASH_COUNT:
            raise ImageError(f"teawatch died {marker.crash_count} times over {path}. Take smaller photos.")
        self._crash_marker = marker
        marker.write()
        image = _read_photo_within_memory(path, has_crashed=marker.crash_count > 0)
        # Nothing is prefetched after a huge photo, so its marker stays until the next `read` and covers all processing.
        if image.nbytes < MAX_PREFETCH_BYTES and not marker.crash_count:
            self._clear_crash_marker()
        processed_file = ProcessedFile(photo.name, photo.version, tuple(self._removed_names))
        self._removed_names.clear()
        self._last_errors.pop(photo.name, None)
        modified_s = min(photo.modified_s, time.time())
        return Frame(image, os.fsdecode(photo.name), processed_file, path, modified_s, captured_s)

    def _clear_crash_marker(self) -> None:
        if self._crash_marker:
            self._crash_marker.remove()
        self._crash_marker = None

    def _skip_photo(self, photo: _PhotoFile, error: ImageError) -> None:
        """Log `error` once. A corrupt photo is retried when it changes, as when its upload resumes."""
        if self._last_errors.get(photo.name) != str(error):
            log.warning("Skipped a photo: %s", error)
        self._last_errors[photo.name] = str(error)
        # An I/O error is retried at every scan: permissions get corrected, and network shares reconnect.
        if isinstance(error.__cause__, OSError):
            del self._processed_versions[photo.name]

    def _enqueue_pending_photos(self) -> None:
        pending = self._find_pending_photos()
        if self._once and any(photo.was_modified_within(MIN_FILE_AGE_S) for photo in pending):
            time.sleep(MIN_FILE_AGE_S)
            pending = self._find_pending_photos()
        is_uploading = not self._once and any(photo.was_modified_within(MIN_FILE_AGE_S) for photo in pending)
        min_age_s = _BATCH_WINDOW_S if is_uploading else MIN_FILE_AGE_S
        complete = [photo for photo in pending if not photo.was_modified_within(min_age_s)]
        entries = [(photo, _read_capture_time_s(self._get_path(photo))) for photo in complete]
        # Photos without a capture time come last, in name order.
        self._queue.extend(sorted(entries, key=lambda entry: (entry[1] or math.inf, entry[0].name.split(b"/"))))
        self._has_scanned = True

    def _find_pending_photos(self) -> list[_PhotoFile]:
        """Return the unprocessed photos. Every scan finds new names, but only a full scan finds overwritten files."""
        cpu_start_s = time.thread_time()
        is_full_scan = time.monotonic() >= self._next_full_scan_s
        names = self._index.refresh(is_full_scan) | self._names_to_recheck | self._last_errors.keys()
        photos = filter(None, map(self._stat_photo, names))
        pending = [photo for photo in photos if self._processed_versions.get(photo.name) != photo.version]
        self._names_to_recheck = {photo.name for photo in pending}
        if is_full_scan:
            self._drop_removed_photos(self._index.get_photo_names())
            self._next_full_scan_s = time.monotonic() + _FULL_SCAN_DELAY_FACTOR * (time.thread_time() - cpu_start_s)
        return pending

    def _stat_photo(self, name: bytes) -> _PhotoFile | None:
        try:
            status = os.stat(self._index.get_path(name))
        except OSError:  # It was removed after the listing.
            self._last_errors.pop(name, None)
            return None
        return _PhotoFile(name, f"{status.st_size}:{status.st_mtime_ns}", status.st_mtime)

    def _drop_removed_photos(self, current_names: set[bytes]) -> None:
        # An empty directory may be an unmounted network share, whose photos will return.
        if not current_names:
            return
        for name in self._processed_versions.keys() - current_names:
            if not self._index.is_in_unreadable_directory(name):
                self._removed_names.add(name)
                del self._processed_versions[name]


def _read_capture_time_s(path: Path) -> float | None:
    capture_time = read_photo_time(path)
    return capture_time.timestamp() if capture_time else None


@dataclass(frozen=True)
class _Listing:
    modified_ns: int | None = None
    """None if the listing may be stale even though the directory's modification time is unchanged."""
    photo_inodes: dict[bytes, int] = field(default_factory=dict)
    """Name → inode, which changes when an upload is renamed over a photo."""
    subdirectories: list[bytes] = field(default_factory=list)


class _DirectoryIndex:
    """Tracks the photo names in a tree, and lists again only the directories whose modification time has changed.

    Names are relative to the root, and those of directories end in a slash.
    """

    def __init__(self, root: bytes) -> None:
        self._root = os.path.join(root, b"")
        self._listings: dict[bytes, _Listing] = {}
        self._unreadable_directories: set[bytes] = set()

    def get_path(self, name: bytes) -> bytes:
        return self._root + name

    def get_photo_names(self) -> set[bytes]:
        return {name for listing in self._listings.values() for name in listing.photo_inodes}

    def is_in_unreadable_directory(self, name: bytes) -> bool:
        return name.startswith(tuple(self._unreadable_directories))

    def refresh(self, is_full_scan: bool) -> set[bytes]:
        """Return the names of the photos that are new since the last call, or in a full scan those of all photos."""
        previous_listings = {} if is_full_scan else self._listings
        previously_unreadable = self._unreadable_directories
        self._listings = {}
        self._unreadable_directories = set()
        new_names: set[bytes] = set()
        directory_stack = [b""]
        while directory_stack:
            directory = directory_stack.pop()
            previous = previous_listings.get(directory, _Listing())
            try:
                listing = self._list_directory(directory, previous)
            except OSError as error:
                message = f"Cannot list {os.fsdecode(self.get_path(directory))}: {summarize_error(error)}."
                if not directory:
                    raise CameraError(f"{message} Check the directory.") from None
                if directory not in previously_unreadable:
                    log.warning("%s Its photos are not watched.", message)
                self._unreadable_directories.add(directory)
                continue
            self._listings[directory] = listing
            if listing is not previous:
                new_names.update(
                    name for name, inode in listing.photo_inodes.items() if previous.photo_inodes.get(name) != inode
                )
            directory_stack += listing.subdirectories
        return new_names

    def _list_directory(self, directory: bytes, previous: _Listing) -> _Listing:
        status = os.stat(self.get_path(directory))
        if status.st_mtime_ns == previous.modified_ns:
            return previous
        is_mtime_reliable = abs(time.time() - status.st_mtime) > _MTIME_RESOLUTION_S
        listing = _Listing(status.st_mtime_ns if is_mtime_reliable else None)
        with os.scandir(self.get_path(directory)) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if is_user_directory(os.fsdecode(entry.name)):
                        listing.subdirectories.append(directory + entry.name + b"/")
                elif is_photo_name(os.fsdecode(entry.name)):
                    listing.photo_inodes[directory + entry.name] = entry.inode()
        return listing


class _CrashMarker:
    """A file that exists while a photo is processed. If it exists at the next attempt, the process crashed.

    This keeps a photo that exhausts memory from blocking the queue at every start. The file has one byte for each
    attempt. It is never flushed, so it causes almost no SD card wear.
    """

    def __init__(self, photo_path: Path, version: str, reader_id: str) -> None:
        # Each reader has its own marker, or it would count another's work in progress as a crash.
        key = hashlib.sha256(os.fsencode(photo_path) + f"{version} {reader_id}".encode()).hexdigest()
        self._path = get_cache_directory() / "photo-attempts-1" / key
        self.crash_count = 0
        with suppress(OSError):
            self.crash_count = self._path.stat().st_size

    def write(self) -> None:
        with suppress(OSError):  # A full or read-only disk must not stop the camera.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(b"." * (self.crash_count + 1))

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _read_photo_within_memory(path: Path, has_crashed: bool) -> ImageArray:
    """Read a photo. A huge one is read at half size if it has caused a crash, or if memory is too low to process it."""
    size_bytes = estimate_decoded_bytes(path)
    if size_bytes < MAX_PREFETCH_BYTES or (not has_crashed and _can_allocate(_WORKING_MEMORY_FACTOR * size_bytes)):
        return read_photo(path)
    log.warning("%s is too large for this machine's memory, so it is read at half its size", path)
    half_side = max(read_photo_size(path)) // 2
    return shrink_to_fit(read_reduced_photo(path, half_side // 2), half_side)


def _can_allocate(size_bytes: int) -> bool:
    # The pages are never touched, so this uses no physical memory.
    try:
        np.empty(size_bytes, np.uint8)
    except MemoryError:
        return False
    return True
