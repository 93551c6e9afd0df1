"""Generates the JSON Schema of each payload: python -m edge.protocol.schemas DIRECTORY"""

import json
import sys
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from edge.protocol.messages import MESSAGE_TYPES

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_DEFINITION_KEYS = {"TrackBox": "Spot", "CommandResult": "Outcome"}
"""The published key under `$defs`, where it is not the class name. Other schemas may refer to these keys."""


class _SchemaGenerator(GenerateJsonSchema):
    def normalize_name(self, name: str) -> str:
        return _DEFINITION_KEYS.get(name) or super().normalize_name(name)


def build_schema_files() -> dict[str, str]:
    """Return the text of each schema, by file name."""
    files = {}
    for name, message_type in MESSAGE_TYPES.items():
        schema = {"$schema": _DIALECT} | message_type.model_json_schema(schema_generator=_SchemaGenerator)
        files[f"{name}.json"] = json.dumps(schema, indent=1) + "\n"
    return files


if __name__ == "__main__":
    for file_name, text in build_schema_files().items():
        Path(sys.argv[1], file_name).write_text(text)
