"""Formatters for labels, severities and times, shared by the dashboard and the notifications."""

import time

from edge.farm.history.episodes import Episode
from edge.farm.history.events import StoredEvent
from edge.farm.history.timestamps import TimeSource
from edge.protocol.messages.events import SeverityTrend

_TIME_SOURCE_SUFFIXES: dict[TimeSource, str] = {
    "clock": "",
    "unset_clock": ", by the device's unset clock",
    "arrival": ", on arrival: the device's clock is wrong",
}


def format_label(label: str) -> str:
    """Return `label` with spaces for underscores."""
    return label.replace("_", " ")


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized: "1 camera", "2 cameras"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def format_severity(severity: SeverityTrend) -> str:
    """Return the current severity with its unit: "3 found per frame"."""
    return f"{severity.measure:g} {severity.unit}"


def format_resolution(reason: str | None) -> str:
    """Return how an episode ended. Only the reason `clear` means that the disease was observed to be gone."""
    if reason is None:  # alerts that 0.1.0 raised have no reason
        return "resolved"
    return "cleared" if reason == "clear" else f"closed: {format_label(reason)}"


def format_time(time_s: float) -> str:
    """Return a Unix time as a local date and time, to the minute."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(time_s))


def format_age(time_s: float) -> str:
    """Return the time elapsed since a Unix time: "5 min ago"."""
    minutes = int((time.time() - time_s) // 60)
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    return f"{minutes // 60} h ago" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days ago"


def format_last_seen(last_seen_s: float) -> str:
    """Return the age of a device's last activity. A `last_seen_s` of 0 means that it is unknown."""
    return f"Last heard {format_age(last_seen_s)}" if last_seen_s else "Not heard by this dashboard yet"


def format_event_time(event: StoredEvent) -> str:
    """Return the local time of `event`, with a caveat if its device's clock was unreliable."""
    return format_time(event.time_s) + _TIME_SOURCE_SUFFIXES[event.time_source]


def format_opening_time(episode: Episode) -> str:
    """Return when `episode` opened. Without its `opened` alert and a usable clock, this is only an upper bound."""
    if episode.opening_time_source in ("clock", "unset_clock"):
        return f"Opened {format_age(episode.opened_s)}{_TIME_SOURCE_SUFFIXES[episode.opening_time_source]}"
    return f"Opened by {format_time(episode.opened_s)}, perhaps earlier"
