"""The stored JSON form of `AlertState` ("camera memory"), and its migrations.

The tables here are the file format. Python names may change freely; a stored key changes only with a new
`FORMAT_VERSION` and a migration.
"""

import json
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from edge.alerts.confirmation import HitHistory
from edge.alerts.episodes import Episode
from edge.alerts.outage import OutageMonitor
from edge.alerts.scene_change import SceneMonitor
from edge.alerts.scouting import SightingThrottle
from edge.alerts.state import COUNT_UNIT, AlertState, AppliedConfig, DailyCounts, SceneReference
from edge.alerts.track import HitCounter, Track, TrackState
from edge.alerts.zone_tracker import ZoneTracker

FORMAT_VERSION = 2
_VERSION_KEY = "format_version"
_ROOT_PATH = "state"

STORED_KEYS: Mapping[type, Mapping[str, str]] = {
    AlertState: {
        "zone_trackers": "tracks",
        "sighting_throttles": "trails",
        "scene_monitor": "view",
        "outage_monitor": "blindness",
        "applied_config": "setup",
        "scene_reference": "pictures",
        "daily_counts": "day",
        "frame_index": "frame",
        "now_s": "now_s",
        "recent_intervals_s": "gaps_s",
        "quality_issue": "fault",
        "last_frame_wall_s": "arrived_s",
        "newest_photo_s": "newest_photo_s",
        "sample_countdowns_s": "seconds_until_keeping",
    },
    ZoneTracker: {
        "zone": "zone",
        "start_frame_index": "start",
        "frame_index": "frame",
        "tracks": "spots",
        "episodes": "episodes",
        "zone_history": "anywhere",
        "recent_scores": "scores",
        "muted_labels": "muted",
        "shift_frame_index": "slid_frame",
        "pre_shift_box": "known_before_slide",
    },
    Track: {
        "box": "box",
        "history": "sightings",
        "is_early": "is_early",
        "last_hit_s": "seen_s",
        "state": "status",
        "disease": "disease",
        "confirmed_area": "confirmed_area",
        "active_counter": "active",
        "absence_counter": "quiet",
        "absent_since_s": "quiet_since_s",
        "alert_ids": "alerts",
        "suppressed_by": "silenced_by",
        "is_new_damage": "is_recent",
    },
    HitHistory: {"masks_by_label": "by_label", "first_frame_index": "since", "last_hit_frame_index": "frame"},
    HitCounter: {"frame_count": "frames", "hit_count": "sightings", "duration_s": "seconds"},
    Episode: {
        "id": "id",
        "first_alert_id": "opened_by",
        "reported_severity": "reported",
        "recent_severities": "measures",
        "daily_severities": "daily",
        "date": "day",
        "date_frame_count": "frames_today",
        "absence_counter": "quiet",
        "unlocalized_count": "unplaced",
        "pending_resolution_reason": "doubt",
        "last_alert_s": "alerted_s",
        "last_alert_frame_index": "alerted_frame",
        "rate_limit_reset_s": "allowance_spent_until_s",
    },
    SightingThrottle: {"last_time_s": "time_s", "last_position": "position", "skipped_count": "skipped"},
    SceneMonitor: {
        "stability_score": "steadiness",
        "mismatched_frame_count": "strange_frames",
        "mismatched_since_s": "strange_since_s",
        "is_mismatch_after_gap": "has_grown",
        "is_off_crop": "is_off_crop",
    },
    OutageMonitor: {
        "unusable_s": "seconds",
        "unusable_daylight_s": "daylight_s",
        "unusable_frame_count": "frames",
        "usable_frame_count": "usable_frames",
        "is_reported": "reported",
        "last_quality_issue": "fault",
        "last_usable_s_by_hour": "saw_at_s",
    },
    AppliedConfig: {
        "zone_signature": "zones",
        "model_id": "model",
        "thresholds": "thresholds",
        "severity_unit": "unit",
        "is_simulated": "simulated",
    },
    SceneReference: {
        "luminance_map": "layout",
        "texture_map": "detail",
        "mismatched_luminance_map": "strange_layout",
        "pixel_samples": "sample",
    },
    DailyCounts: {
        "date": "date",
        "frame_count": "frames",
        "unusable_counts": "unusable",
        "disease_frame_counts": "frames_with",
    },
}
"""For each record type: Python field name → stored key."""

