"""The daemon's config file. Field names are the documented TOML keys, and unknown keys are rejected."""

import base64
import hashlib
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator, model_validator

from edge.alerts.types import HOUR_S, AlertRules
from edge.device.camera_config import CameraConfig
from edge.protocol.config import MqttConfig
from edge.utils.config import BaseConfig, ConfigPath, TopicName, load_config_file, parse_config_values
from edge.utils.errors import ConfigError
from edge.utils.state import get_default_state_directory
from edge.utils.system import read_system_file

_PUBLIC_KEY_BYTES = 32


def compute_hardware_id() -> str:
    """Derive a device id from the board's serial number, or else from a MAC address.

    The host name and machine-id are not used, because a cloned SD card duplicates them.
    """
    # Physical interfaces sort before virtual ones.
    interfaces = sorted(Path("/sys/class/net").glob("*"), key=lambda path: (not (path / "device").exists(), path.name))
    for path in (Path("/proc/device-tree/serial-number"), *(interface / "address" for interface in interfaces)):
        identifier = read_system_file(path)
        if identifier.strip("0:"):
            return f"tea-{hashlib.sha256(identifier.encode()).hexdigest()[:10]}"
    raise ConfigError('This machine has no serial number or network address. Set `id = "…"` under [device].')


class DeviceConfig(BaseConfig):
    """The `[device]` section."""

    id: TopicName = Field(default_factory=compute_hardware_id, description="The id in topics; unique in a fleet")
    state_dir: ConfigPath = Field(default_factory=get_default_state_directory, description="Episodes and the outbox")
    max_disk_mb: float = Field(500, ge=1, description="Limit for unsent snapshots and saved frames, never for alerts")
    keep_frames: bool = Field(True, description="Save some full frames for retraining")
    hot_celsius: float = Field(80, description="The temperature at which the frame rate is reduced")


class ModelConfig(BaseConfig):
    """The `[model]` section."""

    bundle: ConfigPath | None = Field(None, description="A .teawatch file; by default the starter model")
    variant: str | None = Field(None, description="By default the fastest that passes its self-test")
    conf: float | None = Field(None, ge=0, le=1, description="One threshold for all classes, instead of the bundle's")


class AlertsConfig(BaseConfig):
    """The `[alerts]` section."""

    confirm_frames: int = Field(3, ge=1, description="The minimum number of frames that confirm a disease")
    window_frames: int = Field(5, ge=1, le=1000, description="The confirmation window, in consecutive usable frames")
    spacing_seconds: float = Field(5, ge=0, description="The minimum time between counted frames of a real camera")
    resolve_frames: int = Field(50, ge=1, description="Usable frames without the disease that resolve an episode")
    resolve_hours: float = Field(24, ge=0, description="The usable hours that those frames must also span")
    blind_hours: float = Field(20, ge=0, description="Hours without a usable frame before a `blind` notice")
    sighting_seconds: float = Field(60, ge=0, description="The minimum time between sightings at one location")

    @model_validator(mode="after")
    def _validate_window(self) -> "AlertsConfig":
        if self.confirm_frames > self.window_frames:
            raise ValueError(
                f"confirm_frames ({self.confirm_frames}) exceeds window_frames ({self.window_frames}), "
                "so nothing would be reported. Raise window_frames"
            )
        return self

    @property
    def rule(self) -> AlertRules:
        """The alert engine's parameters, with durations in seconds."""
        return AlertRules(
            confirm_frames=self.confirm_frames,
            window_frames=self.window_frames,
            resolve_frames=self.resolve_frames,
            resolve_s=HOUR_S * self.resolve_hours,
            outage_s=HOUR_S * self.blind_hours,
        )


class UpdatesConfig(BaseConfig):
    """The `[updates]` section."""

    public_key: str | None = Field(None, description="From `edge fleet keygen`. Without it, updates are off")

    @field_validator("public_key")
    @classmethod
    def _validate_public_key(cls, public_key: str | None) -> str | None:
        try:
            if public_key is None or len(base64.b64decode(public_key.strip(), validate=True)) == _PUBLIC_KEY_BYTES:
                return public_key
        except ValueError:
            pass
        raise ValueError("it is not a public key. Paste the line that `edge fleet keygen` printed")


class DaemonConfig(BaseConfig):
    """The whole config file of `edge run`."""

    device: DeviceConfig = Field(default_factory=DeviceConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    alerts: AlertsConfig = Field(default_factory=AlertsConfig)
    updates: UpdatesConfig = Field(default_factory=UpdatesConfig)
    mqtt: MqttConfig
    camera: list[CameraConfig] = Field(min_length=1)

    @field_validator("camera")
    @classmethod
    def _validate_unique_names(cls, cameras: list[CameraConfig]) -> list[CameraConfig]:
        if len({camera.name for camera in cameras}) < len(cameras):
            raise ValueError("two cameras share a name. Give each its own")
        return cameras


def load_config(path: Path) -> DaemonConfig:
    """Read and validate the TOML file at `path`, or raise ConfigError."""
    return load_config_file(path, DaemonConfig)


def parse_config(settings: dict[str, Any], base_directory: Path) -> DaemonConfig:
    """Validate `settings`, resolving relative paths against `base_directory`, or raise ConfigError."""
    return parse_config_values(settings, base_directory, DaemonConfig)
