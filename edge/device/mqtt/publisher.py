"""The device's connection to the broker: drains the outbox, updates retained topics and receives commands."""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from pydantic import ValidationError

from edge.device.mqtt.limits import DataBudget
from edge.device.mqtt.resend import Resender
from edge.device.mqtt.router import Subscription, TopicRouter
from edge.device.storage.journal import OutboxMessage, Priority
from edge.device.storage.store import StateStore
from edge.protocol.connection import ACK_TIMEOUT_S, Broker, ClientOptions, Connection, ConnectionLostError, Connector
from edge.protocol.messages.journal import JournalHead, ResendRequest
from edge.protocol.topics import JOURNAL, RESEND, STATUS, build_device_topic

_IDLE_POLL_INTERVAL_S = 60.0
_REJECTED_RETRY_INTERVAL_S = 300.0
_OVER_BUDGET_INTERVAL_S = 3600.0
# Some brokers close the connection instead of rejecting a message.
_MAX_DISCONNECTS_PER_MESSAGE = 3
_MAX_PENDING_REPLIES = 32
# Each dashboard has one resend request open at a time.
_MAX_PENDING_RESEND_REQUESTS = 4

log = logging.getLogger(__name__)


class RetainedTopics:
    """A thread-safe cache of the latest payload of each retained topic, which tracks those not yet published.

    Over the data budget, each topic is published at most hourly, however often the connection drops.
    """

    def __init__(self, budget: DataBudget) -> None:
        self._budget = budget
        self._lock = threading.Lock()
        self._payloads: dict[str, bytes] = {}
        self._pending_topics: set[str] = set()
        self._last_sent_s: dict[str, float] = {}

    def set_payload(self, topic: str, payload: bytes, ignore_budget: bool = False) -> None:
        """Replace the payload of `topic`, and mark it as pending."""
        with self._lock:
            if ignore_budget:
                self._last_sent_s.pop(topic, None)
            self._payloads[topic] = payload
            self._pending_topics.add(topic)

    def mark_all_pending(self) -> None:
        """Mark every topic as pending, because a restarted broker may have lost its retained messages."""
        with self._lock:
            self._pending_topics.update(self._payloads)

    def pop_pending(self) -> tuple[str, bytes] | None:
        """Return the next topic and payload that may be published now, and mark them as sent."""
        with self._lock:
            for topic, payload in self._payloads.items():
                if topic not in self._pending_topics:
                    continue
                elapsed_s = time.monotonic() - self._last_sent_s.get(topic, -math.inf)
                if self._budget.can_send(len(payload)) or elapsed_s >= _OVER_BUDGET_INTERVAL_S:
                    self._pending_topics.remove(topic)
                    self._last_sent_s[topic] = time.monotonic()
                    if not payload:  # a tombstone needs no repeat
                        del self._payloads[topic], self._last_sent_s[topic]
                    return topic, payload
        return None


