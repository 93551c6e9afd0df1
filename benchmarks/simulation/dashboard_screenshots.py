"""Take screenshots of every dashboard page, at desktop and phone widths. The README uses today-1180.png.

python -m benchmarks.simulation.dashboard_screenshots OUTPUT_DIRECTORY

The alert rules and the pages are real. The images, the detections and the clock are synthetic.
"""

import tempfile
import time
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge.cameras.base import Frame
from edge.device.storage.journal import Priority
from edge.farm.dashboard.app import create_app
from edge.farm.dashboard.site_map import Shape
from edge.farm.history import episodes
from edge.farm.history.database import History
from edge.geo import Position
from edge.protocol.messages.device import CameraSettings, Health, Settings
from edge.utils.console import create_cli_app, run_command
from edge.utils.web import serve_app
from edge.vision.quality import QUALITY_HINTS
from tests.support.farm import CONNECTED, open_browser_page
from tests.support.photos import get_scene
from tests.support.replay import Replay
from tests.support.tools import require_tool

_DAY_COUNT = 14
_FRAMES_PER_DAY = 12
_DAY_S = 86400
_FRAME_INTERVAL_S = _DAY_S / _FRAMES_PER_DAY
_TREATMENT_DAY = 9
_OFFLINE_DEVICE_ID = "ridge"
_SOUTH_WEST_CORNER = 6.95, 80.76
_DEGREES_PER_GRID_UNIT = 0.001
_VIEWPORT_WIDTHS = (1180, 380)

app = create_cli_app()


class _SimulatedCamera(NamedTuple):
    device_id: str
    name: str
    block: str
    east_north: tuple[float, float]
    """In grid units."""
    detection_rate_by_day: dict[int, float]
    """The fraction of frames with a detection. Other days are interpolated."""
    first_covered_day: int = _DAY_COUNT


_CAMERAS = [
    _SimulatedCamera("pole-2", "terrace", "Block 2", (1, 1.2), {2: 0, 3: 0.8, _TREATMENT_DAY: 1, 12: 0.5, 13: 0.2}),
    _SimulatedCamera("pole-7", "north", "Block 7", (5, 3.4), {7: 0, 8: 0.7, 12: 0.35, 13: 1}),
    _SimulatedCamera("pole-9", "gate", "Block 7", (6.4, 1), {4: 0, 5: 1}),
    _SimulatedCamera("shed", "beds", "Nursery", (1.6, 3.6), {12: 0, 13: 1}),
    _SimulatedCamera("pole-5", "south", "Block 7", (4.6, 0.8), {0: 0}, first_covered_day=12),
    _SimulatedCamera(_OFFLINE_DEVICE_ID, "east", "Block 7", (7, 3), {0: 0}),
    _SimulatedCamera("pole-4", "road", "Block 2", (2.4, 0.5), {0: 0, 1: 1, 4: 1, 5: 0}),
]
_BLOCK_POLYGONS = {
    "Block 2": [(0, 0), (3.6, -0.2), (3.4, 2.4), (0.2, 2.4)],
    "Block 7": [(3.7, -0.2), (8, 0.3), (8.4, 4), (3.3, 4.6), (3.5, 2.4)],
    "Nursery": [(0.2, 2.5), (3.4, 2.5), (3.2, 4.6), (0.8, 4.6)],
}


def _convert_to_position(east: float, north: float) -> Position:
    latitude, longitude = _SOUTH_WEST_CORNER
    return latitude + north * _DEGREES_PER_GRID_UNIT, longitude + east * _DEGREES_PER_GRID_UNIT


def _replay_frames(replay: Replay, camera: _SimulatedCamera, seed: int) -> None:
    rng = np.random.default_rng(seed)
    scene = get_scene(seed)
    frame = Frame(scene.render(1), camera.name)
    rates = camera.detection_rate_by_day
    for day in np.arange(0, _DAY_COUNT, 1 / _FRAMES_PER_DAY):
        is_detected = rng.random() < np.interp(day, list(rates), list(rates.values()))
        replay.process_labels(
            *(["mosquito_bug"] if is_detected else []),
            quality_issue="covered" if day >= camera.first_covered_day else None,
            elapsed_s=_FRAME_INTERVAL_S,
            frame=frame,
            box=scene.leaf_xyxy,
        )


