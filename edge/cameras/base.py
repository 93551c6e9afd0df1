"""The camera interface, the table of source types, and the parsing of a user's source string."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import urlsplit

from edge.images import ImageArray
from edge.utils.config import resolve_config_path
from edge.utils.errors import CameraError

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".h264", ".mjpeg"})
SIMULATED = "simulated"
DEVICE_BUSY_HINT = "If the service is using it, run `sudo systemctl stop teawatch`."
"""For errors of a local camera, which only one process can open at a time."""

Transport = Literal["local", "network"]
"""How a physical camera is connected: by USB or CSI, or over IP."""


@dataclass(frozen=True)
class SourceType:
    """The properties of one type of frame source."""

    driver: str
    """The `Camera` class, as `module:Class` within this package. It is imported when a source is opened."""
    example: str
    """How a user specifies such a source."""
    transport: Transport | None = None
    """None for files and the simulated camera."""
    is_live: bool = True
    """Whether frames are captured when they are read."""
    default_interval_s: float = 60.0
    """The time between frames. Frames in a burst are nearly identical, so they cannot confirm a detection."""


SOURCE_TYPES = {
    "folder": SourceType("directory:DirectoryCamera", "a directory of photos", is_live=False, default_interval_s=0.0),
    "video": SourceType("video:VideoCamera", "a video", is_live=False, default_interval_s=0.0),
    "usb": SourceType("usb:UsbCamera", "/dev/video0", "local"),
    "picamera2": SourceType("picamera2:RaspberryPiCamera", "picamera2:0", "local"),
    "csi": SourceType("csi:JetsonCamera", "csi:0", "local"),
    "rtsp": SourceType("rtsp:RtspCamera", "rtsp://HOST/PATH", "network"),
    "http": SourceType("http:HttpCamera", "http://HOST/PATH", "network"),
    SIMULATED: SourceType("simulated:SimulatedCamera", SIMULATED, default_interval_s=0.25),
}
HARDWARE_SOURCE_TYPES = tuple(name for name, source_type in SOURCE_TYPES.items() if source_type.transport)
"""The names of the source types that are physical cameras."""
_SOURCE_CHOICES = f"Give one of: {', '.join(source_type.example for source_type in SOURCE_TYPES.values())}."


@dataclass(frozen=True)
class ProcessedFile:
    """Identifies one version of one file, so that it is processed once across restarts."""

    name: bytes
    """The path relative to the watched directory."""
    version: str
    removed_names: tuple[bytes, ...] = ()
    """Files that have been removed from the directory, whose records can be deleted."""


@dataclass(frozen=True)
class Frame:
    """One image from a source, with its metadata."""

    image: ImageArray
    source: str
    """The name to display: a camera, a file, or `VIDEO#INDEX`. It contains no secret."""
    processed_file: ProcessedFile | None = None
    """The record to store once the frame is processed."""
    path: Path | None = None
    """The photo that it was decoded from."""
    modified_s: float | None = None
    """The photo's modification time, as Unix time."""
    captured_s: float | None = None
    """The photo's EXIF capture time, as Unix time."""
    original_wh: tuple[int, int] | None = None
    """The photo's full size, if `image` may have been decoded at a reduced size."""
    fps: float | None = None
    """The frame rate of the video that it is from."""


@dataclass(frozen=True)
class Source:
    """Everything that a driver needs to open a camera."""

    type: str
    """A key of `SOURCE_TYPES`."""
    location: str = field(repr=False)
    """A path, URL or device index. It may contain a password: display `name` instead."""
    interval_s: float = 0.0
    size_wh: tuple[int, int] | None = None
    processed_versions: dict[bytes, str] = field(default_factory=dict, repr=False)
    """File name → version, of a directory's processed photos. The camera updates it in place."""
    once: bool = False
    """Whether a directory yields only its pending photos, and then ends as a video does."""
    fps: int | None = None
    focus_m: float | None = None
    fingerprint: str | None = None
    """The SHA-256 of an HTTPS camera's certificate, in lower-case hexadecimal."""
    reader_id: str = ""
    """Distinguishes cameras that watch the same directory."""

    @property
    def name(self) -> str:
        """The source for display, without secrets."""
        if self.transport == "network":
            return redact_url(self.location)
        is_indexed = self.transport == "local" and self.location.isdecimal()
        return f"{self.type}:{self.location}" if is_indexed else self.location

    @property
    def transport(self) -> Transport | None:
        """How the camera is connected, or None if it is not a physical camera."""
        return SOURCE_TYPES[self.type].transport

    @property
    def is_live(self) -> bool:
        """Whether frames are captured when they are read."""
        return SOURCE_TYPES[self.type].is_live


class Camera(Protocol):
    """An open frame source. A driver's constructor takes a `Source`."""

    def read(self) -> Frame | None:
        """Return the next frame, or None if there is none yet.

        Raises EOFError at the end of the source, and CameraError if it fails.
        """

    def close(self) -> None:
        """Release the source."""


def redact_url(url: str) -> str:
    """Return only the scheme, host and port of `url`. Its path and query can contain passwords too."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def parse_source(text: str, base_directory: Path) -> tuple[str, str]:
    """Return the source type and the full location that `text` specifies. Relative paths start at `base_directory`."""
    if text == SIMULATED:
        return SIMULATED, text
    if re.fullmatch(r"\d{1,9}", text) and not (base_directory / text).exists():
        text = f"/dev/video{int(text)}"
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return "usb", text
    if indexed := re.fullmatch(r"(\w+):\s*(\d{1,3})", text.strip()):
        type_name, index = indexed.groups()
        if type_name in SOURCE_TYPES and SOURCE_TYPES[type_name].example == f"{type_name}:0":
            return type_name, index
    if "://" in text:
        return _parse_url_source(text.strip())
    return _parse_path_source(text, base_directory)


def _parse_path_source(text: str, base_directory: Path) -> tuple[str, str]:
    try:
        path = resolve_config_path(base_directory, Path(text)).absolute()
    except ValueError as error:
        raise CameraError(str(error)) from None
    if path.is_dir():
        return "folder", str(path)
    if path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES:
        return "video", str(path)
    # With an @, it may be a URL that has a password and lacks its scheme.
    subject = "It" if "@" in text else path
    reason = "is not a directory or a video" if path.exists() else "does not exist"
    raise CameraError(f"{subject} {reason}. {_SOURCE_CHOICES}")


def _parse_url_source(text: str) -> tuple[str, str]:
    """Parse a URL. No error quotes it, since it may contain a password."""
    try:
        parts = urlsplit(text)
        # A password with an unescaped / ? or # would be parsed as the host, which appears in logs.
        is_valid = parts.hostname and parts.port != 0 and text.count("@") == parts.netloc.count("@")
    except ValueError:
        is_valid = False
    if not is_valid:
        raise CameraError(
            "the address is not SCHEME://USER:PASSWORD@HOST:PORT/PATH. Use `password_file` for the password"
        )
    type_name = parts.scheme.removesuffix("s")
    if type_name not in SOURCE_TYPES or SOURCE_TYPES[type_name].transport != "network":
        raise CameraError(f"that kind of address is not supported. {_SOURCE_CHOICES}")
    return type_name, parts.geturl()
