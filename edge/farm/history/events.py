"""Queries for events (alerts, sightings, notices and daily summaries) and their photos."""

import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from edge.farm.history.timestamps import TimeSource
from edge.protocol.messages import EVENT_TYPES
from edge.protocol.messages.base import Event
from edge.protocol.messages.device import Notice
from edge.protocol.messages.events import Alert, DetectionEvent, Summary, Verdict

PAGE_SIZE = 48
WARNING_DURATION_S = 3 * 24 * 3600
"""How long the home page shows a lost event or a scene change. No message clears either."""
PHOTO_COLUMN_SQL = "(SELECT number FROM photos p WHERE p.device = e.device AND p.id = e.id) AS photo"
"""Selects the photo number of the table `events e`."""
EVENT_COLUMNS_SQL = f"e.*, {PHOTO_COLUMN_SQL}"
"""Selects what `StoredEvent.from_row` reads from the table `events e`."""

_SELECT_EVENTS_SQL = f"SELECT {EVENT_COLUMNS_SQL} FROM events e"
# An unset clock may be far behind, and must not make a recent event look old.
_LATEST_POSSIBLE_TIME_SQL = "iif(dated_by = 'clock', time, arrived)"
_RECENT_SIGHTING_AGE_S = 24 * 3600
_MAX_SUMMARY_COUNT = 14


@dataclass(frozen=True)
class StoredEvent:
    """A received event, with the user's feedback on it."""

    number: int
    """The primary key, in arrival order."""
    kind: str
    """The event's topic: a key of `EVENT_TYPES`."""
    device_id: str
    camera: str | None
    episode_id: str | None
    disease: str | None
    payload: str
    """The MQTT payload, as JSON."""
    time_s: float
    time_source: TimeSource
    photo_number: int | None
    verdict: Verdict | None
    is_verdict_pending: bool
    """Whether the device has yet to acknowledge the verdict."""
    custom_label: str | None

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> "StoredEvent":
        """Build an event from a row that has `EVENT_COLUMNS_SQL`."""
        return cls(
            number=row["number"],
            kind=row["kind"],
            device_id=row["device"],
            camera=row["camera"],
            episode_id=row["episode"],
            disease=row["disease"],
            payload=row["payload"],
            time_s=row["time"],
            time_source=row["dated_by"],
            photo_number=row["photo"],
            verdict=row["verdict"],
            is_verdict_pending=bool(row["verdict_pending"]),
            custom_label=row["given_name"],
        )

    @cached_property
    def message(self) -> Event:
        """The parsed `payload`."""
        return EVENT_TYPES[self.kind].model_validate_json(self.payload)

    @property
    def subtype(self) -> str:
        """An alert's stage, a notice's kind, or else `kind`."""
        if isinstance(self.message, Alert):
            return self.message.event
        return self.message.kind if isinstance(self.message, Notice) else self.kind

    @property
    def zone(self) -> str | None:
        """The zone of an alert or a sighting."""
        return self.message.zone if isinstance(self.message, DetectionEvent) else None

    @property
    def resolution_reason(self) -> str | None:
        """The reason in a `resolved` alert."""
        return self.message.reason if isinstance(self.message, Alert) else None


@dataclass(frozen=True)
class EventFilter:
    """Conditions on events. A field that is None matches every event."""

    device_id: str | None = None
    camera: str | None = None
    disease: str | None = None
    verdict: str | None = None
    episode_id: str | None = None
    start_s: float | None = None
    """A Unix time, inclusive."""
    end_s: float | None = None
    """A Unix time, exclusive."""

    def to_sql(self) -> tuple[str, list[object]]:
        """Return the `AND` clauses for the table `events e`, and their parameters."""
        return build_conditions(
            {
                "e.device = ?": self.device_id,
                "e.camera = ?": self.camera,
                "e.disease = ?": self.disease,
                "e.verdict = ?": self.verdict,
                "e.episode = ?": self.episode_id,
                "e.time >= ?": self.start_s,
                "e.time < ?": self.end_s,
            }
        )


class AlertCount(NamedTuple):
    """The number of stored alerts with one device, disease and stage."""

    device_id: str
    disease: str
    stage: str
    total: int


def build_conditions(conditions: dict[str, object]) -> tuple[str, list[object]]:
    """Return ` AND <condition>` for each SQL condition whose parameter is not None, and those parameters."""
    active = {condition: parameter for condition, parameter in conditions.items() if parameter is not None}
    return "".join(f" AND {condition}" for condition in active), list(active.values())


def _select_events(db: sqlite3.Connection, clauses: str, *parameters: object) -> Iterator[StoredEvent]:
    return map(StoredEvent.from_row, db.execute(f"{_SELECT_EVENTS_SQL} {clauses}", parameters))


def query_event_page(db: sqlite3.Connection, event_filter: EventFilter, page_index: int = 0) -> list[StoredEvent]:
    """Return up to `PAGE_SIZE` matching events, newest first, without daily summaries."""
    conditions, parameters = event_filter.to_sql()
    clauses = f"""WHERE kind != 'summary'{conditions}
        ORDER BY e.time DESC, e.sequence DESC, e.number DESC LIMIT ? OFFSET ?"""
    return list(_select_events(db, clauses, *parameters, PAGE_SIZE, page_index * PAGE_SIZE))


