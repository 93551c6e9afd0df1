"""The `edge` command."""

from edge.cli import calibrate, classes, demo, detect, device, farm, fleet, teach
from edge.utils.console import create_cli_app, run_command

app = create_cli_app("Detect tea diseases in photos and camera frames, and send alerts over MQTT.")
app.command("demo")(demo.run_demo)
app.command("detect")(detect.detect_diseases)
app.command("calibrate")(calibrate.calibrate_thresholds)
app.command("teach")(teach.teach_classes)
app.command("classes")(classes.show_or_edit_classes)
app.command("run")(device.start_daemon)
app.command("doctor")(device.check_device)
app.command("install")(device.manage_service)
app.command("preview")(device.serve_preview)
app.command("dashboard")(farm.serve_dashboard)
app.command("notify")(farm.send_test_notifications)
app.add_typer(fleet.app, name="fleet")


def main() -> None:
    """Run the `edge` command."""
    run_command(app)
