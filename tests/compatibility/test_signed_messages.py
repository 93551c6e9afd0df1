"""Signed commands, update manifests and chunks from 0.2.0. They wait at brokers, and deployed devices verify them."""

import json
from pathlib import Path

import pytest

from edge.farm.fleet.signed_commands import read_key_file
from edge.protocol.messages.device import ZoneSettings
from edge.protocol.signed_commands import (
    CollectTask,
    RestartTask,
    RollbackTask,
    SettingsTask,
    SignedCommand,
    UpdateTask,
    sign_command,
    verify_command,
)
from edge.protocol.signing import derive_public_key
from edge.protocol.updates import UpdateManifest, pack_chunk, sign_update_manifest, unpack_chunk, verify_update_manifest

SAMPLE = json.loads((Path(__file__).parent / "samples/signed-messages-1.json").read_text())
PRIVATE_KEY = bytes(range(32))
TASKS = [
    SettingsTask(
        cameras="north",
        reset=True,
        interval=900,
        hours="06:00-18:00",
        block="Upper 7",
        latitude=6.9497,
        longitude=80.7891,
        thresholds={"leaf_rust": 0.6},
        zones=[ZoneSettings(name="path", points=[(0, 0.8), (1, 1)], ignore=True)],
        remove_zones=["row"],
    ),
    UpdateTask(offer=SAMPLE["update_manifest"]),
    RollbackTask(of="settings"),
    RestartTask(),
    CollectTask(cameras="north", frames=400),
]


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.action)
def test_signed_command_matches_released_bytes(task):
    command = SignedCommand(device="block-7", serial=7, task=task)
    released = SAMPLE["commands"][task.action].encode()
    assert verify_command(released, SAMPLE["public_key"]) == command
    assert sign_command(command, PRIVATE_KEY) == released


def test_update_manifest_matches_released_bytes():
    manifest = UpdateManifest(sha256="ab" * 32, size=76719, serial=7, device="block-7")
    assert verify_update_manifest(SAMPLE["update_manifest"], SAMPLE["public_key"]) == manifest
    assert sign_update_manifest(manifest, PRIVATE_KEY) == SAMPLE["update_manifest"]


def test_chunk_matches_released_bytes():
    released = bytes.fromhex(SAMPLE["chunk"])
    assert unpack_chunk(released) == ("0f" * 16, 64000, b"data")
    assert pack_chunk("0f" * 16, 64000, b"data") == released


def test_released_key_file_gives_same_public_key(tmp_path):
    key_file = tmp_path / "owner.key"
    key_file.write_text(f"teawatch-private-key-1 {PRIVATE_KEY.hex()}\n")
    assert derive_public_key(read_key_file(key_file)) == SAMPLE["public_key"]
