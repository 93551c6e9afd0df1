"""Notices: events about the device itself, such as overheating, a disk failure or a model update."""

import logging
from collections import defaultdict
from collections.abc import Callable

from edge.device.clock import HeaderFactory
from edge.device.mqtt.limits import TokenBucket
from edge.device.storage.journal import OutboxMessage
from edge.device.storage.store import StateStore
from edge.protocol.messages.base import MAX_TEXT_LENGTH
from edge.protocol.messages.device import Notice, NoticeKind

NoticeCallback = Callable[[NoticeKind, str], None]
"""Takes a notice's kind and text, as `NoticeSender.send_notice` does."""

# The token bucket of each kind of notice: capacity, and refill interval in seconds.
_RATE_LIMIT = (2, 6 * 3600)

log = logging.getLogger(__name__)


class NoticeSender:
    """Logs notices and adds them to the outbox, with a rate limit for each kind."""

    def __init__(self, store: StateStore, header_factory: HeaderFactory) -> None:
        self._store = store
        self._header_factory = header_factory
        self._rate_limits: dict[NoticeKind, TokenBucket] = defaultdict(lambda: TokenBucket(*_RATE_LIMIT))

    def send_notice(self, kind: NoticeKind, text: str) -> None:
        """Log `text`, and enqueue it unless `kind` is over its rate limit. Update notices have no limit."""
        log.warning("%s", text)
        if kind.startswith("update") or self._rate_limits[kind].try_acquire():
            notice = Notice(**self._header_factory.build_event_fields(), kind=kind, text=text[:MAX_TEXT_LENGTH])
            self._store.enqueue_messages([OutboxMessage.from_event(notice)])
