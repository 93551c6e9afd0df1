"""Fake IP cameras for `serve_http`, which authenticate as real ones do."""

import base64
import hashlib
import ssl
import subprocess
import uuid
from contextlib import closing

from requests.utils import parse_dict_header

from edge.cameras.factory import open_camera
from edge.device.camera_config import CameraConfig
from edge.images import encode_jpeg
from tests.support.photos import get_scene
from tests.support.tools import require_tool

PASSWORD = "p@ss/wörd#&+ 100%"
_DIGEST_REALM = "IP Camera, Basic (C1)"


def create_jpeg_response():
    """Return the status, headers and body of a 640×640 snapshot."""
    return 200, {"Content-Type": "image/jpeg"}, encode_jpeg(get_scene(0).render(0))


def read_first_frame(source, opener=open_camera, **settings):
    """Open the camera that the config keys `source` and `settings` describe, read one frame and close it."""
    with closing(opener(CameraConfig(name="north", source=source, **settings).resolved_source)) as camera:
        return camera.read()


def write_password_file(directory):
    path = directory / "password"
    path.write_text(f"{PASSWORD}\n")
    return path


class AuthenticatingCamera:
    """Sends one challenge header for each of `schemes`: "Basic", or a digest algorithm. A nonce is valid once."""

    def __init__(self, *schemes):
        self._schemes = schemes
        self._nonces = set()
        self.login_attempts = []

    def __call__(self, request):
        if authorization := request.headers["Authorization"]:
            scheme, _, credentials = authorization.partition(" ")
            fields = parse_dict_header(credentials)
            self.login_attempts.append(fields.get("algorithm", scheme))
            if self._is_valid_basic(credentials) if scheme == "Basic" else self._is_valid_digest(fields, request.path):
                return create_jpeg_response()
        nonce = uuid.uuid4().hex
        self._nonces.add(nonce)
        digest_prefix = f'Digest qop="auth", realm="{_DIGEST_REALM}", nonce="{nonce}", stale="FALSE", algorithm='
        challenges = ['Basic realm="other"' if name == "Basic" else digest_prefix + name for name in self._schemes]
        return 401, [("WWW-Authenticate", challenge) for challenge in challenges], b"Unauthorized"

    def _is_valid_basic(self, credentials):
        return credentials == base64.b64encode(f"me:{PASSWORD}".encode()).decode()

    def _is_valid_digest(self, fields, path):
        def hash_parts(*parts):
            return hashlib.new(fields["algorithm"].replace("-", ""), ":".join(parts).encode()).hexdigest()

        self._nonces.remove(fields["nonce"])
        secret = hash_parts("me", _DIGEST_REALM, PASSWORD)
        expected = hash_parts(secret, fields["nonce"], fields["nc"], fields["cnonce"], "auth", hash_parts("GET", path))
        return fields["response"] == expected


def create_self_signed_certificate(directory):
    """Return a server's TLS context, and its certificate's fingerprint as openssl prints it."""

    def run_openssl(arguments):
        command = [require_tool("openssl"), *arguments.split()]
        return subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout.decode()

    run_openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=IPC -keyout key -out cert")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert", directory / "key")
    return context, run_openssl("x509 -in cert -noout -fingerprint -sha256")
