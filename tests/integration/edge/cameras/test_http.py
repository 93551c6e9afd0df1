import re

import pytest

from edge.cameras.factory import open_in_process
from edge.utils.errors import CameraError
from tests.support.ip_cameras import AuthenticatingCamera, create_self_signed_certificate, read_first_frame
from tests.support.servers import serve_http


def test_self_signed_certificate_is_trusted_only_by_fingerprint(tmp_path, password_file):
    tls, openssl_fingerprint = create_self_signed_certificate(tmp_path)
    camera = AuthenticatingCamera("Basic")
    with serve_http(camera, tls) as host:
        source = f"https://me@{host}/"
        with pytest.raises(CameraError, match="no authority") as raised:
            read_first_frame(source, open_in_process, password_file=password_file)
        with pytest.raises(CameraError, match="not the one that is pinned"):
            read_first_frame(source, open_in_process, password_file=password_file, fingerprint="ab" * 32)
        assert camera.login_attempts == []

        suggested_fingerprint = re.search(r'fingerprint = "(\w+)"', str(raised.value))[1]
        for fingerprint in (suggested_fingerprint, openssl_fingerprint):
            frame = read_first_frame(source, open_in_process, password_file=password_file, fingerprint=fingerprint)
            assert frame.image.shape == (640, 640, 3)
