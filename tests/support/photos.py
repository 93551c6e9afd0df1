"""Synthetic photos and datasets, so that most tests need no real ones."""

import os
from functools import cache

import cv2
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from edge.vision.synthetic import SCENE_SIDE, SyntheticScene

CLASS_NAMES = ["mosquito_bug", "leaf_rust", "red_spider", "healthy"]
# Far from the seeds that training uses.
_FIRST_SEED = 5001


@cache
def get_scene(index):
    return SyntheticScene(seed=_FIRST_SEED + index)


def write_photo(path, image, age_s=60):
    """Write `image` with a modification time `age_s` in the past, so that a directory camera reads it at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())
    _set_file_age(path, age_s)
    return path


def write_dated_photo(path, image, capture_time, offset=None, age_s=60):
    """Write `image` with `capture_time` in EXIF's format, such as 2025:06:01 08:00:00, and a UTC `offset`."""
    exif = Image.Exif()
    exif[IFD.Exif] = {Base.DateTimeOriginal: capture_time} | ({Base.OffsetTimeOriginal: offset} if offset else {})
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image[..., ::-1]).save(path, exif=exif.tobytes(), quality=95)
    _set_file_age(path, age_s)
    return path


def _set_file_age(path, age_s):
    modified_s = path.stat().st_mtime - age_s
    os.utime(path, (modified_s, modified_s))


def write_geotagged_photo(path, image, latitude, longitude):
    def convert_to_dms(degrees):
        return int(abs(degrees)), 0, round(abs(degrees) % 1 * 3600, 4)

    exif = Image.Exif()
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "NS"[latitude < 0],
        GPS.GPSLatitude: convert_to_dms(latitude),
        GPS.GPSLongitudeRef: "EW"[longitude < 0],
        GPS.GPSLongitude: convert_to_dms(longitude),
    }
    Image.fromarray(image[..., ::-1]).save(path, exif=exif, quality=95)
    return path


def write_scenes(directory, damages, prefix=""):
    """Write one numbered photo of scene 0 for each damage fraction, and return the paths."""
    return [
        write_photo(directory / f"{prefix}{index:03}.jpg", get_scene(0).render(damage))
        for index, damage in enumerate(damages)
    ]


def write_synthetic_dataset(root, polygons=False):
    """Write a YOLO dataset of 8 training and 6 validation scenes, each with one diseased leaf."""
    for split, indices in (("train", range(8)), ("val", range(8, 14))):
        (root / "labels" / split).mkdir(parents=True)
        for index in indices:
            write_photo(root / "images" / split / f"{index}.jpg", get_scene(index).render(0.9))
            x1, y1, x2, y2 = get_scene(index).leaf_xyxy / SCENE_SIDE
            row = (x1, y1, x2, y1, x2, y2, x1, y2) if polygons else ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1)
            (root / "labels" / split / f"{index}.txt").write_text(f"0 {' '.join(map(str, row))}\n")
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: {CLASS_NAMES}\n")
    return root
