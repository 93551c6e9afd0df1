"""The dashboard's pages and CSV export. Jinja escapes all text, and the security policy forbids inline scripts."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache, partial

from flask import Blueprint, Response, abort, g, render_template, request
from werkzeug.exceptions import HTTPException

from edge.farm.dashboard.context import (
    ROW_NUMBER_RULE,
    get_dependencies,
    get_history,
    parse_event_filter,
    parse_page_index,
)
from edge.farm.dashboard.site_map import SiteMap
from edge.farm.formatting import format_time
from edge.farm.history import episodes, events, feedback, gaps
from edge.farm.history.database import History
from edge.farm.history.episodes import Episode, Timeline
from edge.farm.history.events import PAGE_SIZE, EventFilter, StoredEvent
from edge.farm.history.status import CameraStatus, FleetStatus, query_camera_block, query_fleet_status
from edge.farm.notifications.outbox import query_channel_statuses
from edge.utils.errors import summarize_error
from edge.utils.text import BYTE_ORDER_MARK, format_csv_line

_CSV_COLUMNS = (
    *("local_time", "kind", "device", "camera", "zone", "disease", "event", "confidence", "count", "measure", "unit"),
    *("frames_seen", "frames_checked", "trend", "latitude", "longitude", "time", "time_trusted", "model", "episode"),
    *("id", "verdict", "reason", "given_name", "block"),
)

blueprint = Blueprint("views", __name__)


@dataclass(frozen=True)
class EpisodeCard:
    """What a page shows for one open episode. `camera` is None if the episode's camera is not registered."""

    episode: Episode
    timeline: Timeline
    camera: CameraStatus | None


@blueprint.get("/version")
def get_content_version() -> str:
    """Return the token that open pages poll. It changes each minute too, because text like "3 min ago" expires."""
    dependencies = get_dependencies()
    return f"{dependencies.history.revision}-{dependencies.broker_status.is_connected}-{int(time.time() // 60)}"


@blueprint.before_request
def _initialize_request() -> None:
    # Read the version before the data, so that any change during the request causes a refresh.
    g.content_version = get_content_version()
    g.page_index = parse_page_index()


@blueprint.app_errorhandler(HTTPException)
def _render_http_error(error: HTTPException) -> tuple[str, int]:
    return render_template("error.html", error_message=error.description), error.code or 500


@blueprint.app_errorhandler(sqlite3.Error)
@blueprint.app_errorhandler(OSError)
def _render_storage_error(error: Exception) -> tuple[str, int]:
    message = f"The dashboard cannot use its state directory: {summarize_error(error)}. Check the free space."
    return render_template("error.html", error_message=message), 503


def _build_cards(db: sqlite3.Connection, fleet: FleetStatus, open_episodes: Sequence[Episode]) -> list[EpisodeCard]:
    return [
        EpisodeCard(episode, episodes.query_timeline(db, episode), fleet.get_camera(episode.device_id, episode.camera))
        for episode in open_episodes[:PAGE_SIZE]
    ]


def _query_requested_events(db: sqlite3.Connection) -> list[StoredEvent]:
    return events.query_event_page(db, parse_event_filter(), g.page_index)


@blueprint.get("/")
def show_today() -> str:
    """Render the home page: everything that needs attention."""
    with get_history().open_reader() as db:
        fleet = query_fleet_status(db)
        return render_template(
            "today.html",
            fleet=fleet,
            cards=_build_cards(db, fleet, fleet.episodes_to_inspect[g.page_index * PAGE_SIZE :]),
            sightings=events.query_recent_sightings(db),
            missing_events_by_device=gaps.count_missing_events(db),
            scene_changes=events.query_scene_changes(db),
            failing_channels=[channel for channel in query_channel_statuses(db) if channel.failing_since_s],
        )


@blueprint.get("/map")
def show_map() -> str:
    """Render the site map and the cameras of each block."""
    with get_history().open_reader() as db:
        fleet = query_fleet_status(db)
    outline = get_dependencies().outline
    mapped_cameras = [camera for camera in fleet.cameras if camera.position]
    return render_template(
        "map.html",
        site_map=SiteMap(outline, mapped_cameras) if outline or mapped_cameras else None,
        cameras_by_block=fleet.group_cameras_by_block(),
        unmapped_count=len(fleet.cameras) - len(mapped_cameras),
    )


