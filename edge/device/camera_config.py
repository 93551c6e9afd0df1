"""The `[[camera]]` and `[[camera.zone]]` sections of the config file. Field names are the documented TOML keys."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Annotated, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field, PositiveInt, PrivateAttr, ValidationInfo, field_validator, model_validator

from edge.cameras.base import SOURCE_TYPES, Source, parse_source
from edge.protocol.messages.base import Name, Score
from edge.protocol.messages.device import Latitude, Longitude
from edge.protocol.schedule import Hours, IntervalSeconds, is_within_hours
from edge.utils.config import BaseConfig, SecretPath, TopicName, get_config_directory, read_secret
from edge.utils.errors import CameraError

NormalizedCoordinate = Annotated[float, Field(ge=0, le=1)]
Point = tuple[float, float]
Segment = tuple[Point, Point]

MAX_VERTICES = 500
_AREA_EPSILON = 1e-9
_PASSWORD_PLACEHOLDER = "{password}"


class ZoneConfig(BaseConfig):
    """A region of the frame that is monitored separately, or ignored."""

    name: TopicName = Field(description="The zone's name in alerts")
    points: list[tuple[NormalizedCoordinate, NormalizedCoordinate]] = Field(
        min_length=2,
        max_length=MAX_VERTICES,
        description="Normalized [x, y] points: two opposite corners, or a polygon",
    )
    ignore: bool = Field(False, description="Discard the detections in this zone")

    @model_validator(mode="after")
    def _validate_polygon(self) -> "ZoneConfig":
        vertices = self.polygon
        edges = list(zip(vertices, [*vertices[1:], vertices[0]], strict=True))
        if any(_are_segments_crossing(edge_a, edge_b) for edge_a, edge_b in combinations(edges, 2)):
            raise ValueError("its sides cross. Give the corners in order, going once around the zone")
        if abs(sum(_compute_cross_product(vertices[0], *edge) for edge in edges)) < _AREA_EPSILON:
            raise ValueError("its points lie on a line. Give two opposite corners, such as [[0, 0], [0.5, 1]]")
        return self

    @property
    def polygon(self) -> list[Point]:
        """The normalized vertices, with two opposite corners expanded to a rectangle."""
        (x1, y1), (x2, y2), *other_points = self.points
        return self.points if other_points else [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def _compute_cross_product(start: Point, end: Point, point: Point) -> float:
    """Return twice the signed area of the triangle. The sign gives the side of the line on which `point` lies."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


def _are_segments_crossing(segment_a: Segment, segment_b: Segment) -> bool:
    """Return whether the segments cross. Touching does not count."""
    return _is_straddling(segment_a, segment_b) and _is_straddling(segment_b, segment_a)


def _is_straddling(segment: Segment, line: Segment) -> bool:
    """Return whether the ends of `segment` lie strictly on opposite sides of `line`."""
    return _compute_cross_product(*line, segment[0]) * _compute_cross_product(*line, segment[1]) < 0


class RemoteCameraSettings(BaseConfig):
    """The keys of `[[camera]]` that a signed command may override. No other config key can be changed remotely."""

    interval: IntervalSeconds | None = Field(None, description="Seconds between frames; 0 is as fast as the model runs")
    hours: Hours | None = Field(None, description="The active hours in local time, such as 06:00-18:00")
    zone: list[ZoneConfig] = Field([], description="Regions of the frame to monitor or to ignore")
    thresholds: dict[str, Score] = Field({}, description="Score thresholds by class, instead of the model's")
    block: Name | None = Field(None, description="The block of the estate that the camera monitors")
    latitude: Latitude | None = Field(None, description="Degrees north, for the dashboard's map")
    longitude: Longitude | None = Field(None, description="Degrees east, for the dashboard's map")

    @model_validator(mode="after")
    def _validate_zones_and_position(self) -> "RemoteCameraSettings":
        if len({zone.name for zone in self.zone}) < len(self.zone):
            raise ValueError("two zones share a name. Give each its own")
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("a position needs both latitude and longitude. Add the other")
        return self

    def is_active(self, minute_of_day: int) -> bool:
        """Return whether `minute_of_day`, in local time, is within the camera's active hours."""
        return not self.hours or is_within_hours(self.hours, minute_of_day)


