"""A camera's capture interval and active hours, in the form that config files and signed commands share."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

_WEEK_S = 7 * 24 * 3600
_DAY_MINUTES = 24 * 60
_TIME_OF_DAY = r"\s*([01]?\d|2[0-4])(?:[:.]([0-5]\d))?\s*"


def is_within_hours(hours: str, minute_of_day: int) -> bool:
    """Return whether `minute_of_day` is in a range such as "06:00-18:00".

    The end is exclusive. A range may cross midnight, and one that ends where it starts is the whole day.
    """
    start_minute, end_minute = _parse_hours(hours)
    duration_minutes = (end_minute - start_minute) % _DAY_MINUTES or _DAY_MINUTES
    return (minute_of_day - start_minute) % _DAY_MINUTES < duration_minutes


def _parse_hours(hours: str) -> tuple[int, int]:
    """Return the start and the end, in minutes since midnight."""
    if not (match := re.fullmatch(f"{_TIME_OF_DAY}[-\N{EN DASH}]{_TIME_OF_DAY}", hours)):
        raise ValueError('write it as "06:00-18:00", on the 24-hour clock')
    start_hour, start_minute, end_hour, end_minute = (int(group or 0) for group in match.groups())
    return 60 * start_hour + start_minute, 60 * end_hour + end_minute


def _validate_hours(hours: str) -> str:
    if hours:
        _parse_hours(hours)
    return hours


Hours = Annotated[str, Field(max_length=100), AfterValidator(_validate_hours)]
"""A range of local time, such as "06:00-18:00". An empty string is the whole day."""
IntervalSeconds = Annotated[float, Field(ge=0, le=_WEEK_S)]
