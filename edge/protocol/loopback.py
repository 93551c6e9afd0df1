"""An in-process MQTT broker and a plain subscriber, to run the whole system on one machine."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.protocol.topics import ROOT
from edge.utils.errors import TeawatchError

LOOPBACK_HOST = "127.0.0.1"
_TIMEOUT_S = 20


def find_free_port() -> int:
    """Return a TCP port on which nothing listens on the loopback interface."""
    with socket.create_server((LOOPBACK_HOST, 0)) as probe:
        port: int = probe.getsockname()[1]
        return port


@contextmanager
def run_embedded_broker(port: int) -> Iterator[None]:
    """Run an MQTT 3.1.1 broker on a loopback `port`, on a thread of this process, for the duration of the block."""
    from amqtt.broker import Broker
    from amqtt.errors import BrokerError

    # amqtt logs an attempt to connect with MQTT 5 as an error.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    settings = {
        "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK_HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    started: Future[None] = Future()
    stop_requested: Future[None] = Future()

    async def serve() -> None:
        broker = Broker(settings)
        try:
            await broker.start()
        except BrokerError:
            message = f"The embedded broker cannot listen on {LOOPBACK_HOST}:{port}. Try again."
            started.set_exception(TeawatchError(message))
            return
        started.set_result(None)
        await asyncio.wrap_future(stop_requested)
        await broker.shutdown()

    thread = threading.Thread(target=asyncio.run, args=(serve(),), name="broker", daemon=True)
    thread.start()
    started.result(_TIMEOUT_S)
    try:
        yield
    finally:
        stop_requested.set_result(None)
        thread.join(_TIMEOUT_S)


@contextmanager
def run_subscriber(
    host: str, port: int, on_message: Callable[[str, str], None], topic_filter: str = f"{ROOT}/#"
) -> Iterator[None]:
    """Call `on_message(topic, payload)` for each message that matches `topic_filter` during the block."""
    subscribed = threading.Event()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe(topic_filter, qos=1)  # type: ignore[assignment]
    client.on_subscribe = lambda *_: subscribed.set()
    client.on_message = lambda _client, _data, message: on_message(
        message.topic, message.payload.decode(errors="replace")
    )
    client.connect(host, port)
    client.loop_start()
    try:
        if not subscribed.wait(_TIMEOUT_S):
            raise TeawatchError(f"The broker at {host}:{port} did not accept a subscription. Try again.")
        yield
    finally:
        client.disconnect()
        client.loop_stop()
