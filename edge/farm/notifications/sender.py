"""Delivers one channel's queue: waits for photos, batches a backlog into one message, and retries with backoff."""

import logging
import time
from collections import deque

from edge.farm.history import events
from edge.farm.history.database import History
from edge.farm.notifications import outbox, templates
from edge.farm.notifications.channels import Channel
from edge.farm.notifications.outbox import OutboxEntry

# A longer queue is sent as one batch.
_MAX_UNBATCHED_COUNT = 3
_MAX_ATTACHMENT_COUNT = 4
# Entries are held until no new one has come for the debounce time and their photos have arrived, up to a maximum.
_DEBOUNCE_S = 2.0
_MAX_HOLD_S = 45.0
# After this many messages within the window, entries are batched into one message for each throttled interval.
_RATE_LIMIT_MESSAGE_COUNT = 12
_RATE_LIMIT_WINDOW_S = 3600.0
_THROTTLED_INTERVAL_S = 600.0
# The retry delay is this fraction of the time for which the channel has been failing.
_RETRY_DELAY_FRACTION = 0.25
_MIN_RETRY_DELAY_S = 2.0
_MAX_RETRY_DELAY_S = 600.0
# After failing for this long, also try without attachments, which may be what the service rejects.
_TEXT_FALLBACK_DELAY_S = 300.0

log = logging.getLogger(__name__)


class Sender:
    """Sends the outbox entries of one channel. It is not thread-safe, and its times are on the monotonic clock."""

    def __init__(self, history: History, channel: Channel, page_url: str | None) -> None:
        self._history = history
        self._channel = channel
        self._page_url = page_url
        self._first_seen_s: dict[int, float] = {}  # by entry number
        self._send_times_s: deque[float] = deque(maxlen=_RATE_LIMIT_MESSAGE_COUNT)
        self._failing_since_s: float | None = None
        self._next_retry_s = 0.0
        self._sent_entries: list[OutboxEntry] = []  # sent, but still in the outbox

    def send_due_notifications(self, now_s: float) -> None:
        """Send every message that is due at `now_s`, stopping at the first failure."""
        self._delete_sent_entries()
        if now_s < self._next_retry_s:
            return
        with self._history.open_reader() as db:
            entries = outbox.query_entries(db, self._channel)
        self._first_seen_s = {entry.number: self._first_seen_s.get(entry.number, now_s) for entry in entries}
        batchable_entries = [entry for entry in entries if entry.notification.kind != "digest"]
        digest_batches = [[entry] for entry in entries if entry.notification.kind == "digest"]
        for batch in self._select_due_batches(batchable_entries, now_s) + digest_batches:
            if not self._send_batch(batch, now_s):
                self._record_failure(now_s)
                return
            if self._failing_since_s is not None:
                log.info("%s accepts messages again.", self._channel.label)
            self._failing_since_s = None
            self._sent_entries = batch
            self._send_times_s.append(now_s)
            self._delete_sent_entries()

    def _delete_sent_entries(self) -> None:
        """Delete the last batch from the outbox. While this raises, as on a full disk, nothing is sent or repeated."""
        if self._sent_entries:
            with self._history.begin_edit() as db:
                outbox.delete_sent_entries(db, self._channel, self._sent_entries)
            self._sent_entries = []

    def _select_due_batches(self, entries: list[OutboxEntry], now_s: float) -> list[list[OutboxEntry]]:
        """Group the entries that are due. Each batch becomes one message."""
        if not entries:
            return []
        if self._is_throttled(now_s):
            return [entries] if now_s - self._send_times_s[-1] >= _THROTTLED_INTERVAL_S else []
        ages_s = {entry.number: now_s - self._first_seen_s[entry.number] for entry in entries}
        is_hold_expired = max(ages_s.values()) >= _MAX_HOLD_S
        if min(ages_s.values()) < _DEBOUNCE_S and not is_hold_expired:
            return []
        ready = [entry for entry in entries if not entry.is_photo_pending or ages_s[entry.number] >= _MAX_HOLD_S]
        if len(entries) <= _MAX_UNBATCHED_COUNT:
            return [[entry] for entry in ready]
        return [entries] if len(ready) == len(entries) or is_hold_expired else []

    def _is_throttled(self, now_s: float) -> bool:
        is_full = len(self._send_times_s) == _RATE_LIMIT_MESSAGE_COUNT
        return is_full and now_s - self._send_times_s[0] < _RATE_LIMIT_WINDOW_S

    def _send_batch(self, batch: list[OutboxEntry], now_s: float) -> bool:
        notifications = [entry.notification for entry in batch]
        if len(notifications) > 1:
            title, body = templates.render_batch(notifications, self._page_url, self._channel.max_body_bytes)
        else:
            title = notifications[0].title
            body = notifications[0].body
        photo_numbers = [entry.photo_number for entry in reversed(batch) if entry.photo_number][:_MAX_ATTACHMENT_COUNT]
        with self._history.open_reader() as db:
            jpegs = [jpeg for number in photo_numbers if (jpeg := events.read_photo_jpeg(db, number))]
        if self._channel.send_message(title, body, jpegs):
            return True
        should_retry_as_text = bool(jpegs) and self._get_failure_duration_s(now_s) >= _TEXT_FALLBACK_DELAY_S
        return should_retry_as_text and self._channel.send_message(title, body)

    def _get_failure_duration_s(self, now_s: float) -> float:
        return 0.0 if self._failing_since_s is None else now_s - self._failing_since_s

    def _record_failure(self, now_s: float) -> None:
        delay_s = _RETRY_DELAY_FRACTION * self._get_failure_duration_s(now_s)
        self._next_retry_s = now_s + min(max(delay_s, _MIN_RETRY_DELAY_S), _MAX_RETRY_DELAY_S)
        if self._failing_since_s is None:
            self._failing_since_s = now_s
            log.warning("%s did not accept a message. It stays queued and will be retried.", self._channel.label)
            with self._history.begin_edit() as db:
                outbox.set_failure_time(db, self._channel, time.time())