def _simulate_camera(history: History, directory: Path, camera: _SimulatedCamera, seed: int) -> None:
    """Replay the camera's frames, and ingest the messages that its device would publish."""
    start_s = time.time() - _DAY_COUNT * _DAY_S
    replay = Replay(directory / camera.name, camera.device_id, start_s, name=camera.name, interval=_FRAME_INTERVAL_S)
    _replay_frames(replay, camera, seed)
    state = replay.recorder.build_camera_state()
    messages = []
    for priority in Priority:
        while unsent := replay.store.get_next_unsent(priority):
            position, message = unsent
            messages.append((message.topic, message.payload.replace(b'_trusted":false', b'_trusted":true')))
            replay.store.mark_sent(position)
    replay.store.close()

    is_offline = camera.device_id == _OFFLINE_DEVICE_ID
    report_time = datetime.now(timezone.utc) - timedelta(hours=5 if is_offline else 0)
    state = state.model_copy(update={"advice": QUALITY_HINTS.get(state.reason), "time": report_time})
    latitude, longitude = _convert_to_position(*camera.east_north)
    settings = CameraSettings(
        block=camera.block,
        latitude=latitude,
        longitude=longitude,
        interval=_FRAME_INTERVAL_S,
        thresholds={"mosquito_bug": 0.5},
    )
    messages += [
        (f"cameras/{camera.name}/state", state.to_bytes()),
        ("settings", Settings(time=report_time, cameras={camera.name: settings}).to_bytes()),
        ("health", Health(time=report_time, model=replay.model_id, variant="tflite-int8").to_bytes()),
        ("status", b"offline" if is_offline else b"online"),
    ]
    for subtopic, payload in messages:
        history.ingest_message(f"teawatch/{camera.device_id}/{subtopic}", payload, retained=is_offline)


def _record_treatment(history: History, device_id: str) -> str:
    """Record a treatment of the device's open episode, and return that episode's id."""
    day = date.today() - timedelta(_DAY_COUNT - _TREATMENT_DAY)
    with history.begin_edit() as db:
        (episode,) = episodes.query_open_episodes(db, device_id)
        episodes.record_action(db, device_id, episode.episode_id, "treatment", "Plucked the attacked shoots", day)
        episodes.record_action(db, device_id, episode.episode_id, "seen", "", day)
    return episode.episode_id


@app.command()
def take_screenshots(output_directory: Path) -> None:
    """Simulate two weeks on seven cameras, and save PAGE-WIDTH.png for each page in OUTPUT_DIRECTORY."""
    outline = [
        Shape(name, [[_convert_to_position(*vertex) for vertex in [*polygon, polygon[0]]]], is_polygon=True)
        for name, polygon in _BLOCK_POLYGONS.items()
    ]
    with tempfile.TemporaryDirectory() as directory, closing(History(Path(directory))) as history:
        for seed, camera in enumerate(_CAMERAS):
            _simulate_camera(history, Path(directory), camera, seed)
        paths = {
            "today": "",
            "camera": "camera?device=pole-7&camera=north",
            "device": "device?device=pole-5",
            "episode": f"episode?device=pole-2&episode={_record_treatment(history, 'pole-2')}",
            "map": "map",
            "devices": "devices",
            "history": "history",
        }
        with (
            serve_app(create_app(history, CONNECTED, outline), "0", None) as url,
            open_browser_page(require_tool("chromium")) as page,
        ):
            for name, path in paths.items():
                page.goto(url + path)
                for width in _VIEWPORT_WIDTHS:
                    page.set_viewport_size({"width": width, "height": 700})
                    page.screenshot(path=output_directory / f"{name}-{width}.png", full_page=True)


if __name__ == "__main__":
    run_command(app)
