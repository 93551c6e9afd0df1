"""Reporters for the retained camera state, settings and discovery topics. Each publishes on change, to save data."""

import threading
from collections.abc import Sequence

from edge.device.camera_config import CameraConfig
from edge.device.clock import HeaderFactory
from edge.device.management.command_store import CommandStore
from edge.device.management.downloads import UpdateDownloader
from edge.device.management.models import ModelManager
from edge.device.management.overrides import OverrideManager
from edge.device.monitoring.health import MAX_REPORT_INTERVAL_S
from edge.device.monitoring.wake_cycle import WakeCycle
from edge.device.mqtt.home_assistant import build_discovery_message
from edge.device.mqtt.limits import TokenBucket
from edge.device.mqtt.publisher import Publisher
from edge.device.pipeline.camera_pipeline import CameraPipeline
from edge.device.storage.journal import Journal
from edge.protocol.messages.device import CameraSettings, Settings, ZoneSettings
from edge.protocol.messages.events import CameraState
from edge.protocol.topics import SETTINGS, build_device_topic, build_state_topic

# Token buckets: capacity, and refill interval in seconds.
_STATE_RATE_LIMIT = (20, 120)
# Detection counts change with every false positive, so a change of counts alone has a lower rate.
_COUNTS_RATE_LIMIT = (20, MAX_REPORT_INTERVAL_S)
# For settings in which only the number of frames to collect has changed.
_PROGRESS_RATE_LIMIT = (3, 900)
_BIRTH_RATE_LIMIT = (3, 600)


class CameraStateReporter:
    """Publishes each camera's `state` topic."""

    def __init__(
        self, device_id: str, publisher: Publisher, journal: Journal, pipelines: Sequence[CameraPipeline]
    ) -> None:
        self._device_id = device_id
        self._publisher = publisher
        self._journal = journal
        self._pipelines = pipelines
        self._published_states: dict[str, CameraState] = {}
        self._state_limits = {pipeline.camera.name: TokenBucket(*_STATE_RATE_LIMIT) for pipeline in pipelines}
        self._counts_limits = {pipeline.camera.name: TokenBucket(*_COUNTS_RATE_LIMIT) for pipeline in pipelines}

    def publish_changes(self, is_health_due: bool) -> None:
        """Publish the states that changed. `is_health_due` lifts the rate limits and refreshes open episodes."""
        # Read before the states, so that each state reflects every event up to this sequence number.
        journal_name, sequence = self._journal.get_head()
        for pipeline in self._pipelines:
            camera_name = pipeline.camera.name
            state = pipeline.recorder.build_camera_state()
            if state and self._should_publish(camera_name, state, is_health_due):
                self._published_states[camera_name] = state
                topic = build_device_topic(self._device_id, build_state_topic(camera_name))
                sequenced_state = state.model_copy(update={"journal": journal_name, "sequence": sequence})
                self._publisher.publish_retained(topic, sequenced_state.to_bytes())

    def _should_publish(self, camera_name: str, state: CameraState, is_health_due: bool) -> bool:
        published_state = self._published_states.get(camera_name)
        if not published_state or (is_health_due and state.episodes):
            return True
        if _get_state_change_key(state) != _get_state_change_key(published_state):
            return is_health_due or self._state_limits[camera_name].try_acquire()
        if state.findings != published_state.findings:
            return is_health_due or self._counts_limits[camera_name].try_acquire()
        return False


def _get_state_change_key(state: CameraState) -> object:
    episodes = [(episode.episode, episode.trend, len(episode.spots)) for episode in state.episodes]
    return state.reason, state.blind, episodes, len(state.standing), len(state.silenced)


