"""Signed commands. Each is retained on a topic of its own until its device has processed it.

Field names are the keys of the signed JSON.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from edge.protocol.messages.base import Count, Name, Score
from edge.protocol.messages.device import Latitude, Longitude, ZoneSettings
from edge.protocol.schedule import Hours, IntervalSeconds
from edge.protocol.signing import sign_model, verify_model

MAX_COMMAND_BYTES = 100_000
MAX_FRAMES_TO_COLLECT = 5000
# Deployed devices verify this prefix, so it must never change.
_SIGNING_PREFIX = b"teawatch order 1\n"


class _StrictModel(BaseModel):
    """Rejects unknown keys, so that a device never executes only the part of a command that it understands."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SettingsTask(_StrictModel):
    """Override settings of the cameras that match `cameras`. Settings that are not given keep their values."""

    action: Literal["set"] = "set"
    cameras: Name = "*"
    reset: bool = Field(False, description="First restore the config file's values")
    interval: IntervalSeconds | None = None
    hours: Hours | None = None
    block: Name | None = None
    latitude: Latitude | None = None
    longitude: Longitude | None = None
    thresholds: dict[Name, Score] = {}
    zones: list[ZoneSettings] = Field([], description="Each replaces the zone of its name, if there is one")
    remove_zones: list[Name] = []


class UpdateTask(_StrictModel):
    """Download and install a bundle whose chunks are retained at the broker."""

    action: Literal["update"] = "update"
    offer: str = Field(description="A signed `UpdateManifest`")


class RollbackTask(_StrictModel):
    """Revert the last model update or the last settings change."""

    action: Literal["rollback"] = "rollback"
    of: Literal["model", "settings"]


class RestartTask(_StrictModel):
    """Restart the daemon."""

    action: Literal["restart"] = "restart"


class CollectTask(_StrictModel):
    """Save the next `frames` ordinary frames of each camera that matches `cameras`."""

    action: Literal["collect"] = "collect"
    cameras: Name = "*"
    frames: int = Field(ge=0, le=MAX_FRAMES_TO_COLLECT)


Task = SettingsTask | UpdateTask | RollbackTask | RestartTask | CollectTask


class SignedCommand(_StrictModel):
    """A task for one device. `device` and `serial` prevent its replay on another device or at a later time."""

    device: str
    serial: Count = Field(description="Must be above that of every command that the device has processed")
    task: Task = Field(discriminator="action")


def sign_command(command: SignedCommand, private_key: bytes) -> bytes:
    """Return the MQTT payload for `command`: its signature and its JSON, in base64."""
    return sign_model(_SIGNING_PREFIX, command, private_key).encode()


def verify_command(signed: bytes, public_key: str) -> SignedCommand | None:
    """Return the command in `signed`, or None unless it is valid and its signature matches `public_key`."""
    return verify_model(_SIGNING_PREFIX, SignedCommand, signed, public_key)
