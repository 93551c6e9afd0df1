"""The daemon's cost beyond inference: throughput, CPU time for a 12 MP still, and start-up time and memory.

python -m benchmarks.speed.end_to_end DATA [--single-stage BUNDLE] [--only throughput|stills|memory]
"""

import re
import sys
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, NamedTuple

import typer

from benchmarks.harness import create_symlinks, create_testbed, get_cpu_time_s, list_process_tree, measure_seconds
from benchmarks.metrics import measure_throughput
from benchmarks.scenes import write_canopy_stills
from benchmarks.speed.ultralytics_comparison.entries import INPUT_SIDE, Entry
from benchmarks.speed.ultralytics_comparison.exports import prepare_baseline_export, prepare_bundle
from edge import Detector
from edge.benchmarking.timing import load_frames
from edge.images import list_photos, read_photo
from edge.inference.bundle import STARTER_PATH
from edge.utils.console import create_cli_app, run_command
from edge.utils.system import read_system_file
from tests.support.commands import build_command, start_process, wait_until
from tests.support.device import DIRECTORY_CAMERA, Device
from tests.support.photos import write_photo

_ROUND_COUNT = 3
_POLL_INTERVAL_S = 0.02

_THROUGHPUT_PHOTO_COUNT = 32
# The daemon does not tile a frame of this size, which makes it comparable with `edge-bench`.
_CANOPY_CROP_SIDE = 640
_STREAM_DURATION_S = 2
_DAEMON_DURATION_S = 4

_STILL_FRAME_COUNT = 16

_STARTUP_PHOTO_COUNT = 8
# Long enough for the daemon to process its remaining photos, on every worker.
_PEAK_MEMORY_DELAY_S = 1.5
# The first word of an alert in the daemon's log. The Ultralytics script prints it too.
_FIRST_RESULT_MARKER = "Inspect"
_ULTRALYTICS_SCRIPT = f"""import sys, time, ultralytics
ultralytics.YOLO(sys.argv[1], task='detect').predict(sys.argv[2], imgsz={INPUT_SIDE}, verbose=False)
print('{_FIRST_RESULT_MARKER}', flush=True)
time.sleep(9)"""

app = create_cli_app()


class DaemonThroughput(NamedTuple):
    """The daemon's steady-state speed."""

    fps: float
    cpu_ms_per_frame: float


def measure_daemon_throughput(
    detector: Detector, photos: Sequence[Path], frame_count: int, camera_count: int = 1
) -> DaemonThroughput:
    """Run the daemon with `detector`'s bundle and variant on `frame_count` photos, divided among the cameras."""
    frames_per_camera = frame_count // camera_count
    model_config = f'bundle = "{detector.bundle.path.absolute()}"\nvariant = "{detector.variant}"'
    camera_config = "".join(DIRECTORY_CAMERA.replace("north", f"c{index}") for index in range(camera_count))
    with create_testbed() as (device, broker):
        broker.start()
        create_symlinks(photos, device.photo_directory, frames_per_camera)
        with device.run_daemon(broker.port, model=model_config, extra_config=camera_config) as daemon:
            wait_until(lambda: "is running" in device.log_file.read_text())
            return _measure_steady_state(device, daemon.pid, frames_per_camera * camera_count)


def _measure_steady_state(device: Device, pid: int, total_frame_count: int) -> DaemonThroughput:
    """Follow the daemon's commits, two a second. The first and last cover partial intervals, and are excluded."""
    commits = []
    committed_count = 0
    while committed_count < total_frame_count:
        if (row_count := device.query_state("SELECT count(*) FROM receipts")[0][0]) > committed_count:
            commits.append((time.perf_counter(), get_cpu_time_s(pid), row_count))
            committed_count = row_count
        time.sleep(_POLL_INTERVAL_S)
    wall_s, cpu_s, frame_count = (end - start for start, end in zip(commits[1], commits[-2], strict=True))
    return DaemonThroughput(frame_count / wall_s, 1000 * cpu_s / frame_count)


