"""CPU time and peak memory of `edge-data check` as a dataset grows.

python -m benchmarks.speed.dataset_scaling PHOTO_DIRECTORY
"""

import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from edge.datasets.writers import YoloWriter
from edge.images import list_photos, read_photo
from edge.utils.console import create_cli_app, run_command
from tests.support.commands import build_command

_DATASET_SIZES = (2000, 20_000)
_SOURCE_IMAGE_COUNT = 20
_CROP_SIDE = 192

app = create_cli_app()


@app.command()
def measure_scaling(
    photo_directory: Annotated[Path, typer.Argument(help="Real photos, from which the images are cropped.")],
) -> None:
    """Run `edge-data check` on datasets of 2,000 and 20,000 random 192-pixel crops."""
    rng = random.Random(0)
    source_images = [read_photo(path) for path in list_photos(photo_directory)[:_SOURCE_IMAGE_COUNT]]
    shapes = [(0, np.array([0.1, 0.1, 0.9, 0.9]))]
    written_count = 0
    with tempfile.TemporaryDirectory() as directory:
        writer = YoloWriter(Path(directory), ["leaf"])
        for dataset_size in _DATASET_SIZES:
            for index in range(written_count, dataset_size):
                image = rng.choice(source_images)
                top, left = (rng.randrange(side - _CROP_SIDE) for side in image.shape[:2])
                crop = image[top : top + _CROP_SIDE, left : left + _CROP_SIDE]
                writer.add_sample("train" if index % 5 else "val", str(index), crop, shapes)
            written_count = dataset_size
            writer.write_config(is_model_labelled=False)
            process = subprocess.Popen(build_command("edge-data", "check", directory), stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            cpu_time_s = usage.ru_utime + usage.ru_stime
            print(f"{dataset_size} images: exit {status}, {cpu_time_s:.1f} s of CPU, {usage.ru_maxrss / 1000:.0f} MB")


if __name__ == "__main__":
    run_command(app)