STORED_TRACK_STATES: Mapping[TrackState, str] = {
    TrackState.TENTATIVE: "candidate",
    TrackState.CONFIRMED: "new",
    TrackState.ALERTED: "told",
    TrackState.LOST: "faded",
    TrackState.PREEXISTING: "standing",
    TrackState.SUPPRESSED: "silenced",
}

# Version 1 has no version key. Its "track" is one disease in one zone, of which only the episode is still used.
_V1_STATE_KEYS = ("tracks", "trails", "blindness", "day", "unit", "newest_photo_s", "seconds_until_keeping")
_V1_TRACK_KEYS = ("recent", "flicker", "flicker_frames", "evidence", "episode")
_V1_EPISODE_KEYS = ("id", "reported", "measures", "clean", "daily", "day", "frames_today")
_V1_COUNTER_KEYS = ("frames", "strays", "seconds")
_V1_THROTTLE_KEYS = ("seconds", "position", "skipped")
_V1_OUTAGE_KEYS = ("seconds", "frames", "usable_in_a_row", "reported")


def serialize_alert_state(state: AlertState) -> str:
    """Return `state` as JSON of the current `FORMAT_VERSION`."""
    return json.dumps({_VERSION_KEY: FORMAT_VERSION} | _encode_value(state), ensure_ascii=False, separators=(",", ":"))


def parse_alert_state(text: str) -> AlertState:
    """Return the state in the JSON `text`, which may be of any released version.

    Raise ValueError, with the path of the key, if a key is unknown or missing or if a value has the wrong type.
    """
    stored = _require_type(json.loads(text), dict, _ROOT_PATH)
    if _VERSION_KEY not in stored:
        stored = _migrate_version_1(stored)
    elif (version := stored.pop(_VERSION_KEY)) != FORMAT_VERSION:
        raise ValueError(f"{_ROOT_PATH}.{_VERSION_KEY} is {version!r}, but this release reads {FORMAT_VERSION}")
    state: AlertState = _decode_value(stored, AlertState, _ROOT_PATH)
    return state


def validate_stored_keys(stored: Any, expected_keys: Collection[str], path: str) -> None:
    """Raise ValueError unless `stored` is a dictionary with exactly `expected_keys`. The message starts with `path`."""
    problems = [f"unknown key {key!r}" for key in _require_type(stored, dict, path) if key not in expected_keys]
    problems += [f"missing key {key!r}" for key in expected_keys if key not in stored]
    if problems:
        raise ValueError(f"{path}: {', '.join(problems)}")


def _encode_value(value: Any) -> Any:
    """Return `value` with its records and track states in their stored form."""
    if keys := STORED_KEYS.get(type(value)):
        return {key: _encode_value(getattr(value, field_name)) for field_name, key in keys.items()}
    if isinstance(value, dict):
        return {key: _encode_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode_value(item) for item in value]
    return STORED_TRACK_STATES[value] if isinstance(value, TrackState) else value


