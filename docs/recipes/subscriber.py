"""Print each alert once, including those published while offline: python subscriber.py HOST PORT"""

import json
import sys

from paho.mqtt.client import CallbackAPIVersion, Client

received_ids = set()  # In production, store these in a database.


def on_message(_client: Client, _data: object, message: object) -> None:
    """Print the alert in `message`, unless its id was already received."""
    try:
        alert = json.loads(message.payload)
        if alert["id"] not in received_ids:
            received_ids.add(alert["id"])
            print(json.dumps([alert["device"], alert["event"], alert["text"]]), flush=True)
    except (ValueError, KeyError, TypeError):
        print("Ignoring a payload that is not a valid alert.", file=sys.stderr)


client = Client(CallbackAPIVersion.VERSION2, "my-subscriber", clean_session=False)
client.on_connect = lambda *_: client.subscribe("teawatch/+/alert", qos=1)
client.on_subscribe = lambda *_: print("Listening", flush=True)
client.on_message = on_message
client.connect(sys.argv[1], int(sys.argv[2]))
client.loop_forever()
