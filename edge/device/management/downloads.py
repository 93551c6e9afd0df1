"""Resumable transfer of model updates, pushed as commands or downloaded from the broker's retained chunks."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from edge.device.management.command_store import CommandStore
from edge.device.management.models import ModelManager
from edge.device.management.worker import Worker
from edge.device.mqtt.publisher import Publisher
from edge.device.mqtt.router import Subscription
from edge.device.notices import NoticeCallback
from edge.protocol.topics import build_chunk_topic
from edge.protocol.updates import (
    CHUNK_BYTES,
    MAX_UPDATE_BYTES,
    StaleSerialError,
    UpdateManifest,
    verify_update_manifest,
)
from edge.utils.errors import RequestError, TeawatchError, summarize_error
from edge.utils.files import compute_file_checksum, move_durably

TransferStatus = dict[str, Any]
"""The `result` of a reply. Its `state` is `receiving`, with the next `offset`; `installed`; or `no offer`."""

_MIN_FREE_DISK_BYTES = 20_000_000


class UpdateReceiver:
    """Assembles an update from chunks and installs it. Nothing is written before the signature is verified."""

    def __init__(self, public_key: str | None, device_id: str, models: ModelManager) -> None:
        self._public_key = public_key
        self._device_id = device_id
        self._models = models
        self._manifest: UpdateManifest | None = None

    @property
    def sha256(self) -> str | None:
        """The checksum of the bundle being received."""
        return self._manifest.sha256 if self._manifest else None

    def start_transfer(self, signed_manifest: str) -> TransferStatus:
        """Verify `signed_manifest`, and start or resume its transfer. An unacceptable one raises RequestError."""
        if not self._public_key:
            raise RequestError("Updates are off on this device. Set updates.public_key in its config.")
        manifest = verify_update_manifest(signed_manifest, self._public_key)
        slots = self._models.slots
        if manifest.device != self._device_id:
            raise RequestError(f"The update is signed for another device, not for {self._device_id}.")
        if manifest.sha256 == slots.current_sha256:
            return self._build_installed_status()
        pending = self._manifest
        if manifest.serial <= slots.last_serial or (pending and manifest.serial < pending.serial):
            raise StaleSerialError(max(slots.last_serial, pending.serial) if pending else slots.last_serial)
        if manifest.size > MAX_UPDATE_BYTES:
            limit_mb = MAX_UPDATE_BYTES // 10**6
            raise RequestError(f"The bundle is over the limit of {limit_mb} MB. Export fewer variants.")
        self._prepare_partial_file(manifest)
        self._manifest = manifest
        return self._install_if_complete(manifest)

    def add_chunk(self, offset: int, data: bytes) -> TransferStatus:
        """Append `data` if `offset` is the next one expected. Any other chunk is ignored, so repeats are harmless."""
        if not (manifest := self._manifest):
            return {"state": "no offer"}
        with self._get_partial_path(manifest).open("ab") as file:
            if offset == file.tell() and offset + len(data) <= manifest.size:
                file.write(data)
        return self._install_if_complete(manifest)

    def _prepare_partial_file(self, manifest: UpdateManifest) -> None:
        partial_path = self._get_partial_path(manifest)
        partial_path.parent.mkdir(exist_ok=True)
        # Hidden files are the temporary files of atomic writes.
        for stale_path in set(partial_path.parent.glob("[!.]*.part")) - {partial_path}:
            stale_path.unlink()
        partial_path.touch()
        required_bytes = manifest.size - partial_path.stat().st_size + _MIN_FREE_DISK_BYTES
        if required_bytes > shutil.disk_usage(partial_path).free:
            raise RequestError(f"The device's disk has no room for the bundle. It needs {required_bytes / 1e6:.0f} MB.")

    def _install_if_complete(self, manifest: UpdateManifest) -> TransferStatus:
        partial_path = self._get_partial_path(manifest)
        received_bytes = partial_path.stat().st_size
        if received_bytes < manifest.size:
            return {"state": "receiving", "offset": received_bytes, "sha256": manifest.sha256}
        self._manifest = None
        if compute_file_checksum(partial_path) != manifest.sha256:
            partial_path.unlink()
            raise RequestError("The received file is not the bundle that was signed, so it was deleted. Send it again.")
        move_durably(partial_path, self._models.get_update_path(manifest.sha256))
        self._models.install_update(manifest.sha256, manifest.serial)
        return self._build_installed_status()

    def _build_installed_status(self) -> TransferStatus:
        detector = self._models.detector
        return {"state": "installed", "model": detector.bundle.model_id, "variant": detector.variant}

    def _get_partial_path(self, manifest: UpdateManifest) -> Path:
        return self._models.get_update_path(manifest.sha256).with_suffix(".part")


class UpdateDownloader:
    """Downloads an update that is retained at the broker, by subscribing to one chunk at a time.

    Once the daemon runs, call its methods on the worker's thread only. `sha256` is the checksum of the bundle being
    downloaded.
    """

    def __init__(
        self,
        receiver: UpdateReceiver,
        command_store: CommandStore,
        publisher: Publisher,
        worker: Worker,
        send_notice: NoticeCallback,
    ) -> None:
        self._receiver = receiver
        self._command_store = command_store
        self._publisher = publisher
        self._worker = worker
        self._send_notice = send_notice
        self.sha256: str | None = None

    def start_download(self, signed_manifest: str) -> str:
        """Save `signed_manifest`, request its next chunk, and return the result text."""
        status = self._receiver.start_transfer(signed_manifest)
        self._command_store.save_changes(pending_update=signed_manifest)
        self._request_next_chunk(status)
        return "It is fetching the update." if self.sha256 else f"It runs {status['model']}."

    def resume_download(self) -> None:
        """Continue the saved download, if there is one."""
        self._advance_download(lambda: None)

    def end_download(self) -> None:
        """Unsubscribe, and delete the saved manifest."""
        self.sha256 = None
        self._publisher.set_download_subscription(None)
        self._command_store.try_save_changes(pending_update=None)

    def _advance_download(self, add_chunk: Callable[[], object]) -> None:
        if not (signed_manifest := self._command_store.state.pending_update):
            return
        try:
            add_chunk()
            self._request_next_chunk(self._receiver.start_transfer(signed_manifest))
        except (TeawatchError, OSError) as error:
            self.end_download()
            self._send_notice("update_failed", f"Gave up an update that was waiting. {summarize_error(error)}.")

    def _request_next_chunk(self, status: TransferStatus) -> None:
        if status["state"] == "installed":
            self.end_download()
            return
        sha256 = status["sha256"]
        offset = status["offset"]

        def on_chunk(chunk: bytes) -> None:
            self._worker.submit_job(partial(self._process_chunk, sha256, offset, chunk))

        self.sha256 = sha256
        topic = build_chunk_topic(sha256, offset // CHUNK_BYTES)
        self._publisher.set_download_subscription(Subscription(topic, on_chunk))

    def _process_chunk(self, sha256: str, offset: int, chunk: bytes) -> None:
        if sha256 == self.sha256 == self._receiver.sha256:
            # A power cut may have left the start of this chunk on disk.
            missing_data = chunk[offset % CHUNK_BYTES :]
            self._advance_download(partial(self._receiver.add_chunk, offset, missing_data))
        else:  # another update has started since this chunk was requested
            self.resume_download()
