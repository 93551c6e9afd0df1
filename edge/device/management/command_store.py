"""`orders.json`: the persistent effects and results of signed commands."""

import logging
import threading
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, ValidationError

from edge.device.storage.records import StoredRecord
from edge.protocol.messages.device import CommandResult
from edge.utils.errors import summarize_error, summarize_validation_error

COMMANDS_FILE_NAME = "orders.json"
COMMANDS_FORMAT_VERSION = 1

log = logging.getLogger(__name__)


class Override(StoredRecord):
    """A remotely set value for one key of a camera's config."""

    value: Any = Field(alias="value")
    file_value: Any = Field(alias="replaces")
    """The config file's value when the override was set. Editing that value later cancels the override."""


CameraOverrides = dict[str, Override]
"""By config key."""
Overrides = dict[str, CameraOverrides]
"""By camera name."""


class StoredCommandResult(CommandResult):
    """A command's result. Its stored keys are those of the MQTT payload, but an unknown key is an error."""

    model_config = ConfigDict(extra="forbid")


class CommandState(StoredRecord):
    """The content of `orders.json`."""

    format_version: int = Field(alias="format_version")
    device_id: str = Field(alias="device")
    last_serial: int = Field(alias="serial")
    """The serial of the last command executed. No command at or below it is accepted."""
    results: list[StoredCommandResult] = Field(alias="outcomes")
    overrides: Overrides = Field(alias="overrides")
    previous_overrides: Overrides | None = Field(alias="previous")
    """The overrides before the last change, if that can be rolled back."""
    unclean_start_count: int | None = Field(alias="unclean_starts")
    """None unless the last change of overrides awaits confirmation."""
    pending_update: str | None = Field(alias="offer")
    """The signed manifest of an update that is not fully downloaded."""
    requested_sample_counts: dict[str, int] = Field(alias="frames_to_collect")
    """The frames still to save for retraining, by camera name."""

    @classmethod
    def create_empty(cls, device_id: str, last_serial: int = 0) -> "CommandState":
        """Create the state of a device that has no overrides or results."""
        return cls(
            format_version=COMMANDS_FORMAT_VERSION,
            device_id=device_id,
            last_serial=last_serial,
            results=[],
            overrides={},
            previous_overrides=None,
            unclean_start_count=None,
            pending_update=None,
            requested_sample_counts={},
        )


def read_command_state(state_dir: Path, device_id: str) -> CommandState:
    """Read `orders.json`. The state is empty if the file is missing, invalid or cloned from another device."""
    path = state_dir / COMMANDS_FILE_NAME
    try:
        state = CommandState.read_file(path, COMMANDS_FORMAT_VERSION)
    except (FileNotFoundError, NotADirectoryError):
        return CommandState.create_empty(device_id)
    except ValidationError as error:
        log.warning(
            "%s is damaged (%s), so the config file's settings apply. Send the remote changes again.",
            path,
            summarize_validation_error(error),
        )
        # Serials are Unix times in milliseconds, so this prevents the replay of any command from before the damage.
        return CommandState.create_empty(device_id, last_serial=path.stat().st_mtime_ns // 10**6)
    return state if state.device_id == device_id else CommandState.create_empty(device_id)


class CommandStore:
    """Thread-safe updates to `state` and its file. Changes are given by the field names of CommandState."""

    def __init__(self, state_dir: Path, device_id: str) -> None:
        self._path = state_dir / COMMANDS_FILE_NAME
        self._lock = threading.Lock()
        self.state = read_command_state(state_dir, device_id)

    def stage_changes(self, **changes: object) -> None:
        """Apply `changes` in memory. The next save writes them."""
        with self._lock:
            self.state = self.state.replace_fields(**changes)

    def save_changes(self, **changes: object) -> None:
        """Write the state with `changes` atomically. If this raises OSError, `state` is unchanged."""
        with self._lock:
            state = self.state.replace_fields(**changes)
            state.write_file(self._path)
            self.state = state

    def try_save_changes(self, **changes: object) -> None:
        """Save `changes`, or only stage them if the disk fails, which must not stop the daemon."""
        try:
            self.save_changes(**changes)
        except OSError as error:
            log.warning("Cannot write %s: %s", self._path, summarize_error(error))
            self.stage_changes(**changes)
