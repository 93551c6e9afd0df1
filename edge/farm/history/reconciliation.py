"""Derives each episode's state and severity from its alerts, its camera's state and its device's journal head.

Messages arrive in any order, so a row of `episodes` is always recomputed from those sources, never updated
incrementally.
"""

import sqlite3
from dataclasses import dataclass
from datetime import timedelta

from edge.farm.history.schema import SEVERITY_KEYS
from edge.farm.history.timestamps import estimate_timestamp
from edge.protocol.messages.events import Alert, CameraState, OpenEpisode, SeverityTrend
from edge.protocol.messages.journal import JournalHead

_ALERT_STAGES = ("opened", "worsened", "resolved")
# A camera state's trend compares whole days, so it shows a rise this long after the alert that reported it.
_TREND_LAG = timedelta(days=1)


@dataclass(frozen=True)
class _StoredAlert:
    number: int
    message: Alert
    verdict: str | None
    is_verdict_pending: bool


def apply_alert(db: sqlite3.Connection, device_id: str, alert: Alert, time_s: float) -> None:
    """Create or update the episode of `alert`, which is already stored with the Unix time `time_s`."""
    _upsert_episode(db, device_id, alert.camera, alert, time_s)
    query = "UPDATE episodes SET since = min(since, ?) WHERE device = ? AND episode = ?"
    db.execute(query, (time_s, device_id, alert.episode))
    reconcile_episode(db, device_id, alert.episode)


def apply_camera_state(db: sqlite3.Connection, device_id: str, camera: str, state: CameraState) -> None:
    """Update the episodes of `camera`. The stored `state` may list episodes whose alerts have not arrived."""
    for listed_episode in state.episodes:
        _upsert_episode(db, device_id, camera, listed_episode, estimate_timestamp(state).time_s)
    reconcile_episodes(db, device_id, camera)


def close_deregistered_episodes(db: sqlite3.Connection, device_id: str, camera: str | None = None) -> None:
    """Close the unresolved episodes of a deregistered camera, or of the whole device if `camera` is None."""
    query = """UPDATE episodes SET open = 0, closed_by = 'retiring'
        WHERE device = :device AND coalesce(camera = :camera, TRUE) AND closed_by IS NOT 'alert'"""
    db.execute(query, {"device": device_id, "camera": camera})


def reconcile_episode(db: sqlite3.Connection, device_id: str, episode_id: str) -> None:
    """Recompute one episode, if it exists."""
    query = "SELECT camera FROM episodes WHERE device = ? AND episode = ?"
    if row := db.execute(query, (device_id, episode_id)).fetchone():
        _recompute_episode(db, device_id, episode_id, row["camera"], query_journal_head(db, device_id))


def reconcile_episodes(db: sqlite3.Connection, device_id: str, camera: str | None = None) -> None:
    """Recompute the episodes that are open or may reopen, for `camera` or, if it is None, the whole device."""
    query = """SELECT episode, camera FROM episodes WHERE device = :device AND coalesce(camera = :camera, TRUE)
        AND (open OR closed_by = 'device')"""
    head = query_journal_head(db, device_id)
    for row in db.execute(query, {"device": device_id, "camera": camera}).fetchall():
        _recompute_episode(db, device_id, row["episode"], row["camera"], head)


def reconcile_removed_cameras(db: sqlite3.Connection, device_id: str, head: JournalHead) -> None:
    """Recompute the episodes of each camera that has an open episode and is not in `head.cameras`."""
    query = "SELECT DISTINCT camera FROM episodes WHERE device = ? AND open"
    for (camera,) in db.execute(query, (device_id,)).fetchall():
        if camera not in head.cameras:
            reconcile_episodes(db, device_id, camera)


def query_journal_head(db: sqlite3.Connection, device_id: str) -> JournalHead | None:
    """Return the head of the device's current journal, or None if none has arrived."""
    query = "SELECT head FROM devices JOIN journals USING (device, journal) WHERE device = ?"
    return next((JournalHead.model_validate_json(head) for (head,) in db.execute(query, (device_id,)) if head), None)


def query_camera_state(db: sqlite3.Connection, device_id: str, camera: str) -> CameraState | None:
    """Return the camera's stored state, or None if none has arrived."""
    rows = db.execute("SELECT state FROM cameras WHERE device = ? AND camera = ?", (device_id, camera))
    return next((CameraState.model_validate_json(state) for (state,) in rows if state), None)


def query_latest_alert_number(db: sqlite3.Connection, device_id: str, episode_id: str) -> int | None:
    """Return the event number of the last alert that the device raised for an episode, or None."""
    alerts = _query_alerts(db, device_id, episode_id)
    return alerts[-1].number if alerts else None


def _query_alerts(db: sqlite3.Connection, device_id: str, episode_id: str) -> list[_StoredAlert]:
    """Return an episode's alerts in the order in which the device raised them."""
    query = "SELECT number, payload, verdict, verdict_pending FROM events WHERE device = ? AND episode = ?"
    alerts = [
        _StoredAlert(number, Alert.model_validate_json(payload), verdict, bool(is_pending))
        for number, payload, verdict, is_pending in db.execute(query, (device_id, episode_id))
    ]
    return sorted(
        alerts,
        key=lambda alert: (_ALERT_STAGES.index(alert.message.event), alert.message.sequence or 0, alert.message.time),
    )


def _serialize_severity(severity: SeverityTrend) -> str:
    return severity.model_dump_json(include=set(SEVERITY_KEYS))


