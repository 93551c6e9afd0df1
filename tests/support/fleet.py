"""A fleet of real daemons that run a small released model, with the key and the commands that manage it."""

import json

from edge.farm.fleet.signed_commands import create_key_file
from edge.protocol.loopback import LOOPBACK_HOST
from edge.protocol.signing import derive_public_key
from tests.support.commands import REPOSITORY, build_command, run_cli, start_process

SMALL_BUNDLE = REPOSITORY / "tests/compatibility/samples/bundle-2.teawatch"
DIRECTORY_CAMERA = '[[camera]]\nname = "north"\nsource = "photos"\n'


class FleetHarness:
    """Keeps each device's config, state, photos and log in a subdirectory that is named after its id."""

    def __init__(self, directory, port):
        self.directory = directory
        self.url = f"mqtt://{LOOPBACK_HOST}:{port}"
        self.private_key = create_key_file(directory / "owner.key")

    def add_device(self, device_id, cameras=DIRECTORY_CAMERA):
        """Write a device's config, and return its directory."""
        device_directory = self.directory / device_id
        (device_directory / "photos").mkdir(parents=True, exist_ok=True)
        (device_directory / "edge.toml").write_text(
            f'[device]\nid = "{device_id}"\nstate_dir = "state"\n[mqtt]\nurl = "{self.url}"\n'
            f'[model]\nbundle = "{SMALL_BUNDLE}"\nvariant = "tflite-int8"\n'
            f'[updates]\npublic_key = "{derive_public_key(self.private_key)}"\n{cameras}'
        )
        return device_directory

    def run_daemon(self, device_id):
        """Return a context manager that runs the device's daemon, and kills it on exit."""
        command = build_command("edge", "run", "--config", self.directory / device_id / "edge.toml")
        return start_process(command, self.directory / device_id / "log")

    def run_once(self, device_id, *options):
        return run_cli("edge", "run", "--once", *options, "--config", self.directory / device_id / "edge.toml")

    def run_fleet(self, *arguments):
        return run_cli("edge", "fleet", *arguments, "--broker", self.url, cwd=self.directory)

    def run_signed(self, *arguments):
        """Run an `edge fleet` command with the private key."""
        return self.run_fleet(*arguments, "--key", "owner.key")


def get_latest_payload(recorder, device_id, topic):
    """Return the parsed JSON that a device last published on the relative `topic`, or an empty dictionary."""
    expected_topic = f"teawatch/{device_id}/{topic}"
    payloads = [payload for received_topic, payload in recorder.messages if received_topic == expected_topic]
    return json.loads(payloads[-1]) if payloads else {}
