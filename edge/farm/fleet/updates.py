"""Deploys a bundle: directly to a device that is online, or else through chunks retained at the broker."""

import math
import threading
import time
from contextlib import suppress
from pathlib import Path

from edge.farm.fleet.client import ATTEMPT_TIMEOUT_S, FleetClient, NoResponseError, Response
from edge.farm.fleet.signed_commands import allocate_serial, list_pending_commands, publish_command
from edge.inference.bundle import Bundle, compute_checksum
from edge.protocol.signed_commands import SignedCommand, UpdateTask
from edge.protocol.topics import BUNDLES, build_chunk_topic
from edge.protocol.updates import (
    CHUNK_BYTES,
    MAX_UPDATE_BYTES,
    StaleSerialError,
    UpdateManifest,
    sign_update_manifest,
    verify_update_manifest,
)
from edge.utils.errors import BundleError

_MAX_CHUNK_COUNT = math.ceil(MAX_UPDATE_BYTES / CHUNK_BYTES)
# The device acknowledges the last chunk only after it has self-tested the bundle.
_LAST_CHUNK_TIMEOUT_FACTOR = 4


def read_update_bundle(path: Path) -> bytes:
    """Return the content of the bundle at `path`. Raise `BundleError` if it is invalid or too large to send."""
    if Bundle(path).path.stat().st_size > MAX_UPDATE_BYTES:
        raise BundleError(f"{path} is over the limit of {MAX_UPDATE_BYTES // 10**6} MB. Export fewer variants.")
    return path.read_bytes()


class Rollout:
    """Deploys one bundle to any number of devices. It is safe to share between threads.

    A direct transfer is given up only after `timeout_s` without a response.
    """

    def __init__(self, bundle: bytes, private_key: bytes, timeout_s: float) -> None:
        self._bundle = bundle
        self._private_key = private_key
        self._timeout_s = timeout_s
        self._sha256 = compute_checksum(bundle)
        self._chunk_offsets = range(0, len(bundle), CHUNK_BYTES)
        self._upload_lock = threading.Lock()
        self._is_uploaded = False

    def deploy_bundle(self, client: FleetClient, device_id: str) -> str:
        """Install the bundle on a device or queue it at the broker, and return a sentence that says which."""
        # The status is unknown while a device reconnects to a broker that has lost its retained messages.
        if client.registry[device_id].status in ("online", "unknown"):
            with suppress(NoResponseError):
                response = self._transfer_bundle(client, device_id)
                return f"runs {response.get('model')} as {response.get('variant')}"
        self._queue_update(client, device_id)
        status = client.registry[device_id].status
        return f"It is {'not answering' if status == 'online' else status}. The update waits for it."

    def _transfer_bundle(self, client: FleetClient, device_id: str) -> Response:
        """Send the chunks that the device requests, and return its final response.

        After an interruption the manifest is sent again, and the device responds with the offset to resume from.
        """
        serial = time.time_ns() // 10**6
        try:
            response = self._send_manifest(client, device_id, serial)
        except StaleSerialError as error:  # an earlier sender's clock was ahead of this machine's
            serial = error.serial + 1
            response = self._send_manifest(client, device_id, serial)
        while response.get("state") != "installed":
            if isinstance(offset := response.get("offset"), int):
                with suppress(NoResponseError):
                    response = self._send_chunk(client, device_id, offset)
                    continue
            response = self._send_manifest(client, device_id, serial)
        return response

    def _send_manifest(self, client: FleetClient, device_id: str, serial: int) -> Response:
        signed_manifest = self._sign_manifest(device_id, serial)
        return client.send_request_with_retry(device_id, self._timeout_s, action="update", offer=signed_manifest)

    def _send_chunk(self, client: FleetClient, device_id: str, offset: int) -> Response:
        timeout_s = min(ATTEMPT_TIMEOUT_S, self._timeout_s)
        if offset + CHUNK_BYTES >= len(self._bundle):
            timeout_s *= _LAST_CHUNK_TIMEOUT_FACTOR
        return client.send_chunk(device_id, timeout_s, offset, self._get_chunk(offset))

    def _queue_update(self, client: FleetClient, device_id: str) -> None:
        serial = allocate_serial(client.registry[device_id], self._private_key)
        self._upload_chunks(client)
        task = UpdateTask(offer=self._sign_manifest(device_id, serial))
        publish_command(client, SignedCommand(device=device_id, serial=serial, task=task), self._private_key)
        # After the command, or a concurrent `clear_unused_bundles` could find that no device needs the bundle.
        client.publish(f"{BUNDLES}/{self._sha256}", str(len(self._chunk_offsets)).encode(), retain=True)

    def _upload_chunks(self, client: FleetClient) -> None:
        with self._upload_lock:
            if not self._is_uploaded:
                for index, offset in enumerate(self._chunk_offsets):
                    client.publish(build_chunk_topic(self._sha256, index), self._get_chunk(offset), retain=True)
                self._is_uploaded = True

    def _sign_manifest(self, device_id: str, serial: int) -> str:
        manifest = UpdateManifest(sha256=self._sha256, size=len(self._bundle), serial=serial, device=device_id)
        return sign_update_manifest(manifest, self._private_key)

    def _get_chunk(self, offset: int) -> bytes:
        return self._bundle[offset : offset + CHUNK_BYTES]


def clear_unused_bundles(client: FleetClient) -> None:
    """Clear from the broker the bundles that no device is downloading or has a pending command for."""
    unused = {sha256: chunk_count for sha256, chunk_count in client.registry.chunk_counts.items() if chunk_count}
    if not unused:
        return
    for device in client.registry.devices.values():
        # Commands are read before settings: a device reports `fetching` before it clears the command.
        commands = list_pending_commands(device)
        settings = device.settings
        if settings and settings.public_key:
            unused.pop(settings.fetching or "", None)
            for command in commands:
                if isinstance(command.task, UpdateTask):
                    unused.pop(verify_update_manifest(command.task.offer, settings.public_key).sha256, None)
    for sha256, chunk_count in unused.items():
        for index in range(min(chunk_count, _MAX_CHUNK_COUNT)):
            client.publish(build_chunk_topic(sha256, index), b"", retain=True)
        client.publish(f"{BUNDLES}/{sha256}", b"", retain=True)
