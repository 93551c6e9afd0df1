"""The commands that run on the farm's server: `edge dashboard` and `edge notify`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.options import ListenOption, PasswordFileOption, read_password_option, wait_until_interrupted
from edge.utils.console import BrokerUrl, configure_logging


def serve_dashboard(
    broker: BrokerUrl = None,
    config: Annotated[
        Path | None, typer.Option(help="The dashboard's TOML config file, with mqtt, notify and estate sections.")
    ] = None,
    listen: ListenOption = "8080",
    password_file: PasswordFileOption = None,
    state_directory: Annotated[
        Path | None,
        typer.Option(
            "--state-dir",
            help="The directory for the history database and photos.",
            show_default="~/.local/state/teawatch-dashboard",
        ),
    ] = None,
) -> None:
    """Serve the web dashboard, record the history of all devices, and send notifications."""
    from edge.farm.config import DASHBOARD_DIRECTORY_NAME, load_farm_config
    from edge.farm.service import run_dashboard
    from edge.utils.state import get_default_state_directory

    configure_logging(logging.INFO)
    state_directory = state_directory or get_default_state_directory(DASHBOARD_DIRECTORY_NAME)
    farm_config, resolved_broker = load_farm_config(config, broker)
    password = read_password_option(password_file)
    with run_dashboard(resolved_broker, state_directory, listen, password, farm_config) as url:
        wait_until_interrupted(f"Dashboard: {url}")


def send_test_notifications(config: Annotated[Path, typer.Option(help="The dashboard's TOML config file.")]) -> None:
    """Send a test notification with a photo to each address in the dashboard's notify sections."""
    from edge.farm.notifications.channels import send_test_notification

    send_test_notification(config, on_sent=lambda label: print(f"{label}: sent."))
