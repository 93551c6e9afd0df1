"""Small video files."""

import struct

import cv2
import numpy as np

CODEC_BY_SUFFIX = {"mp4": "mp4v", "mov": "mp4v", "avi": "MJPG", "mkv": "mp4v", "ts": "mp4v"}


def write_video(path, frames):
    """Write `frames` at 10 frames a second, with the codec for the suffix of `path`."""
    fourcc = cv2.VideoWriter.fourcc(*CODEC_BY_SUFFIX[path.suffix[1:]])
    writer = cv2.VideoWriter(str(path), fourcc, 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def generate_noise_frames(frame_count=40):
    return np.random.default_rng(0).integers(0, 256, (frame_count, 48, 64, 3), np.uint8)


def move_mp4_index_to_front(data):
    """Return the MP4 in its layout for streaming, which still opens when it is truncated."""
    header_end = data.index(b"ftyp") - 4 + int.from_bytes(data[:4], "big")
    index_start = data.rindex(b"moov") - 4
    index = bytearray(data[index_start:])
    table_start = index.index(b"stco") + 12
    chunk_count = int.from_bytes(index[table_start - 4 : table_start], "big")
    for offset in range(table_start, table_start + 4 * chunk_count, 4):
        struct.pack_into(">I", index, offset, struct.unpack_from(">I", index, offset)[0] + len(index))
    return data[:header_end] + index + data[header_end:index_start]
