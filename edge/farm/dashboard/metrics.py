"""Prometheus metrics, queried from the history at each scrape."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from flask import Blueprint, Response
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge.farm.dashboard.context import get_dependencies
from edge.farm.history import events, gaps
from edge.farm.history.status import FleetStatus, query_fleet_status
from edge.farm.notifications.outbox import query_channel_statuses
from edge.protocol.messages.device import Health

_LabelValues = tuple[str | None, ...]


class _HealthGauge(NamedTuple):
    name: str
    get_value: Callable[[Health], float | None]
    scale: float
    """Converts the value to the metric's base unit."""
    help_text: str


_HEALTH_GAUGES = (
    _HealthGauge("temperature_celsius", lambda health: health.temperature_c, 1, "The processor's temperature"),
    _HealthGauge("disk_free_bytes", lambda health: health.disk_free_mb, 1e6, "Free space for its state"),
    _HealthGauge("backlog_messages", lambda health: health.backlog, 1, "Messages and photos in its outbox"),
    _HealthGauge("frames_per_second", lambda health: health.fps, 1, "From all its cameras"),
    _HealthGauge("latency_seconds", lambda health: health.latency_ms, 1e-3, "From capture to detections"),
    _HealthGauge("sent_today_bytes", lambda health: health.bytes_sent, 1, "Sent since its midnight"),
    _HealthGauge("uptime_seconds", lambda health: health.uptime_s, 1, "Since the daemon started"),
    _HealthGauge("under_voltage", lambda health: health.under_voltage, 1, "1 while its supply is too weak"),
)
_CAMERA_LABELS = ("device", "camera", "block")
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

blueprint = Blueprint("metrics", __name__)


@blueprint.get("/metrics")
def export_metrics() -> Response:
    """Return all metrics in the Prometheus text format."""
    dependencies = get_dependencies()
    registry = CollectorRegistry()
    with dependencies.history.open_reader() as db:
        registry.register(_FleetCollector(db, dependencies.broker_status.is_connected))
        return Response(generate_latest(registry), content_type=_CONTENT_TYPE)


class _FleetCollector(Collector):
    def __init__(self, db: sqlite3.Connection, is_connected: bool) -> None:
        self._db = db
        self._is_connected = is_connected

    def collect(self) -> Iterator[Metric]:
        fleet = query_fleet_status(self._db)
        yield _build_gauge("broker_connected", "1 while alerts can arrive", (), {(): self._is_connected})
        yield from _collect_device_metrics(fleet)
        yield from _collect_camera_metrics(fleet)
        yield from _collect_episode_metrics(fleet)
        yield from _collect_delivery_metrics(self._db)


def _build_gauge(
    name: str, help_text: str, labels: tuple[str, ...], samples: Mapping[_LabelValues, float | None], scale: float = 1
) -> Metric:
    """Return a gauge with each value in `samples` multiplied by `scale`. A value of None is omitted."""
    gauge = GaugeMetricFamily(f"teawatch_{name}", help_text, labels=labels)
    for label_values, value in samples.items():
        if value is not None:
            gauge.add_metric([label_value or "" for label_value in label_values], float(value * scale))
    return gauge


def _collect_device_metrics(fleet: FleetStatus) -> Iterator[Metric]:
    yield _build_gauge(
        "device_up",
        "1 unless it is silent; sleep on schedule is not silence",
        ("device",),
        {(device.device_id,): not device.is_unreachable for device in fleet.devices},
    )
    yield _build_gauge(
        "device_last_heard_timestamp_seconds",
        "Its last sign of life",
        ("device",),
        {(device.device_id,): device.last_seen_s or None for device in fleet.devices},
    )
    reports = {
        device.device_id: device.health for device in fleet.devices if device.health and not device.is_unreachable
    }
    for gauge in _HEALTH_GAUGES:
        yield _build_gauge(
            f"device_{gauge.name}",
            gauge.help_text,
            ("device",),
            {(device_id,): gauge.get_value(health) for device_id, health in reports.items()},
            gauge.scale,
        )


def _collect_camera_metrics(fleet: FleetStatus) -> Iterator[Metric]:
    for name, availability, help_text in (
        ("camera_usable", "usable", "1 while it sees"),
        ("camera_blind", "outage", "1 if it needs a visit"),
    ):
        samples: dict[_LabelValues, bool] = {
            (camera.device_id, camera.name, camera.block): camera.availability == availability
            for camera in fleet.cameras
        }
        yield _build_gauge(name, help_text, _CAMERA_LABELS, samples)


def _collect_episode_metrics(fleet: FleetStatus) -> Iterator[Metric]:
    counts: Counter[_LabelValues] = Counter()
    severities: list[tuple[_LabelValues, float]] = []
    for episode in fleet.episodes:
        camera = fleet.get_camera(episode.device_id, episode.camera)
        label_values = episode.device_id, episode.camera, camera.block if camera else None, episode.disease
        counts[label_values] += 1
        if episode.severity.unit and camera and camera.availability == "usable":
            severities.append(((*label_values, episode.zone, episode.severity.unit), episode.severity.measure))
    labels = (*_CAMERA_LABELS, "disease")
    yield _build_gauge("open_episodes", "Not marked wrong", labels, counts)
    # Reversed, so that the most urgent episode wins if several have the same labels.
    samples = dict(reversed(severities))
    yield _build_gauge("episode_measure", "While its camera sees", (*labels, "zone", "unit"), samples)


def _collect_delivery_metrics(db: sqlite3.Connection) -> Iterator[Metric]:
    alert_counter = CounterMetricFamily("teawatch_alerts", "In the history", labels=("device", "disease", "event"))
    for count in events.count_alerts(db):
        alert_counter.add_metric([count.device_id, count.disease, count.stage], count.total)
    yield alert_counter
    missing_counts: dict[_LabelValues, int] = {}
    for device_id, counts in gaps.count_missing_events(db).items():
        missing_counts[device_id, "awaited"] = counts.pending
        missing_counts[device_id, "lost"] = counts.lost
    yield _build_gauge("missing_events", "As on the first page", ("device", "fate"), missing_counts)
    yield _build_gauge(
        "notifications_waiting",
        "Not yet taken by the receiver",
        ("receiver",),
        {(channel.label,): channel.pending_count for channel in query_channel_statuses(db)},
    )