def _upsert_episode(
    db: sqlite3.Connection, device_id: str, camera: str, source: Alert | OpenEpisode, opened_s: float
) -> None:
    """Insert the episode that `source` refers to, or reopen it if deregistration closed it."""
    db.execute(
        """INSERT INTO episodes (device, episode, camera, zone, disease, since, open, course)
        VALUES (?, ?, ?, ?, ?, ?, 1, ?)
        ON CONFLICT DO UPDATE SET open = 1, closed_by = NULL WHERE closed_by = 'retiring'""",
        (device_id, source.episode, camera, source.zone, source.disease, opened_s, _serialize_severity(source)),
    )


def _recompute_episode(
    db: sqlite3.Connection, device_id: str, episode_id: str, camera: str, head: JournalHead | None
) -> None:
    alerts = _query_alerts(db, device_id, episode_id)
    latest_alert = alerts[-1] if alerts else None
    state = query_camera_state(db, device_id, camera)
    if state and _is_superseded(state, camera, head):
        state = None
    listed_episode = next((item for item in state.episodes if item.episode == episode_id), None) if state else None
    is_state_newer = state is not None and (
        latest_alert is None or _is_state_newer(db, device_id, camera, state, latest_alert)
    )

    closed_by = None
    if latest_alert and latest_alert.message.event == "resolved":
        closed_by = "alert"
    elif not listed_episode and (
        not latest_alert or is_state_newer or _is_superseded(latest_alert.message, camera, head)
    ):
        closed_by = "device"

    severity: SeverityTrend = latest_alert.message if latest_alert else SeverityTrend()
    if state and listed_episode and is_state_newer:
        severity = _preserve_rising_trend(listed_episode, state, latest_alert)

    displayed_alert = next((alert for alert in reversed(alerts) if alert.verdict != "wrong"), latest_alert)
    db.execute(
        """UPDATE episodes SET open = ?, closed_by = ?, dismissed = ?, handled = ?, alert = ?, course = ?
        WHERE device = ? AND episode = ? AND closed_by IS NOT 'retiring'""",
        (
            closed_by is None,
            closed_by,
            _is_dismissed(alerts),
            _query_triage_state(db, device_id, episode_id, latest_alert),
            displayed_alert.number if displayed_alert else None,
            _serialize_severity(severity),
            device_id,
            episode_id,
        ),
    )


def _preserve_rising_trend(
    severity: SeverityTrend, state: CameraState, latest_alert: _StoredAlert | None
) -> SeverityTrend:
    """Return `severity`, marked as rising if a recent alert says so, so that a card never contradicts its alert."""
    if latest_alert is None or latest_alert.verdict == "wrong" or latest_alert.message.trend != "rising":
        return severity
    if state.time - latest_alert.message.time < _TREND_LAG and severity.measure >= latest_alert.message.measure:
        return severity.model_copy(update={"trend": "rising"})
    return severity


def _query_triage_state(
    db: sqlite3.Connection, device_id: str, episode_id: str, latest_alert: _StoredAlert | None
) -> str | None:
    """Return `seen` or `closed` if a user marked the episode so and it has not worsened since, else None."""
    query = """SELECT kind, alert FROM actions WHERE device = ? AND episode = ?
        AND kind IN ('seen', 'closed', 'reopened') ORDER BY number DESC"""
    action = db.execute(query, (device_id, episode_id)).fetchone()
    if not action or action["kind"] == "reopened":
        return None
    has_worsened = latest_alert and latest_alert.message.event == "worsened" and latest_alert.number != action["alert"]
    return None if has_worsened else str(action["kind"])


def _is_superseded(message: Alert | CameraState, camera: str, head: JournalHead | None) -> bool:
    """Return whether `head` shows that `message` is from a replaced journal, or from a camera removed since."""
    if head is None:
        return False
    if message.journal not in (None, head.journal):
        return True
    return camera not in head.cameras and (message.sequence or 0) <= head.sequence


def _is_state_newer(
    db: sqlite3.Connection, device_id: str, camera: str, state: CameraState, stored_alert: _StoredAlert
) -> bool:
    """Return whether the device published `state` after it raised `stored_alert`."""
    alert = stored_alert.message
    if state.journal and state.journal == alert.journal:
        return (state.sequence or 0) >= (alert.sequence or 0)
    if bool(state.journal) != bool(alert.journal):
        # A stored message without a journal is from 0.1.0, so it is the older one.
        return bool(state.journal)
    # The sequence numbers are not comparable: the journals differ, or 0.1.0 sent both messages.
    if state.time > alert.time:
        return True
    # Times are in whole seconds, and an unset clock can run backwards. In those cases the arrival order decides.
    query = "SELECT heard_after FROM cameras WHERE device = ? AND camera = ?"
    has_arrived_later = bool(db.execute(query, (device_id, camera)).fetchone()[0] >= stored_alert.number)
    return has_arrived_later and (state.time == alert.time or not (state.time_trusted and alert.time_trusted))


def _is_dismissed(alerts: list[_StoredAlert]) -> bool:
    """Return whether an episode is marked wrong, so that it needs no attention although it is open.

    A verdict covers only its alert's tracks. An episode that stays open after the device applies it has other tracks.
    """
    if not alerts or alerts[-1].verdict != "wrong":
        return False
    if not alerts[-1].message.spots:  # the alert covers the whole frame
        return True
    return all(alert.verdict == "wrong" for alert in alerts) and any(alert.is_verdict_pending for alert in alerts)
