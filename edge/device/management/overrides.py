"""Remote overrides of camera settings, applied over the config file. The config file itself is never written."""

import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from edge.device.camera_config import CameraConfig, RemoteCameraSettings
from edge.device.config import DaemonConfig
from edge.device.management.command_store import CameraOverrides, CommandStore, Override, Overrides, read_command_state
from edge.device.management.rollback import INITIAL_UNCLEAN_START_COUNT, CrashCounter
from edge.device.notices import NoticeCallback
from edge.protocol.signed_commands import SettingsTask
from edge.utils.config import parse_config_values
from edge.utils.errors import ConfigError, RequestError, TeawatchError
from edge.utils.text import match_names

# The settings are published in one message, which small brokers limit to 128 kB.
MAX_ZONES = 50
_SCALAR_KEYS = {"interval", "hours", "block", "latitude", "longitude"}
_CONFIRMATION_PERIOD_S = 60


def read_overrides(config: DaemonConfig) -> Overrides:
    """Return the current overrides of each camera in `config`. Nothing is written, so the daemon may be running."""
    state = read_command_state(config.device.state_dir, config.device.id)
    return _filter_current_overrides(state.overrides, config.camera)


def read_effective_cameras(config: DaemonConfig) -> list[CameraConfig]:
    """Return the cameras of `config` with their overrides applied. Nothing is written."""
    overrides = read_overrides(config)
    return [_apply_overrides(camera, overrides[camera.name]) for camera in config.camera]


class OverrideManager:
    """Keeps the effective `cameras`, and rolls back a change that fails or crashes the daemon.

    `on_change` applies new camera configs to the running daemon, or raises TeawatchError.
    """

    def __init__(
        self, file_cameras: Sequence[CameraConfig], command_store: CommandStore, send_notice: NoticeCallback
    ) -> None:
        self._file_cameras = {camera.name: camera for camera in file_cameras}
        self._command_store = command_store
        self._send_notice = send_notice
        self.on_change: Callable[[list[CameraConfig]], None] = lambda _: None
        self._change_time_s = time.monotonic()
        self._crash_counter = CrashCounter(
            get_count=lambda: command_store.state.unclean_start_count,
            save_count=lambda count: command_store.try_save_changes(unclean_start_count=count),
            roll_back=self._roll_back_after_crashes,
        )
        self._crash_counter.record_start()
        self._drop_stale_overrides()
        try:
            self.cameras = self._build_cameras(command_store.state.overrides)
        except ConfigError as error:
            self._revert_overrides({}, f"they do not fit the config file: {error}")
            self.cameras = list(file_cameras)

    def match_cameras(self, pattern: str) -> list[str]:
        """Return the camera names that match the glob `pattern`, or raise RequestError if none does."""
        if not (names := match_names(pattern, self._file_cameras)):
            raise RequestError(f"It has no camera {pattern}. Use one of: {', '.join(self._file_cameras)}.")
        return names

    def apply_task(self, task: SettingsTask, class_names: Collection[str]) -> str:
        """Apply `task` to all of its cameras or to none, and return the result text.

        Its thresholds must be for `class_names`.
        """
        if unknown_classes := sorted(set(task.thresholds) - set(class_names)):
            raise RequestError(f"Its model has no class {unknown_classes[0]}. Use one of: {', '.join(class_names)}.")
        old_overrides = self._command_store.state.overrides
        camera_names = self.match_cameras(task.cameras)
        new_overrides = old_overrides | {
            name: _merge_task(self._file_cameras[name], old_overrides.get(name, {}), task) for name in camera_names
        }
        if new_overrides == old_overrides:
            return "It had these settings already."
        self._switch_overrides(new_overrides, previous_overrides=old_overrides)
        text = f"Changed the settings of {', '.join(camera_names)}."
        self._send_notice("settings_changed", text)
        return text

    def roll_back(self) -> str:
        """Undo the last change on the owner's command, and return the result text."""
        previous_overrides = self._command_store.state.previous_overrides
        if previous_overrides is None:
            raise RequestError("There is no change to roll back. `edge fleet set --reset` returns to the config file.")
        overrides = _filter_current_overrides(previous_overrides, self._file_cameras.values())
        self._switch_overrides(overrides, previous_overrides=None)
        text = "Went back to the settings before the last change, as ordered."
        self._send_notice("settings_rolled_back", text)
        return text

    def update_confirmation(self, last_result_s: float, stopping: bool = False) -> None:
        """Confirm a pending change once inference has succeeded with it, and its period has passed or the daemon stops.

        `last_result_s` is the monotonic time of the last inference result.
        """
        if self._command_store.state.unclean_start_count is None:
            return
        has_period_ended = stopping or time.monotonic() - self._change_time_s >= _CONFIRMATION_PERIOD_S
        if has_period_ended and last_result_s > self._change_time_s:
            self._command_store.try_save_changes(unclean_start_count=None)
        elif stopping:
            self._crash_counter.record_clean_stop()

    def _switch_overrides(self, overrides: Overrides, previous_overrides: Overrides | None) -> None:
        cameras = self._build_cameras(overrides)
        old_state = self._command_store.state
        self._change_time_s = time.monotonic()
        # Saved before it is applied, so that a crash while applying it is counted.
        self._command_store.save_changes(
            overrides=overrides, previous_overrides=previous_overrides, unclean_start_count=INITIAL_UNCLEAN_START_COUNT
        )
        try:
            self.on_change(cameras)
        except TeawatchError as error:
            self._command_store.try_save_changes(
                overrides=old_state.overrides,
                previous_overrides=old_state.previous_overrides,
                unclean_start_count=old_state.unclean_start_count,
            )
            self.on_change(self.cameras)
            raise RequestError(f"The change failed, and was rolled back: {error}") from None
        self.cameras = cameras

    def _build_cameras(self, overrides: Overrides) -> list[CameraConfig]:
        return [_apply_overrides(camera, overrides.get(name, {})) for name, camera in self._file_cameras.items()]

    def _drop_stale_overrides(self) -> None:
        stored_overrides = self._command_store.state.overrides
        current_overrides = _filter_current_overrides(stored_overrides, self._file_cameras.values())
        if current_overrides == stored_overrides:
            return
        if any(stored_overrides.values()):
            self._command_store.try_save_changes(overrides=current_overrides)
        else:  # a device without overrides needs no file
            self._command_store.stage_changes(overrides=current_overrides)

    def _roll_back_after_crashes(self) -> None:
        previous_overrides = self._command_store.state.previous_overrides or {}
        self._revert_overrides(previous_overrides, "the daemon kept crashing with them")

    def _revert_overrides(self, overrides: Overrides, reason: str) -> None:
        self._command_store.try_save_changes(overrides=overrides, previous_overrides=None, unclean_start_count=None)
        self._send_notice("settings_rolled_back", f"Took back settings from the farm: {reason.rstrip('.')}.")


