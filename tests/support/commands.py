"""Runs the installed commands as subprocesses, as users do."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def build_command(name, *arguments):
    """Return the command line of the console script `name` in this environment."""
    return [str(Path(sys.executable).parent / name), *map(str, arguments)]


def run_cli(name, *arguments, **options):
    return subprocess.run(build_command(name, *arguments), capture_output=True, text=True, timeout=900, **options)


def assert_success(result):
    """Assert that a command exited with status 0, and return its standard output."""
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def get_error_line(result):
    """Assert that a command exited with status 1 and one line on standard error, and return that line."""
    lines = result.stderr.splitlines()
    assert result.returncode == 1, result.stderr
    assert len(lines) == 1, result.stderr
    return lines[0]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout_s=90):
    """Poll `condition` and return its first truthy result."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, f"the condition was still false after {timeout_s} s"
        time.sleep(0.02)
    return result


@contextmanager
def start_process(arguments, log_path, **options):
    """Yield a process whose output goes to `log_path`, and kill it when the block ends."""
    with log_path.open("w") as log, subprocess.Popen(arguments, stdout=log, stderr=log, **options) as process:
        try:
            yield process
        finally:
            process.kill()