@blueprint.get("/devices")
def show_devices() -> str:
    """Render the table of all devices."""
    with get_history().open_reader() as db:
        return render_template("devices.html", devices=query_fleet_status(db).devices)


@blueprint.get("/history")
def show_history() -> str:
    """Render one page of the events that match the request's filter."""
    history = get_history()
    with history.open_reader() as db:
        return render_template(
            "history.html",
            events=_query_requested_events(db),
            filter_options=events.query_filter_options(db),
            crop_counts=feedback.count_labelled_crops(history.crop_directory),
            crop_directory=history.crop_directory.absolute(),
        )


@blueprint.get("/device")
def show_device() -> str:
    """Render one device. A deregistered device keeps its page if it has events."""
    device_id = request.args["device"]
    with get_history().open_reader() as db:
        fleet = query_fleet_status(db, device_id)
        if not (fleet.devices or events.has_events(db, EventFilter(device_id))):
            abort(404, "No such device has been heard from.")
        return render_template(
            "device.html",
            device_id=device_id,
            device=next(iter(fleet.devices), None),
            cards=_build_cards(db, fleet, fleet.episodes),
            unlisted_episodes=episodes.query_unlisted_episodes(db, device_id),
            missing_events=gaps.count_missing_events(db, device_id).get(device_id),
            missing_photos=gaps.count_missing_photos(db, device_id),
            events=_query_requested_events(db),
        )


@blueprint.get("/camera")
def show_camera() -> str:
    """Render one camera. A deregistered camera keeps its page if it has events."""
    device_id = request.args["device"]
    camera_name = request.args["camera"]
    with get_history().open_reader() as db:
        fleet = query_fleet_status(db, device_id)
        camera = fleet.get_camera(device_id, camera_name)
        if not (camera or events.has_events(db, EventFilter(device_id, camera_name))):
            abort(404, "No such camera has been heard from.")
        return render_template(
            "camera.html",
            device_id=device_id,
            camera_name=camera_name,
            camera=camera,
            photo_number=events.query_latest_photo_number(db, device_id, camera_name),
            cards=_build_cards(db, fleet, camera.episodes if camera else []),
            summaries=events.query_daily_summaries(db, device_id, camera_name),
            events=_query_requested_events(db),
        )


@blueprint.get("/episode")
def show_episode() -> str:
    """Render one episode, with its trend, actions and alerts."""
    with get_history().open_reader() as db:
        episode = episodes.query_episode(db, request.args["device"], request.args["episode"])
        if not episode:
            abort(404, "The history has no such episode.")
        return render_template(
            "episode.html",
            episode=episode,
            timeline=episodes.query_timeline(db, episode),
            camera=query_fleet_status(db, episode.device_id).get_camera(episode.device_id, episode.camera),
            today=date.today(),
            events=_query_requested_events(db),
        )


@blueprint.get(f"/photos/{ROW_NUMBER_RULE}.jpg")
def send_photo(number: int) -> Response:
    """Return the stored photo `number`."""
    with get_history().open_reader() as db:
        jpeg = events.read_photo_jpeg(db, number) or abort(404, "That photo is no longer kept.")
    return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})


@blueprint.get("/alerts.csv")
def export_csv() -> Response:
    """Stream the alerts and sightings that match the request's filter, oldest first."""
    lines = _iter_csv_lines(get_history(), parse_event_filter())
    return Response(lines, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=alerts.csv"})


def _iter_csv_lines(history: History, event_filter: EventFilter) -> Iterator[str]:
    yield BYTE_ORDER_MARK + format_csv_line(_CSV_COLUMNS)
    with history.open_reader() as db:
        get_block = cache(partial(query_camera_block, db))
        for event in events.iter_detection_events(db, event_filter):
            # The other columns are MQTT fields, exported exactly as they are stored.
            cells = json.loads(event.payload) | {
                "local_time": format_time(event.time_s),
                "kind": event.kind,
                "device": event.device_id,
                "verdict": event.verdict,
                "given_name": event.custom_label if event.verdict == "other_name" else None,
                "block": get_block(event.device_id, event.camera),
            }
            yield format_csv_line([cells.get(column) for column in _CSV_COLUMNS])
