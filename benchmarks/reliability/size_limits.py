"""Run the commands on inputs at the documented size limits, in 1.5 GB of address space.

python -m benchmarks.reliability.size_limits [CASE...]
"""

import json
import os
import resource
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import Process
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer
from PIL import Image

from edge.utils.console import create_cli_app, run_command
from tests.support.commands import build_command
from tests.support.device import Device
from tests.support.photos import get_scene, write_photo

_MAX_ADDRESS_SPACE_BYTES = 1_500_000_000
_COCO_FILE_BYTES = 199_000_000
_EXIF_ORIENTATION_TAG = 0x0112
_CLOSED_PORT = 9
_DETECT_ARGUMENTS = ("edge", "detect", ".", "--variant", "tflite-int8")
_CHECK_ARGUMENTS = ("edge-data", "check", ".")

app = create_cli_app()


@dataclass(frozen=True)
class Case:
    """An input at a size limit, and the command that reads it."""

    write_input: Callable[[Path], None]
    arguments: tuple[str, ...] | None
    """None runs the daemon on the input."""


def write_large_photos(directory: Path, count: int, size_wh: tuple[int, int], suffix: str = ".jpg") -> None:
    """Write `count` photos. Every second one has an EXIF rotation, which costs a second copy in memory."""
    for index in range(count):
        exif = Image.Exif()
        exif[_EXIF_ORIENTATION_TAG] = (1, 6)[index % 2]
        image = Image.fromarray(cv2.resize(get_scene(index).render(1)[..., ::-1], size_wh))
        path = directory / f"{index}{suffix}"
        image.save(path, exif=exif, compress_level=1)
        os.utime(path, (1, 1))


def write_daemon_photos(directory: Path) -> None:
    """Write four 108-megapixel photos into the directory that the daemon watches."""
    write_large_photos(directory / "photos", 4, (12_000, 9000))


def write_large_coco(directory: Path, polygon_point_count: int) -> None:
    """Write a COCO file just under 200 MB, of polygons or, if `polygon_point_count` is 0, of boxes."""
    images = [{"id": index, "file_name": f"{index}.jpg", "width": 64, "height": 64} for index in range(2000)]
    for image in images:
        write_photo(directory / str(image["file_name"]), np.zeros((64, 64, 3), np.uint8))
    rng = np.random.default_rng(0)
    header = json.dumps({"images": images, "categories": [{"id": 1, "name": "rust"}]})
    with (directory / "labels.json").open("w") as file:
        file.write(header.removesuffix("}") + ', "annotations": [')
        written_bytes = 0
        annotation_id = 0
        while written_bytes < _COCO_FILE_BYTES:
            box = rng.uniform(2, 30, 4).round(2).tolist()
            polygons = [rng.uniform(2, 60, 2 * polygon_point_count).round(2).tolist()] if polygon_point_count else []
            annotation = {
                "id": annotation_id,
                "image_id": annotation_id % len(images),
                "category_id": 1,
                "bbox": box,
                "area": 1.0,
                "segmentation": polygons,
                "iscrowd": 0,
            }
            written_bytes += file.write(("," if annotation_id else "") + json.dumps(annotation))
            annotation_id += 1
        file.write("]}")


def write_large_yolo(directory: Path) -> None:
    """Write a YOLO dataset with one label file of 10,000 polygons, just under 20 MB."""
    (directory / "classes.txt").write_text("rust")
    for stem, object_count in (("a", 10_000), ("b", 1)):
        write_photo(directory / f"{stem}.jpg", get_scene(0).render(1))
        polygons = np.random.default_rng(0).uniform(0.3, 0.5, (object_count, 220))
        np.savetxt(directory / f"{stem}.txt", polygons, "0" + " %f" * 220)


_write_150mp_photos = partial(write_large_photos, count=2, size_wh=(15_000, 10_000))
CASES = {
    "daemon-108mp": Case(write_daemon_photos, None),
    "detect-150mp": Case(_write_150mp_photos, _DETECT_ARGUMENTS),
    "tile-and-save-150mp": Case(_write_150mp_photos, (*_DETECT_ARGUMENTS, "--tile", "--save", "out")),
    "check-150mp-png": Case(partial(_write_150mp_photos, suffix=".png"), _CHECK_ARGUMENTS),
    "coco-200mb-polygons": Case(partial(write_large_coco, polygon_point_count=40), _CHECK_ARGUMENTS),
    "coco-200mb-boxes": Case(partial(write_large_coco, polygon_point_count=0), _CHECK_ARGUMENTS),
    "yolo-20mb": Case(write_large_yolo, _CHECK_ARGUMENTS),
}


def run_case(name: str, directory: Path) -> None:
    """Run one of `CASES` in `directory`, and print its exit status, CPU time, peak memory and last output."""
    case = CASES[name]
    device = Device(directory)
    # In a separate process, so that its memory is not counted as the command's.
    writer = Process(target=case.write_input, args=(directory,))
    writer.start()
    writer.join()
    arguments = case.arguments or ("edge", "run", "--config", device.write_config(_CLOSED_PORT))
    with device.log_file.open("w") as log:
        process = subprocess.Popen(
            build_command(*arguments), cwd=directory, stdout=log, stderr=log, preexec_fn=_limit_address_space
        )
    if not case.arguments:
        _terminate_when_photos_processed(process, device)
    _, status, usage = os.wait4(process.pid, 0)
    resource_usage = f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1000:.0f} MB"
    print(f"{name}: exit {os.waitstatus_to_exitcode(status)}, {resource_usage}", flush=True)
    for line in device.log_file.read_text().splitlines()[-4:]:
        print(f"    {line[:200]}")


def _limit_address_space() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_ADDRESS_SPACE_BYTES, _MAX_ADDRESS_SPACE_BYTES))


def _terminate_when_photos_processed(process: "subprocess.Popen[bytes]", device: Device) -> None:
    # WNOWAIT leaves the process unreaped, so that `os.wait4` can still read its resource usage.
    while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        with suppress(sqlite3.Error):
            if len(device.query_state("SELECT 1 FROM receipts")) == len(list(device.photo_directory.iterdir())):
                process.terminate()
                return
        time.sleep(1)


@app.command()
def run_cases(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="CASE", help=f"Any of {', '.join(CASES)}.", show_default="all")
    ] = None,
) -> None:
    """Run the commands on inputs at the documented size limits, in 1.5 GB of address space."""
    for name in names or CASES:
        with tempfile.TemporaryDirectory() as directory:
            run_case(name, Path(directory))


if __name__ == "__main__":
    run_command(app)
