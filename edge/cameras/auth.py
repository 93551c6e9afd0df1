"""The backoff after a network camera rejects a login.

Cameras lock out a client that keeps failing, so rejected credentials are not retried until the backoff ends.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from edge.cameras.base import Source
from edge.utils.errors import CameraError
from edge.utils.files import get_cache_directory

# Longer than the common lockout of half an hour, so that a retry never extends a lockout.
AUTH_BACKOFF_S = 35 * 60

# A rejection is recorded as an empty marker file, which persists across restarts. These could not be written.
_unsaved_rejection_times_s: dict[Path, float] = {}


class AuthenticationError(CameraError):
    """A camera rejected the login. The argument is the source's display name."""

    def __init__(self, source_name: str) -> None:
        super().__init__(source_name)  # Unpickling passes `args` back to the constructor.

    def __str__(self) -> str:
        source_name = self.args[0]
        is_rtsp = source_name.startswith("rtsp")
        condition = "the camera allows MD5 digest" if is_rtsp else "this user may view the camera"
        return (
            f"{source_name} refuses the login. Check the user and password, and that {condition}. To avoid a lockout, "
            f"the same login is tried only every {AUTH_BACKOFF_S // 60} minutes, or by `edge doctor`."
        )


def check_auth_backoff(source: Source) -> None:
    """Raise AuthenticationError if the camera rejected these credentials within `AUTH_BACKOFF_S`."""
    marker_path = _get_marker_path(source)
    try:
        rejected_s = _unsaved_rejection_times_s.get(marker_path) or marker_path.stat().st_mtime
    except OSError:
        return
    if abs(time.time() - rejected_s) < AUTH_BACKOFF_S:  # The clock may have jumped either way.
        raise AuthenticationError(source.name)


def start_auth_backoff(source: Source) -> None:
    """Record that the camera has just rejected these credentials."""
    marker_path = _get_marker_path(source)
    try:
        marker_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker_path.touch()
    except OSError:
        _unsaved_rejection_times_s[marker_path] = time.time()


def clear_auth_backoff(source: Source) -> None:
    """Allow an immediate retry, for a technician who may just have corrected the camera's settings."""
    with suppress(OSError):
        _get_marker_path(source).unlink()


def _get_marker_path(source: Source) -> Path:
    # The location includes the password, so a corrected password is tried at once.
    return get_cache_directory() / "refused-logins" / hashlib.sha256(source.location.encode()).hexdigest()[:16]
