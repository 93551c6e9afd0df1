"""The dashboard's MQTT client. It stores messages, backfills journal gaps and publishes verdicts to devices."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from queue import SimpleQueue

from edge.farm.history import feedback, gaps
from edge.farm.history.database import History
from edge.protocol import topics
from edge.protocol.connection import Broker, ClientOptions, Connection, ConnectionLostError, Connector
from edge.protocol.messages import EVENT_TYPES
from edge.protocol.messages.journal import ResendRequest
from edge.utils.errors import summarize_error

_QUEUED_TOPICS = (
    *EVENT_TYPES,
    topics.build_evidence_topic("+", "+"),
    topics.JOURNAL_PAGE,
    topics.build_resent_photo_topic("+"),
)
# Subscribed at QoS 0, so that they take no space in the broker's queue, where they could displace alerts.
_RETAINED_TOPICS = (topics.JOURNAL, topics.STATUS, topics.HEALTH, topics.SETTINGS, topics.build_state_topic("+"))
_POLL_INTERVAL_S = 1.0
# A broker drops messages for a subscriber that falls behind, so retained topics are read again after this many.
_MESSAGES_PER_REFRESH = 200
_REFRESH_IDLE_TIME_S = 2.0
_MAX_REFRESH_INTERVAL_S = 900.0
# Another dashboard may have replaced this one's retained request at the broker.
_REPUBLISH_INTERVAL_S = 900.0

# A response has at most five messages, so this stays far below the 1,000 that Mosquitto queues.
_MAX_CONCURRENT_REQUESTS = 16
_RESPONSE_TIMEOUT_S = 60.0
# A message that seems to be missing is often in transit. Each request that fetches nothing doubles the backoff.
_INITIAL_BACKOFF_S = 2.0
_MAX_BACKOFF_S = 3600.0

log = logging.getLogger(__name__)


@dataclass
class _BackfillState:
    """The backfill schedule of one device."""

    due_s: float
    """When the next request is due or the pending one times out, on the monotonic clock."""
    backoff_s: float = _INITIAL_BACKOFF_S
    missing_count_at_request: int | None = None
    """Set only while a request is pending."""

    def finish_request(self, missing_count: int, now_s: float) -> None:
        """Schedule the next request: now if the last one changed `missing_count`, else after a longer backoff."""
        if missing_count != self.missing_count_at_request:
            self.backoff_s = _INITIAL_BACKOFF_S
            self.due_s = now_s
        else:
            self.backoff_s = min(2 * self.backoff_s, _MAX_BACKOFF_S)
            self.due_s = now_s + self.backoff_s
        self.missing_count_at_request = None


class BackfillScheduler:
    """Rate-limits resend requests: a few devices at once, and one page from each at a time.

    An instance serves one thread and one connection.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._states: dict[str, _BackfillState] = {}

    def iter_due_requests(self, responded_ids: set[str], updated_ids: set[str]) -> Iterator[tuple[str, ResendRequest]]:
        """Yield `(device_id, request)` for each request that is due.

        Since the last call, `responded_ids` have completed a response, and `updated_ids` have sent a journal head.
        """
        now_s = time.monotonic()
        with self._history.open_reader() as db:
            missing_counts = gaps.count_fetchable_items(db)
        self._states = {
            device_id: self._states.get(device_id) or _BackfillState(now_s + _INITIAL_BACKOFF_S)
            for device_id in missing_counts
        }
        for device_id, state in self._states.items():
            if state.missing_count_at_request is not None and (device_id in responded_ids or now_s >= state.due_s):
                state.finish_request(missing_counts[device_id], now_s)
            if device_id in updated_ids:  # it has reconnected or emptied its outbox, so a retry may succeed
                self._states[device_id] = _BackfillState(min(state.due_s, now_s + _INITIAL_BACKOFF_S))

        idle = {device_id: state for device_id, state in self._states.items() if state.missing_count_at_request is None}
        free_slot_count = _MAX_CONCURRENT_REQUESTS - (len(self._states) - len(idle))
        due = sorted((state.due_s, device_id) for device_id, state in idle.items() if state.due_s <= now_s)
        for _, device_id in due[:free_slot_count]:
            with self._history.begin_write() as db:
                request = gaps.create_resend_request(db, device_id)
            if request:
                idle[device_id].due_s = now_s + _RESPONSE_TIMEOUT_S
                idle[device_id].missing_count_at_request = missing_counts[device_id]
                yield device_id, request


