"""The MQTT discovery message that registers a device and its cameras in Home Assistant."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from typing import Any

from edge.alerts.types import HOUR_S
from edge.device.camera_config import CameraConfig
from edge.protocol.topics import HEALTH, STATUS, build_device_topic, build_evidence_topic, build_state_topic
from edge.utils.system import get_software_version

Component = dict[str, Any]

BIRTH_TOPIC = "homeassistant/status"
_EXPIRY_WAKE_INTERVALS = 2.5
_HEALTH_SENSORS: dict[str, Component] = {
    "fps": {"name": "Frame rate", "unit_of_measurement": "frames/s"},
    "latency_ms": {"name": "Latency", "unit_of_measurement": "ms", "device_class": "duration"},
    "temperature_c": {"name": "Temperature", "unit_of_measurement": "°C", "device_class": "temperature"},
    "disk_free_mb": {"name": "Free disk", "unit_of_measurement": "MB", "device_class": "data_size"},
    "bytes_sent": {"name": "Sent today", "unit_of_measurement": "B", "device_class": "data_size"},
    "backlog": {"name": "Backlog"},
    "model": {"name": "Model"},
}


def build_discovery_message(
    device_id: str, cameras: Sequence[CameraConfig], diseases: Sequence[str], wake_interval_s: float | None = None
) -> tuple[str, bytes]:
    """Return the discovery topic and payload.

    With `wake_interval_s`, the sensors expire when the device misses two wake cycles.
    """
    # The component keys are part of each entity's unique_id, so they must never change.
    components = _build_health_components(build_device_topic(device_id, HEALTH))
    for camera in cameras:
        for key, component in _build_camera_components(device_id, camera, diseases).items():
            components[_build_slug(camera.name, *key)] = component
    for component in components.values():
        if wake_interval_s and component["platform"] in ("sensor", "binary_sensor"):
            component["expire_after"] = int(HOUR_S * math.ceil(_EXPIRY_WAKE_INTERVALS * wake_interval_s / HOUR_S))
    identifier = f"teawatch_{_build_slug(device_id)}"
    version = get_software_version()
    message = {
        "device": {"identifiers": [identifier], "name": device_id, "model": "teawatch", "sw_version": version},
        "origin": {"name": "teawatch", "sw_version": version},
        "availability": [
            {
                "topic": build_device_topic(device_id, STATUS),
                "value_template": "{{ 'online' if value in ('online', 'sleeping') else 'offline' }}",
            }
        ],
        "components": {key: component | {"unique_id": f"{identifier}_{key}"} for key, component in components.items()},
    }
    return f"homeassistant/device/{_build_slug(device_id)}/config", json.dumps(message, separators=(",", ":")).encode()


def _build_health_components(health_topic: str) -> dict[str, Component]:
    common_fields = {"state_topic": health_topic, "entity_category": "diagnostic"}
    sensors = {
        key: {"platform": "sensor", "value_template": _format_template(f"value_json.{key}"), **common_fields, **fields}
        for key, fields in _HEALTH_SENSORS.items()
    }
    condition = "value_json.throttled or value_json.under_voltage or value_json.slowed or value_json.storage != 'disk'"
    problem_sensor = _build_problem_sensor("Heat, power or disk", f"'ON' if {condition} else 'OFF'")
    return sensors | {"trouble": problem_sensor | common_fields}


def _build_camera_components(
    device_id: str, camera: CameraConfig, diseases: Sequence[str]
) -> dict[tuple[str, ...], Component]:
    name = camera.name
    state_fields = {"state_topic": build_device_topic(device_id, build_state_topic(name))}
    if camera.mode == "scouting":
        event_topic = "sighting"
        event_types = ["sighting"]
    else:
        event_topic = "alert"
        event_types = ["opened", "worsened", "resolved"]
    event_json = "dict(value_json, event_type=value_json.get('event', 'sighting')) | tojson"
    components: dict[tuple[str, ...], Component] = {
        ("usable",): {
            "platform": "binary_sensor",
            "name": f"{name} usable",
            "value_template": "{{ 'ON' if value_json.usable else 'OFF' }}",
            **state_fields,
        },
        ("reason",): {
            "platform": "sensor",
            "name": f"{name} view",
            "value_template": "{{ value_json.reason or 'clear' }}",
            **state_fields,
        },
        ("evidence",): {
            "platform": "image",
            "name": f"{name} evidence",
            "image_topic": build_device_topic(device_id, build_evidence_topic(name, "+")),
            "content_type": "image/jpeg",
        },
        ("alert",): {
            "platform": "event",
            "name": f"{name} {event_topic}",
            "state_topic": build_device_topic(device_id, event_topic),
            "event_types": event_types,
            "value_template": _format_template(f"{event_json} if value_json.camera == {_quote_string(name)} else ''"),
        },
    }
    for disease in diseases:
        if camera.mode == "fixed":
            open_episodes = f"value_json.episodes | selectattr('disease', 'eq', {_quote_string(disease)}) | list"
            # None gives the state "unknown": an unusable camera must not report that there is no disease.
            expression = f"'ON' if {open_episodes} else 'OFF' if value_json.usable else None"
            components[disease, "problem"] = _build_problem_sensor(f"{name} {disease}", expression) | state_fields
        components[disease, "count"] = {
            "platform": "sensor",
            "name": f"{name} {disease} count",
            "state_class": "measurement",
            "value_template": _format_template(f"value_json.findings.get({_quote_string(disease)})"),
            **state_fields,
        }
    return components


def _build_problem_sensor(name: str, expression: str) -> Component:
    template = _format_template(expression)
    return {"platform": "binary_sensor", "name": name, "device_class": "problem", "value_template": template}


def _format_template(expression: str) -> str:
    return "{{ " + expression + " }}"


def _quote_string(text: str) -> str:
    """Return `text` as a Jinja string literal, so that a name is never evaluated as code."""
    return json.dumps(text, ensure_ascii=False)


def _build_slug(*names: str) -> str:
    """Join `names` into an id. If characters must be removed, a digest is appended to keep ids unique."""
    safe_names = [re.sub(r"[^A-Za-z0-9-]", "", name) for name in names]
    digest = [] if safe_names == list(names) else [hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]]
    return "_".join(filter(None, [*safe_names, *digest]))
