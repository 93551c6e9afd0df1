"""The `edge fleet` commands."""

import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from edge.utils.console import BrokerFile, BrokerUrl, create_cli_app, print_table, report_error
from edge.utils.errors import RequestError
from edge.utils.text import escape_unprintable

if TYPE_CHECKING:
    from edge.farm.fleet.client import FleetClient
    from edge.protocol.signed_commands import Task

app = create_cli_app("Manage devices remotely, through the broker. Each command exits with 1 if any device failed.")

DevicesArgument = Annotated[
    list[str], typer.Argument(help="Device ids, or glob patterns in quotes: 'block-*', or '*' for all.")
]
CamerasOption = Annotated[
    str, typer.Option("--camera", help="The cameras to apply this to: a name or a glob pattern.", show_default="all")
]
KeyOption = Annotated[Path, typer.Option("--key", help="The private key file, from `edge fleet keygen`.")]
TimeoutOption = Annotated[
    float,
    typer.Option("--patience", min=1, metavar="SECONDS", help="The timeout for a device that does not respond."),
]
DeviceOperation = Callable[["FleetClient", str], str | Iterable[str]]
"""Takes the client and a device id, and returns the line or lines to print for that device."""

_ZONE_METAVAR = "NAME=X,Y,X,Y…"
_MAX_CONCURRENT_DEVICES = 16


@app.command("list")
def list_devices(
    devices: Annotated[
        list[str] | None, typer.Argument(help="Device ids, or glob patterns in quotes.", show_default="all")
    ] = None,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
) -> None:
    """List the devices that the broker knows, including those that are offline."""
    from edge.cli.fleet_report import DEVICE_TABLE_HEADERS, format_device_row

    with _connect_client(config, broker) as client:
        device_ids = client.registry.select_devices(devices or ["*"])
        rows = [format_device_row(device_id, client.registry[device_id]) for device_id in device_ids]
        print_table(DEVICE_TABLE_HEADERS, rows)


@app.command("show")
def show_devices(devices: DevicesArgument, config: BrokerFile = None, broker: BrokerUrl = None) -> None:
    """Print the effective settings, the results of the latest signed commands, and the commands that are pending."""
    from edge.cli.fleet_report import format_device_details

    _run_on_devices(
        devices, config, broker, lambda client, device_id: format_device_details(client.registry[device_id])
    )


@app.command("set")
def change_settings(
    devices: DevicesArgument,
    key_file: KeyOption,
    cameras: CamerasOption = "*",
    threshold: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=SCORE", help="A class's confidence threshold, from 0 to 1. May be repeated."),
    ] = None,
    interval: Annotated[float | None, typer.Option(metavar="SECONDS", help="The time between frames.")] = None,
    hours: Annotated[
        str | None, typer.Option(help="Active hours in the device's local time: 06:00-18:00. 00:00-24:00 is all day.")
    ] = None,
    block: Annotated[str | None, typer.Option(help="The name of the block that the camera monitors.")] = None,
    position: Annotated[
        str | None, typer.Option(metavar="LATITUDE,LONGITUDE", help="The camera's position on the map, in degrees.")
    ] = None,
    zone: Annotated[
        list[str] | None,
        typer.Option(
            metavar=_ZONE_METAVAR,
            help="Add or replace a zone to monitor: two corners or a polygon, in fractions of the frame.",
        ),
    ] = None,
    ignore_zone: Annotated[
        list[str] | None,
        typer.Option(metavar=_ZONE_METAVAR, help="Add or replace a zone in which detections are ignored."),
    ] = None,
    remove_zone: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Remove a zone.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="First restore the values of the config file.")] = False,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 120,
) -> None:
    """Change camera settings, without a restart. Settings that are not given keep their values."""
    from edge.cli.fleet_options import parse_settings_task

    task = parse_settings_task(
        cameras=cameras,
        thresholds=threshold or [],
        interval=interval,
        hours=hours,
        block=block,
        position=position,
        zones=zone or [],
        ignored_zones=ignore_zone or [],
        remove_zones=remove_zone or [],
        reset=reset,
    )
    _send_task_to_devices(devices, config, broker, task, key_file, timeout_s)


