"""The plain text of each notification. `page_url` is the dashboard's URL; without it, links are omitted."""

import time
from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlencode

from edge.farm.formatting import (
    format_count,
    format_event_time,
    format_label,
    format_resolution,
    format_severity,
    format_time,
)
from edge.farm.history.events import StoredEvent
from edge.farm.history.status import CameraStatus, DeviceStatus, FleetStatus
from edge.farm.notifications.outbox import Notification
from edge.protocol.messages.events import Alert

_KINDS_BY_PRIORITY = ("alert", "trouble", "other")
_OVERFLOW_LINE_BYTES = len("… and 1000000 more.\n")


def render_event(event: StoredEvent, block: str | None, page_url: str | None) -> Notification:
    """Return the notification for an alert or a notice from a camera in `block`."""
    location = _format_location(block, event.device_id, event.camera, event.zone)
    if isinstance(event.message, Alert):
        return _render_alert(event, event.message, location, page_url)
    title = f"{format_label(event.subtype).capitalize()}: {location}"
    link = _build_link(page_url, "device", device=event.device_id)
    body = _join_lines(event.message.text, format_event_time(event), link)
    return Notification("trouble" if event.subtype == "blind" else "other", title, body, event.time_s)


def _render_alert(event: StoredEvent, alert: Alert, location: str, page_url: str | None) -> Notification:
    disease = format_label(alert.disease)
    titles = {
        "opened": f"Inspect {location} for {disease}",
        "worsened": f"Inspect {location} again: {disease} has worsened",
        "resolved": f"{location}, {disease}: {format_resolution(alert.reason)}",
    }
    title = titles[alert.event] + (" (simulated)" if alert.simulated else "")
    body = _join_lines(
        alert.text or f"{event.device_id} / {alert.camera}: {alert.disease} {alert.event}.",
        format_event_time(event),
        _build_link(page_url, "episode", device=event.device_id, episode=alert.episode),
    )
    return Notification("other" if alert.event == "resolved" else "alert", title, body, event.time_s, event.number)


def render_camera_outage(camera: CameraStatus, page_url: str | None) -> Notification:
    """Return the notification for a camera in outage, which always has a state."""
    assert camera.state
    title = f"Blind camera: {_format_location(camera.block, camera.device_id, camera.name)}"
    body = _join_lines(
        f"It cannot see: {format_label(camera.state.reason or 'unusable')}. Disease there would go unnoticed.",
        camera.state.advice,
        _build_link(page_url, "camera", device=camera.device_id, camera=camera.name),
    )
    return Notification("trouble", title, body, time.time())


def render_device_outage(device: DeviceStatus, page_url: str | None) -> Notification:
    """Return the notification for an unreachable device."""
    locations = ", ".join(_format_location(camera.block, device.device_id, camera.name) for camera in device.cameras)
    last_seen = (
        f"Last heard {format_time(device.last_seen_s)}" if device.last_seen_s else "When it was last alive is not known"
    )
    body = _join_lines(
        f"{last_seen}. Check its power and its link.",
        locations and f"No word from: {locations}.",
        _build_link(page_url, "device", device=device.device_id),
    )
    return Notification("trouble", f"Silent device: {device.device_id}", body, time.time())


def render_broker_outage() -> Notification:
    """Return the notification for an unreachable broker."""
    body = "The dashboard cannot reach the broker, so no alert can arrive. Devices keep theirs until it is back."
    return Notification("trouble", "The broker cannot be reached", body, time.time())


def render_digest(
    fleet: FleetStatus, sightings: Sequence[StoredEvent], is_connected: bool, page_url: str | None
) -> Notification:
    """Return the daily digest: totals in the title, then a line for each block and for each device with a problem."""
    totals = (
        format_count(len(fleet.episodes_to_inspect), "open episode"),
        format_count(len(fleet.cameras_in_outage), "blind camera"),
        format_count(len(fleet.unreachable_devices), "silent device"),
    )
    lines = [page_url, None if is_connected else "The broker cannot be reached, so this may be out of date."]
    sighting_counts = Counter((sighting.device_id, sighting.camera) for sighting in sightings)
    for block, cameras in fleet.group_cameras_by_block().items():
        items = []
        for camera in cameras:
            items += _list_digest_items(camera, sighting_counts[camera.device_id, camera.name])
        summary = "; ".join(items) or f"no open episode on {format_count(len(cameras), 'camera')}"
        lines.append(f"{block}: {summary}.")
    lines += [f"{device.device_id}: silent." for device in fleet.unreachable_devices if not device.cameras]
    lines += [f"{device.device_id}: {', '.join(device.warnings)}." for device in fleet.degraded_devices]
    body = _join_lines(*lines) if fleet.devices else "No device has been heard from."
    return Notification("digest", f"Daily digest: {', '.join(totals)}", body, time.time())


def _list_digest_items(camera: CameraStatus, sighting_count: int) -> list[str]:
    location = f"{camera.device_id} / {camera.name}"
    items = []
    for episode in camera.episodes:
        parts = [f"{format_label(episode.disease)} at {location}"]
        if episode.severity.unit:
            parts += [format_severity(episode.severity), episode.severity.trend]
        if episode.triage_state:
            parts.append(episode.triage_state)
        items.append(", ".join(parts))
    if sighting_count:
        items.append(f"{format_count(sighting_count, 'sighting')} by {location}")
    if camera.availability == "outage":
        items.append(f"{location} is blind")
    elif camera.availability == "unreachable":
        items.append(f"{location} is silent")
    elif not camera.state:
        items.append(f"{location} has not reported")
    return items


def render_batch(notifications: Sequence[Notification], page_url: str | None, max_body_bytes: int) -> tuple[str, str]:
    """Return the title and body of one message that lists `notifications`.

    Alerts come first, newest first. A last line counts those that do not fit in `max_body_bytes`.
    """
    alert_count = sum(notification.kind == "alert" for notification in notifications)
    other_count = len(notifications) - alert_count
    counts = ((alert_count, "alert"), (other_count, "other message" if alert_count else "message"))
    title = " and ".join(format_count(count, noun) for count, noun in counts if count) + " from the estate"
    lines = [page_url] if page_url else []
    remaining_bytes = max_body_bytes - len(page_url or "") - _OVERFLOW_LINE_BYTES
    ordered = sorted(notifications, key=lambda item: (_KINDS_BY_PRIORITY.index(item.kind), -item.time_s))
    for index, notification in enumerate(ordered):
        line = f"{notification.title} ({format_time(notification.time_s)})"
        remaining_bytes -= len(line.encode()) + 1
        if remaining_bytes < 0:
            lines.append(f"… and {len(ordered) - index} more.")
            break
        lines.append(line)
    return title, _join_lines(*lines)


def _format_location(block: str | None, *names: str | None) -> str:
    path = " / ".join(filter(None, names))
    return f"{block} ({path})" if block else path


def _build_link(page_url: str | None, path: str, **query: str) -> str | None:
    return page_url and f"{page_url}/{path}?{urlencode(query)}"


def _join_lines(*lines: str | None) -> str:
    return "\n".join(filter(None, lines))
