"""Loading and validation of TOML config files. Errors are one line and never quote a value, which could be a secret."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import tomlkit
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, ValidationInfo
from tomlkit.exceptions import TOMLKitError

from edge.utils.errors import ConfigError, summarize_error
from edge.utils.files import path_exists

MAX_CONFIG_BYTES = 1_000_000
_MAX_TOPIC_NAME_LENGTH = 64


class BaseConfig(BaseModel):
    """The base class of a config file and of each section in it. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, hide_input_in_errors=True
    )


ConfigT = TypeVar("ConfigT", bound=BaseConfig)


def load_config_file(path: Path, config_type: type[ConfigT]) -> ConfigT:
    """Read the TOML file at `path` as a `config_type`. Relative paths in it start from the file's directory."""
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over the limit of {MAX_CONFIG_BYTES // 10**6} MB. Give the config file.")
        values = tomlkit.parse(path.read_text("utf-8-sig")).unwrap()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {summarize_error(error)}. Give --config a TOML file.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except TOMLKitError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}. Use straight quotes, plain spaces, and / in paths."
        ) from None
    try:
        return parse_config_values(values, path.absolute().parent, config_type)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def parse_config_values(values: dict[str, Any], directory: Path, config_type: type[ConfigT]) -> ConfigT:
    """Validate `values` as a `config_type`. Relative paths start from `directory`."""
    try:
        return config_type.model_validate(values, context={"directory": directory})
    except ValidationError as error:
        # A misspelt key is reported as both unknown and missing. The unknown key is the more useful report.
        details = min(error.errors(), key=lambda entry: entry["type"] != "extra_forbidden")
        raise ConfigError(_format_error(config_type, details["type"], details["loc"], details["msg"])) from None


def _format_error(root_type: type[BaseConfig], error_type: str, location: tuple[int | str, ...], message: str) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")
    if error_type == "extra_forbidden":
        valid_keys = list(_get_section_type(root_type, location[:-1]).model_fields)
        similar_keys = difflib.get_close_matches(str(location[-1]).lower(), valid_keys, 1)
        hint = f"Did you mean `{similar_keys[0]}`?" if similar_keys else f"Use: {', '.join(valid_keys)}."
        return f"unknown key `{key}`. {hint}"
    if error_type == "missing":
        return f"`{key}` is missing. Add it."
    if error_type in ("list_type", "model_type") and "points" not in location:
        table_name = ".".join(part for part in location if isinstance(part, str))
        is_array = error_type == "list_type" or isinstance(location[-1], int)
        header = f"[[{table_name}]]" if is_array else f"[{table_name}]"
        return f"`{key}` must be a section. Head it with {header}."
    return f"`{key}`: {message.removeprefix('Value error, ').rstrip('.')}."


def _get_section_type(root_type: type[BaseConfig], location: tuple[int | str, ...]) -> type[BaseModel]:
    annotation: Any = root_type
    for part in location:
        annotation = get_args(annotation)[0] if isinstance(part, int) else annotation.model_fields[part].annotation
    section_type: type[BaseModel] = annotation
    return section_type


def get_config_directory(info: ValidationInfo) -> Path:
    """Return the directory that relative paths start from, for use inside a validator."""
    return Path(info.context["directory"]) if info.context else Path.cwd()


def resolve_config_path(directory: Path, configured_path: Path) -> Path:
    """Expand `~` in `configured_path` and join it to `directory`. The result need not exist.

    Raises ValueError if the path cannot be used. The message omits the path, since it could be a secret.
    """
    if "\0" in str(configured_path):
        raise ValueError("a path cannot hold a null character. Type it again, with / between directories")
    expanded_path = Path(os.path.expanduser(configured_path))
    path = directory / expanded_path
    try:
        path_exists(path)
    except OSError as error:
        raise ValueError(
            f"that path cannot be used: {summarize_error(error)}. Check its spelling and permissions"
        ) from None
    if str(expanded_path).startswith("~") and not (directory / expanded_path.parts[0]).exists():
        raise ValueError("no user or directory has the name after its ~. For your home folder, start it with ~/")
    return path


def read_secret(path: Path, setting: str) -> str:
    """Return the text of the file at `path`, without trailing line breaks.

    The error names `setting` and omits `path`, in case the secret itself was given as the path.
    """
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeDecodeError):
        raise ConfigError(f"Cannot read the file that {setting} names. Give a readable UTF-8 file.") from None


def validate_topic_name(name: str) -> str:
    """Return `name`, or raise ValueError if it cannot be one level of an MQTT topic."""
    if not (name.strip() and len(name) <= _MAX_TOPIC_NAME_LENGTH and name.isprintable()) or set(name) & set("/+#"):
        raise ValueError(
            f"it is part of MQTT topics. Use 1 to {_MAX_TOPIC_NAME_LENGTH} visible characters or spaces, "
            "but no / + or #"
        )
    return name


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return resolve_config_path(get_config_directory(info), path)


def _resolve_secret_path(path: Path, info: ValidationInfo) -> Path:
    credentials_directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials_directory and os.path.exists(Path(credentials_directory, path)):
        return Path(credentials_directory, path)
    return _resolve_path(path, info)


ConfigPath = Annotated[Path, AfterValidator(_resolve_path)]
"""A path relative to the config file."""
SecretPath = Annotated[Path, AfterValidator(_resolve_secret_path)]
"""The name of a systemd credential, or else a path relative to the config file."""
TopicName = Annotated[str, AfterValidator(validate_topic_name)]
"""A name that is valid as one level of an MQTT topic."""
