"""The daemon's memory and file descriptors over many frames, from cameras that repeatedly fail and recover.

python -m benchmarks.reliability.soak BUNDLE [--frames 100000]
"""

import time
from itertools import count
from pathlib import Path

import psutil

from benchmarks.harness import create_testbed
from edge.images import encode_jpeg, shrink_to_fit
from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.photos import get_scene
from tests.support.servers import serve_http

_FAILURE_PERIOD_FRAMES = 1000
_OUTBREAK_PERIOD_FRAMES = 3000
_OUTBREAK_LENGTH_FRAMES = 200
_SCENE_COUNT = 7
_CAMERA_COUNT = 3

app = create_cli_app()


@app.command()
def run_soak_test(bundle: Path, frames: int = 100_000) -> None:
    """Print the daemon's resource usage after each tenth of the frames."""
    healthy_jpegs, diseased_jpegs = (
        [encode_jpeg(shrink_to_fit(get_scene(index).render(damage), 160)) for index in range(_SCENE_COUNT)]
        for damage in (0, 1)
    )
    failure_responses = [(500, {}, b""), (200, {}, healthy_jpegs[0][:900])]
    request_numbers = count(1)
    request_count = 0

    def handle_request(_request: object) -> tuple[int, dict[str, str], bytes]:
        nonlocal request_count
        number = next(request_numbers)
        request_count = number
        if number % _FAILURE_PERIOD_FRAMES == 0:
            return failure_responses[number // _FAILURE_PERIOD_FRAMES % 2]
        jpegs = diseased_jpegs if number % _OUTBREAK_PERIOD_FRAMES < _OUTBREAK_LENGTH_FRAMES else healthy_jpegs
        return 200, {}, jpegs[number % _SCENE_COUNT]

    rows = []
    with create_testbed() as (device, broker), serve_http(handle_request) as host:
        broker.start()
        cameras = "".join(
            f'[[camera]]\nname = "c{index}"\nsource = "http://{host}/"\ninterval = 0\n'
            for index in range(_CAMERA_COUNT)
        )
        with device.run_daemon(
            broker.port, model=f'bundle = "{bundle.absolute()}"', extra_config=f"[alerts]\nresolve_hours = 0\n{cameras}"
        ) as process:
            daemon = psutil.Process(process.pid)
            for frame_count in range(frames // 10, frames + 1, frames // 10):
                # Failed requests give no frame, and each sample is taken midway between two failures.
                while request_count < frame_count + frame_count // _FAILURE_PERIOD_FRAMES + _FAILURE_PERIOD_FRAMES // 2:
                    if process.poll() is not None:
                        raise SystemExit(device.log_file.read_text()[-2000:])
                    time.sleep(0.2)
                recovery_count = device.log_file.read_text().count("is back")
                counts = daemon.num_fds(), daemon.num_threads(), len(daemon.children()), recovery_count
                rows.append([str(frame_count), f"{daemon.memory_info().rss / 1e6:.1f}", *map(str, counts)])
    print_table(["Frames", "Memory MB", "Handles", "Threads", "Children", "Recoveries"], rows)


if __name__ == "__main__":
    run_command(app)
