"""Verification and execution of the owner's signed commands, which the CLI and the topics call orders."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from edge.device.config import DaemonConfig, load_config
from edge.device.management.command_store import CommandStore, StoredCommandResult
from edge.device.management.downloads import UpdateDownloader
from edge.device.management.models import ModelManager
from edge.device.management.overrides import OverrideManager
from edge.device.management.worker import Worker
from edge.device.mqtt.limits import TokenBucket
from edge.device.mqtt.publisher import Publisher
from edge.device.storage.samples import SampleStore
from edge.protocol.messages.base import MAX_TEXT_LENGTH
from edge.protocol.messages.device import MAX_COMMAND_RESULTS
from edge.protocol.signed_commands import (
    MAX_COMMAND_BYTES,
    CollectTask,
    RestartTask,
    RollbackTask,
    SettingsTask,
    SignedCommand,
    Task,
    UpdateTask,
    verify_command,
)
from edge.utils.errors import RequestError, TeawatchError, summarize_error

_MAX_PENDING_COMMANDS = 200
# The token bucket that keeps forged commands from filling the log: capacity, and refill interval in seconds.
_WARNING_RATE_LIMIT = (20, 60)

log = logging.getLogger(__name__)


class RestartController:
    """Stops the daemon for a commanded restart, after which `is_requested` is set.

    Without `config_file`, a request does nothing: a device that sleeps restarts on every wake cycle.
    """

    def __init__(self, config_file: Path | None, stop_daemon: Callable[[], None]) -> None:
        self._config_file = config_file
        self._stop_daemon = stop_daemon
        self.is_requested = False

    def request_restart(self) -> None:
        """Schedule a restart, or raise RequestError if the config file is now invalid.

        A daemon that fails to start cannot be reached remotely.
        """
        if not self._config_file:
            return
        try:
            load_config(self._config_file).mqtt.build_broker()
        except TeawatchError as error:
            raise RequestError(f"It would not start again, so it keeps running. {error}") from None
        self.is_requested = True

    def stop_if_requested(self) -> None:
        """Stop the daemon if a restart is scheduled."""
        if self.is_requested:
            self._stop_daemon()


class SignedCommandExecutor:
    """Executes signed commands on the worker's thread, in serial order, and stores each result.

    `publish_settings` is called after each batch, to report the results.
    """

    def __init__(
        self,
        *,
        config: DaemonConfig,
        publisher: Publisher,
        worker: Worker,
        command_store: CommandStore,
        overrides: OverrideManager,
        models: ModelManager,
        downloader: UpdateDownloader,
        sample_store: SampleStore,
        restart_controller: RestartController,
        publish_settings: Callable[[], None],
    ) -> None:
        self._device_id = config.device.id
        self._public_key = config.updates.public_key
        self._can_save_samples = config.device.keep_frames
        self._publisher = publisher
        self._worker = worker
        self._command_store = command_store
        self._overrides = overrides
        self._models = models
        self._downloader = downloader
        self._sample_store = sample_store
        self._restart_controller = restart_controller
        self._publish_settings = publish_settings
        self._lock = threading.Lock()
        self._pending_messages: list[tuple[str, bytes]] = []
        self._warning_limit = TokenBucket(*_WARNING_RATE_LIMIT)

    def on_message(self, topic: str, payload: bytes) -> None:
        """Add a message to the next batch."""
        with self._lock:
            if not self._pending_messages:
                self._worker.submit_job(self._process_batch)
            if len(self._pending_messages) < _MAX_PENDING_COMMANDS:
                self._pending_messages.append((topic, payload[:MAX_COMMAND_BYTES]))

    def save_collection_progress(self) -> None:
        """Save the number of frames that each camera has yet to collect, if it changed."""
        counts = self._sample_store.requested_counts
        if counts != self._command_store.state.requested_sample_counts:
            self._command_store.try_save_changes(requested_sample_counts=counts)

    def _process_batch(self) -> None:
        # A broker delivers retained messages in any order, so all are needed before sorting.
        self._publisher.wait_for_retained()
        with self._lock:
            messages = self._pending_messages
            self._pending_messages = []
        commands = [command for _, payload in messages if (command := self._verify_payload(payload))]
        for command in sorted(commands, key=lambda command: command.serial):
            last_serial = self._command_store.state.last_serial
            if command.serial > last_serial:
                self._execute_command(command)
            else:
                self._log_ignored(f"its serial {command.serial} is not above the last one executed, {last_serial}")
        self._restart_controller.stop_if_requested()
        self._publish_settings()
        # Delete the retained commands from the broker.
        for topic, _ in messages:
            self._publisher.publish_retained(topic, b"", ignore_budget=True)

    def _verify_payload(self, payload: bytes) -> SignedCommand | None:
        if not self._public_key:
            self._log_ignored("updates.public_key is not set")
        elif not (command := verify_command(payload, self._public_key)):
            self._log_ignored("it is not signed with this device's key, or is for a later release")
        elif command.device != self._device_id:
            self._log_ignored("it is signed for another device")
        else:
            return command
        return None

    def _log_ignored(self, reason: str) -> None:
        if self._warning_limit.try_acquire():
            log.warning("Ignored an order: %s", reason)

    def _execute_command(self, command: SignedCommand) -> None:
        # The serial is saved together with the command's effect, so a power cut leaves both or neither.
        self._command_store.stage_changes(last_serial=command.serial)
        has_succeeded = False
        try:
            text = self._execute_task(command.task)
            has_succeeded = True
        except TeawatchError as error:
            text = str(error)
        except OSError as error:
            text = f"The device's disk failed: {summarize_error(error)}."
        action = command.task.action
        log.info("%s the order `%s`: %s", "Carried out" if has_succeeded else "Refused", action, text)
        result = StoredCommandResult(
            serial=command.serial, action=action, ok=has_succeeded, text=text[:MAX_TEXT_LENGTH]
        )
        results = [*self._command_store.state.results, result]
        self._command_store.try_save_changes(results=results[-MAX_COMMAND_RESULTS:])

    def _execute_task(self, task: Task) -> str:
        """Execute `task`, and return its result text."""
        match task:
            case SettingsTask():
                return self._change_settings(task)
            case UpdateTask():
                return self._downloader.start_download(task.offer)
            case CollectTask():
                return self._request_samples(task)
            case RollbackTask():
                return self._overrides.roll_back() if task.of == "settings" else self._roll_back_model()
            case RestartTask():
                return self._request_restart()

    def _change_settings(self, task: SettingsTask) -> str:
        # The classes of an update that is still downloading are unknown, so any class name is accepted.
        is_downloading = self._command_store.state.pending_update
        class_names = task.thresholds if is_downloading else self._models.active_model.thresholds
        return self._overrides.apply_task(task, class_names)

    def _request_samples(self, task: CollectTask) -> str:
        if not self._can_save_samples:
            raise RequestError("It keeps no frames. Remove `keep_frames = false` from its config.")
        counts = dict.fromkeys(self._overrides.match_cameras(task.cameras), task.frames)
        self._command_store.save_changes(requested_sample_counts=self._sample_store.requested_counts | counts)
        self._sample_store.request_samples(counts)
        return f"It keeps the next {task.frames} ordinary frames of {', '.join(counts)}."

    def _roll_back_model(self) -> str:
        self._command_store.save_changes()
        # Otherwise a replayed manifest could reinstall the update that the owner removed.
        self._models.advance_serial(self._command_store.state.last_serial)
        if self._command_store.state.pending_update:
            self._downloader.end_download()
            return f"Dropped the update that it was fetching. It runs {self._models.detector.bundle.model_id}."
        self._models.roll_back()
        return f"It runs {self._models.detector.bundle.model_id} again."

    def _request_restart(self) -> str:
        # Unless its serial is on disk, the command would be executed again after every restart.
        self._command_store.save_changes()
        self._restart_controller.request_restart()
        return "Restarted."
