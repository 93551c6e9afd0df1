"""Periodic checks of the device's temperature, clock and disk. Each problem becomes a notice."""

import logging
import time

from edge.device.clock import ClockJumpDetector
from edge.device.monitoring.hardware import read_hardware_status
from edge.device.notices import NoticeCallback
from edge.device.storage.database import Database
from edge.device.storage.samples import SampleStore

_HYSTERESIS_C = 5
_HARDWARE_CHECK_INTERVAL_S = 10
_DISK_CHECK_INTERVAL_S = 60

log = logging.getLogger(__name__)


class DeviceMonitor:
    """Runs the checks, and keeps the latest `hardware_status` and whether the board `is_hot`."""

    def __init__(
        self, hot_threshold_c: float, database: Database, sample_store: SampleStore, send_notice: NoticeCallback
    ) -> None:
        self._hot_threshold_c = hot_threshold_c
        self._database = database
        self._sample_store = sample_store
        self._send_notice = send_notice
        self._jump_detector = ClockJumpDetector()
        self._next_hardware_check_s = 0.0
        self._next_disk_check_s = 0.0
        self.hardware_status = read_hardware_status()
        self.is_hot = False

    def run_checks(self) -> None:
        """Run the checks that are due, and send the database's pending notices."""
        now_s = time.monotonic()
        if jump_s := self._jump_detector.measure_jump_s():
            text = f"The clock jumped by {jump_s / 3600:+.2f} hours. Earlier times may be off."
            self._send_notice("clock_jumped", text)
        if now_s >= self._next_hardware_check_s:
            self._next_hardware_check_s = now_s + _HARDWARE_CHECK_INTERVAL_S
            self._check_temperature()
        if now_s >= self._next_disk_check_s:
            self._next_disk_check_s = now_s + _DISK_CHECK_INTERVAL_S
            self._sample_store.free_disk_space()
            self._database.retry_disk()
        while not self._database.pending_notices.empty():
            self._send_notice(*self._database.pending_notices.get())

    def _check_temperature(self) -> None:
        self.hardware_status = read_hardware_status()
        temperature_c = self.hardware_status.temperature_c
        was_hot = self.is_hot
        threshold_c = self._hot_threshold_c - _HYSTERESIS_C if was_hot else self._hot_threshold_c
        self.is_hot = temperature_c is not None and temperature_c >= threshold_c
        if self.is_hot and not was_hot:
            text = f"The board is at {temperature_c:.0f} °C, so it takes fewer frames. Shade or vent it."
            self._send_notice("hot", text)
        elif was_hot and not self.is_hot:
            log.info("The board has cooled, and takes frames at the full rate")
