import json
from typing import get_args
from unittest.mock import MagicMock

import pytest

from edge.device.management.commands import CommandHandler
from edge.protocol.messages.device import Command


@pytest.mark.parametrize("action", get_args(Command.model_fields["action"].annotation))
def test_on_command_replies_to_every_protocol_action(action):
    publisher = MagicMock()
    handler = CommandHandler(
        device_id="block-7",
        publisher=publisher,
        budget=MagicMock(),
        worker=MagicMock(pending_job_count=0, submit_job=lambda job: job()),
        pipelines=[],
        models=MagicMock(active_model=MagicMock(thresholds={}, threshold_source="the bundle")),
        update_receiver=MagicMock(start_transfer=lambda _: {"state": "installed"}),
        sample_store=MagicMock(get_file_sizes=dict),
        build_health=lambda: MagicMock(model_dump=lambda **_: {}),
        read_log_tail=lambda _: [],
    )
    handler.on_command(Command(id="request-1", action=action, camera="north").to_bytes())
    _, payload = publisher.publish_reply.call_args.args
    assert json.loads(payload)["id"] == "request-1"
