"""Formats the output of `edge fleet list` and `edge fleet show`."""

from collections.abc import Iterator

from edge.farm.fleet.registry import DeviceState
from edge.farm.fleet.signed_commands import list_pending_commands
from edge.protocol.messages.device import CameraSettings, Health
from edge.protocol.signed_commands import SignedCommand

DEVICE_TABLE_HEADERS = ("device", "status", "reported", "blocks", "cameras", "model", "software", "orders")
_MAX_RESULTS_SHOWN = 5


def format_device_row(device_id: str, device: DeviceState) -> list[str]:
    """Return the cells for `DEVICE_TABLE_HEADERS`, with a dash for each unknown value."""
    health = device.health
    cameras = device.settings.cameras if device.settings else {}
    cells = [
        device_id,
        device.status,
        _format_report_time(health) if health else "",
        ", ".join(sorted({camera.block for camera in cameras.values() if camera.block})),
        ", ".join(cameras),
        health.model if health else "",
        health.software if health else "",
        _summarize_commands(device),
    ]
    return [cell or "-" for cell in cells]


def format_device_details(device: DeviceState) -> Iterator[str]:
    """Yield lines with a device's effective settings, its latest command results and its pending commands."""
    settings = device.require_settings()
    yield f"{device.status}. A star marks what was set from the farm."
    for camera_name, camera in settings.cameras.items():
        yield f"  camera {camera_name}"
        for key, value in _format_camera_settings(camera).items():
            yield f"    {key}{'*' if key in camera.from_farm else ''}: {value}"
    for result in settings.outcomes[-_MAX_RESULTS_SHOWN:]:
        yield f"  {'done' if result.ok else 'REFUSED'}: {result.action}. {result.text}"
    if settings.fetching:
        yield f"  fetching: the update {settings.fetching[:8]}"
    for command in list_pending_commands(device):
        yield f"  waiting: {_format_command(command)}"


def _format_camera_settings(camera: CameraSettings) -> dict[str, object]:
    zones = [f"{zone.name}{' (ignored)' if zone.ignore else ''} {zone.points}" for zone in camera.zones]
    values = {
        "interval": f"{camera.interval:g} s",
        "hours": camera.hours or "all day",
        "thresholds": ", ".join(f"{name} {threshold:g}" for name, threshold in camera.thresholds.items()),
        "zone": "; ".join(zones) or "the whole picture",
        "block": camera.block,
        "latitude": camera.latitude,
        "longitude": camera.longitude,
        "frames to collect": camera.frames_to_collect or None,
    }
    return {key: value for key, value in values.items() if value is not None}


def _summarize_commands(device: DeviceState) -> str:
    if not (settings := device.settings):
        return ""
    phrases = []
    if pending := list_pending_commands(device):
        phrases.append(f"{len(pending)} waiting")
    if settings.fetching:
        phrases.append("fetching an update")
    if frame_count := sum(camera.frames_to_collect for camera in settings.cameras.values()):
        phrases.append(f"{frame_count} frames to collect")
    if settings.outcomes and not settings.outcomes[-1].ok:
        phrases.append("refused the last")
    return ", ".join(phrases)


def _format_command(command: SignedCommand) -> str:
    arguments = command.task.model_dump(exclude_defaults=True, exclude={"offer"})
    return ", ".join([command.task.action, *(f"{key} {value}" for key, value in arguments.items())])


def _format_report_time(health: Health) -> str:
    return health.time.astimezone().strftime("%Y-%m-%d %H:%M") + ("" if health.time_trusted else "?")
