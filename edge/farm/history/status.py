"""The current status of devices and cameras. Pages, metrics and notifications all read it here, so they agree."""

import sqlite3
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from edge.farm.history.episodes import Episode, query_open_episodes
from edge.farm.history.events import build_conditions
from edge.geo import Position
from edge.protocol.messages.device import CameraSettings, Health, Settings
from edge.protocol.messages.events import CameraState
from edge.protocol.messages.journal import JournalHead

Availability = Literal["unreachable", "outage", "unknown", "usable"]
"""Whether a camera delivers usable frames. `unknown` means night, weather or no report yet."""
Condition = Literal["disease"] | Availability
CONDITIONS_BY_URGENCY: tuple[Condition, ...] = ("disease", "unreachable", "outage", "unknown", "usable")

# A device reports every 15 minutes, or every hour once its data budget is spent.
_REPORT_TIMEOUT_S = 2.5 * 3600
# A device that sleeps may be late by half of its sleep time, or by this if it is longer.
_MIN_WAKE_TOLERANCE_S = 600
# Night, fog and rain end without intervention. If one persists, the device reports an outage.
_TRANSIENT_QUALITY_ISSUES = ("dark", "fogged", "no_colour", "obscured")


@dataclass(frozen=True)
class CameraStatus:
    """A camera's last state and settings, and its open episodes, most urgent first."""

    device_id: str
    name: str
    availability: Availability
    state: CameraState | None
    settings: CameraSettings | None
    episodes: list[Episode]

    @property
    def block(self) -> str | None:
        """The configured block of the site."""
        return self.settings.block if self.settings else None

    @property
    def position(self) -> Position | None:
        """The configured latitude and longitude, if both are set."""
        if not self.settings or self.settings.latitude is None or self.settings.longitude is None:
            return None
        return self.settings.latitude, self.settings.longitude

    @property
    def condition(self) -> Condition:
        """`disease` with any open episode, else `availability`.

        An episode that a user closed counts: it needs no inspection, but the disease was not observed to be gone.
        """
        return "disease" if self.episodes else self.availability


@dataclass(frozen=True)
class DeviceStatus:
    """A device's last reports, and whether it is reachable."""

    device_id: str
    connection_status: str | None
    """The last payload on its `status` topic: `online`, `offline`, `stopped` or `sleeping`."""
    last_seen_s: float
    """The Unix time of its last activity, or 0 if that is unknown."""
    health: Health | None
    settings: Settings | None
    journal_head: JournalHead | None
    is_overdue: bool
    """Whether its next report should have arrived."""
    cameras: list[CameraStatus] = field(default_factory=list)

    @property
    def next_wake_s(self) -> float | None:
        """The Unix time of its next report, if it sleeps between captures."""
        if not self.health or self.health.next_wake_s is None:
            return None
        return self.last_seen_s + self.health.next_wake_s

    @property
    def is_unreachable(self) -> bool:
        """Whether it is overdue, stopped or unexpectedly offline."""
        # A board that is powered off between captures goes offline on schedule.
        is_unexpectedly_offline = self.connection_status == "offline" and self.next_wake_s is None
        return self.is_overdue or self.connection_status == "stopped" or is_unexpectedly_offline

    @property
    def warnings(self) -> list[str]:
        """The problems in its last health report, as display text."""
        if not self.health:
            return []
        checks = {
            "under-voltage": self.health.under_voltage,
            "too hot": self.health.slowed,
            "disk cannot be written": self.health.storage == "memory",
            "update rolled back": self.health.update == "rolled back",
        }
        return [warning for warning, is_active in checks.items() if is_active]


