"""One run of `edge run --once` on a device that sleeps: when the run may end, and when the next one is expected."""

import hashlib
import logging
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from pydantic import Field, ValidationError

from edge.alerts.types import DAY_S, HOUR_S
from edge.device.mqtt.publisher import Publisher
from edge.device.storage.records import StoredRecord
from edge.utils.errors import summarize_validation_error

WAKES_FILE_NAME = "wakes.json"
WAKES_FORMAT_VERSION = 1

# Time for the dashboard to request a backfill.
_IDLE_TIMEOUT_S = 4.0
# Time for one chunk of an update to cross a slow link.
_CHUNK_TIMEOUT_S = 30.0
_DELIVERY_TIMEOUT_S = 600.0
_MAX_FAILED_CONNECTIONS = 2
# Long enough to include a pause overnight, and short enough to exclude a past outage.
_HISTORY_DURATION_S = 2 * DAY_S
_MAX_HISTORY_LENGTH = 600

log = logging.getLogger(__name__)


class WakeHistory(StoredRecord):
    """The content of `wakes.json`. Losing it costs one interval estimate and one discovery message."""

    format_version: int = Field(alias="format_version")
    wake_times_s: list[int] = Field(alias="times_s")
    """Unix times, oldest first."""
    discovery_digest: str = Field(alias="announced")
    """The SHA-256 of the date and payload of the last Home Assistant discovery message delivered."""


def read_wake_history(state_dir: Path) -> WakeHistory:
    """Return the stored history, or an empty one if the file is missing or invalid."""
    path = state_dir / WAKES_FILE_NAME
    try:
        return WakeHistory.from_json(path.read_bytes())
    except OSError:
        pass
    except ValidationError as error:
        log.warning("%s is invalid (%s), so the wake history is reset.", path, summarize_validation_error(error))
    return WakeHistory(format_version=WAKES_FORMAT_VERSION, wake_times_s=[], discovery_digest="")


class WakeCycle:
    """Tracks one wake cycle.

    `next_wake_s` is the expected time until the next cycle: `wake_interval_s` if that is given, or else the longest of
    one hour, `capture_interval_s` (the shortest of any camera) and the recent gaps between cycles.
    """

    def __init__(self, state_dir: Path, wake_interval_s: float | None, capture_interval_s: float) -> None:
        self._path = state_dir / WAKES_FILE_NAME
        history = read_wake_history(state_dir)
        self._history = history.replace_fields(wake_times_s=_append_current_time(history.wake_times_s))
        self._pending_digest = history.discovery_digest
        self._capture_end_s: float | None = None
        gaps_s = [later_s - earlier_s for earlier_s, later_s in pairwise(self._history.wake_times_s)]
        self.next_wake_s = wake_interval_s or max(HOUR_S, capture_interval_s, *gaps_s)

    def should_publish_discovery(self, day: str, payload: bytes) -> bool:
        """Return whether the discovery `payload` is yet to be delivered on `day`.

        It is larger than all other traffic of a cycle without alerts, so it is sent only daily or on a change.
        """
        self._pending_digest = hashlib.sha256(day.encode() + payload).hexdigest()
        return self._pending_digest != self._history.discovery_digest

    def is_finished(self, publisher: Publisher, pending_job_count: int) -> bool:
        """Return whether the daemon may exit. Undelivered messages wait for the next cycle.

        Call it only after every camera has finished capturing.
        """
        self._capture_end_s = self._capture_end_s or time.monotonic()
        if pending_job_count:
            return False
        if publisher.idle_s >= (_CHUNK_TIMEOUT_S if publisher.is_downloading else _IDLE_TIMEOUT_S):
            self._history = self._history.replace_fields(discovery_digest=self._pending_digest)
            return True
        if publisher.failed_attempt_count >= _MAX_FAILED_CONNECTIONS:
            return True
        return time.monotonic() - self._capture_end_s >= _DELIVERY_TIMEOUT_S

    def save_history(self) -> None:
        """Write `wakes.json`, if the disk is writable."""
        with suppress(OSError):
            self._history.write_file(self._path)


def _append_current_time(wake_times_s: list[int]) -> list[int]:
    """Drop future and expired times, and append the current one."""
    now_s = round(time.time())
    past_times_s = [time_s for time_s in wake_times_s if time_s <= now_s]
    # The last time is kept at any age, so that a weekly schedule is also learned.
    recent_times_s = [time_s for time_s in past_times_s if now_s - time_s <= _HISTORY_DURATION_S] or past_times_s[-1:]
    return [*recent_times_s[-_MAX_HISTORY_LENGTH:], now_s]
