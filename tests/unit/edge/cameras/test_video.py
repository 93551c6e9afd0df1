import os
import struct

import numpy as np
import pytest

from edge.cameras.base import Source
from edge.cameras.factory import open_camera
from edge.cameras.video import DamagedVideoError
from edge.utils.errors import CameraError
from tests.support.videos import CODEC_BY_SUFFIX, generate_noise_frames, move_mp4_index_to_front, write_video


def read_to_end(path):
    """Return the number of frames, and the type of the exception that ended them."""
    camera = open_camera(Source("video", str(path)))
    frame_count = 0
    try:
        while camera.read():
            frame_count += 1
    except (EOFError, CameraError) as error:
        return frame_count, type(error)


def test_video_advances_by_interval_then_ends(tmp_path):
    path = write_video(tmp_path / "a.avi", [np.full((16, 16, 3), 20 * index, np.uint8) for index in range(12)])
    # A name that FFmpeg would parse as a protocol and a pattern, and that is not valid UTF-8.
    path = path.rename(tmp_path / os.fsdecode(b"concat:%03d\xff.avi"))
    camera = open_camera(Source("video", str(path), interval_s=0.5))
    assert [camera.read().image.mean() for _ in range(3)] == pytest.approx([0, 100, 200], abs=4)
    with pytest.raises(EOFError):
        camera.read()


@pytest.mark.parametrize(
    ("cosine", "sine", "expected_hw", "bright_corner"),
    [(0, 1, (64, 48), (0, -1)), (-1, 0, (48, 64), (-1, -1)), (0, -1, (64, 48), (-1, 0))],
)
def test_video_applies_rotation_tag(tmp_path, cosine, sine, expected_hw, bright_corner):
    stored_image = np.zeros((48, 64, 3), np.uint8)
    stored_image[:16, :16] = 255
    path = write_video(tmp_path / "a.mp4", [stored_image] * 2)
    data = bytearray(path.read_bytes())
    fixed_point_matrix = (value << 16 for value in (cosine, sine, 0, -sine, cosine))
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, *fixed_point_matrix)
    path.write_bytes(data)
    image = open_camera(Source("video", str(path))).read().image
    assert image.shape[:2] == expected_hw
    assert image[bright_corner].min() > 200


@pytest.mark.parametrize("suffix", CODEC_BY_SUFFIX)
def test_video_raises_damaged_error_only_when_truncated(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", generate_noise_frames())
    if suffix in ("mp4", "mov"):
        path.write_bytes(move_mp4_index_to_front(path.read_bytes()))
    frame_count, error_type = read_to_end(path)
    assert frame_count == 40
    assert error_type is EOFError

    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2 | 1])
    frame_count, error_type = read_to_end(path)
    assert 0 < frame_count < 40
    assert error_type is DamagedVideoError


@pytest.mark.parametrize("suffix", ["mp4", "avi", "mkv"])
def test_video_raises_damaged_error_for_zero_padded_partial_download(tmp_path, suffix):
    path = write_video(tmp_path / f"a.{suffix}", generate_noise_frames())
    data = move_mp4_index_to_front(path.read_bytes()) if suffix == "mp4" else path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    _, error_type = read_to_end(path)
    assert error_type is DamagedVideoError
