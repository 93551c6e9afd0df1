"""Resolves the model and thresholds that a device runs, from its config and its installed updates. Read-only."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, ValidationError

from edge.device.camera_config import RemoteCameraSettings
from edge.device.config import ModelConfig
from edge.device.storage.records import StoredRecord
from edge.inference.bundle import Bundle
from edge.inference.detector import Detector
from edge.utils.errors import summarize_validation_error

MODELS_DIRECTORY_NAME = "models"
SLOTS_FILE_NAME = "slots.json"
SLOTS_FORMAT_VERSION = 1

# The status of the last update, as stored and as published in the health report.
UPDATE_PENDING_CONFIRMATION = "on trial"
UPDATE_CONFIRMED = "kept"
UPDATE_ROLLED_BACK = "rolled back"

log = logging.getLogger(__name__)


class ModelSlots(StoredRecord):
    """The content of `models/slots.json`: the active update and its fallback. None is the configured model."""

    format_version: int = Field(alias="format_version")
    last_serial: int = Field(alias="serial")
    """No update manifest at or below this serial is accepted."""
    base_digest: str = Field(alias="base")
    """The digest of the configured bundle that the updates replace; empty for the starter model."""
    current_sha256: str | None = Field(alias="current")
    previous_sha256: str | None = Field(alias="previous")
    update_status: str | None = Field(alias="outcome")
    unclean_start_count: int = Field(alias="unclean_starts")
    # Release 0.1.0 did not write this key.
    success_count: int = Field(0, alias="good_frames")
    """Frames processed by an unconfirmed update up to the last clean stop. A wake cycle adds only one or two."""

    @classmethod
    def create_empty(cls, last_serial: int = 0, base_digest: str = "") -> "ModelSlots":
        """Create the slots of a device that runs its configured model."""
        return cls(
            format_version=SLOTS_FORMAT_VERSION,
            last_serial=last_serial,
            base_digest=base_digest,
            current_sha256=None,
            previous_sha256=None,
            update_status=None,
            unclean_start_count=0,
        )


def get_update_path(state_dir: Path, sha256: str) -> Path:
    """Return the path of the installed update whose checksum is `sha256`."""
    return state_dir / MODELS_DIRECTORY_NAME / f"{sha256}.teawatch"


def read_model_slots(model_config: ModelConfig, state_dir: Path) -> ModelSlots:
    """Read `slots.json`. The slots are empty if it is missing or invalid, or if another bundle was configured since."""
    path = state_dir / MODELS_DIRECTORY_NAME / SLOTS_FILE_NAME
    try:
        slots = ModelSlots.read_file(path, SLOTS_FORMAT_VERSION)
    except FileNotFoundError:
        slots = ModelSlots.create_empty()
    except ValidationError as error:
        problem = summarize_validation_error(error)
        log.warning("%s is damaged (%s), so the configured model runs. Send the update again.", path, problem)
        # Serials are Unix times in milliseconds, so this prevents the replay of any update from before the damage.
        slots = ModelSlots.create_empty(last_serial=path.stat().st_mtime_ns // 10**6)
    base_digest = Bundle(model_config.bundle).digest if model_config.bundle else ""
    return slots if slots.base_digest == base_digest else ModelSlots.create_empty(slots.last_serial, base_digest)


@dataclass(frozen=True)
class ActiveModel:
    """A loaded detector, with the thresholds that apply to it."""

    detector: Detector
    is_update: bool
    threshold_source: str
    """Where `thresholds` came from, as text for the user."""
    thresholds: dict[str, float]
    """The defaults by class. The detector's own thresholds are lower if a camera needs lower ones."""

    def merge_thresholds(self, camera_thresholds: Mapping[str, float]) -> dict[str, float]:
        """Return the threshold of each of the model's classes, preferring `camera_thresholds`."""
        return {name: camera_thresholds.get(name, threshold) for name, threshold in self.thresholds.items()}

    def format_thresholds(self) -> str:
        """Return the default thresholds and their source on one line."""
        values = ", ".join(f"{name} {threshold:g}" for name, threshold in self.thresholds.items())
        return f"{values} (from {self.threshold_source})"


def load_active_model(model_config: ModelConfig, state_dir: Path, cache_directory: Path | None = None) -> ActiveModel:
    """Load the model that the daemon would run now, without writing to `state_dir`."""
    sha256 = read_model_slots(model_config, state_dir).current_sha256
    return load_model(model_config, get_update_path(state_dir, sha256) if sha256 else None, cache_directory)


def load_model(
    model_config: ModelConfig,
    update_path: Path | None,
    cache_directory: Path | None,
    minimum_thresholds: Mapping[str, float] | None = None,
) -> ActiveModel:
    """Load the bundle at `update_path`, or else the configured one.

    The detector also reports the scores down to `minimum_thresholds`, which is by class.
    """
    is_update = update_path is not None
    bundle = Bundle(update_path or model_config.bundle)
    conf, threshold_source = _resolve_conf(model_config.conf, bundle, is_update)
    thresholds = {info.name: info.threshold if conf is None else conf for info in bundle.manifest.classes}
    score_floor = compute_score_floor(thresholds, minimum_thresholds or {})
    variant = select_update_variant(model_config, bundle) if is_update else model_config.variant
    detector = Detector(bundle.path, variant, conf if score_floor is None else score_floor, memory_dir=cache_directory)
    return ActiveModel(detector, is_update, threshold_source, thresholds)


def compute_minimum_thresholds(cameras: Iterable[RemoteCameraSettings]) -> dict[str, float]:
    """Return the lowest threshold that any camera sets for each class."""
    minimum_thresholds: dict[str, float] = {}
    for camera in cameras:
        for name, threshold in camera.thresholds.items():
            minimum_thresholds[name] = min(threshold, minimum_thresholds.get(name, threshold))
    return minimum_thresholds


def compute_score_floor(thresholds: Mapping[str, float], minimum_thresholds: Mapping[str, float]) -> float | None:
    """Return the single `conf` that serves every camera, or None if no minimum is below its default threshold."""
    lowered_thresholds = [
        minimum_thresholds[name]
        for name, default in thresholds.items()
        if minimum_thresholds.get(name, default) < default
    ]
    return min(*lowered_thresholds, *thresholds.values()) if lowered_thresholds else None


def select_update_variant(model_config: ModelConfig, bundle: Bundle) -> str | None:
    """Return the configured variant if the update `bundle` has it, or else None, which selects the fastest."""
    return model_config.variant if model_config.variant in bundle.list_variants() else None


def _resolve_conf(conf: float | None, bundle: Bundle, is_update: bool) -> tuple[float | None, str]:
    """Return the effective `conf`, and a description of the thresholds' source."""
    calibration = bundle.manifest.site_calibration
    bundle_source = f"the bundle's calibration on {calibration.frame_count} frames" if calibration else "the bundle"
    if conf is None:
        return None, bundle_source
    # A calibrated update is more recent than the config, in which `conf` cannot be changed remotely.
    if calibration and is_update:
        return None, f"{bundle_source}, in place of [model] conf = {conf:g}"
    return conf, f"[model] conf, in place of {bundle_source}"
