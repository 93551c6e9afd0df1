"""Parsing of a photo's orientation, GPS position and capture time from its EXIF tags."""

import math
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from PIL.ExifTags import GPS, IFD, Base
from PIL.Image import Exif

TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
"""The orientations that swap width and height."""
# Cameras write malformed tags: text in place of numbers, blanks, 0/0.
_MALFORMED_TAG_ERRORS = (KeyError, TypeError, ValueError, ZeroDivisionError, OverflowError, AttributeError)
# A camera whose clock was never set counts from 1970, 1980 or 2000.
_MIN_VALID_YEAR = 2001
# A time without a UTC offset may be from any zone. Further in the future than this, the camera's clock is wrong.
_MAX_FUTURE_OFFSET = timedelta(days=1)


def get_orientation(tags: Exif) -> int:
    """Return the EXIF orientation, from 1 to 8. A missing or invalid tag gives 1, which is upright."""
    value = tags.get(Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def get_position(tags: Exif) -> tuple[float, float] | None:
    """Return the latitude and longitude in degrees, or None if the photo has no GPS fix."""
    try:
        gps_tags = tags.get_ifd(IFD.GPSInfo)
        latitude = _parse_degrees(gps_tags[GPS.GPSLatitude], gps_tags[GPS.GPSLatitudeRef])
        longitude = _parse_degrees(gps_tags[GPS.GPSLongitude], gps_tags[GPS.GPSLongitudeRef])
    except _MALFORMED_TAG_ERRORS:
        return None
    # Without a fix, phones write zeros or 0/0.
    if (latitude, longitude) == (0, 0) or not math.isfinite(latitude + longitude):
        return None
    return (round(latitude, 7), round(longitude, 7)) if abs(latitude) <= 90 and abs(longitude) <= 180 else None


def get_capture_time(tags: Exif) -> datetime | None:
    """Return the timezone-aware capture time, or None if no tag has a plausible one.

    The order of preference is the camera's time with its UTC offset, GPS time, and the camera's time in the local zone.
    """
    for parse_time in (_parse_time_with_offset, _parse_gps_time, _parse_local_time):
        with suppress(*_MALFORMED_TAG_ERRORS):
            capture_time = parse_time(tags)
            if capture_time.year >= _MIN_VALID_YEAR and capture_time <= datetime.now(timezone.utc) + _MAX_FUTURE_OFFSET:
                return capture_time
    return None


def _parse_degrees(degrees_minutes_seconds: tuple[float, ...], hemisphere: str) -> float:
    degrees = sum(float(part) / 60**index for index, part in enumerate(degrees_minutes_seconds))
    return -degrees if hemisphere.upper().startswith(("S", "W")) else degrees


def _parse_time_with_offset(tags: Exif) -> datetime:
    exif_tags = tags.get_ifd(IFD.Exif)
    offset = exif_tags.get(Base.OffsetTimeOriginal) or exif_tags[Base.OffsetTime]
    return _parse_naive_time(tags).replace(tzinfo=datetime.strptime(offset.strip("\0 "), "%z").tzinfo)


def _parse_gps_time(tags: Exif) -> datetime:
    gps_tags = tags.get_ifd(IFD.GPSInfo)
    hours, minutes, seconds = map(float, gps_tags[GPS.GPSTimeStamp])
    midnight = _parse_date(gps_tags[GPS.GPSDateStamp]).replace(tzinfo=timezone.utc)
    return midnight + timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _parse_local_time(tags: Exif) -> datetime:
    return _parse_naive_time(tags).astimezone()


def _parse_naive_time(tags: Exif) -> datetime:
    # Some writers put this tag in the main IFD.
    text = tags.get_ifd(IFD.Exif).get(Base.DateTimeOriginal) or tags[Base.DateTimeOriginal]
    return datetime.combine(_parse_date(text), datetime.strptime(text[11:19], "%H:%M:%S").time())


def _parse_date(text: str) -> datetime:
    # The standard separates year, month and day with colons. Some phones write dashes.
    return datetime.strptime(text[:10].replace("-", ":"), "%Y:%m:%d")