def _decode_value(stored: Any, value_type: Any, path: str) -> Any:
    """Return the instance of `value_type` that `stored` encodes. `path` locates it in error messages."""
    if keys := STORED_KEYS.get(value_type):
        validate_stored_keys(stored, keys.values(), path)
        field_types = _get_field_types(value_type)
        fields = {name: _decode_value(stored[key], field_types[name], f"{path}.{key}") for name, key in keys.items()}
        return value_type(**fields)
    if value_type is TrackState:
        for state, stored_state in STORED_TRACK_STATES.items():
            if stored == stored_state:
                return state
        raise ValueError(f"{path} is {stored!r}, which is not a track state")
    if get_origin(value_type) is dict:
        key_type, item_type = get_args(value_type)
        return {
            _decode_value(key, key_type, path): _decode_value(item, item_type, f"{path}[{key!r}]")
            for key, item in _require_type(stored, dict, path).items()
        }
    if get_origin(value_type) is list:
        (item_type,) = get_args(value_type)
        items = _require_type(stored, list, path)
        return [_decode_value(item, item_type, f"{path}[{index}]") for index, item in enumerate(items)]
    try:
        return _get_type_adapter(value_type).validate_python(stored)
    except ValidationError as error:
        raise ValueError(f"{path} is {stored!r}: {error.errors()[0]['msg']}") from error


@cache
def _get_field_types(record_type: Any) -> dict[str, Any]:
    return get_type_hints(record_type)


@cache
def _get_type_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def _require_type(stored: Any, expected_type: type, path: str) -> Any:
    if not isinstance(stored, expected_type):
        raise ValueError(f"{path} is of type {type(stored).__name__}, not {expected_type.__name__}")
    return stored


def _migrate_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the stored form of version 2 for that of version 1. What version 1 lacks takes its default."""
    validate_stored_keys(stored, _V1_STATE_KEYS, _ROOT_PATH)
    unit = stored["unit"] or COUNT_UNIT
    migrated: dict[str, Any] = _encode_value(AlertState())
    migrated |= {key: stored[key] for key in ("day", "newest_photo_s", "seconds_until_keeping")}
    migrated["setup"]["unit"] = unit
    validate_stored_keys(stored["blindness"], _V1_OUTAGE_KEYS, f"{_ROOT_PATH}.blindness")
    migrated["blindness"] |= {key: stored["blindness"][key] for key in ("seconds", "frames", "reported")}
    for disease, throttle in _require_type(stored["trails"], dict, f"{_ROOT_PATH}.trails").items():
        if throttle is not None:
            validate_stored_keys(throttle, _V1_THROTTLE_KEYS, f"{_ROOT_PATH}.trails[{disease!r}]")
            migrated["trails"][disease] = {"time_s": None} | {key: throttle[key] for key in ("position", "skipped")}
    for zone, tracks in _require_type(stored["tracks"], dict, f"{_ROOT_PATH}.tracks").items():
        zone_path = f"{_ROOT_PATH}.tracks[{zone!r}]"
        migrated["tracks"][zone] = _encode_value(ZoneTracker(zone))
        for disease, track in _require_type(tracks, dict, zone_path).items():
            validate_stored_keys(track, _V1_TRACK_KEYS, f"{zone_path}[{disease!r}]")
            if track["episode"] is not None:
                episode = _migrate_version_1_episode(track["episode"], unit, f"{zone_path}[{disease!r}].episode")
                migrated["tracks"][zone]["episodes"][disease] = episode
    return migrated


def _migrate_version_1_episode(stored: Any, unit: str, path: str) -> dict[str, Any]:
    """Version 1 had no locations, so the first tracks that the episode confirms count as already reported."""
    validate_stored_keys(stored, _V1_EPISODE_KEYS, path)
    counter = stored["clean"]
    validate_stored_keys(counter, _V1_COUNTER_KEYS, f"{path}.clean")
    reported_severity = _decode_value(stored["reported"], float, f"{path}.reported")
    severities = list(filter(None, _decode_value(stored["measures"], list[float], f"{path}.measures")))
    migrated: dict[str, Any] = _encode_value(Episode(id=stored["id"], first_alert_id=stored["id"]))
    migrated |= {key: stored[key] for key in ("reported", "daily", "day", "frames_today")}
    return migrated | {
        "measures": severities,
        "quiet": {"frames": counter["frames"], "sightings": counter["strays"], "seconds": counter["seconds"]},
        "unplaced": round(max([reported_severity, *severities, 1])) if unit == COUNT_UNIT else 1,
    }