class Subscriber:
    """Keeps `history` synchronized with all devices, through a persistent MQTT session."""

    def __init__(self, broker: Broker, history: History) -> None:
        self.subscribed = threading.Event()
        self._history = history
        self._wake_event = threading.Event()
        self._stop_event = threading.Event()
        options = ClientOptions(
            history.client_id, on_disconnect=self._wake_event.set, on_message=self._on_message, persistent=True
        )
        self._connector = Connector(broker, options)
        self._journal_updates: SimpleQueue[tuple[str, str]] = SimpleQueue()  # (device_id, subtopic)
        self._message_count_since_refresh = 0
        self._last_message_s = 0.0
        self._last_refresh_s = 0.0
        # (device_id, subtopic) -> (payload, monotonic time of publication)
        self._published_requests: dict[tuple[str, str], tuple[bytes, float]] = {}
        self._rejected_subtopics: set[str] = set()

    @property
    def is_connected(self) -> bool:
        """Whether the subscriptions are active, so that alerts can arrive."""
        return self.subscribed.is_set()

    def run(self) -> None:
        """Process messages, reconnecting as needed, until `stop` is called."""
        hint = "Start it, or check --broker."
        self._connector.run_reconnect_loop(self._serve_connection, self._stop_event, hint, lambda: None)

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._stop_event.set()
        self._wake_event.set()

    def _on_message(self, topic: str, payload: bytes, retained: bool) -> None:
        self._history.ingest_message(topic, payload, retained)
        self._last_message_s = time.monotonic()
        if retained:
            return
        self._message_count_since_refresh += 1
        _, device_id, subtopic = topic.split("/", 2)
        if subtopic in (topics.JOURNAL, topics.JOURNAL_PAGE):
            self._journal_updates.put((device_id, subtopic))
        if subtopic == topics.JOURNAL_PAGE:
            self._wake_event.set()

    def _serve_connection(self, connection: Connection) -> None:
        self._subscribe_topics(connection, _QUEUED_TOPICS, qos=1)
        self._refresh_retained_topics(connection)
        scheduler = BackfillScheduler(self._history)
        self._published_requests = {}
        self.subscribed.set()
        try:
            while not self._stop_event.is_set():
                connection.raise_if_lost()
                self._request_missing_items(connection, scheduler)
                self._publish_retained_requests(connection)
                if self._is_refresh_due():
                    self._refresh_retained_topics(connection)
                self._wake_event.wait(_POLL_INTERVAL_S)
                self._wake_event.clear()
        except sqlite3.Error as error:
            raise ConnectionLostError(f"the history cannot be written ({summarize_error(error)})") from None
        finally:
            self.subscribed.clear()
        connection.close()

    def _subscribe_topics(self, connection: Connection, subtopics: tuple[str, ...], qos: int) -> None:
        if not connection.subscribe([topics.build_device_topic("+", subtopic) for subtopic in subtopics], qos):
            raise ConnectionLostError("it does not let this user read teawatch/#")

    def _refresh_retained_topics(self, connection: Connection) -> None:
        """Subscribe again to one topic at a time. All at once would overflow the broker's queue in a large fleet."""
        self._message_count_since_refresh = 0
        self._last_refresh_s = time.monotonic()
        for subtopic in _RETAINED_TOPICS:
            self._subscribe_topics(connection, (subtopic,), qos=0)

    def _is_refresh_due(self) -> bool:
        now_s = time.monotonic()
        is_idle = now_s - self._last_message_s >= _REFRESH_IDLE_TIME_S
        is_overdue = now_s - self._last_refresh_s >= _MAX_REFRESH_INTERVAL_S
        return self._message_count_since_refresh >= _MESSAGES_PER_REFRESH and (is_idle or is_overdue)

    def _request_missing_items(self, connection: Connection, scheduler: BackfillScheduler) -> None:
        updates = [self._journal_updates.get() for _ in range(self._journal_updates.qsize())]
        responded_ids = {device_id for device_id, subtopic in updates if subtopic == topics.JOURNAL_PAGE}
        updated_ids = {device_id for device_id, subtopic in updates if subtopic == topics.JOURNAL}
        for device_id, request in scheduler.iter_due_requests(responded_ids, updated_ids):
            self._publish_to_device(connection, device_id, topics.RESEND, request.to_bytes())

    def _publish_retained_requests(self, connection: Connection) -> None:
        with self._history.open_reader() as db:
            requests = feedback.query_retained_requests(db)
        for device_id, subtopic, payload in requests:
            published_payload, published_s = self._published_requests.get((device_id, subtopic), (None, 0.0))
            if payload == published_payload and time.monotonic() - published_s < _REPUBLISH_INTERVAL_S:
                continue
            self._publish_to_device(connection, device_id, subtopic, payload, retain=True)
            self._published_requests[device_id, subtopic] = payload, time.monotonic()
            if not payload:
                with self._history.begin_write() as db:
                    feedback.delete_acknowledged_request(db, device_id, subtopic)

    def _publish_to_device(
        self, connection: Connection, device_id: str, subtopic: str, payload: bytes, retain: bool = False
    ) -> None:
        reason_code = connection.publish(topics.build_device_topic(device_id, subtopic), payload, retain)
        if reason_code.is_failure and subtopic not in self._rejected_subtopics:
            self._rejected_subtopics.add(subtopic)
            topic_filter = topics.build_device_topic("+", subtopic)
            log.warning("The broker refused a message. Let this user write to %s.", topic_filter)