def print_throughputs(data_directory: Path, single_stage_bundle: Path) -> None:
    """Print the daemon's FPS on a directory of JPEG files, against `Detector.stream`'s on the decoded frames."""
    photos = list_photos(data_directory / "tea-field/images/test")
    close_ups = photos[:: len(photos) // _THROUGHPUT_PHOTO_COUNT][:_THROUGHPUT_PHOTO_COUNT]
    with TemporaryDirectory() as directory:
        canopy_crops = _write_canopy_crops(data_directory / "tea-canopy/test", Path(directory))
        _print_throughput("Starter, close-ups", STARTER_PATH, close_ups)
        _print_throughput("Starter, canopy", STARTER_PATH, canopy_crops)
        _print_throughput("Single stage, close-ups", single_stage_bundle, close_ups)
        _print_throughput("Single stage, eight cameras", single_stage_bundle, close_ups, camera_count=8)


def _write_canopy_crops(canopy_directory: Path, output_directory: Path) -> list[Path]:
    frames = map(read_photo, list_photos(canopy_directory)[: _THROUGHPUT_PHOTO_COUNT // 2])
    crops = [
        frame[offset : offset + _CANOPY_CROP_SIDE, offset : offset + _CANOPY_CROP_SIDE]
        for frame in frames
        for offset in (0, _CANOPY_CROP_SIDE)
    ]
    return [write_photo(output_directory / f"canopy{index}.jpg", crop) for index, crop in enumerate(crops)]


def _print_throughput(title: str, bundle_path: Path, photos: Sequence[Path], camera_count: int = 1) -> None:
    detector = Detector(bundle_path)
    frames = load_frames(photos)
    list(detector.stream(frames))  # warm-up: every worker loads its sessions
    rounds = []
    for _ in range(_ROUND_COUNT):
        stream_fps = measure_throughput(detector.stream, frames, _STREAM_DURATION_S)
        frame_count = max(2 * len(photos), round(_DAEMON_DURATION_S * stream_fps))
        throughput = measure_daemon_throughput(detector, photos, frame_count, camera_count)
        rounds.append((*throughput, stream_fps, throughput.fps / stream_fps))
    daemon_fps, cpu_ms, stream_fps, ratio = map(median, zip(*rounds, strict=True))
    print(
        f"{title}, {detector.variant}: {ratio:.0%} ({daemon_fps:.0f} of {stream_fps:.0f} FPS); {cpu_ms:.1f} CPU ms",
        flush=True,
    )


def print_still_costs(data_directory: Path, single_stage_bundle: Path) -> None:
    """Print the daemon's CPU and wall time for a 12 MP still, from the JPEG's bytes to the stored alert state."""
    with TemporaryDirectory() as directory:
        stills = write_canopy_stills(data_directory / "tea-canopy/test", Path(directory))
        for title, bundle_path in (("Starter", STARTER_PATH), ("Single stage", single_stage_bundle)):
            detector = Detector(bundle_path)
            throughput = measure_daemon_throughput(detector, stills, _STILL_FRAME_COUNT)
            cost = f"{throughput.cpu_ms_per_frame / 1000:.2f} CPU seconds, {1 / throughput.fps:.2f} s"
            print(f"{title}, a 12 MP still, {detector.variant}: {cost}", flush=True)


def print_startup_costs(data_directory: Path) -> None:
    """Print the time to the first result and the peak memory, for the daemon and for Ultralytics, with YOLOv8n."""
    photos = list_photos(data_directory / "tea-field/images/test")
    with create_testbed() as (device, broker):
        broker.start()
        create_symlinks(photos, device.photo_directory, _STARTUP_PHOTO_COUNT)
        for variant, library in product(("openvino-int8", "tflite-int8"), ("teawatch", "Ultralytics")):
            entry = Entry("yolov8n", variant)
            if library == "teawatch":
                bundle_path = prepare_bundle(entry, data_directory).absolute()
                config_file = device.write_config(
                    broker.port,
                    model=f'bundle = "{bundle_path}"\nvariant = "{variant}"\nconf = 0.01',
                    extra_config=f"[alerts]\nconfirm_frames = 1\n{DIRECTORY_CAMERA}",
                )
                command = build_command("edge", "run", "--config", config_file)
            else:
                export_path = prepare_baseline_export(entry, data_directory)
                command = [sys.executable, "-c", _ULTRALYTICS_SCRIPT, str(export_path), str(photos[0])]
            rounds = [_measure_startup(command, device) for _ in range(_ROUND_COUNT)]
            startup_s, peak_memory_mb = map(median, zip(*rounds, strict=True))
            print(f"First result, {library}, {variant}: {startup_s:.2f} s, {peak_memory_mb:.0f} MB", flush=True)


def _measure_startup(command: list[str], device: Device) -> tuple[float, float]:
    """Return the seconds until `command` logs its first result, and its peak memory in MB."""
    for state_file in device.state_dir.glob("state.*"):
        state_file.unlink()
    with start_process(command, device.log_file) as process:
        startup_s = measure_seconds(lambda: wait_until(lambda: _FIRST_RESULT_MARKER in device.log_file.read_text()))
        time.sleep(_PEAK_MEMORY_DELAY_S)
        return startup_s, _read_peak_memory_mb(process.pid)


def _read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory, summed over the process `pid` and its descendants."""
    statuses = (read_system_file(f"/proc/{process.pid}/status") for process in list_process_tree(pid))
    return sum(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses) * 1024 / 1e6


@app.command()
def measure_daemon(
    data_directory: Annotated[Path, typer.Argument(metavar="DATA", help="Holds tea-field and tea-canopy.")],
    single_stage: Annotated[
        Path | None, typer.Option(help="A bundle without a crop classifier.", show_default="scout-edge at 640")
    ] = None,
    only: Annotated[Literal["throughput", "stills", "memory"] | None, typer.Option(help="Run one section.")] = None,
) -> None:
    """Print the daemon's throughput, its cost for a 12 MP still, and its start-up time and memory."""
    single_stage = single_stage or prepare_bundle(Entry("scout-edge", "openvino-int8"), data_directory)
    if only in (None, "throughput"):
        print_throughputs(data_directory, single_stage)
    if only in (None, "stills"):
        print_still_costs(data_directory, single_stage)
    if only in (None, "memory"):
        print_startup_costs(data_directory)


if __name__ == "__main__":
    run_command(app)