def _filter_current_overrides(overrides: Overrides, file_cameras: Collection[CameraConfig]) -> Overrides:
    """Drop the overrides of removed cameras, and of keys that were edited in the config file since."""
    current_overrides: Overrides = {}
    for camera in file_cameras:
        file_values = _dump_remote_settings(camera)
        current_overrides[camera.name] = {
            key: override
            for key, override in overrides.get(camera.name, {}).items()
            if override.file_value == file_values.get(key)
        }
    return current_overrides


def _apply_overrides(file_camera: CameraConfig, overrides: CameraOverrides) -> CameraConfig:
    """Return the camera with `overrides`. They are validated like the file, so an invalid one raises ConfigError."""
    values = _dump_remote_settings(file_camera) | {key: override.value for key, override in overrides.items()}
    return file_camera.model_copy(update=dict(parse_config_values(values, Path(), RemoteCameraSettings)))


def _merge_task(file_camera: CameraConfig, overrides: CameraOverrides, task: SettingsTask) -> CameraOverrides:
    """Return the camera's overrides after `task`."""
    base_overrides = {} if task.reset else overrides
    effective_values = _dump_remote_settings(_apply_overrides(file_camera, base_overrides))
    new_values = task.model_dump(include=_SCALAR_KEYS, exclude_none=True)
    if task.thresholds:
        new_values["thresholds"] = effective_values["thresholds"] | task.thresholds
    if task.zones or task.remove_zones:
        new_values["zone"] = _merge_zones(file_camera.name, effective_values["zone"], task)
    file_values = _dump_remote_settings(file_camera)
    new_overrides = {key: Override(value=value, file_value=file_values[key]) for key, value in new_values.items()}
    return base_overrides | new_overrides


def _merge_zones(camera_name: str, zones: list[dict[str, Any]], task: SettingsTask) -> list[dict[str, Any]]:
    zones_by_name = {zone["name"]: zone for zone in zones}
    for zone_name in task.remove_zones:
        if not zones_by_name.pop(zone_name, None):
            raise RequestError(f"{camera_name} has no zone {zone_name}.")
    zones_by_name |= {zone.name: zone.model_dump(mode="json") for zone in task.zones}
    if len(zones_by_name) > MAX_ZONES:
        raise RequestError(f"{camera_name} would have over {MAX_ZONES} zones. Remove some.")
    return list(zones_by_name.values())


def _dump_remote_settings(camera: CameraConfig) -> dict[str, Any]:
    return camera.model_dump(mode="json", include=set(RemoteCameraSettings.model_fields))
