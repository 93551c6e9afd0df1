"""Each vendor's source URL in the manual, against a fake of its camera."""

import re
from urllib.parse import quote

import pytest

from edge.cameras.factory import open_in_process
from tests.support.commands import REPOSITORY
from tests.support.ip_cameras import (
    PASSWORD,
    AuthenticatingCamera,
    create_jpeg_response,
    create_self_signed_certificate,
    read_first_frame,
)
from tests.support.servers import RtspServer, serve_http

MANUAL = (REPOSITORY / "docs/device.md").read_text()
RTSP_PATHS = re.findall(r"\| `rtsp://USER@HOST[:\d]*/(\S+)`", MANUAL)
HTTP_SOURCES = re.findall(r"\| `(https?)://(USER@)?HOST[:\d]*(/\S+)`", MANUAL)


def test_documented_rtsp_sources_return_frames(tmp_path, password_file):
    assert len(RTSP_PATHS) == 6
    password = "p@ss#&+;="  # MediaMTX allows no other punctuation.
    password_file.write_text(password)
    with RtspServer(tmp_path, paths=RTSP_PATHS, password=password, digest=True) as server:
        for path in RTSP_PATHS:
            source = f"rtsp://viewer@127.0.0.1:{server.port}/{path}"
            frame = read_first_frame(source, open_in_process, password_file=password_file)
            assert frame.image.mean() == pytest.approx(server.grey_level, abs=5)


@pytest.mark.parametrize(("scheme", "user", "path"), HTTP_SOURCES)
def test_documented_http_source_returns_frame(tmp_path, password_file, scheme, user, path):
    digest_camera = AuthenticatingCamera("MD5")
    expected_path = path.replace("{password}", quote(PASSWORD, safe=""))

    def handle_request(request):
        if request.path != expected_path:
            return 404, {}, b""
        if path == "/stream":
            return 200, {"Content-Type": "multipart/x-mixed-replace"}, [b"--frame\r\n\r\n", create_jpeg_response()[2]]
        return digest_camera(request) if user else create_jpeg_response()

    tls, fingerprint = create_self_signed_certificate(tmp_path) if scheme == "https" else (None, None)
    settings = {"password_file": password_file} if user or "{password}" in path else {}
    if tls:
        settings["fingerprint"] = fingerprint
    with serve_http(handle_request, tls) as host:
        source = f"{scheme}://{'me@' if user else ''}{host}{path}"
        assert read_first_frame(source, open_in_process, **settings).image.shape == (640, 640, 3)
