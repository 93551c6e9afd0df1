"""The checks of `edge doctor`. Each reports what it measured and, if it fails, how to fix the cause."""

import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from edge.cameras.auth import clear_auth_backoff
from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.device.clock import is_clock_synchronized
from edge.device.config import DaemonConfig, load_config
from edge.device.management.active_model import load_active_model
from edge.device.management.overrides import read_overrides
from edge.device.monitoring.hardware import read_hardware_status
from edge.device.pipeline.frame_quality import assess_frame_quality
from edge.images import encode_jpeg
from edge.inference.detector import Detector
from edge.protocol.connection import ClientOptions, ConnectionLostError, Connector
from edge.protocol.messages.device import Reply
from edge.protocol.topics import REPLY, build_device_topic
from edge.utils.errors import TeawatchError, summarize_error
from edge.utils.files import path_exists

_MIN_FREE_DISK_MB = 200
# A board that is sold as 1 GB reports about 900 MB.
_MIN_MEMORY_MB = 800


@dataclass(frozen=True)
class CheckResult:
    """The result of one check. The status `note` is a warning: the device will still run."""

    status: Literal["ok", "note", "FAIL"]
    subject: str
    message: str
    jpeg: bytes = b""
    """The frame that a camera check captured."""


class _NonFatalError(Exception):
    """A check has found a condition that deserves a warning, but does not stop the device from running."""


def run_checks(config_path: Path) -> Iterator[CheckResult]:
    """Yield the result of each check as it completes. If the config is invalid, the checks that need it are skipped."""
    try:
        config = load_config(config_path)
    except TeawatchError as error:
        yield _convert_error("config", error)
    else:
        yield CheckResult("ok", "config", f"{config_path}, for device {config.device.id}")
        yield from _check_overrides(config)
        model_result, detector = _check_model(config)
        yield model_result
        yield from (_check_camera(camera, detector) for camera in config.camera)
        yield _run_check("broker", lambda: _check_broker(config))
        yield _run_check("disk", lambda: _check_disk(config.device.state_dir))
        yield _run_check("heat", lambda: _check_temperature(config.device.hot_celsius))
    yield _run_check("memory", _check_memory)
    yield _run_check("power", _check_power)
    yield _run_check("clock", _check_clock)


