"""The wall time of each command on small and large inputs, the Python API's latency, and the daemon's idle CPU load.

python -m benchmarks.speed.cli_latency DATA
"""

import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import cv2
import psutil
import typer

from benchmarks.harness import create_symlinks, create_testbed, measure_seconds
from benchmarks.scenes import write_canopy_stills
from benchmarks.speed.ultralytics_comparison.entries import Entry
from benchmarks.speed.ultralytics_comparison.exports import prepare_bundle
from edge import Detector
from edge.benchmarking.timing import load_frames, measure_fps
from edge.datasets.dataset import Dataset
from edge.images import encode_jpeg, read_photo
from edge.inference.bundle import STARTER_PATH
from edge.utils.console import create_cli_app, run_command
from tests.support.commands import assert_success, run_cli
from tests.support.servers import serve_http

_DAEMON_STARTUP_DELAY_S = 4
_IDLE_DURATION_S = 10

app = create_cli_app()


def _time_command(name: str, *arguments: object) -> float:
    return measure_seconds(lambda: assert_success(run_cli(name, *arguments)))


def _write_panning_video(still_path: Path, output_path: Path) -> Path:
    """Write 100 frames of 1080p that pan across a still, and return `output_path`."""
    still = read_photo(still_path)
    writer = cv2.VideoWriter(str(output_path), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1920, 1080))
    for left in range(0, 1200, 12):
        writer.write(still[:1080, left : left + 1920].copy())
    writer.release()
    return output_path


def _print_detect_times(photos: list[Path], canopy_directory: Path, output_directory: Path) -> None:
    stills = write_canopy_stills(canopy_directory, output_directory)
    still_directory = create_symlinks(stills, output_directory / "stills", 10)
    arguments_by_title: dict[str, list[Path | str]] = {
        "one photo": [photos[0]],
        "200 photos": [create_symlinks(photos, output_directory / "photos", 200)],
        "10 canopy stills of 12 MP": [still_directory],
        "10 canopy stills of 12 MP, tiled": [still_directory, "--tile"],
        "100 frames of 1080p": [_write_panning_video(stills[0], output_directory / "pan.mp4")],
    }
    assert_success(run_cli("edge", "detect", photos[0]))  # warm-up: fills the variant timing cache
    for title, arguments in arguments_by_title.items():
        print(f"edge detect, {title}: {_time_command('edge', 'detect', '--json', *arguments):.2f} s")


def _print_workstation_times(dataset: Dataset, output_directory: Path) -> None:
    evaluation_s = _time_command("edge-eval", STARTER_PATH, "--data", dataset.path, "--variant", "tflite-int8")
    print(f"edge-eval, one variant on val: {evaluation_s:.1f} s")
    export_options = ["--data", dataset.path, "--variant", "openvino-int8", "--out", output_directory / "a.teawatch"]
    export_s = _time_command("edge-export", "weights/scout.safetensors", *export_options)
    print(f"edge-export, one variant: {export_s:.0f} s")


def _print_teach_times(dataset: Dataset, output_directory: Path) -> None:
    samples = dataset.get_samples("train")
    for photo_count in (10, 80):
        photo_directory = output_directory / f"classes{photo_count}"
        photo_directory.mkdir()
        for class_id, name in enumerate(dataset.class_names[:3]):
            photos = [sample.image_path for sample in samples if sample.labels.unique_class_ids == {class_id}]
            create_symlinks(photos, photo_directory / f"custom_{name}", photo_count)
        teach_s = _time_command("edge", "teach", photo_directory, "--out", photo_directory.with_suffix(".teawatch"))
        print(f"edge teach, 3 classes of {photo_count} photos: {teach_s:.0f} s")


def _print_detector_latency(photos: list[Path]) -> None:
    detector = Detector()
    frames = load_frames(photos)
    latency_s = median(measure_seconds(partial(detector, frame)) for frame in frames)
    fps = measure_fps(detector, frames, 2)
    print(f"Detector, {detector.variant}: {1000 * latency_s:.1f} ms per call; {fps:.0f} FPS streamed")


def _print_mask_latency(data_directory: Path) -> None:
    frame = read_photo(Dataset(data_directory / "coffee-lesions").get_samples("test")[0].image_path)
    for conf in (0.25, 0):
        detector = Detector(prepare_bundle(Entry("tds-yolo", "openvino-int8"), data_directory), conf=conf)
        latency_s = median(measure_seconds(partial(detector, frame)) for _ in range(9))
        print(f"A frame with {len(detector(frame))} masks: {1000 * latency_s:.0f} ms")


def _print_idle_load(photo: Path) -> None:
    jpeg = encode_jpeg(read_photo(photo))
    with create_testbed() as (device, broker), serve_http(lambda _: (200, {}, jpeg)) as host:
        broker.start()
        camera_config = f'[[camera]]\nname = "a"\nsource = "http://{host}/"\ninterval = 600'
        with device.run_daemon(broker.port, extra_config=camera_config) as daemon:
            time.sleep(_DAEMON_STARTUP_DELAY_S)
            print(f"Daemon between frames: {psutil.Process(daemon.pid).cpu_percent(_IDLE_DURATION_S):.1f}% of a core")


@app.command()
def measure_latencies(
    data_directory: Annotated[
        Path, typer.Argument(metavar="DATA", help="Holds tea-field, tea-canopy and coffee-lesions.")
    ],
) -> None:
    """Print the time of each command, including its start-up, and of the Python API."""
    dataset = Dataset(data_directory / "tea-field")
    photos = [sample.image_path for sample in dataset.get_samples("test")]
    with TemporaryDirectory() as directory:
        _print_detect_times(photos, data_directory / "tea-canopy/test", Path(directory))
        _print_workstation_times(dataset, Path(directory))
        _print_teach_times(dataset, Path(directory))
    _print_detector_latency(photos)
    _print_mask_latency(data_directory)
    _print_idle_load(photos[0])


if __name__ == "__main__":
    run_command(app)
