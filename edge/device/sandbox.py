"""Runs the diagnostics with the service's user, groups, credentials and sandbox, which allow much less than root."""

import base64
import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import asdict

from edge.device.diagnostics import CheckResult, run_checks
from edge.device.installer import CONFIG_PATH, read_effective_unit
from edge.utils.processes import build_python_command

# These directives control how the daemon is run, not what it may access.
_LIFECYCLE_DIRECTIVE = re.compile(
    r"Type|Exec(Start|Stop|Reload|Condition)|Restart|Watchdog|Timeout|KillMode|Standard|RuntimeDirectory"
)
# systemd removes a runtime directory when its unit ends, so the running daemon's cannot be shared.
_TEMPORARY_DIRECTORY_SETTINGS = ["RuntimeDirectory=teawatch-doctor", "Environment=TMPDIR=/run/teawatch-doctor"]
# It marks the results, since libraries print to the same stream.
_RESULT_PREFIX = "check-result: "


def run_checks_in_sandbox() -> Iterator[CheckResult]:
    """Run the checks for the installed config in a transient systemd unit, and yield each result. Requires root."""
    settings = [*parse_sandbox_settings(read_effective_unit()), *_TEMPORARY_DIRECTORY_SETTINGS]
    command = ["systemd-run", "--quiet", "--wait", "--pipe", "--collect"]
    command += [*(f"--property={setting}" for setting in settings), *build_python_command(write_check_results)]
    last_output_line = ""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            if line.startswith(_RESULT_PREFIX):
                fields = json.loads(line.removeprefix(_RESULT_PREFIX))
                yield CheckResult(**fields | {"jpeg": base64.b64decode(fields["jpeg"])})
            elif line.strip():
                last_output_line = line.strip()
    if process.returncode:
        cause = last_output_line or f"exit status {process.returncode}"
        yield CheckResult("FAIL", "service", f"The checks died under its settings: {cause}. See `journalctl -e`.")


def parse_sandbox_settings(unit_text: str) -> list[str]:
    """Return the `KEY=VALUE` settings of a unit and its drop-ins that determine what the service may access.

    Their order is kept, since a later line can extend or reset an earlier one.
    """
    settings = []
    section = ""
    for line in map(str.strip, unit_text.replace("\\\n", " ").splitlines()):
        key, _, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif section == "[Service]" and key.strip().isalnum() and not _LIFECYCLE_DIRECTIVE.match(key):
            settings.append(f"{key.strip()}={value.strip()}")
    return settings


def write_check_results() -> None:
    """Run inside the sandbox, and write each result to standard output.

    Frames are included, since the sandbox cannot write to the user's directory.
    """
    for result in run_checks(CONFIG_PATH):
        fields = asdict(result) | {"jpeg": base64.b64encode(result.jpeg).decode()}
        print(f"\n{_RESULT_PREFIX}{json.dumps(fields)}", flush=True)
