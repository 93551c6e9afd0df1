"""Installs and removes the systemd service. Installation is idempotent, and keeps an existing config and state."""

import grp
import os
import pwd
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from edge.utils.errors import TeawatchError
from edge.utils.files import path_exists, write_atomically

SERVICE_NAME = "teawatch"
SERVICE_USER = "teawatch"
CONFIG_PATH = Path("/etc/teawatch/teawatch.toml")
STATE_DIRECTORY = Path("/var/lib/teawatch")

_CACHE_DIRECTORY = Path("/var/cache/teawatch")
_SERVICE_UNIT_PATH = Path("/etc/systemd/system/teawatch.service")
_TIMER_UNIT_PATH = _SERVICE_UNIT_PATH.with_suffix(".timer")
# It exists only while systemd is the init system.
_SYSTEMD_RUNTIME_DIRECTORY = Path("/run/systemd/system")
_TEMPLATE_EXECUTABLE = "/opt/teawatch/bin/edge"
_TEMPLATE_GROUPS = "SupplementaryGroups=video"
_TIMER_INTERVAL = re.compile(r"OnUnitActiveSec=(\d+)min")
_NETWORK_DEPENDENCY = "# But a run with --once waits.\nWants=network-online.target\nAfter=network-online.target\n"
_HARDWARE_GROUPS = ("video", "render")


@dataclass(frozen=True)
class Installation:
    """The result of `install_service`."""

    executable: Path
    enabled_unit: str
    """The service or its timer, whichever starts at boot."""
    is_config_new: bool
    """Whether the sample config was copied. It needs editing, so the unit has not been started."""


def render_service_unit(executable: Path, groups: list[str], interval_minutes: int = 0) -> str:
    """Return the service's unit file. With `interval_minutes` it runs `edge run --once`, for a timer to start.

    All `groups` must exist, or systemd does not start the unit.
    """
    # systemd expands % in a command line.
    escaped_executable = str(executable).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    replacements = {_TEMPLATE_GROUPS: f"SupplementaryGroups={' '.join(groups)}"}
    if interval_minutes:
        replacements |= {
            " run --config": f" run --once --every {interval_minutes} --config",
            "Restart=always\nRestartSec=10\n": "",
            "\n\n[Service]": f"\n{_NETWORK_DEPENDENCY}\n[Service]",
        }
    # Last, so that no other replacement can match inside the path.
    replacements[_TEMPLATE_EXECUTABLE] = f'"{escaped_executable}"'
    text = _get_template_path(_SERVICE_UNIT_PATH).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def render_timer_unit(interval_minutes: int) -> str:
    """Return the unit file of a timer that starts the service every `interval_minutes`."""
    template = _get_template_path(_TIMER_UNIT_PATH).read_text()
    return _TIMER_INTERVAL.sub(f"OnUnitActiveSec={interval_minutes}min", template)


def install_service(interval_minutes: int | None = None) -> Installation:
    """Create the service's user, directories, config and units, and restart it if it already had a config.

    With `interval_minutes`, a timer runs one wake cycle at a time. 0 is always on, and None keeps what is installed.
    """
    _require_root_and_systemd()
    executable = _get_executable()
    _create_user()
    if not _can_run_as_service_user(str(executable), "--help"):
        raise TeawatchError(
            f"The {SERVICE_USER} user cannot run {executable}. Install into /opt/teawatch, readable by all."
        )
    for directory, owner in ((CONFIG_PATH.parent, "root"), (STATE_DIRECTORY, SERVICE_USER)):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o750)  # password files are stored beside the config
        shutil.chown(directory, owner, SERVICE_USER)
    if is_config_new := not path_exists(CONFIG_PATH):
        shutil.copyfile(_get_template_path(CONFIG_PATH), CONFIG_PATH)
        CONFIG_PATH.chmod(0o644)

    if interval_minutes is None:
        interval_minutes = _read_installed_interval_minutes()
    enabled_unit = _install_units(executable, interval_minutes)
    if not is_config_new:
        _run_program("systemctl", "restart", "--no-block", enabled_unit)
    return Installation(executable, enabled_unit, is_config_new)


