"""Against MediaMTX."""

import pytest

from edge.cameras import rtsp
from edge.cameras.factory import open_in_process
from edge.utils.errors import CameraError
from tests.support.ip_cameras import read_first_frame
from tests.support.servers import RtspServer


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_first_frame_is_complete_when_connecting_between_keyframes(tmp_path, codec):
    with RtspServer(tmp_path, codec, keyframe_interval_s=6) as server:
        assert read_first_frame(server.url).image.mean() == pytest.approx(server.grey_level, abs=5)


def test_stream_without_keyframes_raises_keyframe_error(tmp_path, monkeypatch):
    monkeypatch.setattr(rtsp, "KEYFRAME_TIMEOUT_S", 1)
    monkeypatch.setattr(rtsp, "_OPEN_TIMEOUT_MS", 2000)
    with (
        RtspServer(tmp_path, "libx265", keyframe_interval_s=600) as server,
        pytest.raises(CameraError, match="no keyframe"),
    ):
        read_first_frame(server.url, open_in_process)


def test_wrong_password_is_tried_once_and_distinguished_from_wrong_path(tmp_path):
    with RtspServer(tmp_path) as server:
        initial_connection_count = server.count_connections()
        for _ in range(3):
            with pytest.raises(CameraError, match="refuses the login"):
                read_first_frame(server.url.replace("hunter2", "wrong"))
        assert server.count_connections() == initial_connection_count + 1

        with pytest.raises(CameraError, match=r"gives no stream.*404.*Not Found") as raised:
            read_first_frame(f"{server.url}s?password=hunter2")
        assert "hunter2" not in str(raised.value)
