import os
import time
from contextlib import closing
from datetime import datetime

import numpy as np
import pytest

from edge.cameras import directory
from edge.cameras.base import Source
from edge.cameras.factory import open_camera
from tests.support.photos import write_dated_photo, write_photo

BLACK = np.zeros((16, 16, 3), np.uint8)


@pytest.fixture(autouse=True)
def disable_full_scan_delay(monkeypatch):
    monkeypatch.setattr(directory, "_FULL_SCAN_DELAY_FACTOR", 0)


def open_directory(path, **settings):
    return open_camera(Source("folder", str(path), **settings))


def read_pending_names(camera):
    return [frame.source for frame in iter(camera.read, None)]


def test_camera_reads_each_photo_once_in_name_order(tmp_path):
    for name in ("b.jpg", "c.jpg", "a.jpg"):
        write_photo(tmp_path / name, BLACK)
    camera = open_directory(tmp_path)
    assert read_pending_names(camera) == ["a.jpg", "b.jpg", "c.jpg"]
    write_photo(tmp_path / "0.jpg", BLACK)
    write_photo(tmp_path / "b.jpg", BLACK + 99, age_s=30)
    assert read_pending_names(camera) == ["0.jpg", "b.jpg"]
    assert read_pending_names(camera) == []


def test_camera_waits_for_upload_to_complete(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(directory, "MIN_FILE_AGE_S", 30)
    photo = write_photo(tmp_path / "a.jpg", BLACK)
    photo.write_bytes(photo.read_bytes()[:200])
    camera = open_directory(tmp_path)
    assert read_pending_names(camera) == []
    assert caplog.messages == []

    os.utime(photo, (1, 1))  # The upload has stalled.
    assert read_pending_names(camera) == []
    assert read_pending_names(camera) == []
    assert len(caplog.messages) == 1

    write_photo(photo, BLACK)
    assert read_pending_names(camera) == ["a.jpg"]


def test_camera_drops_records_of_removed_photos_unless_directory_is_empty(tmp_path):
    processed_versions = {b"old.jpg": "1:1"}
    camera = open_directory(tmp_path, processed_versions=processed_versions)
    assert camera.read() is None
    assert list(processed_versions) == [b"old.jpg"]
    write_photo(tmp_path / "new.jpg", BLACK)
    assert camera.read().processed_file.removed_names == (b"old.jpg",)
    assert list(processed_versions) == [b"new.jpg"]


def test_camera_sorts_by_capture_time_across_names_and_time_zones(tmp_path):
    write_dated_photo(tmp_path / "a.jpg", BLACK, "2025:06:01 08:00:00", "+00:00")
    write_dated_photo(tmp_path / "z/b.jpg", BLACK, "2025:06:01 12:00:00", "+05:30")
    write_photo(tmp_path / "0.jpg", BLACK)
    camera = open_directory(tmp_path)
    assert [(frame.source, frame.captured_s) for frame in iter(camera.read, None)] == [
        ("z/b.jpg", datetime.fromisoformat("2025-06-01T06:30+00:00").timestamp()),
        ("a.jpg", datetime.fromisoformat("2025-06-01T08:00+00:00").timestamp()),
        ("0.jpg", None),
    ]


def test_camera_sorts_batch_as_a_whole_without_delaying_older_photos(tmp_path):
    write_photo(tmp_path / "old.jpg", BLACK)
    write_dated_photo(tmp_path / "a.jpg", BLACK, "2025:06:01 09:00:00", age_s=2)
    uploading_photo = write_dated_photo(tmp_path / "b.jpg", BLACK, "2025:06:01 08:00:00", age_s=-0.5)
    camera = open_directory(tmp_path)
    assert read_pending_names(camera) == ["old.jpg"]
    os.utime(uploading_photo, (time.time() - 2,) * 2)
    assert read_pending_names(camera) == ["b.jpg", "a.jpg"]


def test_once_reads_pending_photos_including_new_copies_then_ends(tmp_path):
    write_photo(tmp_path / "a.jpg", BLACK)
    write_photo(tmp_path / "b.jpg", BLACK, age_s=0)
    (tmp_path / "c.jpg").write_text("junk")
    camera = open_directory(tmp_path, once=True)
    assert camera.read().source == "a.jpg"
    assert camera.read().source == "b.jpg"
    write_photo(tmp_path / "later.jpg", BLACK)
    with pytest.raises(EOFError):
        camera.read()


def test_camera_finds_new_and_renamed_photos_between_full_scans(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "_FULL_SCAN_DELAY_FACTOR", 1e12)
    write_photo(tmp_path / "day/a.jpg", BLACK)
    for path in (tmp_path / "day", tmp_path):
        os.utime(path, (1, 1))
    camera = open_directory(tmp_path)
    assert read_pending_names(camera) == ["day/a.jpg"]
    write_photo(tmp_path / "day/.upload.jpg", BLACK + 9, age_s=30).replace(tmp_path / "day/a.jpg")
    write_photo(tmp_path / "new/b.jpg", BLACK)
    assert read_pending_names(camera) == ["day/a.jpg", "new/b.jpg"]


def test_unreadable_subdirectory_hides_only_its_own_photos(tmp_path, monkeypatch, caplog):
    # File permissions do not apply to root, which may run the tests.
    def scan_with_denials(path, real_scandir=os.scandir):
        if path.endswith((b"lost+found/", b"locked/")):
            raise PermissionError(13, "Permission denied")
        return real_scandir(path)

    for name in ("a.jpg", "lost+found/b.jpg", "locked/c.jpg", "locked/old.jpg"):
        write_photo(tmp_path / name, BLACK)
    processed_versions = {b"locked/old.jpg": "1:1"}
    camera = open_directory(tmp_path, processed_versions=processed_versions)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_with_denials)
        assert read_pending_names(camera) + read_pending_names(camera) == ["a.jpg"]
    assert len(caplog.messages) == 1
    assert "locked/: Permission denied" in caplog.text
    assert len(processed_versions) == 2
    assert read_pending_names(camera) == ["locked/c.jpg", "locked/old.jpg"]


