"""Builds `edge dashboard` from its parts: the history, the MQTT subscriber, the notifier and the web app."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from edge.farm.config import FarmConfig, SiteConfig
from edge.farm.dashboard.app import create_app
from edge.farm.dashboard.site_map import read_outline
from edge.farm.history.database import History
from edge.farm.notifications.channels import load_channels
from edge.farm.notifications.notifier import run_notifier
from edge.farm.subscriber import Subscriber
from edge.protocol.connection import Broker
from edge.utils.state import lock_directory
from edge.utils.web import parse_listen_address, serve_app

_SUBSCRIBE_TIMEOUT_S = 2
_STOP_TIMEOUT_S = 5


@contextmanager
def run_dashboard(
    broker: Broker, state_directory: Path, address: str, password: str | None, config: FarmConfig | None = None
) -> Iterator[str]:
    """Run the dashboard on `address` and yield its URL, after subscribing if the broker is reachable."""
    # Validate every setting before writing anything.
    parse_listen_address(address, password)
    site_config = config.estate if config else SiteConfig()
    channels = load_channels(config.notify) if config else []
    outline = read_outline(site_config.outline) if site_config.outline else []
    with ExitStack() as stack:
        stack.callback(os.close, lock_directory(state_directory, "dashboard", "--state-dir"))
        history = stack.enter_context(closing(History(state_directory)))
        subscriber = Subscriber(broker, history)
        # The notifier starts first, so that its cursor precedes the first event that the subscriber stores.
        stack.enter_context(run_notifier(history, channels, site_config, subscriber.subscribed))
        thread = threading.Thread(target=subscriber.run, name="subscriber", daemon=True)
        thread.start()
        stack.callback(thread.join, _STOP_TIMEOUT_S)
        stack.callback(subscriber.stop)
        url = stack.enter_context(serve_app(create_app(history, subscriber, outline), address, password))
        subscriber.subscribed.wait(_SUBSCRIBE_TIMEOUT_S)
        yield url
