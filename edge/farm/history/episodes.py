"""Episode records and their timelines: the severity by date, and the actions that users took."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from edge.farm.history import reconciliation
from edge.farm.history.events import EVENT_COLUMNS_SQL, StoredEvent, build_conditions
from edge.farm.history.schema import SEVERITY_KEYS
from edge.farm.history.timestamps import TimeSource, estimate_timestamp
from edge.protocol.messages.events import Alert, CameraState, OpenEpisode, SeverityTrend
from edge.utils.errors import StateError

ActionKind = Literal["seen", "closed", "reopened", "note", "treatment"]

_SELECT_EPISODES_SQL = f"""SELECT {EVENT_COLUMNS_SQL},
    s.device AS episode_device, s.episode AS episode_id, s.camera AS episode_camera, s.disease AS episode_disease,
    s.zone, s.open, s.since, s.course, s.closed_by, s.dismissed, s.handled,
    (SELECT dated_by FROM events o WHERE o.device = s.device AND o.episode = s.episode
        AND json_extract(o.payload, '$.event') = 'opened') AS opening_time_source,
    iif(closed_by = 'alert', (SELECT json_extract(r.payload, '$.reason') FROM events r WHERE r.device = s.device
        AND r.episode = s.episode AND json_extract(r.payload, '$.event') = 'resolved'), NULL) AS resolution_reason
    FROM episodes s LEFT JOIN events e ON e.number = s.alert"""
_TRENDS_BY_URGENCY = ("rising", "steady", "falling")
_MAX_UNLISTED_EPISODE_COUNT = 12


@dataclass(frozen=True)
class Episode:
    """One disease in one zone of one camera, as `reconciliation` last computed it."""

    device_id: str
    episode_id: str
    camera: str
    zone: str | None
    disease: str
    severity: SeverityTrend
    alert: StoredEvent | None
    """The alert to display: the latest that is not marked wrong, else the latest. None if none has arrived."""
    opened_s: float
    """The earliest known Unix time at which it was open."""
    opening_time_source: TimeSource | None
    """None if its `opened` alert has not arrived."""
    is_open: bool
    is_dismissed: bool
    """Whether it is marked wrong, so that it needs no attention although it may be open."""
    triage_state: Literal["seen", "closed"] | None
    """Set by a user, and reset when the episode worsens."""
    closed_by: Literal["alert", "device", "retiring"] | None
    """A `resolved` alert, a device that no longer lists it, or deregistration."""
    resolution_reason: str | None

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> "Episode":
        """Build an episode from a row of `_SELECT_EPISODES_SQL`."""
        return cls(
            device_id=row["episode_device"],
            episode_id=row["episode_id"],
            camera=row["episode_camera"],
            zone=row["zone"],
            disease=row["episode_disease"],
            severity=_parse_severity(row["course"]),
            alert=None if row["number"] is None else StoredEvent.from_row(row),
            opened_s=row["since"],
            opening_time_source=row["opening_time_source"],
            is_open=bool(row["open"]),
            is_dismissed=bool(row["dismissed"]),
            triage_state=row["handled"],
            closed_by=row["closed_by"],
            resolution_reason=row["resolution_reason"],
        )


@dataclass(frozen=True)
class Action:
    """A user's action on an episode. Actions stay on the server, and the device continues to monitor."""

    number: int
    kind: ActionKind
    text: str
    day: date


@dataclass(frozen=True)
class Timeline:
    """An episode's daily severities, in its current unit, and its actions. Both are ordered oldest first."""

    severity_by_day: dict[date, float]
    actions: list[Action]

    @property
    def treatments(self) -> list[Action]:
        """The actions of kind `treatment`."""
        return [action for action in self.actions if action.kind == "treatment"]


def _parse_severity(stored_json: str) -> SeverityTrend:
    values = json.loads(stored_json)
    if mismatched_keys := sorted(SEVERITY_KEYS.symmetric_difference(values)):
        raise StateError(
            f"The history's `episodes.course` has unknown or missing keys: {', '.join(mismatched_keys)}. "
            "Restore history.sqlite from a backup."
        )
    return SeverityTrend.model_validate(values)


def _select_episodes(db: sqlite3.Connection, clauses: str, *parameters: object) -> list[Episode]:
    return [Episode.from_row(row) for row in db.execute(f"{_SELECT_EPISODES_SQL} {clauses}", parameters)]


def query_episode(db: sqlite3.Connection, device_id: str, episode_id: str) -> Episode | None:
    """Return one episode, or None if it is unknown."""
    return next(iter(_select_episodes(db, "WHERE s.device = ? AND s.episode = ?", device_id, episode_id)), None)


def query_open_episodes(db: sqlite3.Connection, device_id: str | None) -> list[Episode]:
    """Return the open, undismissed episodes of one device, or of all if `device_id` is None, most urgent first."""
    conditions, parameters = build_conditions({"s.device = ?": device_id})
    return sorted(_select_episodes(db, f"WHERE open AND NOT dismissed{conditions}", *parameters), key=_get_urgency_key)