@app.command("update")
def update_model(
    bundle: Annotated[Path, typer.Argument(help="The model bundle (.teawatch) to deploy.")],
    devices: DevicesArgument,
    key_file: KeyOption,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 600,
) -> None:
    """Deploy a new model. After an interruption, the same command resumes the transfer."""
    from edge.farm.fleet.signed_commands import read_key_file
    from edge.farm.fleet.updates import Rollout, read_update_bundle

    rollout = Rollout(read_update_bundle(bundle), read_key_file(key_file), timeout_s)
    _run_on_devices(devices, config, broker, rollout.deploy_bundle)


@app.command("rollback")
def roll_back_devices(
    devices: DevicesArgument,
    key_file: KeyOption,
    settings: Annotated[
        bool, typer.Option("--settings", help="Revert the last `edge fleet set` instead of the model.")
    ] = False,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 300,
) -> None:
    """Revert to the model that ran before the last update."""
    from edge.protocol.signed_commands import RollbackTask

    task = RollbackTask(of="settings" if settings else "model")
    _send_task_to_devices(devices, config, broker, task, key_file, timeout_s)


@app.command("restart")
def restart_daemons(
    devices: DevicesArgument,
    key_file: KeyOption,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 300,
) -> None:
    """Restart the daemon. Open episodes and unsent alerts are kept."""
    from edge.protocol.signed_commands import RestartTask

    _send_task_to_devices(devices, config, broker, RestartTask(), key_file, timeout_s)


@app.command("collect")
def collect_frames(
    devices: DevicesArgument,
    key_file: KeyOption,
    cameras: CamerasOption = "*",
    count: Annotated[
        int, typer.Option(min=0, max=5000, help="The number of frames to save from each camera. 0 stops collecting.")
    ] = 400,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 120,
) -> None:
    """Save the next usable frames at full size, for `edge calibrate`. Download them with `edge fleet frames`."""
    from edge.protocol.signed_commands import CollectTask

    _send_task_to_devices(devices, config, broker, CollectTask(cameras=cameras, frames=count), key_file, timeout_s)


@app.command("cancel")
def cancel_pending_commands(devices: DevicesArgument, config: BrokerFile = None, broker: BrokerUrl = None) -> None:
    """Cancel the signed commands and model updates that are pending at the broker."""
    from edge.farm.fleet.signed_commands import cancel_commands

    _run_on_devices(
        devices, config, broker, lambda client, device_id: f"Orders withdrawn: {cancel_commands(client, device_id)}."
    )


@app.command("photo")
def fetch_snapshots(
    devices: DevicesArgument,
    camera: Annotated[str | None, typer.Option(help="The name of the camera.", show_default="the first")] = None,
    output_directory: Annotated[Path, typer.Option("--out", help="The directory to save the JPEG files in.")] = Path(),
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 100,
) -> None:
    """Capture a snapshot on each device and download it."""
    from edge.images import save_jpeg

    def fetch_snapshot(client: "FleetClient", device_id: str) -> str:
        response = client.send_request(device_id, timeout_s, action="photo", camera=camera)
        if not isinstance(response.get("jpeg"), bytes):
            raise RequestError("The photo did not arrive. Check that the broker lets this user read it.")
        path = save_jpeg(output_directory, _escape_file_name(device_id), response["jpeg"])
        reason_text = f" ({reason})" if (reason := response.get("reason")) else ""
        return f"{path}, taken {response.get('age_s')} s ago{reason_text}"

    _run_on_devices(devices, config, broker, fetch_snapshot)


@app.command("diagnostics")
def print_diagnostics(
    devices: DevicesArgument, config: BrokerFile = None, broker: BrokerUrl = None, timeout_s: TimeoutOption = 30
) -> None:
    """Print each device's health, hardware and camera states as JSON."""

    def fetch_diagnostics(client: "FleetClient", device_id: str) -> str:
        return json.dumps(client.send_request(device_id, timeout_s, action="diagnostics"))

    _run_on_devices(devices, config, broker, fetch_diagnostics)