class Publisher:
    """Sends the device's messages in priority order, and passes incoming messages to `router`.

    `run` owns the connection. The other public methods may be called from any thread.
    """

    def __init__(
        self,
        broker: Broker,
        device_id: str,
        camera_names: Sequence[str],
        store: StateStore,
        budget: DataBudget,
        router: TopicRouter | None = None,
    ) -> None:
        self._device_id = device_id
        self._camera_names = list(camera_names)
        self._store = store
        self._budget = budget
        self.router = router or TopicRouter()

        self._wakeup = threading.Event()
        self._stop_requested = threading.Event()
        self._retained_received = threading.Event()
        self._final_status = b"stopped"
        self._idle_since_s: float | None = None
        self._attempt_count = 0
        self._on_progress: Callable[[], None] = lambda: None

        self._retained_topics = RetainedTopics(budget)
        self._replies: deque[tuple[str, bytes]] = deque(maxlen=_MAX_PENDING_REPLIES)
        self._applied_revisions: dict[str, str] = {}
        self._is_head_stale = False

        self._resender = Resender(device_id, store.journal, budget)
        self._resend_requests: deque[ResendRequest] = deque(maxlen=_MAX_PENDING_RESEND_REQUESTS)
        self._resend_response: Iterator[tuple[str, bytes]] = iter(())

        self._disconnect_counts: Counter[int] = Counter()  # by outbox position
        self._last_rejected_positions: dict[Priority, int] = {}
        self._retry_rejected_at_s = 0.0

        will = self._build_topic(STATUS), "offline"
        options = ClientOptions(f"teawatch-{device_id}", will, self._wakeup.set, self._on_message)
        self._connector = Connector(broker, options)
        self.router.add_request_handler(self._build_topic(RESEND), self._on_resend_request)
        store.on_enqueue = self._wakeup.set

    @property
    def is_downloading(self) -> bool:
        """Whether a download subscription is set."""
        return self.router.download_subscription is not None

    @property
    def idle_s(self) -> float:
        """The time spent connected with nothing sendable and nothing received."""
        idle_since_s = self._idle_since_s
        return 0.0 if idle_since_s is None or self._wakeup.is_set() else time.monotonic() - idle_since_s

    @property
    def failed_attempt_count(self) -> int:
        """The failed connection attempts since the last successful one."""
        return max(0, self._attempt_count - 1)

    def wait_for_retained(self) -> None:
        """Block until the broker has delivered the retained messages of this connection, or a timeout."""
        self._retained_received.wait(ACK_TIMEOUT_S)

    def set_download_subscription(self, subscription: Subscription | None) -> None:
        """Replace the download subscription, to receive the retained message of its topic."""
        self.router.download_subscription = subscription
        self._wakeup.set()

    def acknowledge_revision(self, topic: str, revision: str) -> None:
        """Report in the journal head that `revision` of the retained request on `topic` was applied."""
        # Replaced, not mutated, because the publisher's thread may be reading it.
        self._applied_revisions = self._applied_revisions | {topic: revision}
        self._is_head_stale = True
        self._wakeup.set()

    def publish_retained(self, topic: str, payload: bytes, ignore_budget: bool = False) -> None:
        """Set the payload of the full `topic`. Only the latest is sent, and again on each new connection."""
        self._retained_topics.set_payload(topic, payload, ignore_budget)
        self._wakeup.set()

    def publish_reply(self, topic: str, payload: bytes) -> None:
        """Send `payload` once on the relative `topic`. If it is lost, the requester retries."""
        self._replies.append((self._build_topic(topic), payload))
        self._wakeup.set()

    def stop(self, status: bytes = b"stopped") -> None:
        """Make `run` send the pending alerts and the final `status`, if it is connected, and return."""
        self._final_status = status
        self._stop_requested.set()
        self._wakeup.set()

    def run(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Connect, reconnect and send until `stop`. `on_progress` is the heartbeat for a watchdog."""
        self._on_progress = on_progress
        hint = "Start it, or check [mqtt] in the config; alerts wait on disk."
        self._connector.run_reconnect_loop(self._serve_connection, self._stop_requested, hint, self._on_attempt)
        self._budget.save_usage()

    def _serve_connection(self, connection: Connection) -> None:
        self._start_session(connection)
        while True:
            self._idle_since_s = None
            self._wakeup.clear()
            is_final_pass = self._stop_requested.is_set()
            connection.raise_if_lost()
            self._on_progress()
            if time.monotonic() >= self._retry_rejected_at_s:
                self._last_rejected_positions = {}
                self._retry_rejected_at_s = time.monotonic() + _REJECTED_RETRY_INTERVAL_S
            # Restarting from the highest priority after each message lets an alert overtake a backlog of snapshots.
            while self._send_next_stored(connection, Priority.ESSENTIAL) or self._send_next_optional(connection):
                self._on_progress()
            if self._is_head_stale:
                self._send_journal_head(connection)
            if is_final_pass:
                break
            self.router.sync_download_subscription(connection)
            self._idle_since_s = time.monotonic()
            self._wakeup.wait(_IDLE_POLL_INTERVAL_S)
        self._publish_message(connection, self._build_topic(STATUS), self._final_status, retain=True)
        connection.close()

    def _start_session(self, connection: Connection) -> None:
        self._retained_topics.mark_all_pending()
        self._retry_rejected_at_s = 0.0
        self._retained_received.clear()
        self.router.subscribe_all(connection)
        self._publish_message(connection, self._build_topic(STATUS), b"online", retain=True)
        self._send_journal_head(connection)
        # A broker responds in order, so after these acknowledgements it has delivered all retained messages.
        self._retained_received.set()
        self._attempt_count = 1

    def _send_next_optional(self, connection: Connection) -> bool:
        """Send one message that a stop does not wait for, and return whether there was one."""
        if self._stop_requested.is_set():
            return False
        if self._replies:
            self._publish_message(connection, *self._replies.popleft())
            return True
        if retained_message := self._retained_topics.pop_pending():
            self._publish_message(connection, *retained_message, retain=True)
            return True
        return (
            self._advance_resend(connection)
            or self._send_next_stored(connection, Priority.SIGHTING)
            or self._send_next_stored(connection, Priority.PHOTO)
        )

    def _send_journal_head(self, connection: Connection) -> None:
        """Send the head regardless of the budget: without it, the dashboard cannot detect a lost last alert."""
        self._is_head_stale = False
        applied_revisions = self._applied_revisions
        journal_name, sequence = self._store.journal.get_head()
        head = JournalHead(
            journal=journal_name,
            sequence=sequence,
            newest_id=self._store.journal.get_event_id(sequence),
            cameras=self._camera_names,
            applied=applied_revisions,
        )
        self._publish_message(connection, self._build_topic(JOURNAL), head.to_bytes(), retain=True)

    def _advance_resend(self, connection: Connection) -> bool:
        """Send the next part of the current resend response, or start the next. Return False if there is neither."""
        if message := next(self._resend_response, None):
            topic, payload = message
            self._publish_message(connection, self._build_topic(topic), payload)
            return True
        if self._resend_requests:
            self._resend_response = self._resender.iter_response(self._resend_requests.popleft())
            return True
        return False

    def _send_next_stored(self, connection: Connection, priority: Priority) -> bool:
        """Attempt the oldest outbox message of `priority`, and return whether there was one to attempt."""
        unsent = self._store.get_next_unsent(priority, self._last_rejected_positions.get(priority, 0))
        if not unsent:
            return False
        position, message = unsent
        if priority != Priority.ESSENTIAL and not self._budget.can_send(len(message.payload)):
            return False
        if reason := self._publish_stored(connection, position, message):
            topic = self._build_topic(message.topic)
            log.warning("The broker refused a message (%s). It stays on disk. Allow writing to %s.", reason, topic)
            self._last_rejected_positions[priority] = position
        else:
            self._store.mark_sent(position)
            self._is_head_stale = True
        return True

    def _publish_stored(self, connection: Connection, position: int, message: OutboxMessage) -> str | None:
        """Publish an outbox message, and return the reason if the broker rejects it."""
        if self._disconnect_counts[position] >= _MAX_DISCONNECTS_PER_MESSAGE:
            self._disconnect_counts[position] -= 1  # allows one more attempt at the next retry
            return "it closes the connection"
        topic = self._build_topic(message.topic)
        payload = self._store.journal.build_payload(message)
        try:
            # A tombstone deletes a topic only if it is retained.
            reason = self._publish_message(connection, topic, payload, retain=not message.payload)
        except ConnectionLostError:
            self._disconnect_counts[position] += 1
            raise
        del self._disconnect_counts[position]
        return reason

    def _publish_message(self, connection: Connection, topic: str, payload: bytes, retain: bool = False) -> str | None:
        """Publish on the full `topic`, count the bytes, and return the reason if the broker rejects it."""
        self._budget.record_sent(len(topic) + len(payload))
        reason_code = connection.publish(topic, payload, retain)
        return str(reason_code) if reason_code.is_failure else None

    def _build_topic(self, relative_topic: str) -> str:
        return build_device_topic(self._device_id, relative_topic)

    def _on_attempt(self) -> None:
        self._attempt_count += 1
        self._on_progress()

    def _on_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        self.router.dispatch_message(topic, payload, is_retained)
        self._wakeup.set()

    def _on_resend_request(self, payload: bytes) -> None:
        with suppress(ValidationError):
            self._resend_requests.append(ResendRequest.model_validate_json(payload))
            self._wakeup.set()
