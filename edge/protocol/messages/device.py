"""Payloads about the device itself: notices, health, effective settings, and commands with their replies."""

from typing import Annotated, Any, Literal

from pydantic import Field

from edge.protocol.messages.base import Amount, Count, Event, Message, Name, Payload, Score, Text, TimestampedMessage

Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
MAX_COMMAND_RESULTS = 20

NoticeKind = Literal[
    "blind",
    "sight_restored",
    "view_changed",
    "hot",
    "clock_jumped",
    "storage_failed",
    "storage_restored",
    "state_damaged",
    "state_set_aside",
    "update_installed",
    "update_rolled_back",
    "update_failed",
    "settings_changed",
    "settings_rolled_back",
]


class Notice(Event):
    """An operational event of the device or of one of its cameras."""

    kind: NoticeKind
    camera: Name | None = None


class Health(TimestampedMessage):
    """A device's periodic report of throughput, hardware status, storage and versions."""

    fps: Amount = Field(0, description="Frames per second from all cameras, since the last report")
    latency_ms: Amount | None = Field(None, description="The mean time from capture to detections")
    temperature_c: float | None = None
    throttled: bool | None = Field(None, description="Whether the CPU is throttled")
    under_voltage: bool | None = None
    slowed: bool = Field(False, description="Whether the daemon has lowered its frame rate because of heat")
    disk_free_mb: Amount | None = None
    storage: Literal["disk", "memory"] = Field("disk", description="`memory` while the disk cannot be written")
    backlog: Count = Field(0, description="The number of messages and snapshots in the outbox")
    bytes_sent: Count = Field(0, description="Today's total, including an estimate for packet headers")
    uptime_s: Amount = 0
    model: Name = ""
    variant: Name = ""
    update: Name | None = Field(None, description="The state of the last update: `on trial`, `kept` or `rolled back`")
    software: Name = ""
    next_wake_s: Amount | None = Field(
        None, description="From a device that sleeps between captures: seconds from this report until its next wake"
    )


class Command(Message):
    """A request to a device that is online. The device responds with a reply."""

    id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$", description="Repeated in the reply")
    action: Literal["photo", "diagnostics", "frames", "frame", "update", "logs"]
    camera: Name | None = Field(None, description="For `photo`; by default the first")
    name: Name = Field("", description="For `frame`: one of the names that `frames` lists")
    offset: Count = Field(0, description="For `frame`: the byte offset to read from")
    lines: int = Field(100, ge=1, le=1000, description="For `logs`: the number of lines")
    offer: str = Field("", max_length=200_000, description="For `update`: the signed update manifest, in base64")


class Reply(Message):
    """A device's response to the command with the same `id`."""

    id: Name
    ok: bool
    error: Text | None = None
    result: dict[str, Any] = {}


class ZoneSettings(Payload):
    """A region of the frame: two opposite corners or a polygon, in coordinates normalized to 0 to 1."""

    name: Name
    points: list[tuple[Score, Score]]
    ignore: bool = False


class CameraSettings(Payload):
    """One camera's effective settings."""

    block: Name | None = Field(None, description="The block of the farm that the camera monitors")
    latitude: Latitude | None = None
    longitude: Longitude | None = None
    mode: Literal["fixed", "scouting"] = "fixed"
    interval: Amount = Field(0, description="Seconds between frames")
    hours: Name | None = Field(None, description="Its active hours, in the device's local time. Null is all day")
    zones: list[ZoneSettings] = []
    thresholds: dict[Name, Score] = Field({}, description="The confidence threshold of each class of the model")
    from_farm: list[Name] = Field([], description="The config keys that a signed command has overridden")
    frames_to_collect: Count = Field(0, description="The number of ordinary frames still to be saved")


class CommandResult(Payload):
    """The result of one signed command."""

    serial: Count = Field(description="The command's serial")
    action: Name
    ok: bool
    text: Text = Field(description="What the device did, or why it rejected the command")


class Settings(TimestampedMessage):
    """A device's effective settings, and the results of its latest signed commands."""

    cameras: dict[Name, CameraSettings]
    public_key: Name | None = Field(None, description="The key that verifies signed commands. Null if it accepts none")
    serial: Count = Field(0, description="The serial of the last signed command that it processed")
    outcomes: list[CommandResult] = Field(
        [], max_length=MAX_COMMAND_RESULTS, description="The results of the latest signed commands, oldest first"
    )
    fetching: Name | None = Field(None, description="The SHA-256 of an update whose download is incomplete")
