"""An HTTP camera: a snapshot URL or an MJPEG stream. Each frame is a new request, so none is stale."""

import hashlib
import re
import ssl
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth
from requests.utils import parse_dict_header

from edge.cameras.auth import AuthenticationError
from edge.cameras.base import Frame, Source, redact_url
from edge.images import decode_image
from edge.utils.errors import CameraError, ImageError

MAX_IMAGE_BYTES = 100_000_000
_REQUEST_TIMEOUT_S = 20
_CHUNK_BYTES = 65_536
_STREAM_CONTENT_TYPE = re.compile(r"multipart/|mjpe?g|motion-jpeg", re.IGNORECASE)

# Cameras that take the password in the URL reject it with status 200 and an error body: Reolink's, then Foscam's.
_LOGIN_ERROR_BODY = re.compile(rb'"detail"\s*:\s*"[^"]*(login|password|user|lock)|<result>-[23]</result>')
_MAX_LOGIN_ERROR_BYTES = 2000
# The algorithms that requests supports, the strongest first.
_DIGEST_ALGORITHMS = ["SHA-512", "SHA-256", "SHA", "MD5-SESS", "MD5"]
# A scheme's name, and its parameters up to the next scheme. Repeated headers arrive joined by commas.
_CHALLENGE = re.compile(r'([\w-]+)\s*((?:[\w-]+\s*=\s*(?:"(?:[^"\\]|\\.)*"|[^,\s]*)\s*,?\s*)*)')

_HTTPS_PORT = 443
_CERTIFICATE_TIMEOUT_S = 10

_JPEG_START = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_FILL_BYTE = 0xFF
_MARKER_BYTES = 2
_LENGTH_BYTES = 2


class HttpCamera:
    """Fetches one image for each `read`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._name = source.name
        self._url_parts = urlsplit(source.location)
        self._url = self._url_parts._replace(netloc=self._url_parts.netloc.rpartition("@")[2]).geturl()
        self._session = requests.Session()
        # A proxy, like a redirect, would lead to a host that the user did not configure.
        self._session.trust_env = False
        self._session.headers.update({"Cache-Control": "no-cache", "Connection": "close"})
        if self._url_parts.scheme == "https":
            _configure_tls(self._session, source.fingerprint)

    def read(self) -> Frame:
        """Request and decode one frame."""
        try:
            with self._send_request() as response:
                self._check_status(response)
                is_stream = _STREAM_CONTENT_TYPE.search(response.headers.get("Content-Type", ""))
                chunks = self._read_chunks(response)
                data = extract_first_jpeg(chunks) if is_stream else b"".join(chunks)
        except requests.exceptions.SSLError:
            raise _create_tls_error(self._source) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise CameraError(
                f"No image from {self._name}: {_describe_root_cause(error)}. Check its power, network and address."
            ) from None
        if _LOGIN_ERROR_BODY.search(data[:_MAX_LOGIN_ERROR_BYTES]):
            raise AuthenticationError(self._name)
        try:
            return Frame(decode_image(data, f"The response from {self._name}"), self._name)
        except ImageError as error:
            if data.lstrip().startswith((b"<", b"[", b"{")):
                raise CameraError(
                    f"{self._name} sends a page, not an image. Give the address of its snapshot or MJPEG stream."
                ) from None
            raise CameraError(str(error)) from None

    def close(self) -> None:
        """Close the HTTP session."""
        self._session.close()

    def _send_request(self) -> requests.Response:
        options: dict[str, Any] = {"timeout": _REQUEST_TIMEOUT_S, "stream": True, "allow_redirects": False}
        user = self._url_parts.username
        if not user:
            return self._session.get(self._url, **options)
        password = self._url_parts.password or ""
        try:
            return _send_authenticated_request(self._session, self._url, unquote(user), unquote(password), **options)
        except CameraError as error:
            raise CameraError(f"{self._name} {error}") from None

    def _check_status(self, response: requests.Response) -> None:
        status = response.status_code
        if status in (requests.codes.unauthorized, requests.codes.forbidden):
            raise AuthenticationError(self._name)
        if response.is_redirect:
            target_origin = redact_url(urljoin(self._url, response.headers["Location"]))
            target = "another of its pages" if target_origin == self._name else target_origin
            raise CameraError(
                f"{self._name} redirects ({status}) to {target}, and redirects are not followed. "
                "Give the final address as the source."
            )
        if status != requests.codes.ok:
            hint = "It may be busy or starting." if status >= requests.codes.server_error else "Check its path."
            raise CameraError(f"{self._name} answers {status}. {hint}")

    def _read_chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield each chunk as it arrives. `iter_content` would wait for a stream's next image to fill the last one."""
        size_bytes = 0
        while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=True):
            size_bytes += len(chunk)
            if size_bytes > MAX_IMAGE_BYTES:
                raise CameraError(
                    f"{self._name} sends over {MAX_IMAGE_BYTES // 10**6} MB. "
                    "Give the address of its snapshot or MJPEG stream."
                )
            yield chunk