@app.command("logs")
def print_logs(
    devices: DevicesArgument,
    line_count: Annotated[int, typer.Option("--lines", min=1, max=1000, help="The number of lines to print.")] = 100,
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 30,
) -> None:
    """Print the last lines of each daemon's log, including lines from before its last restart."""

    def fetch_log(client: "FleetClient", device_id: str) -> list[str]:
        response = client.send_request(device_id, timeout_s, action="logs", lines=line_count)
        return ["its log, in UTC", *map(str, response.get("lines", []))]

    _run_on_devices(devices, config, broker, fetch_log)


@app.command("frames")
def download_saved_frames(
    devices: DevicesArgument,
    output_directory: Annotated[
        Path, typer.Option("--out", help="The directory to download into. Each device gets a subdirectory.")
    ],
    config: BrokerFile = None,
    broker: BrokerUrl = None,
    timeout_s: TimeoutOption = 120,
) -> None:
    """Download the frames that devices have saved for calibration and retraining. Only new files are transferred."""
    from edge.farm.fleet.downloads import download_frames

    def download_from_device(client: "FleetClient", device_id: str) -> str:
        device_directory = output_directory / _escape_file_name(device_id)
        return f"{download_frames(client, device_id, device_directory, timeout_s)} new frames in {device_directory}"

    _run_on_devices(devices, config, broker, download_from_device)


@app.command("keygen")
def generate_key(out: Annotated[Path, typer.Argument(help="The private key file to create.")]) -> None:
    """Generate the key pair that signs commands and model updates, and print the config lines for the devices."""
    from edge.farm.fleet.signed_commands import create_key_file
    from edge.protocol.signing import derive_public_key

    public_key = derive_public_key(create_key_file(out))
    print(escape_unprintable(f"# Keep {out} secret and backed up. Put this in each device's config:"))
    print(f'[updates]\npublic_key = "{public_key}"')


@contextmanager
def _connect_client(config: Path | None, broker_url: str | None) -> Iterator["FleetClient"]:
    from edge.farm.config import load_broker
    from edge.farm.fleet.client import FleetClient
    from edge.farm.fleet.updates import clear_unused_bundles

    with closing(FleetClient(load_broker(config, broker_url))) as client:
        client.discover_devices()
        with suppress(RequestError):  # a user with read-only access can still run the commands that only read
            clear_unused_bundles(client)
        yield client


def _run_on_devices(
    patterns: list[str], config: Path | None, broker_url: str | None, operation: DeviceOperation
) -> None:
    """Run `operation` on the matching devices concurrently, print each result, and exit with 1 if any failed."""

    def run_on_device(device_id: str) -> bool:
        try:
            output = operation(client, device_id)
            lines = [output] if isinstance(output, str) else list(output)
        except RequestError as error:
            report_error(f"{device_id}: {error}")
            return False
        # One write, newline included, so that the output of two threads does not interleave.
        text = "\n".join(map(escape_unprintable, lines))
        print(f"{escape_unprintable(device_id)}: {text}\n", end="", flush=True)
        return True

    with _connect_client(config, broker_url) as client, ThreadPoolExecutor(_MAX_CONCURRENT_DEVICES) as pool:
        successes = list(pool.map(run_on_device, client.registry.select_devices(patterns)))
    if not all(successes):
        raise typer.Exit(1)


def _send_task_to_devices(
    patterns: list[str], config: Path | None, broker_url: str | None, task: "Task", key_file: Path, timeout_s: float
) -> None:
    from edge.farm.fleet.signed_commands import read_key_file, send_task

    private_key = read_key_file(key_file)
    _run_on_devices(
        patterns,
        config,
        broker_url,
        lambda client, device_id: send_task(client, device_id, task, private_key, timeout_s),
    )


def _escape_file_name(device_id: str) -> str:
    return quote(device_id, safe=" ").replace(".", "%2E")
