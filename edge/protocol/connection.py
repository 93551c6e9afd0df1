"""Blocking MQTT connections, with protocol version negotiation and reconnection.

A connection is never reused after it fails, because paho would resend from its own queue as well as the outbox.
"""

import logging
import random
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edge.utils.errors import summarize_error

ACK_TIMEOUT_S = 30
# Long enough to cost little on a metered link, short enough for carriers that drop idle connections.
_KEEPALIVE_S = 120
_SESSION_NEVER_EXPIRES = 2**32 - 1

_INITIAL_RETRY_DELAY_S = 3.0
_MAX_RETRY_DELAY_S = 60.0
_FIRST_PROBE_TIMEOUT_S = 5.0
# The second MQTT 5 probe gets this timeout, plus `_SLOW_LINK_FACTOR` times the duration of a 3.1.1 handshake.
_SECOND_PROBE_TIMEOUT_S = 2.0
_SLOW_LINK_FACTOR = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Broker:
    """The address of a broker and the credentials for it."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    use_mqtt5: bool | None = None
    """True for MQTT 5, False for 3.1.1, None to negotiate."""

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class ClientOptions:
    """A client's id, session settings and callbacks. The callbacks run on the network thread."""

    client_id: str
    will: tuple[str, str] | None = None
    """The topic and payload of the last will."""
    on_disconnect: Callable[[], None] = lambda: None
    on_message: Callable[[str, bytes, bool], None] = lambda *_: None
    """Receives the topic, the payload and the retain flag. The message is acknowledged only after this returns."""
    persistent: bool = False
    """Whether the broker queues messages for this client while it is offline."""


class ConnectionLostError(Exception):
    """The broker is unreachable, has rejected the client, or has disconnected."""


class HandshakeError(ConnectionLostError):
    """No usable CONNACK arrived. Brokers without MQTT 5 either reject the version, disconnect or do not respond."""


class Connection:
    """One connection to a broker, whose calls block until the broker acknowledges them.

    The constructor connects, and raises `ConnectionLostError` if it cannot.
    """

    def __init__(
        self, broker: Broker, options: ClientOptions, use_mqtt5: bool, connack_timeout_s: float = ACK_TIMEOUT_S
    ) -> None:
        self.is_mqtt5 = use_mqtt5
        self.is_lost = False
        self._options = options
        self._disconnect_reason = "the connection was closed"
        self._state_changed = threading.Condition()
        self._connack: ReasonCode | None = None
        self._acks: dict[int, ReasonCode] = {}
        self._client = self._create_client(broker)
        self._connect(broker, connack_timeout_s)

    def raise_if_lost(self) -> None:
        """Raise `ConnectionLostError` if the connection has ended."""
        if self.is_lost:
            raise ConnectionLostError(self._disconnect_reason)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> ReasonCode:
        """Publish at QoS 1 and return the reason code of the PUBACK."""
        return self._wait_for_ack(self._client.publish(topic, payload, qos=1, retain=retain).mid)

    def subscribe(self, topics: Sequence[str], qos: int = 1) -> bool:
        """Subscribe to `topics` and return whether the broker granted all of them."""
        if not topics:
            return True
        _, message_id = self._client.subscribe([(topic, qos) for topic in topics])
        return not self._wait_for_ack(message_id or 0).is_failure

    def unsubscribe(self, topic: str) -> None:
        """Unsubscribe from `topic`, without waiting for the acknowledgement."""
        self._client.unsubscribe(topic)

    def close(self) -> None:
        """Send DISCONNECT, so that the broker does not publish the last will."""
        self._client.disconnect()
        self._wait_until(lambda: self.is_lost)

    def abort(self) -> None:
        """Shut the socket down without DISCONNECT, so that the broker publishes the last will. paho's thread ends."""
        if client_socket := self._client.socket():
            with suppress(OSError):
                client_socket.shutdown(socket.SHUT_RDWR)  # type: ignore[attr-defined]

    def _create_client(self, broker: Broker) -> Client:
        client = Client(
            CallbackAPIVersion.VERSION2,
            self._options.client_id,
            clean_session=None if self.is_mqtt5 else not self._options.persistent,
            manual_ack=True,
            protocol=MQTTv5 if self.is_mqtt5 else MQTTv311,
            reconnect_on_failure=False,
        )
        client.on_connect = self._on_connect
        client.on_publish = self._on_publish
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_disconnect = self._on_disconnect
        if self._options.will:
            client.will_set(*self._options.will, qos=1, retain=True)
        client.username_pw_set(broker.username, broker.password)
        client.connect_timeout = ACK_TIMEOUT_S
        if broker.tls:
            client.tls_set_context(broker.tls)
        return client

    def _connect(self, broker: Broker, connack_timeout_s: float) -> None:
        session_options: dict[str, Any] = {}
        if self.is_mqtt5 and self._options.persistent:
            session_options = {"clean_start": False, "properties": Properties(PacketTypes.CONNECT)}
            session_options["properties"].SessionExpiryInterval = _SESSION_NEVER_EXPIRES
        try:
            self._client.connect(broker.host, broker.port, _KEEPALIVE_S, **session_options)
        except OSError as error:
            raise ConnectionLostError(summarize_error(error)) from None
        self._client.loop_start()
        self._wait_until(lambda: self._connack is not None, connack_timeout_s)
        if self._connack is None or self._connack.is_failure:
            self.abort()
            if self._connack is None or self._connack == "Unsupported protocol version":
                raise HandshakeError("it did not answer as an MQTT broker")
            raise ConnectionLostError(str(self._connack))

    def _wait_for_ack(self, message_id: int) -> ReasonCode:
        if not self._wait_until(lambda: message_id in self._acks):
            self.raise_if_lost()
            raise ConnectionLostError(f"no answer in {ACK_TIMEOUT_S} s")
        return self._acks.pop(message_id)

    def _wait_until(self, predicate: Callable[[], bool], timeout_s: float = ACK_TIMEOUT_S) -> bool:
        """Wait until `predicate` holds or the connection is lost, and return whether it holds."""
        with self._state_changed:
            self._state_changed.wait_for(lambda: predicate() or self.is_lost, timeout_s)
            return predicate()

    # paho calls these on its network thread, which an exception would end silently.

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _properties: Any) -> None:
        with self._state_changed:
            self._connack = reason
            self._state_changed.notify_all()

    def _on_publish(self, _client: Client, _data: Any, message_id: int, reason: ReasonCode, _properties: Any) -> None:
        self._record_ack(message_id, reason)

    def _on_subscribe(
        self, _client: Client, _data: Any, message_id: int, reasons: list[ReasonCode], _properties: Any
    ) -> None:
        self._record_ack(message_id, max(reasons, key=lambda reason: reason.value))

    def _record_ack(self, message_id: int, reason: ReasonCode) -> None:
        with self._state_changed:
            self._acks[message_id] = reason
            self._state_changed.notify_all()

    def _on_message(self, client: Client, _data: Any, message: MQTTMessage) -> None:
        try:
            self._options.on_message(message.topic, bytes(message.payload), bool(message.retain))
        except Exception as error:  # the broker redelivers an unacknowledged message on the next connection
            self._disconnect_reason = f"a message could not be processed ({summarize_error(error)})"
            self.abort()
        else:
            client.ack(message.mid, message.qos)

    def _on_disconnect(self, *_details: Any) -> None:
        with self._state_changed:
            self.is_lost = True
            self._state_changed.notify_all()
        self._options.on_disconnect()


