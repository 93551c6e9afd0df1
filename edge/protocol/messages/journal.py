"""Payloads with which the server finds and fetches missing events, and sends users' verdicts to a device."""

from pydantic import Field

from edge.protocol.messages.base import Count, Message, Name, Payload, Text
from edge.protocol.messages.events import Verdict

MAX_RANGES = 50
MAX_PHOTOS = 4
MAX_VERDICTS = 500
SequenceRange = tuple[Count, Count]
"""The first and the last of consecutive sequence numbers, both inclusive."""


class JournalHead(Message):
    """The latest position of a device's journal, from which a subscriber can tell which events it has missed."""

    journal: Name = Field(description="The journal's id. A reflashed device starts a new journal")
    sequence: Count = Field(description="The sequence number of the newest event; 0 before the first")
    newest_id: Name | None = Field(None, description="That event's id")
    cameras: list[Name] = Field(description="The device's current cameras")
    applied: dict[Name, Name] = Field({}, description="The last `revision` applied, by the retained request's topic")


class ResendRequest(Message):
    """Asks a device to resend events and snapshots from its journal."""

    id: Name = Field(description="Repeated in the journal page")
    journal: Name
    events: list[SequenceRange] = Field([], max_length=MAX_RANGES, description="Inclusive ranges of `sequence`")
    photos: list[Text] = Field([], max_length=MAX_PHOTOS, description="The `evidence` topics of events")


class ResentEvent(Payload):
    """One event from the journal."""

    sequence: Count
    topic: Name = Field(description="Relative to the device's topic prefix")
    payload: str = Field(description="As it was first sent")


class JournalPage(Message):
    """Ends the response to a resend request. What is neither included nor gone can be requested again."""

    id: Name
    journal: Name
    events: list[ResentEvent] = []
    gone_events: list[SequenceRange] = Field([], description="Requested events that the journal no longer has")
    gone_photos: list[Text] = []


class RetainedRequest(Message):
    """A request that is retained, so that it reaches a device that is offline. The journal head acknowledges it."""

    revision: Name


class AlertVerdict(Payload):
    """A user's feedback on one alert."""

    alert: Name = Field(description="The alert's id")
    episode: Name
    camera: Name
    verdict: Verdict | None = Field(description="Null withdraws an earlier verdict")


class VerdictList(RetainedRequest):
    """Users' feedback on a device's alerts."""

    verdicts: list[AlertVerdict] = Field(max_length=MAX_VERDICTS)