def _run_check(subject: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult("ok", subject, check())
    except _NonFatalError as warning:
        return CheckResult("note", subject, str(warning))
    except (TeawatchError, OSError) as error:
        return _convert_error(subject, error)


def _convert_error(subject: str, error: TeawatchError | OSError) -> CheckResult:
    if isinstance(error, OSError):
        message = f"{error.filename}: {summarize_error(error)}. Check its owner and the free space."
        return CheckResult("FAIL", subject, message)
    return CheckResult("FAIL", subject, str(error))


def _check_overrides(config: DaemonConfig) -> list[CheckResult]:
    try:
        overrides = read_overrides(config)
    except (TeawatchError, OSError) as error:
        return [_convert_error("orders", error)]
    return [
        CheckResult("note", f"camera {name}", f"The farm has set {', '.join(keys)}. A later edit of the config wins.")
        for name, keys in overrides.items()
        if keys
    ]


def _check_model(config: DaemonConfig) -> tuple[CheckResult, Detector | None]:
    try:
        # With an empty cache, every variant is self-tested and timed again.
        with tempfile.TemporaryDirectory() as cache_directory:
            model = load_active_model(config.model, config.device.state_dir, Path(cache_directory))
    except (TeawatchError, OSError) as error:
        return _convert_error("model", error), None
    origin = ", a remote update," if model.is_update else ""
    message = f"{model.detector.bundle.model_id}{origin} passes its self-test as {model.detector.variant}."
    return CheckResult("ok", "model", f"{message} Thresholds: {model.format_thresholds()}"), model.detector


def _check_camera(camera_config: CameraConfig, detector: Detector | None) -> CheckResult:
    subject = f"camera {camera_config.name}"
    source = camera_config.resolved_source
    clear_auth_backoff(source)
    try:
        with closing(open_camera(source)) as camera:
            frame = camera.read()
    except EOFError:
        frame = None
    except (TeawatchError, OSError) as error:
        return _convert_error(subject, error)
    if not frame:
        return CheckResult("note", subject, f"{source.name} has no readable photos yet. Check that they arrive there.")
    if hint := assess_frame_quality(frame.image, detector, camera_config.tile).hint:
        return CheckResult("FAIL", subject, hint, encode_jpeg(frame.image))
    height, width = frame.image.shape[:2]
    return CheckResult("ok", subject, f"{width}×{height}, usable.", encode_jpeg(frame.image))


def _check_broker(config: DaemonConfig) -> str:
    broker = config.mqtt.build_broker()
    topic = build_device_topic(config.device.id, REPLY)
    # With the daemon's client id, the broker would disconnect a running daemon.
    options = ClientOptions(f"teawatch-doctor-{uuid.uuid4().hex[:6]}")
    try:
        with closing(Connector(broker, options).connect()) as connection:
            reason_code = connection.publish(topic, Reply(id="doctor", ok=True).to_bytes())
    except ConnectionLostError as error:
        raise TeawatchError(
            f"No connection to {broker}: {error}. Check the network, and the address, login and certificates in [mqtt]."
        ) from None
    if reason_code.is_failure:
        raise TeawatchError(f"{broker} refuses {topic} ({reason_code}). Let this device write to all its own topics.")
    if not connection.is_mqtt5:
        raise _NonFatalError(
            f"{broker} speaks MQTT 3.1.1, which hides refusals. Check that a subscriber gets messages."
        )
    return f"{broker} accepts messages over MQTT 5{', with TLS' if broker.tls else ''}"


def _check_disk(state_directory: Path) -> str:
    existing_directory = next(path for path in (state_directory, *state_directory.parents) if path_exists(path))
    tempfile.TemporaryFile(dir=existing_directory).close()
    if (free_mb := shutil.disk_usage(existing_directory).free / 1e6) < _MIN_FREE_DISK_MB:
        raise TeawatchError(
            f"Only {free_mb:.0f} MB are free for {state_directory}. Free {_MIN_FREE_DISK_MB} MB or more."
        )
    return f"{free_mb / 1000:.1f} GB free for {state_directory}"


def _check_temperature(max_temperature_c: float) -> str:
    status = read_hardware_status()
    if status.temperature_c is None:
        raise _NonFatalError("This machine reports no temperature, so the daemon cannot slow down for heat.")
    if status.temperature_c >= max_temperature_c or (status.throttled and not status.under_voltage):
        raise TeawatchError(f"At {status.temperature_c:.0f} °C it is slowing down. Shade the box, or fit a heat sink.")
    return f"{status.temperature_c:.0f} °C"


def _check_power() -> str:
    if (has_under_voltage := read_hardware_status().under_voltage) is None:
        raise _NonFatalError("This machine does not report its supply. Measure it under load.")
    if has_under_voltage:
        raise TeawatchError("The voltage is too low. Use a stronger supply, and a shorter, thicker cable.")
    return "no under-voltage"


def _check_memory() -> str:
    total_mb = psutil.virtual_memory().total / 1e6
    if total_mb < _MIN_MEMORY_MB:
        raise _NonFatalError(
            f"{total_mb:.0f} MB is too little for a camera's full size. Use a board with 1 GB or more."
        )
    return f"{total_mb / 1000:.1f} GB"


def _check_clock() -> str:
    time_zone = (
        os.environ.get("TZ") or os.path.realpath("/etc/localtime").partition("zoneinfo/")[2] or time.strftime("%Z")
    )
    local_time_text = (
        f"It is {time.strftime('%Y-%m-%d %H:%M')} in {time_zone} (UTC{time.strftime('%z')}). "
        "If that is not the farm's zone, run `sudo timedatectl set-timezone REGION/CITY`."
    )
    if not is_clock_synchronized():
        raise _NonFatalError(
            "Not synchronised, so times are marked untrusted and `hours` is ignored. "
            f"Go online, and run `sudo timedatectl set-ntp true`. {local_time_text}"
        )
    return f"synchronised. {local_time_text}"
