"""Bytes sent and written in a day without disease, by one camera with a ten-minute interval, over TLS.

python -m benchmarks.reliability.daily_bandwidth CANOPY_DIRECTORY

The real daemon runs with its clocks and waits accelerated, so the day takes 24 minutes.
"""

import argparse
import subprocess
import sys
import threading
import time
from itertools import cycle
from pathlib import Path

_TIME_SCALE = 60
_DAY_S = 86400
# strace shows exactly what is written to files. The kernel's I/O counters also include pipes.
_STRACE_COMMAND = ["strace", "-f", "--seccomp-bpf", "-qq", "-y", "-s0", "-e", "trace=write,pwrite64", "-ff"]


def run_accelerated_daemon(config_file: Path) -> None:
    """Run the daemon in this process for one simulated day, from one minute past midnight."""
    real_monotonic = time.monotonic
    real_wait = threading.Event.wait
    start_s = real_monotonic()
    midnight_s = time.mktime((*time.localtime()[:3], 0, 1, 0, 0, 0, -1))
    time.monotonic = lambda: start_s + _TIME_SCALE * (real_monotonic() - start_s)
    time.time = lambda: midnight_s + time.monotonic() - start_s
    threading.Event.wait = lambda event, timeout=None: real_wait(event, timeout and timeout / _TIME_SCALE)

    # Imported after the patches, because default arguments bind `time.time` on import.
    from edge.cameras import isolated
    from edge.device.config import load_config
    from edge.device.daemon import build_daemon

    isolated.FRAME_TIMEOUT_S *= _TIME_SCALE
    daemon = build_daemon(load_config(config_file))
    daemon.run(_DAY_S + 300)
    totals = daemon.pipelines[0].totals
    print(f"{totals.frame_count} frames, {totals.inference_count} usable")


def measure_daily_bytes(canopy_directory: Path) -> None:
    """Run the accelerated daemon under strace, and print the bytes that it wrote and transferred."""
    from benchmarks.harness import create_testbed, enable_tls, start_tls_broker
    from edge.images import encode_jpeg, list_photos, read_photo
    from tests.support.servers import serve_http
    from tests.support.tcp_proxy import TcpProxy

    photos = cycle(list_photos(canopy_directory))
    start_s = time.monotonic()

    def handle_request(_request: object) -> tuple[int, dict[str, str], bytes]:
        is_daylight = 0.25 <= _TIME_SCALE * (time.monotonic() - start_s) / _DAY_S < 0.75
        return 200, {}, encode_jpeg(read_photo(next(photos)) // (1 if is_daylight else 16))

    with create_testbed() as (device, broker), serve_http(handle_request) as host:
        start_tls_broker(broker)
        proxy = TcpProxy(broker.port)
        camera = f'[[camera]]\nname = "north"\nsource = "http://{host}/"\ninterval = 600'
        config_file = device.write_config(proxy.port, extra_config=camera)
        enable_tls(config_file)
        daemon_command = [sys.executable, "-m", __spec__.name, config_file]
        subprocess.run([*_STRACE_COMMAND, "-o", device.directory / "writes", *daemon_command], check=True)
        calls = [line for trace in device.directory.glob("writes.*") for line in trace.read_text().splitlines()]
        for label, path in (("state", "state/state.sqlite"), ("saved frames", "state/frames")):
            written_bytes = sum(int(call.rpartition("= ")[2]) for call in calls if path in call)
            print(f"Written, {label}: {written_bytes / 1e6:.2f} MB")
        print(f"Sent and received, with TCP/IP headers: {proxy.count_transferred_bytes() / 1e6:.3f} MB")


def main() -> None:
    """Run the benchmark for a directory, or the accelerated daemon, as its subprocess, for a config file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="CANOPY_DIRECTORY", help="photos of healthy canopy")
    path = parser.parse_args().path
    if path.is_dir():
        measure_daily_bytes(path)
    else:
        run_accelerated_daemon(path)


if __name__ == "__main__":
    main()
