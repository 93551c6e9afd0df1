"""Model updates on the wire: the signed manifest of an update, and the chunks in which its bundle is sent."""

import struct

from pydantic import BaseModel, Field

from edge.protocol.signing import sign_model, verify_model
from edge.utils.errors import RequestError

MAX_UPDATE_BYTES = 200_000_000
# Small enough to cross a poor link within one timeout, and for brokers that cap a message at 128 kB.
CHUNK_BYTES = 64_000
# Deployed devices verify this prefix, so it must never change.
_SIGNING_PREFIX = b"teawatch update 1\n"
_CHUNK_HEADER = struct.Struct(">16sQ")


class UpdateManifest(BaseModel):
    """Identifies the bundle that one device may install. Once signed, it is the `offer` field of a command."""

    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    size: int = Field(gt=0, description="Of the bundle, in bytes")
    serial: int = Field(description="Must be above that of every update that the device has processed")
    device: str


class StaleSerialError(RequestError):
    """An update's serial is not above the device's. The reply has `serial`, for the sender to sign a higher one."""

    def __init__(self, serial: int) -> None:
        super().__init__("The device has already acted on this offer or a later one. Send the update afresh.")
        self.serial = serial


def sign_update_manifest(manifest: UpdateManifest, private_key: bytes) -> str:
    """Return the signature and `manifest`, in base64."""
    return sign_model(_SIGNING_PREFIX, manifest, private_key)


def verify_update_manifest(signed: str, public_key: str) -> UpdateManifest:
    """Return the manifest in `signed`. Raise `RequestError` unless its signature matches `public_key`."""
    if manifest := verify_model(_SIGNING_PREFIX, UpdateManifest, signed, public_key):
        return manifest
    raise RequestError("The update is not signed with this device's key. Use the key that matches updates.public_key.")


def pack_chunk(request_id: str, offset: int, data: bytes) -> bytes:
    """Return the payload for `data` at byte `offset` of a bundle. `request_id` is 32 hexadecimal digits.

    The payload is binary, since base64 would add a third to a metered download.
    """
    return _CHUNK_HEADER.pack(bytes.fromhex(request_id), offset) + data


def unpack_chunk(payload: bytes) -> tuple[str, int, bytes] | None:
    """Return the request id, offset and data of a chunk, or None if `payload` is too short to hold any data."""
    if len(payload) <= _CHUNK_HEADER.size:
        return None
    request_id, offset = _CHUNK_HEADER.unpack_from(payload)
    return request_id.hex(), offset, payload[_CHUNK_HEADER.size :]
