"""The errors that users can act on, and helpers that build them. Each message is one line: the cause, then the fix."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

WORKSTATION_MODULES = ("torch", "ultralytics", "safetensors", "faster_coco_eval")
"""The modules of the `export` extra that training and export require."""
_MAX_SUMMARY_LENGTH = 300
_MAX_FIELD_LENGTH = 80


class TeawatchError(Exception):
    """The base class of all teawatch errors. Commands print it without a traceback."""


class BundleError(TeawatchError):
    """A model bundle is missing, corrupt or cannot serve the request."""


class VariantError(TeawatchError):
    """One variant of a bundle cannot be built or cannot run on this machine."""


class ImageError(TeawatchError):
    """An image cannot be read or decoded."""


class CameraError(TeawatchError):
    """A frame source cannot be opened or has stopped."""


class ConfigError(TeawatchError):
    """A config file or setting is invalid."""


class StateError(TeawatchError):
    """A state directory, or a file in it, cannot be used."""


class RequestError(TeawatchError):
    """A device rejects a remote request, or does not reply to it."""


class DataError(TeawatchError):
    """A dataset is invalid."""


class CheckpointError(TeawatchError):
    """A checkpoint cannot be read or resumed."""


class MissingExtraError(TeawatchError):
    """An optional dependency is not installed."""


def summarize_error(error: BaseException) -> str:
    """Return the first line of a library's error, shortened for use inside another message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0][:_MAX_SUMMARY_LENGTH].rstrip(".") if lines else type(error).__name__


def summarize_validation_error(error: ValidationError) -> str:
    """Return the first invalid field and the reason. The value is omitted, since it could be a secret."""
    details = error.errors()[0]
    field = ".".join(map(str, details["loc"]))[:_MAX_FIELD_LENGTH]
    return f"{field}: {details['msg']}" if field else details["msg"]


def validate_format_version(path: Path, version: int, max_version: int, error_type: type[TeawatchError]) -> None:
    """Raise `error_type` if `version`, the format version of the file at `path`, exceeds `max_version`."""
    if version > max_version:
        raise error_type(f"{path} was written by a newer teawatch. Upgrade teawatch.")


def create_missing_extra_error(extra: str, module: str | None) -> MissingExtraError:
    """Return the error that tells the user to install `extra`, which provides `module`."""
    return MissingExtraError(f'{module} is not installed. In the teawatch directory, run: pip install ".[{extra}]"')


def require_extra(extra: str, modules: Iterable[str]) -> None:
    """Raise MissingExtraError unless all `modules` are installed. None is imported, which for torch takes seconds."""
    for module in modules:
        if find_spec(module) is None:
            raise create_missing_extra_error(extra, module)
