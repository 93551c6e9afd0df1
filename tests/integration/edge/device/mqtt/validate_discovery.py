"""Runs in Home Assistant's Python: validates a discovery message, and renders each entity from sample payloads."""

import asyncio
import importlib
import json
import sys
import tempfile

from homeassistant import core, loader
from homeassistant.components.mqtt import discovery, models, schemas
from homeassistant.helpers import frame


async def main():
    request = json.load(sys.stdin)
    states = {}
    hass = core.HomeAssistant(tempfile.mkdtemp())
    loader.async_setup(hass)
    frame.async_setup(hass)
    assert discovery.TOPIC_MATCHER.match(request["topic"].removeprefix("homeassistant/"))["component"] == "device"
    message = request["message"]
    schemas.DEVICE_DISCOVERY_SCHEMA(message)
    for component in message["components"].values():
        platform = importlib.import_module(f"homeassistant.components.mqtt.{component['platform']}")
        discovery._merge_common_device_options(config := discovery.MQTTDiscoveryPayload(component), message)
        validated = platform.DISCOVERY_SCHEMA(config | {"device": message["device"], "origin": message["origin"]})
        assert component.keys() - {"platform"} <= validated.keys(), "Home Assistant drops keys that it does not know"
        template = models.MqttValueTemplate(validated.get("value_template"))
        payloads = request["payloads"].get(validated.get("state_topic"), [])
        states[component["name"]] = [template.async_render_with_possible_json_value(payload) for payload in payloads]
    print(json.dumps(states))


asyncio.run(main())
