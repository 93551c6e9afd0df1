"""Ed25519 signatures of JSON models. The signed form is the signature, a prefix and the JSON, in base64."""

import base64
from typing import TypeVar

from pydantic import BaseModel

ModelT = TypeVar("ModelT", bound=BaseModel)


def sign_model(prefix: bytes, model: BaseModel, private_key: bytes) -> str:
    """Return the signed form of `model`. `prefix` keeps a signature for one message type from passing as another."""
    from nacl.signing import SigningKey

    return base64.b64encode(SigningKey(private_key).sign(prefix + model.model_dump_json().encode())).decode()


def verify_model(prefix: bytes, model_type: type[ModelT], signed: str | bytes, public_key: str) -> ModelT | None:
    """Return the model in `signed`, or None unless it is valid, has `prefix` and matches the base64 `public_key`."""
    from nacl.exceptions import CryptoError
    from nacl.signing import VerifyKey

    try:
        message = VerifyKey(base64.b64decode(public_key)).verify(base64.b64decode(signed))
        return model_type.model_validate_json(message.removeprefix(prefix)) if message.startswith(prefix) else None
    except (CryptoError, ValueError):
        return None


def derive_public_key(private_key: bytes) -> str:
    """Return the public key of a 32-byte `private_key`, in base64."""
    from nacl.signing import SigningKey

    return base64.b64encode(bytes(SigningKey(private_key).verify_key)).decode()
