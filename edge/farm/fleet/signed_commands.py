"""Signs commands with the owner's key, retains them at the broker for their device, and waits for their results."""

import os
import re
import time
from pathlib import Path

from edge.farm.fleet.client import FleetClient
from edge.farm.fleet.registry import DeviceState
from edge.protocol.messages.device import CommandResult
from edge.protocol.signed_commands import (
    MAX_COMMAND_BYTES,
    CollectTask,
    SettingsTask,
    SignedCommand,
    Task,
    UpdateTask,
    sign_command,
    verify_command,
)
from edge.protocol.signing import derive_public_key
from edge.protocol.topics import SIGNED_COMMANDS, build_device_topic
from edge.utils.config import read_secret
from edge.utils.errors import RequestError, TeawatchError
from edge.utils.text import match_names

# A broker limits its in-flight messages, and a device reports only its last `MAX_COMMAND_RESULTS` results.
MAX_PENDING_COMMANDS = 20
_KEY_FILE_HEADER = "teawatch-private-key-1"


def create_key_file(path: Path) -> bytes:
    """Generate a private key, write it to a new file that only its owner can read, and return it."""
    from nacl.signing import SigningKey

    private_key = bytes(SigningKey.generate())
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(f"{_KEY_FILE_HEADER} {private_key.hex()}\n")
    return private_key


def read_key_file(path: Path) -> bytes:
    """Return the 32-byte private key that `create_key_file` wrote to `path`."""
    if not (match := re.fullmatch(rf"{_KEY_FILE_HEADER} ([0-9a-f]{{64}})", read_secret(path, "--key").strip())):
        raise TeawatchError(f"{path} is not a private key. Give the file that `edge fleet keygen` wrote.")
    return bytes.fromhex(match[1])


def send_task(client: FleetClient, device_id: str, task: Task, private_key: bytes, timeout_s: float) -> str:
    """Send `task` as a signed command, and return a sentence that describes the result.

    It waits for the result only if the device is online; otherwise the command stays pending at the broker.
    Raise `RequestError` if the device rejects the command, or is online and does not respond within `timeout_s`.
    """
    device = client.registry[device_id]
    was_online = device.status == "online"
    serial = allocate_serial(device, private_key)
    if not was_online:
        _validate_task(device, task)
    publish_command(client, SignedCommand(device=device_id, serial=serial, task=task), private_key)
    if was_online:
        client.wait_until(lambda: _find_result(device, serial) or device.status == "sleeping", timeout_s)
    if result := _find_result(device, serial):
        if not result.ok:
            raise RequestError(result.text)
        return result.text
    if device.status == "online" and was_online:
        raise RequestError(f"No answer in {timeout_s:g} s. The order still waits; `edge fleet show` gives its result.")
    return f"It is {device.status}. The order waits for it."


def allocate_serial(device: DeviceState, private_key: bytes) -> int:
    """Return the serial for a new command: Unix time in milliseconds, or one more than the highest serial if greater.

    Raise `RequestError` if the device would not accept a command signed with `private_key`.
    """
    settings = device.require_settings()
    if not settings.public_key:
        raise RequestError("It takes no orders. Set updates.public_key in its config.")
    if settings.public_key != derive_public_key(private_key):
        raise RequestError("It has another key. Use the key that matches its updates.public_key.")
    if len(pending := list_pending_commands(device)) >= MAX_PENDING_COMMANDS:
        raise RequestError(f"{MAX_PENDING_COMMANDS} orders wait for it already. `edge fleet cancel` withdraws them.")
    return max(time.time_ns() // 10**6, settings.serial + 1, *(command.serial + 1 for command in pending))


def publish_command(client: FleetClient, command: SignedCommand, private_key: bytes) -> None:
    """Sign `command` and retain it at the broker."""
    if len(signed := sign_command(command, private_key)) > MAX_COMMAND_BYTES:
        raise RequestError(
            f"The order is over the limit of {MAX_COMMAND_BYTES // 1000} kB. Give fewer zones at a time."
        )
    client.publish(build_device_topic(command.device, f"{SIGNED_COMMANDS}/{command.serial}"), signed, retain=True)


def cancel_commands(client: FleetClient, device_id: str) -> int:
    """Clear the commands that are retained for a device, and return their number."""
    topics = list(client.registry[device_id].retained_commands)
    for topic in topics:
        client.publish(topic, b"", retain=True)
    return len(topics)


def list_pending_commands(device: DeviceState) -> list[SignedCommand]:
    """Return the retained commands that have a valid signature and no result yet, oldest first."""
    if not (settings := device.settings) or not settings.public_key:
        return []
    commands = (verify_command(signed, settings.public_key) for signed in device.retained_commands.values())
    completed_serials = {result.serial for result in settings.outcomes}
    pending = (command for command in commands if command and command.serial not in completed_serials)
    return sorted(pending, key=lambda command: command.serial)


def _find_result(device: DeviceState, serial: int) -> CommandResult | None:
    return next((result for result in device.require_settings().outcomes if result.serial == serial), None)


def _validate_task(device: DeviceState, task: Task) -> None:
    """Check camera and class names. The device checks them too, but an offline one could take days to report a typo."""
    if not isinstance(task, SettingsTask | CollectTask):
        return
    settings = device.require_settings()
    if not (camera_names := match_names(task.cameras, settings.cameras)):
        raise RequestError(f"It has no camera {task.cameras}. Use one of: {', '.join(settings.cameras)}.")
    # A new model may add classes.
    has_pending_update = settings.fetching or any(
        isinstance(command.task, UpdateTask) for command in list_pending_commands(device)
    )
    if isinstance(task, SettingsTask) and not has_pending_update:
        class_names = settings.cameras[camera_names[0]].thresholds.keys()
        if unknown_names := sorted(task.thresholds.keys() - class_names):
            raise RequestError(f"Its model has no class {unknown_names[0]}. Use one of: {', '.join(class_names)}.")
