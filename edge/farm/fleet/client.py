"""The MQTT client of a fleet command: it matches replies to requests, and keeps a registry of devices."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

from pydantic import ValidationError

from edge.farm.fleet.registry import TOPIC_FILTERS, DeviceRegistry
from edge.protocol.connection import Broker, ClientOptions, Connection, ConnectionLostError, Connector
from edge.protocol.messages.device import Command, Reply
from edge.protocol.topics import CHUNK, COMMAND, REPLY, build_device_topic, build_evidence_topic
from edge.protocol.updates import StaleSerialError, pack_chunk
from edge.utils.errors import RequestError

Response = dict[str, Any]
"""The `result` of a reply. A snapshot that came with the reply is under `jpeg`."""

ATTEMPT_TIMEOUT_S = 15
"""The longest wait for the reply to one attempt of a request that is retried."""
_RETRY_DELAY_S = 2
_RECONNECT_INTERVAL_S = 2.0
# Some brokers deliver retained messages in the background. They have finished once none arrives for this long.
_DISCOVERY_IDLE_TIMEOUT_S = 0.3
_DISCOVERY_TIMEOUT_S = 5.0


class NoResponseError(RequestError):
    """The broker or the device did not respond, or the device asked for a retry. The request may be sent again."""


class FleetClient:
    """One broker connection, which is opened on demand and is safe to share between threads."""

    def __init__(self, broker: Broker) -> None:
        self.registry = DeviceRegistry()
        self._broker = broker
        options = ClientOptions(f"teawatch-fleet-{uuid.uuid4().hex[:8]}", on_message=self._on_message)
        self._connector = Connector(broker, options)
        self._connection: Connection | None = None
        self._connection_lock = threading.Lock()
        self._subscribed_device_ids: set[str] = set()
        """The devices to whose replies the current connection has subscribed."""
        self._reply_queues: dict[tuple[str, str], SimpleQueue[Reply | bytes]] = {}
        """By device id and request id."""

    def discover_devices(self) -> None:
        """Wait for the broker's retained messages to fill the registry, which then stays current."""
        with self._acquire_connection():
            deadline_s = time.monotonic() + _DISCOVERY_TIMEOUT_S
            while time.monotonic() < deadline_s and self._wait_for_retained_message():
                continue

    def wait_until(self, predicate: Callable[[], object], timeout_s: float) -> bool:
        """Return whether `predicate`, which reads the registry, became true within `timeout_s`. Reconnect if needed."""
        deadline_s = time.monotonic() + timeout_s
        while not self.registry.wait_until(predicate, min(_RECONNECT_INTERVAL_S, deadline_s - time.monotonic())):
            if time.monotonic() >= deadline_s:
                return False
            with suppress(NoResponseError):
                self.discover_devices()
        return True

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Publish on an absolute `topic`. Raise `RequestError` if the broker rejects the message."""
        with self._acquire_connection() as connection:
            reason_code = connection.publish(topic, payload, retain)
        if reason_code.is_failure:
            raise RequestError(f"The broker does not let this user write to {topic}.")

    def send_request(self, device_id: str, timeout_s: float, **fields: Any) -> Response:
        """Send a `Command` with `fields` once, and return the device's response."""
        return self._exchange_messages(
            device_id, COMMAND, lambda request_id: Command(id=request_id, **fields).to_bytes(), timeout_s
        )

    def send_request_with_retry(self, device_id: str, timeout_s: float, **fields: Any) -> Response:
        """Send a `Command` with `fields` until the device responds, for up to `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            try:
                return self.send_request(device_id, min(ATTEMPT_TIMEOUT_S, timeout_s), **fields)
            except NoResponseError:
                if time.monotonic() + _RETRY_DELAY_S >= deadline_s:
                    raise
                time.sleep(_RETRY_DELAY_S)

    def send_chunk(self, device_id: str, timeout_s: float, offset: int, data: bytes) -> Response:
        """Send `data`, from byte `offset` of a bundle, and return the device's response."""
        return self._exchange_messages(
            device_id, CHUNK, lambda request_id: pack_chunk(request_id, offset, data), timeout_s
        )

    def close(self) -> None:
        """Disconnect from the broker."""
        if self._connection:
            self._connection.close()

    def _exchange_messages(
        self, device_id: str, topic: str, build_payload: Callable[[str], bytes], timeout_s: float
    ) -> Response:
        request_id = uuid.uuid4().hex
        attachments = {}
        reply_queue = self._reply_queues[device_id, request_id] = SimpleQueue()
        try:
            self._wait_until_awake(device_id, timeout_s)
            self._subscribe_to_replies(device_id)
            self.publish(build_device_topic(device_id, topic), build_payload(request_id))
            while isinstance(reply := reply_queue.get(timeout=timeout_s), bytes):
                attachments = {"jpeg": reply}
        except Empty:
            raise NoResponseError(f"No answer in {timeout_s:g} s. Check its id, and that it is online.") from None
        finally:
            del self._reply_queues[device_id, request_id]
        if reply.ok:
            return reply.result | attachments
        if isinstance(serial := reply.result.get("serial"), int):
            raise StaleSerialError(serial)
        if reply.result.get("retry"):
            raise NoResponseError(reply.error)
        raise RequestError(reply.error)

    def _wait_until_awake(self, device_id: str, timeout_s: float) -> None:
        if not self.wait_until(lambda: self.registry[device_id].status != "sleeping", timeout_s):
            raise NoResponseError("It is asleep. Give a --patience that lasts until its next wake.")

    def _subscribe_to_replies(self, device_id: str) -> None:
        with self._acquire_connection() as connection:
            if device_id not in self._subscribed_device_ids:
                topics = (REPLY, build_evidence_topic("+", "+"))
                connection.subscribe([build_device_topic(device_id, topic) for topic in topics])
                self._subscribed_device_ids.add(device_id)

    def _wait_for_retained_message(self) -> bool:
        message_count = self.registry.message_count
        return self.registry.wait_until(lambda: self.registry.message_count > message_count, _DISCOVERY_IDLE_TIMEOUT_S)

    @contextmanager
    def _acquire_connection(self) -> Iterator[Connection]:
        """Yield the connection, reopened if it was lost. Its loss during the block raises `NoResponseError`."""
        try:
            with self._connection_lock:
                if not self._connection or self._connection.is_lost:
                    self._connection = self._connector.connect()
                    self._subscribed_device_ids = set()
                    # At QoS 0 and one at a time, so that a large fleet does not overflow the broker's queue.
                    for topic_filter in TOPIC_FILTERS:
                        self._connection.subscribe([topic_filter], qos=0)
            yield self._connection
        except ConnectionLostError as error:
            if self._connection:
                self._connection.abort()
            raise NoResponseError(f"No connection to the broker at {self._broker}: {error}.") from None

    def _on_message(self, topic: str, payload: bytes, _retained: bool) -> None:
        _, device_id, *subtopics = topic.split("/")
        # A KeyError is a reply to another client's request, or to one that has timed out.
        with suppress(ValidationError, KeyError):
            if subtopics == [REPLY]:
                reply = Reply.model_validate_json(payload)
                self._reply_queues[device_id, reply.id].put(reply)
            elif subtopics[:1] == ["cameras"]:
                self._reply_queues[device_id, subtopics[-1]].put(payload)
            else:
                self.registry.ingest_message(topic, payload)