def uninstall_service(purge: bool) -> None:
    """Stop and remove the units. With `purge`, also delete the config, the state, the cache and the user."""
    _require_root_and_systemd()
    _remove_unit(_TIMER_UNIT_PATH)
    _remove_unit(_SERVICE_UNIT_PATH)
    if purge:
        for directory in (CONFIG_PATH.parent, STATE_DIRECTORY, _CACHE_DIRECTORY):
            shutil.rmtree(directory, ignore_errors=True)
        if _has_service_user():
            _run_program("userdel", SERVICE_USER)


def is_service_installed() -> bool:
    """Return whether the service's unit file exists and systemd is running."""
    return _SERVICE_UNIT_PATH.exists() and _SYSTEMD_RUNTIME_DIRECTORY.is_dir()


def is_service_config(config_path: Path) -> bool:
    """Return whether `config_path` is the installed service's config file."""
    return config_path.resolve() == CONFIG_PATH.resolve()


def use_service_state_directory(config_path: Path) -> None:
    """Make this process use the service's state directory, if `config_path` is the service's config.

    Outside systemd, that config would otherwise resolve to the user's own state directory, which has no model updates.
    """
    if is_service_config(config_path):
        os.environ.setdefault("STATE_DIRECTORY", str(STATE_DIRECTORY))


def read_effective_unit() -> str:
    """Return the text of the installed service unit, followed by that of its drop-ins."""
    return _run_program("systemctl", "cat", SERVICE_NAME)


def _install_units(executable: Path, interval_minutes: int) -> str:
    """Write and enable the units, and return the name of the one that starts at boot."""
    groups = [group.gr_name for group in grp.getgrall() if group.gr_name in _HARDWARE_GROUPS]
    _remove_unit(_TIMER_UNIT_PATH)
    _write_unit(_SERVICE_UNIT_PATH, render_service_unit(executable, groups, interval_minutes))
    if interval_minutes:
        _write_unit(_TIMER_UNIT_PATH, render_timer_unit(interval_minutes))
    _run_program("systemctl", "daemon-reload")
    if interval_minutes:
        _run_program("systemctl", "disable", "--now", SERVICE_NAME)
    enabled_unit = _TIMER_UNIT_PATH.name if interval_minutes else SERVICE_NAME
    _run_program("systemctl", "enable", enabled_unit)
    return enabled_unit


def _read_installed_interval_minutes() -> int:
    match = _TIMER_INTERVAL.search(_TIMER_UNIT_PATH.read_text()) if _TIMER_UNIT_PATH.exists() else None
    return int(match[1]) if match else 0


def _write_unit(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)
        temporary_path.chmod(0o644)


def _remove_unit(path: Path) -> None:
    if path.exists():
        _run_program("systemctl", "disable", "--now", path.name)
        path.unlink()
        _run_program("systemctl", "daemon-reload")


def _get_template_path(installed_path: Path) -> Path:
    return Path(sysconfig.get_path("data"), "share/teawatch/systemd", installed_path.name)


def _get_executable() -> Path:
    return Path(sys.executable).with_name("edge")


def _create_user() -> None:
    if not _has_service_user():
        options = ["--system", "--user-group", "--home-dir", str(STATE_DIRECTORY), "--shell", "/usr/sbin/nologin"]
        _run_program("useradd", *options, SERVICE_USER)


def _has_service_user() -> bool:
    return SERVICE_USER in (user.pw_name for user in pwd.getpwall())


def _can_run_as_service_user(*command: str) -> bool:
    result = subprocess.run(["runuser", "-u", SERVICE_USER, "--", *command], capture_output=True, cwd="/", check=False)
    return result.returncode == 0


def _require_root_and_systemd() -> None:
    if os.geteuid():
        raise TeawatchError(f"This needs root. Run: sudo {_get_executable()} install")
    if not _SYSTEMD_RUNTIME_DIRECTORY.is_dir():
        raise TeawatchError("systemd is not running here. Start `edge run --config FILE` from your own supervisor.")


def _run_program(*command: str) -> str:
    """Return the standard output of `command`. Raise `TeawatchError` if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise TeawatchError(f"`{' '.join(command)}` failed: {' '.join(result.stderr.split())}")
    return result.stdout
