"""Shared benchmark helpers: a temporary device with a Mosquitto broker, and time measurement."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import psutil

from tests.support.brokers import Mosquitto
from tests.support.device import Device


@contextmanager
def create_testbed() -> Iterator[tuple[Device, Mosquitto]]:
    """Yield a device and a broker in a temporary directory. The broker is not started."""
    with tempfile.TemporaryDirectory() as directory:
        broker = Mosquitto(Path(directory, "broker"))
        try:
            yield Device(Path(directory)), broker
        finally:
            broker.stop()


def start_tls_broker(broker: Mosquitto) -> None:
    """Start the testbed's broker with a new CA and server certificate."""
    broker.create_certificates()
    broker.start("certfile broker.pem\nkeyfile broker.key")


def enable_tls(config_file: Path) -> None:
    """Edit the testbed device's config to connect to a broker that `start_tls_broker` started."""
    config_file.write_text(config_file.read_text().replace('url = "mqtt:', 'ca_file = "broker/ca.pem"\nurl = "mqtts:'))


def measure_seconds(operation: Callable[[], object]) -> float:
    """Return the wall time of one call of `operation`."""
    start_s = time.perf_counter()
    operation()
    return time.perf_counter() - start_s


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and all its descendants."""
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def get_cpu_time_s(pid: int) -> float:
    """Return the user and system CPU time of the process `pid` and its descendants, running or exited."""
    return sum(sum(process.cpu_times()[:4]) for process in list_process_tree(pid))


def create_symlinks(photos: Sequence[Path], directory: Path, count: int) -> Path:
    """Fill `directory` with `count` symbolic links that cycle through `photos`, and return it."""
    directory.mkdir(exist_ok=True)
    for index, photo in enumerate(islice(cycle(photos), count)):
        (directory / f"{index:05}{photo.suffix}").symlink_to(photo.absolute())
    return directory
