"""The preview's web application and its server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from flask import Flask, abort, render_template, request
from pydantic import ValidationError

from edge.device.camera_config import ZoneConfig
from edge.device.config import load_config
from edge.device.management.active_model import load_active_model
from edge.device.management.overrides import read_effective_cameras
from edge.device.preview.controller import PreviewController
from edge.device.preview.stream import STALE_TIMEOUT_S
from edge.utils.errors import TeawatchError
from edge.utils.web import create_web_app, serve_app
from edge.vision.quality import MIN_SHARPNESS

_DEFAULT_CROP_CENTRE = 0.5


@contextmanager
def run_preview(config_file: Path, address: str, password: str | None) -> Iterator[str]:
    """Serve the preview for a device's config on `address` during the block, and yield its URL."""
    config = load_config(config_file)
    detector = load_active_model(config.model, config.device.state_dir).detector
    with (
        closing(PreviewController(config_file, read_effective_cameras(config), detector)) as controller,
        serve_app(create_preview_app(controller), address, password) as url,
    ):
        yield url


def create_preview_app(controller: PreviewController) -> Flask:
    """Return the application that serves the page, its state and its zone edits."""
    app = create_web_app(__name__)
    camera_names = list(controller.streams)

    def get_selected_camera() -> str:
        name = request.args.get("camera", camera_names[0])
        return name if name in camera_names else abort(404)

    @app.get("/")
    def render_page() -> str:
        return render_template(
            "preview.html",
            selected_camera=get_selected_camera(),
            camera_names=camera_names,
            min_sharpness=MIN_SHARPNESS,
            stale_timeout_s=STALE_TIMEOUT_S,
        )

    @app.get("/state")
    def poll_state() -> dict[str, Any]:
        x, y = (request.args.get(axis, _DEFAULT_CROP_CENTRE, type=float) for axis in "xy")
        if not (0 <= x <= 1 and 0 <= y <= 1):
            abort(400)
        return controller.poll_state(get_selected_camera(), request.args.get("version", ""), (x, y))

    @app.post("/zones/add")
    def add_zone() -> dict[str, Any]:
        controller.add_zone(get_selected_camera(), ZoneConfig.model_validate(request.get_json()))
        return {}

    @app.post("/zones/remove")
    def remove_zone() -> dict[str, Any]:
        controller.remove_zone(get_selected_camera(), request.args["name"])
        return {}

    @app.errorhandler(ValidationError)
    def handle_invalid_zone(error: ValidationError) -> tuple[dict[str, str], int]:
        details = error.errors()[0]
        field_text = f"its {details['loc'][0]}: " if details["loc"] else ""
        return {"error": f"Not saved: {field_text}{details['msg'].removeprefix('Value error, ')}."}, 400

    @app.errorhandler(TeawatchError)
    def handle_error(error: TeawatchError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 409

    return app
