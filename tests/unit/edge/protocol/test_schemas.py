import json
import re

import jsonschema

from edge.protocol.messages import MESSAGE_TYPES
from edge.protocol.schemas import build_schema_files
from tests.support.commands import REPOSITORY


def test_published_schemas_match_message_types():
    published = {path.name: path.read_text() for path in (REPOSITORY / "docs/schemas").iterdir()}
    assert published == build_schema_files()


def test_manual_has_valid_example_of_each_payload_with_every_field():
    manual = (REPOSITORY / "docs/mqtt.md").read_text()
    examples = dict(re.findall(r"\(schemas/([\w-]+)\.json\).*?```json\n(.*?)```", manual, re.DOTALL))
    assert examples.keys() == MESSAGE_TYPES.keys()
    schema_files = build_schema_files()
    for name, text in examples.items():
        example = json.loads(text)
        schema = json.loads(schema_files[f"{name}.json"])
        jsonschema.validate(example, schema)
        if name != "command":  # each action uses only some of its fields
            assert example.keys() == schema["properties"].keys()
