"""`edge demo`: the daemon, a broker, the dashboard and a subscriber, all in one process."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.options import ModelOption
from edge.utils.text import escape_unprintable

_INTERACTIVE_DURATION_S = 120
_NON_INTERACTIVE_DURATION_S = 10
_HARDWARE_CAMERA_INTERVAL_S = 1


def run_demo(
    source: Annotated[
        str, typer.Argument(help="A directory of photos, a video file, or a camera such as /dev/video0.")
    ] = "simulated",
    duration_s: Annotated[
        float | None,
        typer.Option(
            "--seconds",
            min=0,
            max=1e6,
            help="How long to run. 0 runs until Ctrl-C.",
            show_default=f"{_INTERACTIVE_DURATION_S} at a terminal, else {_NON_INTERACTIVE_DURATION_S}",
        ),
    ] = None,
    model: ModelOption = None,
) -> None:
    """Run the daemon with an embedded MQTT broker and the dashboard, and print the alerts."""
    from edge.cameras.base import HARDWARE_SOURCE_TYPES, SIMULATED, Source, parse_source
    from edge.device.config import parse_config
    from edge.device.daemon import build_daemon
    from edge.farm.service import run_dashboard
    from edge.protocol.loopback import LOOPBACK_HOST, find_free_port, run_embedded_broker, run_subscriber

    if duration_s is None:
        duration_s = _INTERACTIVE_DURATION_S if sys.stdout.isatty() else _NON_INTERACTIVE_DURATION_S
    source_type, location = parse_source(source, Path.cwd())
    camera_settings: dict[str, object] = {"name": source_type, "source": source}
    if source_type in HARDWARE_SOURCE_TYPES:
        camera_settings["interval"] = _HARDWARE_CAMERA_INTERVAL_S
    port = find_free_port()
    broker_url = f"mqtt://{LOOPBACK_HOST}:{port}"
    printer = _MessagePrinter()

    if source_type == SIMULATED:
        print("Camera: SIMULATED. Drawn tea leaves, healthy at first; then one is attacked by mosquito bugs.")
    else:
        print(f"Camera: {escape_unprintable(Source(source_type, location).name)}")
    print(f"The daemon, the model and the broker ({broker_url}) are real.")
    with (
        tempfile.TemporaryDirectory() as state_root,
        run_embedded_broker(port),
        run_subscriber(LOOPBACK_HOST, port, printer.on_message),
    ):
        settings = {
            "device": {"id": "demo", "state_dir": f"{state_root}/device", "keep_frames": False},
            "mqtt": {"url": broker_url, "protocol": "3.1.1"},
            "model": {"bundle": model},
            "camera": [camera_settings],
        }
        config = parse_config(settings, Path.cwd())
        with run_dashboard(config.mqtt.build_broker(), Path(state_root, "farm"), f"{LOOPBACK_HOST}:0", None) as url:
            duration_text = f"for {duration_s:g} s" if duration_s else "until Ctrl-C"
            print(f"Dashboard: {url}")
            print(f"Running {duration_text}. A subscriber receives:\n", flush=True)
            build_daemon(config).run(duration_s or None)
    print(f"\nAlerts received: {printer.alert_count}.")
    if duration_s:
        print("The demo and its dashboard have stopped. To keep them running: edge demo --seconds 0")


class _MessagePrinter:
    """Prints alerts, notices and status changes, and counts the alerts."""

    def __init__(self) -> None:
        self.alert_count = 0

    def on_message(self, topic: str, payload: str) -> None:
        if topic.endswith("/alert"):
            alert = json.loads(payload)
            self.alert_count += 1
            print("\n" + escape_unprintable(f"ALERT {alert['event']}: {alert['text']}"))
        if topic.endswith(("/alert", "/status", "/notice")):
            print(escape_unprintable(f"{topic} {payload}"), flush=True)
