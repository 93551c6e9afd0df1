"""Responses to the dashboard's backfill requests, one small page of the journal at a time."""

from collections.abc import Iterator

from edge.device.mqtt.limits import DataBudget, TokenBucket
from edge.device.storage.journal import Journal
from edge.protocol.messages import EVENT_TYPES
from edge.protocol.messages.journal import MAX_RANGES, JournalPage, ResendRequest, ResentEvent
from edge.protocol.topics import JOURNAL_PAGE, build_device_topic, build_resent_photo_topic

# With JSON escaping, a page still crosses a slow link within one timeout, and fits the limit of small brokers.
_PAGE_BYTES = 20_000
_MAX_EVENTS_PER_QUERY = 100
_OVER_BUDGET_TOPICS = ("alert", "notice")
# The token bucket that bounds the events resent over the budget: capacity, and refill interval in seconds.
_OVER_BUDGET_RATE_LIMIT = (500, 300)


class Resender:
    """Builds responses to resend requests. Messages still in the outbox are omitted, because they will be sent."""

    def __init__(self, device_id: str, journal: Journal, budget: DataBudget) -> None:
        self._topic_prefix = build_device_topic(device_id, "")
        self._journal = journal
        self._budget = budget
        self._over_budget_limit = TokenBucket(*_OVER_BUDGET_RATE_LIMIT)

    def iter_response(self, request: ResendRequest) -> Iterator[tuple[str, bytes]]:
        """Yield the relative topic and payload of each snapshot, then of the page.

        The data budget is checked as each item is consumed.
        """
        journal_name, _ = self._journal.get_head()
        page = JournalPage(id=request.id, journal=journal_name)
        if request.journal == journal_name:
            for evidence_topic in request.photos:
                photo = self._journal.get_photo(evidence_topic.removeprefix(self._topic_prefix))
                if not photo:
                    page.gone_photos.append(evidence_topic)
                    continue
                jpeg, was_sent = photo
                if was_sent and self._budget.can_send(len(jpeg)):
                    yield build_resent_photo_topic(evidence_topic.rpartition("/")[2]), jpeg
            page.events = list(self._iter_events(request))
            for first, last in request.events:
                page.gone_events += self._journal.find_evicted_ranges(first, last)
            del page.gone_events[MAX_RANGES:]
        yield JOURNAL_PAGE, page.to_bytes()

    def _iter_events(self, request: ResendRequest) -> Iterator[ResentEvent]:
        is_within_budget = self._budget.can_send(_PAGE_BYTES)
        topics = tuple(EVENT_TYPES) if is_within_budget else _OVER_BUDGET_TOPICS
        page_bytes = 0
        for first, last in request.events:
            for event in self._journal.query_sent_events(first, last, topics, _MAX_EVENTS_PER_QUERY):
                if page_bytes >= _PAGE_BYTES or not (is_within_budget or self._over_budget_limit.try_acquire()):
                    return
                payload = self._journal.build_payload(event)
                page_bytes += len(payload)
                yield ResentEvent(sequence=event.sequence, topic=event.topic, payload=payload.decode(errors="replace"))
