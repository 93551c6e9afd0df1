"""Limits on outgoing traffic: a token bucket, and the daily data budget."""

import time
from collections.abc import Callable

from edge.device.storage.store import StateStore

# The overhead of TCP, TLS and MQTT headers and acknowledgements, as measured for a small message and a snapshot.
_OVERHEAD_BYTES = 250
_OVERHEAD_FRACTION = 0.08
_SAVE_INTERVAL_BYTES = 20_000


class TokenBucket:
    """A rate limit that allows a burst of `capacity` actions, then one every `refill_interval_s`."""

    def __init__(self, capacity: int, refill_interval_s: float) -> None:
        self.refill_interval_s = refill_interval_s
        self._capacity = capacity
        self._token_count = float(capacity)
        self._last_refill_s = time.monotonic()

    def try_acquire(self) -> bool:
        """Consume one token, and return whether one was available."""
        now_s = time.monotonic()
        refill_count = (now_s - self._last_refill_s) / self.refill_interval_s
        self._token_count = min(self._capacity, self._token_count + refill_count)
        self._last_refill_s = now_s
        if self._token_count < 1:
            return False
        self._token_count -= 1
        return True


class DataBudget:
    """Counts the bytes sent each day against `budget_bytes`; None is unlimited. Only the publisher's thread writes."""

    def __init__(self, store: StateStore, budget_bytes: float | None, get_local_date: Callable[[], str]) -> None:
        self._store = store
        self._budget_bytes = budget_bytes
        self._get_local_date = get_local_date
        self._day = get_local_date()
        self._byte_count = store.get_bytes_sent(self._day)
        self._saved_byte_count = self._byte_count

    @property
    def bytes_today(self) -> int:
        """The estimated bytes sent since local midnight, with protocol overhead."""
        return self._byte_count if self._day == self._get_local_date() else 0

    def can_send(self, payload_bytes: int) -> bool:
        """Return whether a payload of `payload_bytes` fits in the rest of today's budget."""
        if self._budget_bytes is None:
            return True
        return self.bytes_today + _estimate_wire_bytes(payload_bytes) <= self._budget_bytes

    def record_sent(self, payload_bytes: int) -> None:
        """Count a sent payload. The total is saved in batches, to limit writes to the SD card."""
        self._byte_count = self.bytes_today + _estimate_wire_bytes(payload_bytes)
        self._day = self._get_local_date()
        if abs(self._byte_count - self._saved_byte_count) >= _SAVE_INTERVAL_BYTES:
            self.save_usage()

    def save_usage(self) -> None:
        """Save the day's total, so that a restart does not renew the budget."""
        self._store.save_bytes_sent(self._day, self._byte_count)
        self._saved_byte_count = self._byte_count


def _estimate_wire_bytes(payload_bytes: int) -> int:
    return round(payload_bytes * (1 + _OVERHEAD_FRACTION)) + _OVERHEAD_BYTES
