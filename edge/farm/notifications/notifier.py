"""Runs the notification rules and one sender for each channel, in separate threads so that none can block another."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from edge.farm.config import SiteConfig
from edge.farm.history.database import History
from edge.farm.history.status import query_fleet_status
from edge.farm.notifications import outbox, rules
from edge.farm.notifications.channels import Channel
from edge.farm.notifications.sender import Sender
from edge.utils.errors import summarize_error

_POLL_INTERVAL_S = 0.5
# Also the delay after connecting, because every device may seem unreachable until the retained messages arrive.
_STATUS_CHECK_INTERVAL_S = 10.0
_ERROR_RETRY_DELAY_S = 30.0
_STOP_TIMEOUT_S = 5.0

_Job = Callable[[float], None]
"""Receives the monotonic time in seconds."""

log = logging.getLogger(__name__)


@contextmanager
def run_notifier(
    history: History, channels: Sequence[Channel], config: SiteConfig, connected_event: threading.Event
) -> Iterator[None]:
    """Send notifications to `channels` until the context exits. `connected_event` is set while the broker is up."""
    with history.begin_edit() as db:
        outbox.register_channels(db, channels)
        if channels:
            rules.initialize_cursor(db, config, time.time())
    jobs: list[_Job] = [Sender(history, channel, config.page_url).send_due_notifications for channel in channels]
    if channels:
        jobs.append(_RuleScheduler(history, config, connected_event).apply_due_rules)
        log.info("Notifying %s.", ", ".join(channel.label for channel in channels))
    stop_event = threading.Event()
    threads = [threading.Thread(target=_poll_job, args=(job, stop_event), name="notifier", daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop_event.set()
        for thread in threads:
            thread.join(_STOP_TIMEOUT_S)


def _poll_job(job: _Job, stop_event: threading.Event) -> None:
    while not stop_event.wait(_POLL_INTERVAL_S):
        try:
            job(time.monotonic())
        except Exception as error:  # if this thread ended, notifications would stop without any sign
            # Another library's error message could contain a channel's URL.
            cause = summarize_error(error) if isinstance(error, sqlite3.Error) else type(error).__name__
            log.warning("Notifications are delayed (%s) and will be retried.", cause)
            stop_event.wait(_ERROR_RETRY_DELAY_S)


class _RuleScheduler:
    """Applies the event rules on every call, and the outage and digest rules at a longer interval."""

    def __init__(self, history: History, config: SiteConfig, connected_event: threading.Event) -> None:
        self._history = history
        self._config = config
        self._connected_event = connected_event
        self._next_status_check_s = time.monotonic() + _STATUS_CHECK_INTERVAL_S
        self._was_connected = False

    def apply_due_rules(self, now_s: float) -> None:
        with self._history.begin_write() as db:
            rules.enqueue_event_notifications(db, self._config, time.time())
        is_connected = self._connected_event.is_set()
        if is_connected != self._was_connected:
            self._next_status_check_s = now_s + _STATUS_CHECK_INTERVAL_S
            self._was_connected = is_connected
        if now_s < self._next_status_check_s:
            return
        self._next_status_check_s = now_s + _STATUS_CHECK_INTERVAL_S
        with self._history.open_reader() as db:
            fleet = query_fleet_status(db)
        with self._history.begin_write() as db:
            rules.enqueue_outage_notifications(db, fleet, self._config, is_connected, time.time())
            rules.enqueue_digest(db, fleet, self._config, is_connected, time.time())