def compute_retry_delay_s(failure_count: int) -> float:
    """Return an exponential backoff delay, with jitter so that a fleet does not reconnect all at once."""
    ceiling_s = min(_INITIAL_RETRY_DELAY_S * 2 ** min(failure_count, 10), _MAX_RETRY_DELAY_S)
    return float(random.uniform(0.1, 1) * ceiling_s)


class Connector:
    """Opens connections to one broker, and remembers which MQTT version it supports."""

    def __init__(self, broker: Broker, options: ClientOptions) -> None:
        self._broker = broker
        self._options = options
        self._use_mqtt5 = broker.use_mqtt5

    def connect(self) -> Connection:
        """Open a connection, over MQTT 5 if the broker supports it.

        Only MQTT 5 reports a rejected publish, so after one MQTT 5 connection a bad link never causes a downgrade.
        """
        if self._use_mqtt5 is not None:
            return Connection(self._broker, self._options, self._use_mqtt5)
        if connection := self._probe_mqtt5(_FIRST_PROBE_TIMEOUT_S):
            return connection
        # The link may be at fault. Downgrade only if the broker accepts 3.1.1, and then still does not accept 5.
        started_s = time.monotonic()
        Connection(self._broker, self._options, use_mqtt5=False).close()
        timeout_s = _SECOND_PROBE_TIMEOUT_S + _SLOW_LINK_FACTOR * (time.monotonic() - started_s)
        return self._probe_mqtt5(timeout_s) or Connection(self._broker, self._options, use_mqtt5=False)

    def run_reconnect_loop(
        self,
        serve: Callable[[Connection], None],
        stop_event: threading.Event,
        hint: str,
        on_attempt: Callable[[], None],
    ) -> None:
        """Call `serve` with a connection, and with a new one after each failure, until `stop_event` is set.

        `serve` must return only once `stop_event` is set. `on_attempt` is called before each attempt to connect.
        A failure is logged with `hint`, once for each cause and not at each attempt.
        """
        failure_count = 0
        last_error = ""
        while not stop_event.is_set():
            on_attempt()
            started_s = time.monotonic()
            try:
                connection = self.connect()
                log.info("Connected to the broker at %s", self._broker)
                last_error = ""
                try:
                    serve(connection)
                finally:
                    connection.abort()
            except ConnectionLostError as error:
                # A connection that is dropped at once, as when two devices share an id, must back off too.
                if not last_error and time.monotonic() - started_s >= _INITIAL_RETRY_DELAY_S:
                    failure_count = 0
                if str(error) != last_error:
                    last_error = str(error)
                    log.warning("No connection to the broker at %s: %s. %s", self._broker, error, hint)
                stop_event.wait(compute_retry_delay_s(failure_count))
                failure_count += 1

    def _probe_mqtt5(self, timeout_s: float) -> Connection | None:
        try:
            connection = Connection(self._broker, self._options, use_mqtt5=True, connack_timeout_s=timeout_s)
        except HandshakeError:
            return None
        self._use_mqtt5 = True
        return connection