@dataclass(frozen=True)
class FleetStatus:
    """A snapshot of the registered devices, their cameras and the open episodes."""

    devices: list[DeviceStatus]
    cameras_by_key: dict[tuple[str, str], CameraStatus]
    """Keyed by `(device_id, camera)`."""
    episodes: list[Episode]
    """All that are open and not marked wrong, most urgent first."""

    @property
    def cameras(self) -> list[CameraStatus]:
        """All cameras, sorted by device and name."""
        return list(self.cameras_by_key.values())

    @property
    def episodes_to_inspect(self) -> list[Episode]:
        """The open episodes that no user has closed."""
        return [episode for episode in self.episodes if episode.triage_state != "closed"]

    @property
    def unreachable_devices(self) -> list[DeviceStatus]:
        """The devices that are overdue, stopped or unexpectedly offline."""
        return [device for device in self.devices if device.is_unreachable]

    @property
    def degraded_devices(self) -> list[DeviceStatus]:
        """The reachable devices that have warnings."""
        return [device for device in self.devices if device.warnings and not device.is_unreachable]

    @property
    def cameras_in_outage(self) -> list[CameraStatus]:
        """The cameras of reachable devices that need maintenance."""
        return [camera for camera in self.cameras if camera.availability == "outage"]

    def get_camera(self, device_id: str, name: str) -> CameraStatus | None:
        """Return one camera, or None if it is not registered."""
        return self.cameras_by_key.get((device_id, name))

    def group_cameras_by_block(self) -> dict[str, list[CameraStatus]]:
        """Return the cameras of each block, most urgent first. The device id stands in for a missing block."""
        cameras = sorted(self.cameras, key=lambda camera: (get_urgency_index(camera), camera.block or ""))
        cameras_by_block = defaultdict(list)
        for camera in cameras:
            cameras_by_block[camera.block or camera.device_id].append(camera)
        return dict(cameras_by_block)


def get_urgency_index(camera: CameraStatus) -> int:
    """Return the index of the camera's condition in `CONDITIONS_BY_URGENCY`: 0 is the most urgent."""
    return CONDITIONS_BY_URGENCY.index(camera.condition)


def query_fleet_status(db: sqlite3.Connection, device_id: str | None = None) -> FleetStatus:
    """Return the status of one device, or of all if `device_id` is None."""
    conditions, parameters = build_conditions({"device = ?": device_id})
    query = f"""SELECT devices.*, head FROM devices LEFT JOIN journals USING (device, journal)
        WHERE 1{conditions} ORDER BY device"""
    devices = {row["device"]: _build_device_status(row) for row in db.execute(query, parameters)}

    episodes = query_open_episodes(db, device_id)
    episodes_by_camera = defaultdict(list)
    for episode in episodes:
        episodes_by_camera[episode.device_id, episode.camera].append(episode)

    cameras = {}
    for row in db.execute(f"SELECT * FROM cameras WHERE 1{conditions} ORDER BY device, camera", parameters):
        device = devices.get(row["device"])
        if not device or (device.journal_head and row["camera"] not in device.journal_head.cameras):
            continue
        key = row["device"], row["camera"]
        cameras[key] = _build_camera_status(row, device, episodes_by_camera[key])
        device.cameras.append(cameras[key])
    return FleetStatus(list(devices.values()), cameras, episodes)


def query_camera_block(db: sqlite3.Connection, device_id: str, camera: str | None) -> str | None:
    """Return the block in a camera's settings, or None."""
    query = """SELECT json_extract(value, '$.block') FROM devices, json_each(settings, '$.cameras')
        WHERE device = ? AND key = ?"""
    return next((block for (block,) in db.execute(query, (device_id, camera))), None)


def _build_device_status(row: sqlite3.Row) -> DeviceStatus:
    health = Health.model_validate_json(row["health"]) if row["health"] else None
    sleep_s = health.next_wake_s if health else None
    timeout_s = _REPORT_TIMEOUT_S if sleep_s is None else sleep_s + max(sleep_s / 2, _MIN_WAKE_TOLERANCE_S)
    return DeviceStatus(
        device_id=row["device"],
        connection_status=row["status"],
        last_seen_s=row["heard"],
        health=health,
        settings=Settings.model_validate_json(row["settings"]) if row["settings"] else None,
        journal_head=JournalHead.model_validate_json(row["head"]) if row["head"] else None,
        is_overdue=time.time() - row["heard"] > timeout_s,
    )


def _build_camera_status(row: sqlite3.Row, device: DeviceStatus, episodes: list[Episode]) -> CameraStatus:
    state = CameraState.model_validate_json(row["state"]) if row["state"] else None
    return CameraStatus(
        device_id=device.device_id,
        name=row["camera"],
        availability="unreachable" if device.is_unreachable else _get_availability(state),
        state=state,
        settings=device.settings.cameras.get(row["camera"]) if device.settings else None,
        episodes=episodes,
    )


def _get_availability(state: CameraState | None) -> Availability:
    if not state:
        return "unknown"
    if state.usable:
        return "usable"
    return "outage" if state.blind or state.reason not in _TRANSIENT_QUALITY_ISSUES else "unknown"
