import io
import itertools
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge.cameras import http
from edge.cameras.auth import AuthenticationError
from edge.cameras.factory import open_in_process
from edge.images import encode_jpeg
from edge.utils.errors import CameraError
from tests.support.ip_cameras import PASSWORD, AuthenticatingCamera, create_jpeg_response, read_first_frame
from tests.support.photos import get_scene
from tests.support.servers import HOST, find_free_port, serve_http

SNAPSHOT_SHAPE = (640, 640, 3)


@pytest.mark.parametrize(
    ("offered_schemes", "expected_scheme"),
    [
        (["Basic"], "Basic"),
        (["MD5"], "MD5"),
        (["SHA-256"], "SHA-256"),
        (["MD5", "Basic"], "MD5"),
        (["Basic", "SHA-512-256", "MD5", "SHA-256"], "SHA-256"),
    ],
)
def test_camera_logs_in_once_with_strongest_scheme(password_file, offered_schemes, expected_scheme):
    camera = AuthenticatingCamera(*offered_schemes)
    with serve_http(camera) as host:
        frame = read_first_frame(f"http://me@{host}/a.jpg?b=1", open_in_process, password_file=password_file)
        assert frame.image.shape == SNAPSHOT_SHAPE
        assert frame.source == f"http://{host}"
        assert camera.login_attempts == [expected_scheme]
        with pytest.raises(AuthenticationError):
            read_first_frame(f"http://me:wrong@{host}/a.jpg", open_in_process)
        assert camera.login_attempts == [expected_scheme, expected_scheme]


def test_query_password_is_read_from_password_file(password_file):
    def handle_request(request):
        if parse_qs(urlsplit(request.path).query)["password"] == [PASSWORD]:
            return create_jpeg_response()
        return 200, {}, b'[{"cmd" : "Snap", "code" : 1, "error" : {"detail" : "login failed", "rspCode" : -7}}]'

    with serve_http(handle_request) as host:
        source = f"http://{host}/api.cgi?user=me&password={{password}}"
        assert read_first_frame(source, open_in_process, password_file=password_file).image.shape == SNAPSHOT_SHAPE
        password_file.write_text("wrong")
        with pytest.raises(AuthenticationError):
            read_first_frame(source, open_in_process, password_file=password_file)


@pytest.mark.parametrize(
    "part_header", [b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: 5\r\n\r\n", b"frame\n\n", b""]
)
def test_mjpeg_read_returns_without_waiting_for_next_image(part_header):
    def generate_parts():
        yield part_header + create_jpeg_response()[2]
        time.sleep(60)

    headers = {"Content-Type": "multipart/x-mixed-replace; boundary=--frame"}
    with serve_http(lambda _: (200, headers, generate_parts())) as host:
        assert read_first_frame(f"http://{host}/", open_in_process).image.shape == SNAPSHOT_SHAPE


@given(st.integers(1, 3000), st.booleans())
def test_extract_first_jpeg_handles_any_chunk_size_and_embedded_thumbnail(chunk_bytes, progressive):
    image = get_scene(0).render(0)[:48, :48]
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", comment=encode_jpeg(image[:8, :8]), progressive=progressive)
    stream = (b"--frame\r\n\r\n" + file.getvalue()) * 2
    chunks = (stream[offset : offset + chunk_bytes] for offset in range(0, len(stream), chunk_bytes))
    assert http.extract_first_jpeg(chunks) == file.getvalue()


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ((404, {}, b""), "answers 404. Check its path"),
        ((503, {}, b""), "answers 503. It may be busy"),
        ((403, {}, b""), "refuses the login"),
        ((401, {"WWW-Authenticate": "NTLM"}, b""), r"not supported \(ntlm\)"),
        ((302, {"Location": "/login?password=hunter2"}, b""), r"redirects \(302\) to another of its pages"),
        ((301, {"Location": "https://127.0.0.1:1/?password=hunter2"}, b""), r"\(301\) to https://127.0.0.1:1,"),
        ((200, {}, b"\n<html>"), "sends a page, not an image"),
        ((200, {}, b"<CGI_Result><result>-2</result></CGI_Result>"), "refuses the login"),
        ((200, {"Content-Length": "9999"}, b"\xff\xd8"), "its response was truncated"),
        ((200, {"Content-Type": "multipart/x-mixed-replace"}, b""), "is not a readable photo"),
        ((200, {"Content-Type": "video/mp4"}, itertools.repeat(bytes(2**20))), "sends over 100 MB"),
    ],
)
def test_invalid_response_raises_error_without_secrets(response, expected_message):
    with serve_http(lambda _: response) as host, pytest.raises(CameraError, match=expected_message) as raised:
        read_first_frame(f"http://me:hunter2@{host}/still?password=hunter2", open_in_process)
    assert "hunter2" not in str(raised.value)


def test_unreachable_camera_raises_error_with_root_cause(monkeypatch):
    monkeypatch.setattr(http, "_REQUEST_TIMEOUT_S", 0.5)
    with serve_http(lambda _: time.sleep(1) or create_jpeg_response()) as host:
        for source, expected_message in (
            (f"http://{HOST}:{find_free_port()}/", "Connection refused"),
            (f"http://{host}/", "no answer in 0.5 s"),
            (f"https://{host}/", "Check that this is its https port"),
        ):
            with pytest.raises(CameraError, match=expected_message):
                read_first_frame(source, open_in_process)
