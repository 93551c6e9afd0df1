"""The JSON payloads on MQTT. The daemon writes them, the server reads them, and the schemas are generated from them.

These models declare the wire format: a field's name, or its alias, is a published JSON key and must never change.
"""

from edge.protocol.messages.base import Event, Message
from edge.protocol.messages.device import Command, Health, Notice, Reply, Settings
from edge.protocol.messages.events import Alert, CameraState, Sighting, Summary
from edge.protocol.messages.journal import JournalHead, JournalPage, ResendRequest, VerdictList

EVENT_TYPES: dict[str, type[Event]] = {"alert": Alert, "sighting": Sighting, "notice": Notice, "summary": Summary}
"""The journalled payloads, by relative topic."""
MESSAGE_TYPES: dict[str, type[Message]] = {
    **EVENT_TYPES,
    "health": Health,
    "settings": Settings,
    "camera-state": CameraState,
    "command": Command,
    "reply": Reply,
    "journal": JournalHead,
    "resend": ResendRequest,
    "journal-page": JournalPage,
    "verdicts": VerdictList,
}
"""All payloads, by schema name."""
