"""Estimates when a message was created, given that a device's clock may be unset or wrong."""

import time
from typing import Literal, NamedTuple

from edge.protocol.messages.base import TimestampedMessage

TimeSource = Literal["clock", "unset_clock", "arrival"]
"""A reliable device clock; an unsynchronized one, which may be behind; or arrival, if the clock is implausible."""

_CLOCK_TOLERANCE_S = 600
# A board without a clock battery resumes from its last saved time. A larger lag means that its clock was reset.
_MAX_PLAUSIBLE_LAG_S = 366 * 24 * 3600


class Timestamp(NamedTuple):
    """A Unix time in seconds, and its source."""

    time_s: float
    source: TimeSource


def estimate_timestamp(message: TimestampedMessage) -> Timestamp:
    """Return the best estimate of when `message` was created. It is never in the future."""
    reported_s = message.time.timestamp()
    now_s = time.time()
    if reported_s > now_s + _CLOCK_TOLERANCE_S or reported_s <= 0:
        return Timestamp(now_s, "arrival")
    if message.time_trusted or reported_s > now_s - _CLOCK_TOLERANCE_S:
        return Timestamp(min(reported_s, now_s), "clock")
    if reported_s > now_s - _MAX_PLAUSIBLE_LAG_S:
        return Timestamp(reported_s, "unset_clock")
    return Timestamp(now_s, "arrival")