class SettingsReporter:
    """Publishes the `settings` topic: the effective settings and the results of signed commands. Thread-safe."""

    def __init__(
        self,
        *,
        device_id: str,
        public_key: str | None,
        publisher: Publisher,
        command_store: CommandStore,
        overrides: OverrideManager,
        models: ModelManager,
        downloader: UpdateDownloader,
        header_factory: HeaderFactory,
    ) -> None:
        self._topic = build_device_topic(device_id, SETTINGS)
        self._public_key = public_key and public_key.strip()
        self._publisher = publisher
        self._command_store = command_store
        self._overrides = overrides
        self._models = models
        self._downloader = downloader
        self._header_factory = header_factory
        self._lock = threading.Lock()
        self._progress_limit = TokenBucket(*_PROGRESS_RATE_LIMIT)
        self._published_change_key: object = None
        self._published_counts: dict[str, int] = {}

    def publish_changes(self) -> None:
        """Publish a change of settings regardless of the data budget, and collection progress within a rate limit."""
        with self._lock:
            counts = self._command_store.state.requested_sample_counts
            change_key = self._get_change_key()
            has_changed = change_key != self._published_change_key
            if has_changed or (counts != self._published_counts and self._progress_limit.try_acquire()):
                self._published_change_key = change_key
                self._published_counts = counts
                payload = self._build_settings().to_bytes()
                self._publisher.publish_retained(self._topic, payload, ignore_budget=has_changed)

    def _get_change_key(self) -> object:
        state = self._command_store.state
        collecting_cameras = [camera_name for camera_name, count in state.requested_sample_counts.items() if count]
        return state.results, self._models.active_model.thresholds, self._downloader.sha256, collecting_cameras

    def _build_settings(self) -> Settings:
        state = self._command_store.state
        return Settings(
            **self._header_factory.build_time_fields(),
            cameras={camera.name: self._build_camera_settings(camera) for camera in self._overrides.cameras},
            public_key=self._public_key,
            serial=max(state.last_serial, self._models.slots.last_serial),
            outcomes=list(state.results),
            fetching=self._downloader.sha256,
        )

    def _build_camera_settings(self, camera: CameraConfig) -> CameraSettings:
        state = self._command_store.state
        return CameraSettings(
            block=camera.block,
            latitude=camera.latitude,
            longitude=camera.longitude,
            mode=camera.mode,
            interval=camera.resolved_source.interval_s,
            hours=camera.hours or None,
            zones=[ZoneSettings(**zone.model_dump()) for zone in camera.zone],
            thresholds=self._models.active_model.merge_thresholds(camera.thresholds),
            from_farm=sorted(state.overrides.get(camera.name, {})),
            frames_to_collect=state.requested_sample_counts.get(camera.name, 0),
        )


class DiscoveryReporter:
    """Publishes the Home Assistant discovery message."""

    def __init__(
        self,
        *,
        device_id: str,
        cameras: Sequence[CameraConfig],
        publisher: Publisher,
        models: ModelManager,
        header_factory: HeaderFactory,
        wake_cycle: WakeCycle | None,
    ) -> None:
        self._device_id = device_id
        self._cameras = cameras
        self._publisher = publisher
        self._models = models
        self._header_factory = header_factory
        self._wake_cycle = wake_cycle
        self._birth_limit = TokenBucket(*_BIRTH_RATE_LIMIT)
        self._published_diseases: list[str] | None = None

    def publish_changes(self) -> None:
        """Publish at the start, when the model's diseases change, and after Home Assistant restarts."""
        diseases = self._models.detector.bundle.manifest.diseases
        if diseases == self._published_diseases:
            return
        self._published_diseases = diseases
        wake_cycle = self._wake_cycle
        wake_interval_s = wake_cycle.next_wake_s if wake_cycle else None
        topic, payload = build_discovery_message(self._device_id, self._cameras, diseases, wake_interval_s)
        if not wake_cycle or wake_cycle.should_publish_discovery(self._header_factory.get_local_date(), payload):
            self._publisher.publish_retained(topic, payload)

    def on_birth_message(self, payload: bytes) -> None:
        """Schedule another discovery message when Home Assistant comes online."""
        if payload == b"online" and self._birth_limit.try_acquire():
            self._published_diseases = None
