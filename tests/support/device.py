"""The daemon as a user runs it: a config file, a watched directory and `edge run`."""

import sqlite3
from contextlib import closing

from edge.protocol.loopback import LOOPBACK_HOST
from tests.support.commands import build_command, start_process, wait_until

DIRECTORY_CAMERA = '[[camera]]\nname = "north"\nsource = "photos/"\ninterval = 0\n'


class Device:
    """The files of the device `block-7`, under `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self.config_file = directory / "edge.toml"
        self.state_dir = directory / "state"
        self.log_file = directory / "daemon.log"
        self.photo_directory = directory / "photos"
        self.photo_directory.mkdir()

    def write_config(self, port, model='variant = "tflite-int8"', extra_config=DIRECTORY_CAMERA):
        """Write the config file and return its path. `model` is the body of `[model]`; `extra_config` follows it."""
        self.config_file.write_text(
            '[device]\nid = "block-7"\nstate_dir = "state"\n'
            f'[mqtt]\nurl = "mqtt://{LOOPBACK_HOST}:{port}"\n'
            f"[model]\n{model}\n{extra_config}"
        )
        return self.config_file

    def run_daemon(self, port, env=None, **settings):
        """Return a context manager that yields the `edge run` process, and kills it on exit."""
        arguments = build_command("edge", "run", "--config", self.write_config(port, **settings))
        return start_process(arguments, self.log_file, env=env)

    def query_state(self, sql):
        """Return the rows of a query on `state.sqlite`."""
        with closing(sqlite3.connect(self.state_dir / "state.sqlite")) as connection:
            return connection.execute(sql).fetchall()

    def wait_until_photos_processed(self):
        """Block until the daemon has recorded every file in the photo directory."""
        wait_until(lambda: "is running" in self.log_file.read_text())
        wait_until(lambda: len(self.query_state("SELECT 1 FROM receipts")) == len(list(self.photo_directory.iterdir())))
