"""The device's MQTT subscriptions, and the dispatch of incoming messages to their handlers."""

from collections.abc import Callable
from dataclasses import dataclass

from edge.protocol.connection import Connection

PayloadHandler = Callable[[bytes], None]
TopicHandler = Callable[[str, bytes], None]


@dataclass(frozen=True)
class Subscription:
    """One full topic and its handler."""

    topic: str
    handler: PayloadHandler


class TopicRouter:
    """Maps full topics to handlers.

    Add the handlers before the publisher runs. They are called on the network thread, so they must not block.
    `download_subscription` is the one subscription that may be replaced at any time.
    """

    def __init__(self) -> None:
        self._request_handlers: dict[str, PayloadHandler] = {}
        self._retained_handlers: dict[str, PayloadHandler] = {}
        self._wildcard_handlers: dict[str, TopicHandler] = {}
        self.download_subscription: Subscription | None = None
        self._subscribed_download: Subscription | None = None

    def add_request_handler(self, topic: str, handler: PayloadHandler) -> None:
        """Route live messages on `topic`. A retained one is dropped: it would run again on every connection."""
        self._request_handlers[topic] = handler

    def add_retained_handler(self, topic: str, handler: PayloadHandler) -> None:
        """Route live and retained messages on `topic`. The handler may receive the same message repeatedly."""
        self._retained_handlers[topic] = handler

    def add_wildcard_handler(self, parent_topic: str, handler: TopicHandler) -> None:
        """Route live and retained messages on `parent_topic/+`. The handler also receives the full topic."""
        self._wildcard_handlers[parent_topic] = handler

    def subscribe_all(self, connection: Connection) -> None:
        """Subscribe a new connection to every topic but the download's."""
        self._subscribed_download = None
        wildcard_filters = [f"{parent_topic}/+" for parent_topic in self._wildcard_handlers]
        connection.subscribe([*self._request_handlers, *self._retained_handlers, *wildcard_filters])

    def sync_download_subscription(self, connection: Connection) -> None:
        """Apply a change of `download_subscription` to `connection`."""
        previous = self._subscribed_download
        current = self.download_subscription
        # Compared by identity: subscribing to the same topic again makes the broker resend its retained message.
        if current is not previous:
            self._subscribed_download = current
            if previous:
                connection.unsubscribe(previous.topic)
            if current:
                connection.subscribe([current.topic])

    def dispatch_message(self, topic: str, payload: bytes, is_retained: bool) -> None:
        """Call the handler of `topic`, if it has one."""
        if not payload:  # an empty payload only deletes a retained topic
            return
        parent_topic = topic.rpartition("/")[0]
        download = self.download_subscription
        if topic in self._retained_handlers:
            self._retained_handlers[topic](payload)
        elif parent_topic in self._wildcard_handlers:
            self._wildcard_handlers[parent_topic](topic, payload)
        elif download and topic == download.topic:
            download.handler(payload)
        elif topic in self._request_handlers and not is_retained:
            self._request_handlers[topic](payload)
