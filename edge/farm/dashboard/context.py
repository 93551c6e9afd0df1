"""What request handlers share: the app's dependencies, and parsers for request parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Protocol

from flask import Flask, abort, current_app, request

from edge.farm.dashboard.site_map import Shape
from edge.farm.history.database import History
from edge.farm.history.events import EventFilter

ROW_NUMBER_RULE = f"<int(max={2**53}):number>"
"""A URL rule for a primary key. The limit keeps it within SQLite's integer range."""

_EXTENSION_KEY = "teawatch"
_MIN_YEAR = 1971
_MAX_YEAR = 2999
_MAX_PAGE_INDEX = 10**9


class BrokerStatus(Protocol):
    """The part of the subscriber that the dashboard reads."""

    @property
    def is_connected(self) -> bool:
        """Whether alerts can arrive."""


@dataclass(frozen=True)
class Dependencies:
    """The objects that `create_app` received."""

    history: History
    broker_status: BrokerStatus
    outline: Sequence[Shape]


def register_dependencies(app: Flask, dependencies: Dependencies) -> None:
    """Make `dependencies` available to the request handlers of `app`."""
    app.extensions[_EXTENSION_KEY] = dependencies


def get_dependencies() -> Dependencies:
    """Return the current app's dependencies."""
    dependencies: Dependencies = current_app.extensions[_EXTENSION_KEY]
    return dependencies


def get_history() -> History:
    """Return the current app's history."""
    return get_dependencies().history


def parse_page_index() -> int:
    """Return the request's zero-based `page` parameter, clamped to the valid range."""
    return min(max(request.args.get("page", 0, int), 0), _MAX_PAGE_INDEX)


def parse_date(text: str) -> date:
    """Parse an ISO date, or abort with status 400."""
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        day = date.min
    if not _MIN_YEAR <= day.year <= _MAX_YEAR:
        abort(400, f"Write the date as year-month-day, such as {date.today()}.")
    return day


def parse_event_filter() -> EventFilter:
    """Return the filter in the request's query string. The dates `from` and `to` are local and inclusive."""
    return EventFilter(
        device_id=request.args.get("device") or None,
        camera=request.args.get("camera") or None,
        disease=request.args.get("disease") or None,
        verdict=request.args.get("verdict") or None,
        episode_id=request.args.get("episode") or None,
        start_s=_parse_midnight_s("from", offset_days=0),
        end_s=_parse_midnight_s("to", offset_days=1),
    )


def _parse_midnight_s(parameter: str, offset_days: int) -> float | None:
    """Return the Unix time at which the day starts that is `offset_days` after the date in `parameter`."""
    if not (text := request.args.get(parameter)):
        return None
    return datetime.combine(parse_date(text) + timedelta(offset_days), time()).timestamp()
