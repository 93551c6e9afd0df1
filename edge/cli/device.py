"""The commands that run on a device: `edge run`, `edge doctor`, `edge install` and `edge preview`."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.options import ListenOption, PasswordFileOption, read_password_option, wait_until_interrupted
from edge.device import installer
from edge.utils.console import configure_logging
from edge.utils.errors import summarize_error
from edge.utils.text import escape_unprintable

if TYPE_CHECKING:
    from edge.device.diagnostics import CheckResult

ConfigOption = Annotated[Path, typer.Option("--config", help="The device's TOML config file.")]
_WEEK_MINUTES = 7 * 24 * 60


def start_daemon(
    config_file: ConfigOption,
    once: Annotated[
        bool, typer.Option("--once", help="Capture once from each camera, deliver the messages, and exit.")
    ] = False,
    interval_minutes: Annotated[
        int | None,
        typer.Option(
            "--every",
            min=1,
            max=_WEEK_MINUTES,
            metavar="MINUTES",
            help="With --once: the interval at which your timer runs this command, reported as the next wake time.",
        ),
    ] = None,
) -> None:
    """Run the daemon: capture frames, detect and confirm diseases, and publish alerts."""
    from edge.device.daemon import run_daemon

    if interval_minutes and not once:
        raise typer.BadParameter("--every goes with --once.")
    configure_logging(logging.INFO)
    run_daemon(config_file, once, 60 * interval_minutes if interval_minutes else None)


def check_device(
    config_file: ConfigOption = installer.CONFIG_PATH,
    output_directory: Annotated[
        Path, typer.Option("--save", help="The directory in which to save a frame from each camera.")
    ] = Path(),
) -> None:
    """Check the config, model, cameras, broker, disk, heat, memory, power and clock. Exits with 1 if any fails."""
    from edge.device.diagnostics import run_checks
    from edge.device.sandbox import run_checks_in_sandbox

    if installer.is_service_config(config_file) and os.geteuid() == 0 and installer.is_service_installed():
        print(f"Checking as the {installer.SERVICE_USER} user, inside the service's sandbox.", flush=True)
        results = run_checks_in_sandbox()
    else:
        installer.use_service_state_directory(config_file)
        results = run_checks(config_file)
    has_failure = False
    for result in results:
        line = f"{result.status:<5} {result.subject}: {result.message}{_save_frame(result, output_directory)}"
        print(escape_unprintable(line), flush=True)
        has_failure |= result.status == "FAIL"
    if has_failure:
        raise typer.Exit(1)


def _save_frame(result: "CheckResult", output_directory: Path) -> str:
    """Save the frame of a camera check, and return the text to append to its line."""
    from edge.images import save_jpeg

    if not result.jpeg:
        return ""
    file_name = f"{result.subject.replace(' ', '-', 1)}.jpg"
    try:
        return f" Saved {save_jpeg(output_directory, file_name, result.jpeg)}"
    except OSError as error:
        return (
            f" Cannot save its frame in {output_directory}: {summarize_error(error)}. Choose a directory with --save."
        )


def manage_service(
    undo: Annotated[bool, typer.Option("--undo", help="Uninstall the service.")] = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="With --undo: also delete its config, its state and its user.")
    ] = False,
    interval_minutes: Annotated[
        int | None,
        typer.Option(
            "--every",
            min=0,
            max=_WEEK_MINUTES,
            metavar="MINUTES",
            help="Run `edge run --once` from a timer at this interval, so that the board can sleep. 0 is always on.",
            show_default="as installed, else 0",
        ),
    ] = None,
) -> None:
    """Install the systemd service, with its user, config file and state directory. Safe to run again."""
    if purge and not undo:
        raise typer.BadParameter("--purge goes with --undo.")
    if undo:
        _uninstall_service(purge)
    else:
        _install_service(interval_minutes)


def _install_service(interval_minutes: int | None) -> None:
    installation = installer.install_service(interval_minutes)
    if installation.is_config_new:
        print("Installed; it starts at boot. Next:")
        print(f"  sudoedit {installer.CONFIG_PATH}")
        print(f"  sudo {installation.executable} doctor")
        print(f"  sudo systemctl start {installation.enabled_unit}")
    else:
        print(
            f"Installed and restarted, with {installer.CONFIG_PATH} as it was. "
            f"Follow it with: journalctl -u {installer.SERVICE_NAME} -f"
        )


def _uninstall_service(purge: bool) -> None:
    installer.uninstall_service(purge)
    if purge:
        print("Removed the service, its config, its state and its user.")
    else:
        print(
            f"Removed the service. Its user, {installer.CONFIG_PATH.parent} and {installer.STATE_DIRECTORY} stay; "
            "--purge removes those too."
        )


def serve_preview(
    config_file: ConfigOption = installer.CONFIG_PATH,
    listen: ListenOption = "8081",
    password_file: PasswordFileOption = None,
) -> None:
    """Serve a web page for aiming the cameras: the live image with detections, zones, focus and exposure."""
    from edge.device.preview.app import run_preview

    installer.use_service_state_directory(config_file)
    with run_preview(config_file, listen, read_password_option(password_file)) as url:
        wait_until_interrupted(f"Preview: {url}")
