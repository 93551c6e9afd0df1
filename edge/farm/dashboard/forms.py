"""The dashboard's POST handlers. Each sets a value instead of toggling one, so a request is safe to repeat."""

from datetime import date
from typing import cast, get_args

from flask import Blueprint, abort, redirect, request
from werkzeug import Response

from edge.farm.dashboard.context import ROW_NUMBER_RULE, get_history, parse_date
from edge.farm.history import episodes, events, feedback
from edge.farm.history.episodes import ActionKind
from edge.protocol.messages.events import Verdict

MAX_NOTE_LENGTH = 2000

blueprint = Blueprint("forms", __name__)


def _redirect_to_referrer() -> Response:
    is_same_origin = request.referrer and request.referrer.startswith(request.host_url)
    return redirect(request.referrer if is_same_origin else "/", 303)


def _require_detection_event(event_number: int) -> None:
    with get_history().open_reader() as db:
        if not events.is_detection_event(db, event_number):
            abort(404, "The history has no such alert.")


@blueprint.post(f"/verdicts/{ROW_NUMBER_RULE}")
def set_verdict(number: int) -> Response:
    """Set the verdict on event `number` from the field `verdict`. An empty value withdraws it."""
    verdict = request.form["verdict"]
    if verdict not in (*get_args(Verdict), ""):
        abort(400, "That is not a verdict.")
    _require_detection_event(number)
    get_history().set_verdict(number, verdict or None)
    return _redirect_to_referrer()


@blueprint.post(f"/names/{ROW_NUMBER_RULE}")
def set_custom_label(number: int) -> Response:
    """Set the custom label of event `number` from the field `name`. An empty value removes it."""
    _require_detection_event(number)
    text = request.form["name"].strip()
    try:
        label = feedback.parse_label(text) if text else None
    except ValueError as error:
        abort(400, str(error))
    get_history().set_custom_label(number, label)
    return _redirect_to_referrer()


@blueprint.post("/actions")
def add_action() -> Response:
    """Record an action on the episode in the query string, from the fields `kind`, `text` and `day`."""
    device_id = request.args["device"]
    episode_id = request.args["episode"]
    kind = request.form["kind"]
    text = request.form.get("text", "").replace("\r\n", "\n").strip()
    day = parse_date(request.form["day"]) if kind == "treatment" else date.today()
    if kind not in get_args(ActionKind):
        abort(400, "That is not an action.")
    if kind in ("note", "treatment") and not 0 < len(text) <= MAX_NOTE_LENGTH:
        abort(400, f"Write the {kind}, in at most {MAX_NOTE_LENGTH} characters.")
    if day > date.today():
        abort(400, "That date is yet to come. Record a treatment once it is done.")
    with get_history().begin_edit() as db:
        if not episodes.query_episode(db, device_id, episode_id):
            abort(404, "The history has no such episode.")
        episodes.record_action(db, device_id, episode_id, cast(ActionKind, kind), text, day)
    return _redirect_to_referrer()


@blueprint.post(f"/actions/{ROW_NUMBER_RULE}/remove")
def remove_action(number: int) -> Response:
    """Delete the note or treatment `number`."""
    with get_history().begin_edit() as db:
        episodes.delete_action(db, number)
    return _redirect_to_referrer()
