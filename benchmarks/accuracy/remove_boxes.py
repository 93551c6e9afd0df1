"""Convert a dataset's boxes to image-level labels, to measure weakly supervised training.

python -m benchmarks.accuracy.remove_boxes DATA labels.csv
"""

import csv
from pathlib import Path
from typing import Annotated

import typer

from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.utils.console import create_cli_app, run_command

app = create_cli_app()


@app.command()
def remove_boxes(
    dataset_path: Annotated[Path, typer.Argument(metavar="DATA", help=DATASET_HELP)],
    output_path: Annotated[Path, typer.Argument(metavar="OUT", help="The CSV file to create.")],
) -> None:
    """Write the classes of each image in a dataset as a CSV file, without their boxes."""
    dataset = Dataset(dataset_path)
    with output_path.open("x", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["photo", "split", "labels"])
        for split in dataset.split_names:
            for sample in dataset.get_samples(split):
                class_names = sorted({dataset.class_names[class_id] for class_id in sample.labels.class_ids})
                writer.writerow([sample.image_path.absolute(), split, ";".join(class_names)])


if __name__ == "__main__":
    run_command(app)