def iter_detection_events(db: sqlite3.Connection, event_filter: EventFilter) -> Iterator[StoredEvent]:
    """Yield all matching alerts and sightings, oldest first."""
    conditions, parameters = event_filter.to_sql()
    clauses = f"WHERE kind IN ('alert', 'sighting'){conditions} ORDER BY time, sequence, number"
    return _select_events(db, clauses, *parameters)


def query_alerts_and_notices(db: sqlite3.Connection, after_number: int) -> list[StoredEvent]:
    """Return the alerts and notices that arrived after the event `after_number`, in arrival order."""
    # The unary plus stops SQLite from choosing the index on `kind`.
    return list(_select_events(db, "WHERE number > ? AND +kind IN ('alert', 'notice') ORDER BY number", after_number))


def query_recent_sightings(db: sqlite3.Connection) -> list[StoredEvent]:
    """Return the last day's sightings that are not marked wrong, newest first."""
    clauses = f"""WHERE kind = 'sighting' AND {_LATEST_POSSIBLE_TIME_SQL} > ? AND verdict IS NOT 'wrong'
        ORDER BY time DESC"""
    return list(_select_events(db, clauses, time.time() - _RECENT_SIGHTING_AGE_S))


def query_scene_changes(db: sqlite3.Connection) -> list[StoredEvent]:
    """Return each camera's last `view_changed` notice within `WARNING_DURATION_S`, newest first."""
    clauses = f"""WHERE number IN (SELECT max(number) FROM events JOIN cameras USING (device, camera)
        WHERE kind = 'notice' AND {_LATEST_POSSIBLE_TIME_SQL} > ? AND json_extract(payload, '$.kind') = 'view_changed'
        GROUP BY device, camera) ORDER BY time DESC LIMIT ?"""
    return list(_select_events(db, clauses, time.time() - WARNING_DURATION_S, PAGE_SIZE))


def query_daily_summaries(db: sqlite3.Connection, device_id: str, camera: str) -> list[Summary]:
    """Return a camera's latest daily summaries, newest first."""
    query = """SELECT payload FROM events WHERE device = ? AND camera = ? AND +kind = 'summary'
        ORDER BY json_extract(payload, '$.date') DESC, number DESC LIMIT ?"""
    rows = db.execute(query, (device_id, camera, _MAX_SUMMARY_COUNT))
    return [Summary.model_validate_json(payload) for (payload,) in rows]


def query_filter_options(db: sqlite3.Connection) -> dict[str, list[str]]:
    """Return the sorted distinct values of the columns `device`, `camera` and `disease`."""
    query = "SELECT DISTINCT {0} FROM events WHERE {0} IS NOT NULL ORDER BY 1"
    columns = ("device", "camera", "disease")
    return {column: [value for (value,) in db.execute(query.format(column))] for column in columns}


def count_alerts(db: sqlite3.Connection) -> list[AlertCount]:
    """Return the number of stored alerts for each device, disease and stage."""
    query = """SELECT device, disease, json_extract(payload, '$.event'), count(*) FROM events
        WHERE kind = 'alert' GROUP BY 1, 2, 3"""
    return [AlertCount(*row) for row in db.execute(query)]


def has_events(db: sqlite3.Connection, event_filter: EventFilter) -> bool:
    """Return whether any event matches `event_filter`."""
    conditions, parameters = event_filter.to_sql()
    return bool(db.execute(f"SELECT 1 FROM events e WHERE 1{conditions}", parameters).fetchone())


def is_detection_event(db: sqlite3.Connection, event_number: int) -> bool:
    """Return whether `event_number` identifies an alert or a sighting."""
    query = "SELECT 1 FROM events WHERE number = ? AND disease IS NOT NULL"
    return bool(db.execute(query, (event_number,)).fetchone())


def query_latest_photo_number(db: sqlite3.Connection, device_id: str, camera: str) -> int | None:
    """Return the camera's last photo to arrive, skipping any that was backfilled after a newer event's photo."""
    query = """SELECT p.number FROM photos p LEFT JOIN events e USING (device, id) WHERE p.device = ? AND p.camera = ?
        AND NOT EXISTS (SELECT 1 FROM events newer JOIN photos USING (device, id, camera) WHERE newer.device = e.device
            AND newer.journal = e.journal AND newer.sequence > e.sequence AND +newer.camera = e.camera)
        ORDER BY p.number DESC LIMIT 1"""
    return next((number for (number,) in db.execute(query, (device_id, camera))), None)


def read_photo_jpeg(db: sqlite3.Connection, photo_number: int) -> bytes | None:
    """Return a photo's JPEG data, or None if it is no longer stored."""
    return next((jpeg for (jpeg,) in db.execute("SELECT jpeg FROM photos WHERE number = ?", (photo_number,))), None)
