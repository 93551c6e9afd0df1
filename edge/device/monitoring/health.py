"""The retained `health` topic: frame rate, latency, hardware, storage and model."""

import shutil
import time
from collections.abc import Sequence
from contextlib import suppress

from edge.device.clock import HeaderFactory
from edge.device.config import DeviceConfig
from edge.device.management.models import ModelManager
from edge.device.monitoring.device_monitor import DeviceMonitor
from edge.device.mqtt.limits import DataBudget
from edge.device.mqtt.publisher import Publisher
from edge.device.pipeline.camera_pipeline import CameraPipeline, FrameTotals
from edge.device.storage.store import StateStore
from edge.protocol.messages.device import Health
from edge.protocol.topics import HEALTH, build_device_topic
from edge.utils.system import get_software_version

# Reports are frequent just after a start, while a technician may be watching, and then back off exponentially.
_MIN_REPORT_INTERVAL_S = 2.0
MAX_REPORT_INTERVAL_S = 900.0


class HealthReporter:
    """Builds and publishes health reports. `next_wake_s` is None unless the device sleeps between runs."""

    def __init__(
        self,
        *,
        device_config: DeviceConfig,
        publisher: Publisher,
        budget: DataBudget,
        store: StateStore,
        models: ModelManager,
        monitor: DeviceMonitor,
        pipelines: Sequence[CameraPipeline],
        header_factory: HeaderFactory,
        next_wake_s: float | None,
    ) -> None:
        self._topic = build_device_topic(device_config.id, HEALTH)
        self._state_dir = device_config.state_dir
        self._publisher = publisher
        self._budget = budget
        self._store = store
        self._models = models
        self._monitor = monitor
        self._pipelines = pipelines
        self._header_factory = header_factory
        self._next_wake_s = next_wake_s
        self._start_s = time.monotonic()
        self._report_interval_s = 0.0
        self._last_report_s = self._start_s
        self._last_totals = FrameTotals()
        self._last_change_key: object = None

    def publish_if_due(self) -> bool:
        """Publish a report if the interval has elapsed or the status has changed, and return whether it did."""
        now_s = time.monotonic()
        change_key = self._get_change_key()
        if now_s - self._last_report_s < self._report_interval_s and change_key == self._last_change_key:
            return False
        self._publisher.publish_retained(self._topic, self.build_health().to_bytes())
        self._last_change_key = change_key
        self._last_report_s = now_s
        self._last_totals = self._sum_totals()
        if self._next_wake_s is None:
            doubled_interval_s = max(2 * self._report_interval_s, _MIN_REPORT_INTERVAL_S)
            self._report_interval_s = min(doubled_interval_s, MAX_REPORT_INTERVAL_S)
        else:
            self._report_interval_s = MAX_REPORT_INTERVAL_S
        return True

    def build_health(self) -> Health:
        """Return the current health. Frame rate and latency cover the time since the last published report."""
        now_s = time.monotonic()
        detector = self._models.detector
        hardware = self._monitor.hardware_status
        totals = self._sum_totals()
        last_totals = self._last_totals
        frame_count = totals.frame_count - last_totals.frame_count
        inference_count = totals.inference_count - last_totals.inference_count
        latency_s = totals.latency_s - last_totals.latency_s
        disk_free_mb = None
        with suppress(OSError):
            disk_free_mb = round(shutil.disk_usage(self._state_dir).free / 1e6)
        return Health(
            **self._header_factory.build_time_fields(),
            fps=round(frame_count / max(now_s - self._last_report_s, 1e-3), 4),
            latency_ms=round(1000 * latency_s / inference_count, 1) if inference_count else None,
            temperature_c=hardware.temperature_c,
            throttled=hardware.throttled,
            under_voltage=hardware.under_voltage,
            slowed=self._monitor.is_hot,
            disk_free_mb=disk_free_mb,
            storage="memory" if self._store.database.in_memory else "disk",
            backlog=self._store.count_unsent(),
            bytes_sent=self._budget.bytes_today,
            uptime_s=round(now_s - self._start_s),
            model=detector.bundle.model_id,
            variant=detector.variant,
            update=self._models.update_status,
            software=get_software_version(),
            next_wake_s=self._next_wake_s,
        )

    def _get_change_key(self) -> object:
        """Return the values whose change is reported immediately."""
        models = self._models
        return self._monitor.is_hot, self._store.database.in_memory, models.detector.bundle.digest, models.update_status

    def _sum_totals(self) -> FrameTotals:
        camera_totals = [pipeline.totals for pipeline in self._pipelines]
        return FrameTotals(
            frame_count=sum(totals.frame_count for totals in camera_totals),
            inference_count=sum(totals.inference_count for totals in camera_totals),
            latency_s=sum(totals.latency_s for totals in camera_totals),
        )
