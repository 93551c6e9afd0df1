"""The state that the broker retains for each device: status, health, settings and pending signed commands."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from edge.protocol.messages.device import Health, Settings
from edge.protocol.topics import BUNDLES, HEALTH, SETTINGS, SIGNED_COMMANDS, STATUS, build_device_topic
from edge.utils.config import validate_topic_name
from edge.utils.errors import RequestError, TeawatchError
from edge.utils.text import is_glob_pattern, match_names

# Commands come before settings: a device reports a result before it clears the command, so one of the two is seen.
TOPIC_FILTERS = [
    f"{BUNDLES}/+",
    *(build_device_topic("+", topic) for topic in (f"{SIGNED_COMMANDS}/+", SETTINGS, HEALTH, STATUS)),
]


@dataclass
class DeviceState:
    """The last retained messages of one device."""

    status: str = "unknown"
    health: Health | None = None
    settings: Settings | None = None
    retained_commands: dict[str, bytes] = field(default_factory=dict)
    """Unverified payloads of signed commands, by absolute topic."""

    def require_settings(self) -> Settings:
        """Return the device's settings. Raise `RequestError` if the broker has none."""
        if not self.settings:
            raise RequestError(
                "The broker has no settings for it. Check its id, and that it runs teawatch 0.2 or later."
            )
        return self.settings


class DeviceRegistry:
    """The devices and pending bundles that the broker knows.

    The network thread fills it. Its dictionaries are replaced and never mutated, so other threads may iterate them.
    """

    def __init__(self) -> None:
        self.devices: dict[str, DeviceState] = {}
        self.chunk_counts: dict[str, int] = {}
        """The number of chunks of each bundle that is retained at the broker, by SHA-256."""
        self.message_count = 0
        self._changed = threading.Condition()

    def __getitem__(self, device_id: str) -> DeviceState:
        return self.devices.get(device_id) or DeviceState()

    def select_devices(self, patterns: Sequence[str]) -> list[str]:
        """Return the device ids that match `patterns`, without duplicates.

        A literal id is returned even if it is unknown, since the broker may have lost its retained messages.
        """
        device_ids: list[str] = []
        for pattern in patterns:
            matches = match_names(pattern, sorted(self.devices))
            if not matches and is_glob_pattern(pattern):
                raise TeawatchError(f"No device matches {pattern}. Check the broker's address and the pattern.")
            try:
                device_ids += matches or [validate_topic_name(pattern)]
            except ValueError as error:
                raise TeawatchError(f"The device id {pattern!r} is invalid: {error}.") from None
        return list(dict.fromkeys(device_ids))

    def wait_until(self, predicate: Callable[[], object], timeout_s: float) -> bool:
        """Evaluate `predicate` after each message, and return whether it became true within `timeout_s`."""
        with self._changed:
            return bool(self._changed.wait_for(predicate, timeout_s))

    def ingest_message(self, topic: str, payload: bytes) -> None:
        """Record a message that matches `TOPIC_FILTERS`. An invalid payload is ignored."""
        with self._changed, suppress(ValueError):
            self.message_count += 1
            self._changed.notify_all()
            root, key, *subtopics = topic.split("/")
            if root == BUNDLES:
                self.chunk_counts = self.chunk_counts | {key: int(payload or 0)}
            elif payload or key in self.devices:
                if key not in self.devices:
                    self.devices = self.devices | {key: DeviceState()}
                _update_device(self.devices[key], topic, subtopics[0], payload)


def _update_device(device: DeviceState, topic: str, subtopic: str, payload: bytes) -> None:
    if subtopic == STATUS:
        device.status = payload.decode(errors="replace") or "unknown"
    elif subtopic == HEALTH:
        device.health = Health.model_validate_json(payload)
    elif subtopic == SETTINGS:
        device.settings = Settings.model_validate_json(payload)
    else:
        commands = device.retained_commands | {topic: payload}
        # An empty payload clears a retained message.
        device.retained_commands = {command_topic: signed for command_topic, signed in commands.items() if signed}
