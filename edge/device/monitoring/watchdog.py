"""Status notifications to systemd, as sd_notify(3) specifies, and a watchdog that detects stalled work."""

import logging
import os
import socket
import threading
import time
from collections import Counter

# Far longer than a tiled frame takes on a hot Pi, or than any timeout of the publisher.
STALL_TIMEOUT_S = 300.0

log = logging.getLogger(__name__)


def notify_systemd(state: str) -> None:
    """Send `state`, such as `READY=1`, to systemd. Outside a `Type=notify` service, do nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            # A leading @ denotes the abstract socket namespace.
            notify_socket.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)


class Watchdog:
    """Sends systemd's keepalive only while every busy component makes progress. Thread-safe.

    An idle component is not stalled, so an offline camera or broker causes no restart.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._task_counts: Counter[str] = Counter()
        self._last_progress_s: dict[str, float] = {}
        self._stalled_components: list[str] = []

    def start_task(self, component: str) -> None:
        """Record that `component` has one more task in progress."""
        with self._lock:
            if not self._task_counts[component]:
                self._last_progress_s[component] = time.monotonic()
            self._task_counts[component] += 1

    def record_progress(self, component: str, finished: bool = False) -> None:
        """Reset the stall timer of `component`. With `finished`, one of its tasks also ends."""
        with self._lock:
            self._last_progress_s[component] = time.monotonic()
            if finished:
                self._task_counts[component] -= 1

    def send_keepalive(self) -> None:
        """Notify systemd, unless a busy component has made no progress for `STALL_TIMEOUT_S`."""
        with self._lock:
            stalled_components = [
                component
                for component, task_count in self._task_counts.items()
                if task_count > 0 and time.monotonic() - self._last_progress_s[component] > STALL_TIMEOUT_S
            ]
        if not stalled_components:
            notify_systemd("WATCHDOG=1")
        elif stalled_components != self._stalled_components:
            log.error("No progress for %.0f s in: %s", STALL_TIMEOUT_S, ", ".join(stalled_components))
        self._stalled_components = stalled_components
