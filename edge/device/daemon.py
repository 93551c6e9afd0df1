"""`edge run`: the composition root of the device, and its main loop.

`build_daemon` creates every component and passes it its dependencies. `Daemon` runs them: threads for each camera,
one for MQTT delivery and one for remote commands, while the main thread saves, reports and notifies the watchdog.
"""

import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.config import AlertsConfig, DaemonConfig, load_config
from edge.device.management.active_model import compute_minimum_thresholds
from edge.device.management.command_store import CommandStore
from edge.device.management.commands import CommandHandler
from edge.device.management.downloads import UpdateDownloader, UpdateReceiver
from edge.device.management.models import ModelManager
from edge.device.management.overrides import OverrideManager
from edge.device.management.signed_commands import RestartController, SignedCommandExecutor
from edge.device.management.worker import Worker
from edge.device.monitoring.device_monitor import DeviceMonitor
from edge.device.monitoring.health import HealthReporter
from edge.device.monitoring.log_file import attach_log_file, read_log_tail
from edge.device.monitoring.reporters import CameraStateReporter, DiscoveryReporter, SettingsReporter
from edge.device.monitoring.wake_cycle import WakeCycle
from edge.device.monitoring.watchdog import Watchdog, notify_systemd
from edge.device.mqtt.home_assistant import BIRTH_TOPIC
from edge.device.mqtt.limits import DataBudget
from edge.device.mqtt.publisher import Publisher
from edge.device.mqtt.router import TopicRouter
from edge.device.notices import NoticeSender
from edge.device.pipeline.camera_pipeline import CameraPipeline
from edge.device.pipeline.capture import CaptureLoop, open_configured_camera
from edge.device.pipeline.recorder import EventRecorder, build_camera_removed_alerts
from edge.device.storage.journal import OutboxMessage
from edge.device.storage.samples import SampleStore
from edge.device.storage.store import StateStore
from edge.protocol.topics import CHUNK, COMMAND, SIGNED_COMMANDS, VERDICTS, build_device_topic

StopQueue = SimpleQueue[Exception | None]
"""Reasons to stop: a thread's exception, or None for a requested stop. SimpleQueue is safe in a signal handler."""

_LOOP_INTERVAL_S = 0.5
# How long a stop waits for the cameras, and again for the broker. Unsent messages stay in the outbox.
_JOIN_TIMEOUT_S = 4.0
# Fractions of `max_disk_mb`. The rest is for SQLite's WAL, which can grow as large as the journal.
_JOURNAL_DISK_FRACTION = 0.1
_SAMPLES_DISK_FRACTION = 0.8

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Daemon:
    """Runs the components that `build_daemon` created. `wake_cycle` is set if the device sleeps between runs."""

    device_id: str
    store: StateStore
    models: ModelManager
    overrides: OverrideManager
    pipelines: Sequence[CameraPipeline]
    publisher: Publisher
    worker: Worker
    signed_commands: SignedCommandExecutor
    restart_controller: RestartController
    monitor: DeviceMonitor
    watchdog: Watchdog
    health_reporter: HealthReporter
    state_reporter: CameraStateReporter
    settings_reporter: SettingsReporter
    discovery_reporter: DiscoveryReporter | None
    wake_cycle: WakeCycle | None
    stop_queue: StopQueue

    def run(self, duration_s: float | None = None) -> None:
        """Run on the main thread until SIGTERM, SIGINT, a restart command, the wake cycle's end or `duration_s`."""
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: self.stop_queue.put(None))
        self._log_model()

        self.watchdog.start_task("delivery")
        record_delivery_progress = partial(self.watchdog.record_progress, "delivery")
        delivery_thread = self._start_thread(partial(self.publisher.run, record_delivery_progress))
        camera_threads = [self._start_thread(pipeline.run) for pipeline in self.pipelines]
        self._start_thread(self.worker.run)
        notify_systemd("READY=1")

        error = self._run_main_loop(camera_threads, deadline_s=time.monotonic() + (duration_s or math.inf))

        if not self.restart_controller.is_requested:
            notify_systemd("STOPPING=1")
        for pipeline in self.pipelines:
            pipeline.stop()
        _join_threads(camera_threads)
        # The status `stopped` means a deliberate stop. After an error, the MQTT last will reports `offline`.
        if error:
            raise error
        self._shut_down(delivery_thread, camera_threads)

    def _run_main_loop(self, camera_threads: Sequence[threading.Thread], deadline_s: float) -> Exception | None:
        """Run the periodic work until a stop, and return the exception of a failed thread, if that was the reason."""
        while time.monotonic() < deadline_s:
            self.monitor.run_checks()
            self._save_alert_states()
            self._update_remote_management()
            self.watchdog.send_keepalive()
            # A device that sleeps reports once, after its cameras have finished.
            if not (self.wake_cycle and any(thread.is_alive() for thread in camera_threads)):
                self._publish_status()
                if self._is_wake_cycle_finished():
                    break
            try:
                return self.stop_queue.get(timeout=_LOOP_INTERVAL_S)
            except Empty:
                continue
        return None

    def _shut_down(self, delivery_thread: threading.Thread, camera_threads: Sequence[threading.Thread]) -> None:
        self._save_alert_states(stopping=True)
        self.models.record_clean_stop()
        self._update_remote_management(stopping=True)
        self.publisher.stop(b"sleeping" if self.wake_cycle else b"stopped")
        if self.wake_cycle:
            self.wake_cycle.save_history()
        _join_threads([delivery_thread])
        self.store.ensure_findings_persisted()
        if not any(thread.is_alive() for thread in (delivery_thread, *camera_threads)):
            self.store.close()

    def _save_alert_states(self, stopping: bool = False) -> None:
        for pipeline in self.pipelines:
            pipeline.recorder.save_if_due(time.monotonic(), stopping)

    def _update_remote_management(self, stopping: bool = False) -> None:
        self.overrides.update_confirmation(max(pipeline.last_result_s for pipeline in self.pipelines), stopping)
        self.signed_commands.save_collection_progress()
        self.settings_reporter.publish_changes()

    def _publish_status(self) -> None:
        if self.discovery_reporter:
            self.discovery_reporter.publish_changes()
        is_health_due = self.health_reporter.publish_if_due()
        self.state_reporter.publish_changes(is_health_due)

    def _is_wake_cycle_finished(self) -> bool:
        # A queued reason to stop takes precedence, so that a thread's exception is not lost.
        if not self.wake_cycle or not self.stop_queue.empty():
            return False
        return self.wake_cycle.is_finished(self.publisher, self.worker.pending_job_count)

    def _log_model(self) -> None:
        model = self.models.active_model
        detector = model.detector
        log.info("Device %s is running %s as %s", self.device_id, detector.bundle.model_id, detector.variant)
        log.info("Thresholds: %s", model.format_thresholds())
        # An unknown class is not an error, because an update may have removed a class that the config names.
        for camera in (pipeline.camera for pipeline in self.pipelines):
            for class_name in sorted(camera.thresholds.keys() - model.thresholds.keys()):
                log.warning("Camera %s has a threshold for %s, a class that the model lacks", camera.name, class_name)

    def _start_thread(self, target: Callable[[], None]) -> threading.Thread:
        """Start a thread whose failure stops the daemon, so that systemd restarts the whole process."""

        def run_target() -> None:
            try:
                target()
            except Exception as error:
                self.stop_queue.put(error)

        thread = threading.Thread(target=run_target, daemon=True)
        thread.start()
        return thread


