"""Wall clock validity and message timestamps. A board without an RTC battery boots with the wrong time."""

import ctypes
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from pydantic import Field

from edge.device.storage.records import StoredRecord
from edge.utils.files import get_cache_directory
from edge.utils.system import read_system_file

# The return value of adjtimex(2) for an unsynchronized clock.
_TIME_ERROR = 5
# A larger offset is a clock step, not drift.
_MAX_DRIFT_S = 120
_BOOT_ID_FILE = "/proc/sys/kernel/random/boot_id"
_RTC_TIME_FILE = "/sys/class/rtc/rtc0/since_epoch"
_TIMESYNCD_MARKER_FILE = Path("/run/systemd/timesync/synchronized")
_libc = ctypes.CDLL(None)


class _BootRecord(StoredRecord):
    """One boot of the machine. `boot_time_s` is Unix time, and changes only when the wall clock is stepped."""

    boot_id: str = Field(alias="id")
    boot_time_s: float = Field(alias="started_s")

    def is_consistent_with(self, other: "_BootRecord") -> bool:
        return self.boot_id == other.boot_id and abs(self.boot_time_s - other.boot_time_s) < _MAX_DRIFT_S


class ClockSyncTracker:
    """Caches the last time synchronization, across restarts of the daemon.

    The kernel reports the clock as unsynchronized after nine hours offline, when it is still accurate to a second.
    """

    def __init__(self) -> None:
        self._cache_file = get_cache_directory() / "synchronised.json"
        self._synchronized_boot: _BootRecord | None = None
        with suppress(OSError, ValueError):
            self._synchronized_boot = _BootRecord.from_json(self._cache_file.read_bytes())

    def is_trusted(self) -> bool:
        """Return whether the clock was synchronized and has not been stepped or reset since."""
        boot = _BootRecord(boot_id=read_system_file(_BOOT_ID_FILE), boot_time_s=psutil.boot_time())
        synchronized_boot = self._synchronized_boot
        if is_kernel_clock_synchronized():
            self._record_synchronization(boot)
            return True
        if synchronized_boot and synchronized_boot.boot_id == boot.boot_id:
            return synchronized_boot.is_consistent_with(boot)
        if _TIMESYNCD_MARKER_FILE.exists():
            self._record_synchronization(boot)
            return True
        if synchronized_boot is None:
            return False
        return boot.boot_time_s > synchronized_boot.boot_time_s and _is_rtc_consistent()

    def _record_synchronization(self, boot: _BootRecord) -> None:
        if self._synchronized_boot and self._synchronized_boot.is_consistent_with(boot):
            return
        self._synchronized_boot = boot
        with suppress(OSError):  # without the file, the record lasts until this process exits
            self._cache_file.parent.mkdir(parents=True, exist_ok=True)
            self._cache_file.write_text(boot.to_json())


def is_kernel_clock_synchronized() -> bool:
    """Return the kernel's synchronization status, which timesyncd, chrony and ntpd all update."""
    # A zeroed request reads the status and adjusts nothing.
    return hasattr(_libc, "adjtimex") and 0 <= _libc.adjtimex(ctypes.create_string_buffer(512)) < _TIME_ERROR


def _is_rtc_consistent() -> bool:
    """Compare the RTC with the system clock.

    An RTC without a battery restarts from 1970, while the system clock resumes from its last saved time.
    """
    rtc_time = read_system_file(_RTC_TIME_FILE)
    return rtc_time.isdecimal() and abs(int(rtc_time) - time.time()) < _MAX_DRIFT_S


_get_shared_tracker = cache(ClockSyncTracker)


def is_clock_synchronized() -> bool:
    """Return whether the wall clock was set from the network and has not been stepped since."""
    return _get_shared_tracker().is_trusted()


class HeaderFactory:
    """Builds the time and identity fields of outgoing messages. `get_time_s` returns Unix time."""

    def __init__(self, device_id: str, get_time_s: Callable[[], float] = time.time) -> None:
        self._device_id = device_id
        self._get_time_s = get_time_s

    def get_local_date(self) -> str:
        """Return the current date in the local time zone, as YYYY-MM-DD."""
        return time.strftime("%Y-%m-%d", time.localtime(self._get_time_s()))

    def build_time_fields(self) -> dict[str, Any]:
        """Return the `time` (UTC, whole seconds) and `time_trusted` fields."""
        timestamp = datetime.fromtimestamp(int(self._get_time_s()), timezone.utc)
        return {"time": timestamp, "time_trusted": is_clock_synchronized()}

    def build_event_fields(self) -> dict[str, Any]:
        """Return the time fields, a new event `id` and the `device` field."""
        return self.build_time_fields() | {"id": str(uuid.uuid4()), "device": self._device_id}


class ClockJumpDetector:
    """Detects steps of the wall clock by comparing it with the monotonic clock."""

    def __init__(self) -> None:
        self._offset_s = time.time() - time.monotonic()

    def measure_jump_s(self) -> float:
        """Return the signed step of the wall clock since the last call, or 0 if it only drifted."""
        offset_s = time.time() - time.monotonic()
        jump_s = offset_s - self._offset_s
        self._offset_s = offset_s
        return jump_s if abs(jump_s) >= _MAX_DRIFT_S else 0.0