def _describe_root_cause(error: BaseException) -> str:
    """Return the operating system's message. Those of requests contain the URL, which may contain the password."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, TimeoutError):
        return f"no answer in {_REQUEST_TIMEOUT_S} s"
    return getattr(error, "strerror", None) or "its response was truncated, or was not HTTP"


def extract_first_jpeg(chunks: Iterable[bytes]) -> bytes:
    """Return the first JPEG of an MJPEG stream and read no further, or return all the data if none is complete.

    It relies on JPEG's own markers, because cameras get the multipart framing wrong.
    """
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if (start := data.find(_JPEG_START)) >= 0 and (scan_offset := _find_scan_offset(data, start)):
            end = data.find(_JPEG_END, max(scan_offset, len(data) - len(chunk) - 1))
            if end >= 0:
                return bytes(data[start : end + len(_JPEG_END)])
    return bytes(data)


def _find_scan_offset(data: bytearray, start: int) -> int | None:
    """Skip the header segments, since one may contain a thumbnail with its own end marker."""
    offset = start + _MARKER_BYTES
    while offset + _MARKER_BYTES + _LENGTH_BYTES <= len(data):
        marker = data[offset + 1]
        if marker == _START_OF_SCAN:
            return offset
        if marker == _FILL_BYTE:
            offset += 1
        else:
            offset += _MARKER_BYTES
            offset += int.from_bytes(data[offset : offset + _LENGTH_BYTES], "big")
    return None


def _send_authenticated_request(
    session: requests.Session, url: str, user: str, password: str, **options: Any
) -> requests.Response:
    """GET `url` with one login attempt, using the strongest scheme that the camera offers.

    The first request has no credentials, so a camera that supports digest never receives the password in plain text.
    """
    # A new authenticator for each request: a camera could count a reused nonce as a failed login.
    response = session.get(url, auth=_StrongestDigestAuth(user, password), **options)
    if response.status_code != requests.codes.unauthorized or "Authorization" in response.request.headers:
        return response
    response.close()
    challenges = _parse_challenges(response)
    if challenges and not any(scheme == "basic" for scheme, _ in challenges):
        schemes = ", ".join(
            _parse_algorithm(parameters) if scheme == "digest" else scheme for scheme, parameters in challenges
        )
        raise CameraError(
            f"requires an authentication scheme that is not supported ({schemes[:80]}). Set it to digest or basic."
        )
    return session.get(url, auth=HTTPBasicAuth(user.encode(), password.encode()), **options)


class _StrongestDigestAuth(HTTPDigestAuth):
    """Selects one of the several challenges that cameras send, which requests would parse as a single one."""

    def handle_401(self, r: requests.Response, **options: Any) -> requests.Response:
        parameters_by_algorithm = {
            _parse_algorithm(parameters): parameters
            for scheme, parameters in _parse_challenges(r)
            if scheme == "digest"
        }
        algorithm = next((name for name in _DIGEST_ALGORITHMS if name in parameters_by_algorithm), None)
        if r.status_code != requests.codes.unauthorized or algorithm is None:
            return r
        r.headers["WWW-Authenticate"] = f"Digest {parameters_by_algorithm[algorithm]}"
        response: requests.Response = super().handle_401(r, **options)
        return response


def _parse_challenges(response: requests.Response) -> list[tuple[str, str]]:
    matches = _CHALLENGE.findall(response.headers.get("WWW-Authenticate", ""))
    return [(scheme.lower(), parameters.rstrip(", ")) for scheme, parameters in matches]


def _parse_algorithm(parameters: str) -> str:
    return (parse_dict_header(parameters).get("algorithm") or "MD5").upper()


def _configure_tls(session: requests.Session, fingerprint: str | None) -> None:
    """Accept only the certificate with `fingerprint` if it is given, and otherwise those that the system trusts."""
    if fingerprint:
        # urllib3 compares it before it sends anything. A self-signed certificate has no valid issuer, name or date.
        session.verify = False
        session.mount("https://", _TlsAdapter(assert_fingerprint=fingerprint))
    else:
        session.mount("https://", _TlsAdapter(ssl_context=ssl.create_default_context()))


class _TlsAdapter(HTTPAdapter):
    def __init__(self, **tls_options: Any) -> None:
        self._tls_options = tls_options
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **(options | self._tls_options))


def _create_tls_error(source: Source) -> CameraError:
    """Fetch the camera's certificate, to explain why the handshake failed."""
    parts = urlsplit(source.location)
    address = (parts.hostname or "", parts.port or _HTTPS_PORT)
    try:
        pem = ssl.get_server_certificate(address, timeout=_CERTIFICATE_TIMEOUT_S)
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror or "no answer"
        return CameraError(f"TLS with {source.name} fails: {cause}. Check that this is its https port.")
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
    if fingerprint == source.fingerprint:
        return CameraError(f"The connection to {source.name} broke. Check its cable and power.")
    reason = "is not the one that is pinned" if source.fingerprint else "no authority in the trust store has signed"
    return CameraError(
        f"{source.name} presents a certificate that {reason}. "
        f'If it is your camera\'s, set `fingerprint = "{fingerprint}"`.'
    )