def run_daemon(config_file: Path, once: bool, wake_interval_s: float | None) -> None:
    """Run the daemon with `config_file`, and re-execute the process after a restart command."""
    config = load_config(config_file)
    with attach_log_file(config.device.state_dir):
        daemon = build_daemon(config, once, wake_interval_s, config_file=None if once else config_file)
        daemon.run()
    if daemon.restart_controller.is_requested:
        # Replacing the process works under any supervisor, or none.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def build_daemon(
    config: DaemonConfig, once: bool = False, wake_interval_s: float | None = None, config_file: Path | None = None
) -> Daemon:
    """Open the state directory, load the model, and create and connect every component. No thread is started.

    Args:
        config: The validated config.
        once: Capture from each camera once, deliver the messages and exit.
        wake_interval_s: The time between runs with `once`. If None, it is estimated from past runs.
        config_file: The file that a restart would read. If None, restart commands do nothing.
    """
    device_id = config.device.id
    state_dir = config.device.state_dir
    broker = config.mqtt.build_broker()
    header_factory = HeaderFactory(device_id)
    watchdog = Watchdog()
    stop_queue: StopQueue = SimpleQueue()

    # Storage.
    disk_bytes = 1e6 * config.device.max_disk_mb
    store = StateStore(state_dir, _JOURNAL_DISK_FRACTION * disk_bytes)
    store.bind_to_device(device_id)
    sample_store = SampleStore(state_dir, _SAMPLES_DISK_FRACTION * disk_bytes if config.device.keep_frames else 0)
    command_store = CommandStore(state_dir, device_id)
    sample_store.request_samples(command_store.state.requested_sample_counts)
    send_notice = NoticeSender(store, header_factory).send_notice
    monitor = DeviceMonitor(config.device.hot_celsius, store.database, sample_store, send_notice)

    # The effective settings and model. Either may be rolled back here, after repeated crashes.
    overrides = OverrideManager(config.camera, command_store, send_notice)
    models = ModelManager(config.model, state_dir, send_notice, compute_minimum_thresholds(overrides.cameras))

    # MQTT delivery.
    budget_mb = config.mqtt.daily_budget_mb
    budget = DataBudget(store, None if budget_mb is None else 1e6 * budget_mb, header_factory.get_local_date)
    router = TopicRouter()
    camera_names = [camera.name for camera in config.camera]
    publisher = Publisher(broker, device_id, camera_names, store, budget, router)

    # Camera pipelines.
    _remove_unconfigured_cameras(store, camera_names, header_factory)
    pipelines = []
    for camera in overrides.cameras:
        recorder = EventRecorder(camera, config.alerts, store, sample_store, header_factory)
        processed_files = store.get_processed_files(camera.name)
        capture_loop = CaptureLoop(
            camera,
            open_camera=partial(open_configured_camera, processed_files=processed_files, once=once),
            get_detector=lambda: models.detector,
            is_hot=lambda: monitor.is_hot,
        )
        pipelines.append(
            CameraPipeline(camera, capture_loop, recorder, models, watchdog, camera_count=len(camera_names), once=once)
        )
    overrides.on_change = partial(_reconfigure_pipelines, pipelines, models, config.alerts)

    # Model downloads.
    worker = Worker()
    update_receiver = UpdateReceiver(config.updates.public_key, device_id, models)
    downloader = UpdateDownloader(update_receiver, command_store, publisher, worker, send_notice)

    # Status reports.
    capture_interval_s = min(camera.resolved_source.interval_s for camera in overrides.cameras)
    wake_cycle = WakeCycle(state_dir, wake_interval_s, capture_interval_s) if once else None
    health_reporter = HealthReporter(
        device_config=config.device,
        publisher=publisher,
        budget=budget,
        store=store,
        models=models,
        monitor=monitor,
        pipelines=pipelines,
        header_factory=header_factory,
        next_wake_s=wake_cycle.next_wake_s if wake_cycle else None,
    )
    state_reporter = CameraStateReporter(device_id, publisher, store.journal, pipelines)
    settings_reporter = SettingsReporter(
        device_id=device_id,
        public_key=config.updates.public_key,
        publisher=publisher,
        command_store=command_store,
        overrides=overrides,
        models=models,
        downloader=downloader,
        header_factory=header_factory,
    )
    discovery_reporter = None
    if config.mqtt.home_assistant:
        discovery_reporter = DiscoveryReporter(
            device_id=device_id,
            cameras=config.camera,
            publisher=publisher,
            models=models,
            header_factory=header_factory,
            wake_cycle=wake_cycle,
        )
        router.add_request_handler(BIRTH_TOPIC, discovery_reporter.on_birth_message)

    # Remote commands.
    commands = CommandHandler(
        device_id=device_id,
        publisher=publisher,
        budget=budget,
        worker=worker,
        pipelines=pipelines,
        models=models,
        update_receiver=update_receiver,
        sample_store=sample_store,
        build_health=health_reporter.build_health,
        read_log_tail=partial(read_log_tail, state_dir),
    )
    restart_controller = RestartController(config_file, stop_daemon=partial(stop_queue.put, None))
    signed_commands = SignedCommandExecutor(
        config=config,
        publisher=publisher,
        worker=worker,
        command_store=command_store,
        overrides=overrides,
        models=models,
        downloader=downloader,
        sample_store=sample_store,
        restart_controller=restart_controller,
        publish_settings=settings_reporter.publish_changes,
    )
    router.add_request_handler(build_device_topic(device_id, COMMAND), commands.on_command)
    router.add_request_handler(build_device_topic(device_id, CHUNK), commands.on_chunk)
    router.add_retained_handler(build_device_topic(device_id, VERDICTS), commands.on_verdicts)
    router.add_wildcard_handler(build_device_topic(device_id, SIGNED_COMMANDS), signed_commands.on_message)
    downloader.resume_download()

    return Daemon(
        device_id=device_id,
        store=store,
        models=models,
        overrides=overrides,
        pipelines=pipelines,
        publisher=publisher,
        worker=worker,
        signed_commands=signed_commands,
        restart_controller=restart_controller,
        monitor=monitor,
        watchdog=watchdog,
        health_reporter=health_reporter,
        state_reporter=state_reporter,
        settings_reporter=settings_reporter,
        discovery_reporter=discovery_reporter,
        wake_cycle=wake_cycle,
        stop_queue=stop_queue,
    )


def _remove_unconfigured_cameras(store: StateStore, camera_names: Sequence[str], header_factory: HeaderFactory) -> None:
    """Resolve the episodes and delete the state of each stored camera that is not in `camera_names`."""
    for name in set(store.list_cameras()) - set(camera_names):
        alerts = build_camera_removed_alerts(name, store.get_alert_state(name), header_factory)
        store.remove_camera(name, [OutboxMessage.from_event(alert) for alert in alerts])


def _reconfigure_pipelines(
    pipelines: Sequence[CameraPipeline],
    models: ModelManager,
    alerts_config: AlertsConfig,
    cameras: Sequence[CameraConfig],
) -> None:
    """Apply `cameras`, in the order of `pipelines`, to the running daemon."""
    models.set_minimum_thresholds(compute_minimum_thresholds(cameras))
    for pipeline, camera in zip(pipelines, cameras, strict=True):
        if camera != pipeline.camera:
            pipeline.configure(camera, alerts_config)


def _join_threads(threads: Sequence[threading.Thread]) -> None:
    deadline_s = time.monotonic() + _JOIN_TIMEOUT_S
    for thread in threads:
        thread.join(max(0, deadline_s - time.monotonic()))
