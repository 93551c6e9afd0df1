"""The base class of the device's small JSON files, whose stored keys are declared apart from the Python names."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field

from edge.utils.errors import StateError, validate_format_version
from edge.utils.files import write_atomically

RecordT = TypeVar("RecordT", bound="StoredRecord")


class StoredRecord(BaseModel):
    """A JSON object on disk.

    Each field's alias is its stored key, and must never change. A field has no default, so that a missing key is an
    error, unless a released version omitted that key.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, validate_by_name=True, validate_by_alias=True)

    @classmethod
    def from_json(cls: type[RecordT], data: bytes | str) -> RecordT:
        """Parse `data` by its stored keys. The ValidationError for an unknown or missing key names that key."""
        return cls.model_validate_json(data, by_alias=True, by_name=False)

    @classmethod
    def read_file(cls: type[RecordT], path: Path, max_version: int) -> RecordT:
        """Parse the file at `path`, or raise StateError if its `format_version` is above `max_version`."""
        data = path.read_bytes()
        # The version is checked first, because the keys of a newer version would look like corruption.
        validate_format_version(path, _VersionHeader.model_validate_json(data).version, max_version, StateError)
        return cls.from_json(data)

    def to_json(self) -> str:
        """Serialize the record with its stored keys."""
        return self.model_dump_json(by_alias=True)

    def write_file(self, path: Path) -> None:
        """Replace the file at `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(self.to_json(), "utf-8")

    def replace_fields(self: RecordT, **changes: object) -> RecordT:
        """Return a copy with `changes`, which are given by Python name."""
        if unknown_names := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field named {', '.join(sorted(unknown_names))}")
        return self.model_copy(update=changes)


class _VersionHeader(BaseModel):
    version: int = Field(alias="format_version")
