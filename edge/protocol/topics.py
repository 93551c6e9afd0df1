"""MQTT topic names. A device's topics are relative to its prefix, which `build_device_topic` adds."""

ROOT = "teawatch"
BUNDLES = "teawatch-updates"
"""A second root that all devices share, so that the broker stores a pending bundle once."""

# Published by the device.
STATUS = "status"
HEALTH = "health"
SETTINGS = "settings"
REPLY = "reply"
JOURNAL = "journal"
JOURNAL_PAGE = "journal/page"

# Published to the device.
COMMAND = "command"
CHUNK = "command/chunk"
RESEND = "command/resend"
VERDICTS = "command/verdicts"
SIGNED_COMMANDS = "command/order"


def build_device_topic(device: str, topic: str) -> str:
    """Return the absolute form of the relative `topic` of `device`."""
    return f"{ROOT}/{device}/{topic}"


def build_chunk_topic(sha256: str, index: int) -> str:
    """Return the absolute topic that retains chunk `index` of the bundle with checksum `sha256`."""
    return f"{BUNDLES}/{sha256}/{index}"


def build_state_topic(camera: str) -> str:
    """Return the relative topic of a camera's state."""
    return f"cameras/{camera}/state"


def build_resent_photo_topic(event_id: str) -> str:
    """Return the relative topic on which an event's snapshot is resent from the journal."""
    return f"journal/photo/{event_id}"


def build_evidence_topic(camera: str, event_id: str) -> str:
    """Return the relative topic on which an event's snapshot is first sent."""
    return f"cameras/{camera}/evidence/{event_id}"