def test_camera_skips_named_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    os.utime(tmp_path / "a.jpg", (1, 1))
    write_photo(tmp_path / "b.jpg", BLACK)
    assert read_pending_names(open_directory(tmp_path)) == ["b.jpg"]


def test_photo_that_crashes_process_is_downscaled_then_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "MAX_PREFETCH_BYTES", 1000)
    write_photo(tmp_path / "huge.jpg", np.zeros((64, 64, 3), np.uint8))
    write_photo(tmp_path / "small.jpg", BLACK)
    frames = []
    for _ in range(4):  # Each run ends while its first frame is still being processed.
        with closing(open_directory(tmp_path)) as camera:
            frames.append(camera.read())
    assert [(frame.source, len(frame.image)) for frame in frames] == [
        ("huge.jpg", 64),
        ("huge.jpg", 32),
        ("huge.jpg", 32),
        ("small.jpg", 16),
    ]


@pytest.mark.parametrize("name", ["huge.jpg", "huge.png"])
def test_photo_is_read_at_half_size_when_memory_is_low(tmp_path, monkeypatch, name):
    monkeypatch.setattr(directory, "MAX_PREFETCH_BYTES", 1000)
    monkeypatch.setattr(directory, "_WORKING_MEMORY_FACTOR", 10**14)
    write_photo(tmp_path / name, np.zeros((64, 64, 3), np.uint8))
    assert open_directory(tmp_path).read().image.shape == (32, 32, 3)


def test_cameras_on_one_directory_have_separate_crash_markers(tmp_path, monkeypatch):
    # Each camera's marker then still exists when the next camera reads.
    monkeypatch.setattr(directory, "MAX_PREFETCH_BYTES", 0)
    write_photo(tmp_path / "a.jpg", BLACK)
    cameras = [open_directory(tmp_path, reader_id=f"camera {index}") for index in range(5)]
    assert [camera.read().source for camera in cameras] == ["a.jpg"] * 5