def _get_urgency_key(episode: Episode) -> tuple[int, bool, float, int]:
    """Sort rising before steady before falling, then untriaged first, then newest first."""
    time_s = episode.alert.time_s if episode.alert else episode.opened_s
    alert_number = episode.alert.number if episode.alert else 0
    return _TRENDS_BY_URGENCY.index(episode.severity.trend), episode.triage_state is not None, -time_s, -alert_number


def query_unlisted_episodes(db: sqlite3.Connection, device_id: str) -> list[Episode]:
    """Return the latest episodes that the device stopped listing without a `resolved` alert."""
    clauses = "WHERE s.device = ? AND closed_by = 'device' ORDER BY since DESC LIMIT ?"
    return _select_episodes(db, clauses, device_id, _MAX_UNLISTED_EPISODE_COUNT)


def is_episode_open(db: sqlite3.Connection, device_id: str, episode_id: str | None) -> bool:
    """Return whether the episode exists and is open."""
    query = "SELECT 1 FROM episodes WHERE device = ? AND episode = ? AND open"
    return bool(db.execute(query, (device_id, episode_id)).fetchone())


def query_timeline(db: sqlite3.Connection, episode: Episode) -> Timeline:
    """Return the daily severities and the actions of `episode`."""
    key = episode.device_id, episode.episode_id
    query = "SELECT day, value FROM measures WHERE device = ? AND episode = ? AND unit = ? ORDER BY day"
    severities = {date.fromisoformat(day): value for day, value in db.execute(query, (*key, episode.severity.unit))}
    query = "SELECT number, kind, text, day FROM actions WHERE device = ? AND episode = ? ORDER BY day, number"
    actions = [
        Action(number, kind, text, date.fromisoformat(day)) for number, kind, text, day in db.execute(query, key)
    ]
    return Timeline(severities, actions)


def record_action(
    db: sqlite3.Connection, device_id: str, episode_id: str, kind: ActionKind, text: str, day: date
) -> None:
    """Store a user's action, unless it equals the previous one, as after a double tap."""
    values = kind, text, day.isoformat(), reconciliation.query_latest_alert_number(db, device_id, episode_id)
    query = "SELECT kind, text, day, alert FROM actions WHERE device = ? AND episode = ? ORDER BY number DESC"
    if tuple(db.execute(query, (device_id, episode_id)).fetchone() or ()) != values:
        query = "INSERT INTO actions (device, episode, kind, text, day, alert) VALUES (?, ?, ?, ?, ?, ?)"
        db.execute(query, (device_id, episode_id, *values))
        reconciliation.reconcile_episode(db, device_id, episode_id)


def delete_action(db: sqlite3.Connection, action_number: int) -> None:
    """Delete a note or a treatment. Actions of other kinds are kept."""
    db.execute("DELETE FROM actions WHERE number = ? AND kind IN ('note', 'treatment')", (action_number,))


def record_alert_severity(db: sqlite3.Connection, device_id: str, alert: Alert) -> None:
    """Store the daily severities in an `opened` or `worsened` alert, for the days that have none."""
    if alert.event != "resolved":
        _record_severities(db, device_id, alert, date.fromtimestamp(estimate_timestamp(alert).time_s), "IGNORE")


def record_state_severities(db: sqlite3.Connection, device_id: str, state: CameraState) -> None:
    """Store the daily severities of each episode in `state`, replacing the current day's."""
    if not state.usable:  # an unusable camera repeats an earlier day's severity
        return
    for episode in state.episodes:
        _record_severities(db, device_id, episode, date.fromtimestamp(estimate_timestamp(state).time_s), "REPLACE")


def _record_severities(
    db: sqlite3.Connection,
    device_id: str,
    source: Alert | OpenEpisode,
    last_day: date,
    on_conflict: Literal["IGNORE", "REPLACE"],
) -> None:
    """Assign dates to `source.daily`, the severities of the last observed days, and store them.

    The device sends no dates, but a comparison with a treatment needs them. `on_conflict` applies to `last_day` only.
    """
    if not source.unit:
        return
    key = device_id, source.episode
    *earlier_values, last_value = source.daily or [source.measure]
    insert = "INSERT OR {} INTO measures VALUES (?, ?, ?, ?, ?)"
    db.execute(insert.format(on_conflict), (*key, last_day.isoformat(), last_value, source.unit))
    query = "SELECT min(day) FROM measures WHERE device = ? AND episode = ?"
    first_day = date.fromisoformat(db.execute(query, key).fetchone()[0])
    # With fewer values than days, some days were not observed, and it is unknown which.
    if len(earlier_values) >= (last_day - first_day).days:
        for days_ago, value in enumerate(reversed(earlier_values), 1):
            day = last_day - timedelta(days_ago)
            db.execute(insert.format("IGNORE"), (*key, day.isoformat(), value, source.unit))
