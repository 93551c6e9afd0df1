import time

import pytest

from edge.cameras import auth
from edge.utils.errors import CameraError
from tests.support.ip_cameras import AuthenticatingCamera, read_first_frame
from tests.support.servers import serve_http


def test_backoff_blocks_rejected_login_until_password_changes_or_it_expires(password_file, monkeypatch):
    camera = AuthenticatingCamera("MD5")

    def try_wrong_password():
        """Return the total number of logins that the camera has received."""
        with pytest.raises(CameraError, match="refuses the login"):
            read_first_frame(f"http://me:wrong@{host}/")
        return len(camera.login_attempts)

    with serve_http(camera) as host:
        assert [try_wrong_password() for _ in range(3)] == [1, 1, 1]
        assert auth._unsaved_rejection_times_s == {}, "the backoff must be on disk, to persist across a restart"

        for elapsed_minutes, expected_login_count in ((30, 1), (36, 2)):
            later_s = time.time() + 60 * elapsed_minutes
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda later_s=later_s: later_s)
                assert try_wrong_password() == expected_login_count

        assert read_first_frame(f"http://me@{host}/", password_file=password_file).image.shape == (640, 640, 3)

        # A cache directory that cannot be created, since this path is a file.
        monkeypatch.setenv("XDG_CACHE_HOME", str(password_file))
        monkeypatch.setattr(auth, "_unsaved_rejection_times_s", {})
        assert [try_wrong_password() for _ in range(2)] == [4, 4]