class CameraConfig(RemoteCameraSettings):
    """One `[[camera]]` section."""

    name: TopicName = Field(description="The camera's name in alerts")
    source: str = Field(min_length=1, repr=False, description="A directory, a video file, a camera device or a URL")
    password_file: SecretPath | None = Field(None, description="The password for the URL's user or its {password}")
    fingerprint: str | None = Field(None, description="The SHA-256 of an https camera's self-signed certificate")
    resolution: tuple[PositiveInt, PositiveInt] | None = Field(None, description="Of a USB or CSI camera")
    fps: int | None = Field(None, ge=1, le=240, description="The sensor frame rate of a Jetson's CSI camera")
    focus_metres: float | None = Field(None, gt=0, description="A fixed focus distance for a Pi's CSI camera")
    tile: bool = Field(True, description="Tile frames that are much larger than the model's training images")
    mode: Literal["fixed", "scouting"] = Field("fixed", description="A moving camera reports sightings, not episodes")
    _source: Source = PrivateAttr()

    @property
    def resolved_source(self) -> Source:
        """The parsed source, with its password and its effective capture interval."""
        if self.interval is not None:
            interval_s = self.interval
        elif self.mode == "scouting":
            interval_s = 0.0
        else:
            interval_s = SOURCE_TYPES[self._source.type].default_interval_s
        return replace(self._source, interval_s=interval_s)

    @field_validator("fingerprint")
    @classmethod
    def _normalize_fingerprint(cls, fingerprint: str) -> str:
        """Accept the notations of `edge doctor`, browsers and `openssl x509 -fingerprint -sha256`."""
        digits = re.sub(r"^sha-?256( fingerprint)?=?|[\s:]", "", fingerprint.strip().lower())
        if not re.fullmatch("[0-9a-f]{64}", digits):
            raise ValueError("it is not a SHA-256, of 64 hexadecimal digits. Remove it, and `edge doctor` shows it")
        return digits

    @model_validator(mode="after")
    def _resolve_source(self, info: ValidationInfo) -> "CameraConfig":
        try:
            source_type, location = parse_source(self.source, get_config_directory(info))
        except CameraError as error:
            raise ValueError(f"source: {error}") from None
        self._reject_inapplicable_keys(source_type, location)
        if SOURCE_TYPES[source_type].transport == "network":
            location = self._insert_password(location)
        self._source = Source(
            source_type,
            location,
            size_wh=self.resolution,
            fps=self.fps,
            focus_m=self.focus_metres,
            fingerprint=self.fingerprint,
        )
        return self

    def _reject_inapplicable_keys(self, source_type: str, location: str) -> None:
        transport = SOURCE_TYPES[source_type].transport
        for key, value, is_applicable, scope in (
            ("password_file", self.password_file, transport == "network", "an address such as rtsp://USER@HOST/PATH"),
            ("fingerprint", self.fingerprint, location.startswith("https://"), "https:// addresses"),
            ("resolution", self.resolution, transport == "local", "USB and CSI cameras"),
            ("fps", self.fps, source_type == "csi", "csi: cameras; `interval` sets how often a frame is taken"),
            ("focus_metres", self.focus_metres, source_type == "picamera2", "picamera2: cameras"),
        ):
            if value is not None and not is_applicable:
                raise ValueError(f"{key} applies only to {scope}. Remove it")

    def _insert_password(self, url: str) -> str:
        if not self.password_file:
            if _PASSWORD_PLACEHOLDER in url:
                raise ValueError(f"source has {_PASSWORD_PLACEHOLDER}. Add a password_file to take it from")
            return url
        parts = urlsplit(url)
        if not (parts.username or _PASSWORD_PLACEHOLDER in url):
            raise ValueError(
                "password_file needs a user in the source. Write it as rtsp://USER@HOST/PATH, "
                f"or put {_PASSWORD_PLACEHOLDER} where the address holds the password"
            )
        password = quote(read_secret(self.password_file, "camera.password_file"), safe="")
        if parts.username:
            parts = parts._replace(netloc=f"{parts.username}:{password}@{parts.netloc.rpartition('@')[2]}")
        return parts.geturl().replace(_PASSWORD_PLACEHOLDER, password)
