"""Exit handling shared by the commands that read a dataset."""

import typer

from edge.datasets.dataset import Dataset
from edge.utils.console import report_error


def exit_if_images_excluded(dataset: Dataset) -> None:
    """Report how many images of `dataset` could not be decoded, and exit with status 1, if there are any."""
    if excluded_count := len(dataset.excluded_images):
        report_error(f"{excluded_count} of the photos could not be read and were left out. The rest were used.")
        raise typer.Exit(1)
