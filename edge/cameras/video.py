"""A video file as a camera, with detection of truncated files, which FFmpeg reports as a normal end."""

import os
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from edge.cameras.base import Frame, Source
from edge.utils.errors import CameraError, summarize_error

# OpenCV reports a corrupt frame as the end, so this many more grabs are tried. At the true end they cost nothing.
_MAX_GRABS_AFTER_FAILURE = 2000
# An AVI's timestamps lag behind its frame count by the frames that the decoder buffers.
_MAX_DECODER_DELAY_FRAMES = 3

_MP4_BOX_TYPES = (b"ftyp", b"moov", b"moof", b"mdat", b"free", b"wide", b"skip", b"sidx", b"styp", b"uuid", b"meta")
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"
# The length field of a RIFF file that was written to a pipe.
_RIFF_UNKNOWN_LENGTH = 0xFFFFFFFF
_TS_SYNC_BYTE = b"\x47"
_TS_PACKET_BYTES = 188
_TAIL_BYTES = 1024


class DamagedVideoError(EOFError):
    """The video ends early. This is an end of file, not a camera failure, since reopening would repeat its start."""


class VideoCamera:
    """Plays a video once. With an interval, each `read` advances by that much video time."""

    def __init__(self, source: Source) -> None:
        self._path = Path(source.location)
        self._location = source.location
        try:
            with self._path.open("rb") as file:
                self._is_truncated = _is_container_truncated(file)
                self._has_zeroed_tail = _has_zeroed_tail(file)
                file.seek(0)
                # By descriptor, since FFmpeg parses some names as protocols and OpenCV crashes on undecodable ones.
                self._capture = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG)
        except OSError as error:
            raise CameraError(f"Cannot read {source.location}: {summarize_error(error)}. Check the file.") from None
        # Phones store a portrait video rotated, with a tag that OpenCV 4.11 ignores by default.
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self._fps = self._capture.get(cv2.CAP_PROP_FPS)
        self._frame_stride = max(1, round(source.interval_s * self._fps))
        self._grabbed_count = 0
        self._position_s = 0.0

    def read(self) -> Frame:
        """Return the next frame. Raise EOFError at the end, or DamagedVideoError if the end is premature."""
        for _ in range(self._frame_stride if self._grabbed_count else 1):
            if not self._capture.grab():
                raise self._create_end_error() if self._grabbed_count else self._create_unreadable_error()
            self._grabbed_count += 1
            self._position_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        is_decoded, image = self._capture.retrieve()
        if not is_decoded:
            raise self._create_unreadable_error()
        return Frame(np.asarray(image, np.uint8), f"{self._location}#{self._grabbed_count - 1}", fps=self._fps)

    def close(self) -> None:
        """Release the decoder."""
        self._capture.release()

    def _create_end_error(self) -> EOFError:
        # Playback stops at corruption: until the next keyframe, frames have artefacts that resemble lesions.
        if self._is_truncated or self._has_missing_frames() or self._can_grab_more_frames():
            return DamagedVideoError(
                f"{self._location} is cut short or damaged: only {self._grabbed_count} frames could be read. "
                "Copy it again."
            )
        return EOFError()

    def _has_missing_frames(self) -> bool:
        played_count = max(self._grabbed_count, round(self._position_s * self._fps) + 1)
        is_below_count = played_count + _MAX_DECODER_DELAY_FRAMES < self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        # Only an AVI's frame count is reliable alone. Others count trimmed frames, or estimate from the audio's length.
        return is_below_count and (self._has_zeroed_tail or self._path.suffix.lower() == ".avi")

    def _can_grab_more_frames(self) -> bool:
        return any(self._capture.grab() for _ in range(_MAX_GRABS_AFTER_FAILURE))

    def _create_unreadable_error(self) -> CameraError:
        return CameraError(f"{self._location} is not a readable video. Copy it again, or convert it to MP4.")


def _is_container_truncated(file: BinaryIO) -> bool:
    """Return whether an MP4, AVI, Matroska or MPEG-TS file is shorter than its container structure declares."""
    size_bytes = file.seek(0, os.SEEK_END)
    header = _read_at(file, 0, 8)
    if header[4:] in _MP4_BOX_TYPES:
        return _find_mp4_end(file, size_bytes) > size_bytes
    if header[:4] == b"RIFF":
        declared_bytes = int.from_bytes(header[4:], "little")
        return declared_bytes != _RIFF_UNKNOWN_LENGTH and declared_bytes + 8 > size_bytes
    if header[:4] == _MATROSKA_SIGNATURE:
        segment_offset = _find_matroska_element_end(file, 0)
        return _find_matroska_element_end(file, segment_offset) > size_bytes
    if header[:1] == _read_at(file, _TS_PACKET_BYTES, 1) == _TS_SYNC_BYTE:
        return size_bytes % _TS_PACKET_BYTES != 0
    return False


def _has_zeroed_tail(file: BinaryIO) -> bool:
    """Return whether `file` ends in zeros, as an interrupted download that preallocated its full size does."""
    tail_offset = max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES)
    return not any(_read_at(file, tail_offset, _TAIL_BYTES))


def _find_mp4_end(file: BinaryIO, size_bytes: int) -> int:
    """Return the offset after the last known box. Vendor data that phones append is not parsed."""
    offset = 0
    # Each box starts with its length and its type.
    while offset < size_bytes and (header := _read_at(file, offset, 16))[4:8] in _MP4_BOX_TYPES:
        length = int.from_bytes(header[:4], "big")
        if length == 1:  # A 64-bit length follows the type.
            length = int.from_bytes(header[8:], "big")
        if length == 0:  # The box extends to the end of the file.
            break
        offset += length
    return offset


def _find_matroska_element_end(file: BinaryIO, offset: int) -> int:
    """Return the offset after the element at `offset`, or `offset` if its length is unknown, as in a live recording."""
    # A four-byte id precedes the length, whose leading zero bits give its number of additional bytes.
    length_field = _read_at(file, offset + 4, 8).ljust(8, b"\0")
    field_bytes = min(8, 9 - length_field[0].bit_length())
    unknown_length = (1 << 7 * field_bytes) - 1
    length = int.from_bytes(length_field[:field_bytes], "big") & unknown_length
    return offset if length == unknown_length else offset + 4 + field_bytes + length


def _read_at(file: BinaryIO, offset: int, size_bytes: int) -> bytes:
    file.seek(offset)
    return file.read(size_bytes)
