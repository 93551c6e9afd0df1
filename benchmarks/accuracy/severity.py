"""The severity error of each variant of a segmentation bundle.

python -m benchmarks.accuracy.severity BUNDLE --data coffee-lesions [--split test]
"""

from pathlib import Path
from typing import Annotated

import typer

from edge import Detector
from edge.inference.bundle import Bundle
from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.severity import compute_severity_errors

app = create_cli_app()


@app.command()
def print_severity_errors(
    bundle: Annotated[Path, typer.Argument(help="A segmentation bundle.")],
    dataset_path: Annotated[Path, typer.Option("--data", help="A dataset with a severity.csv.")],
    split: Annotated[str, typer.Option(help="The split to evaluate.")] = "val",
) -> None:
    """Print each variant's mean absolute error, bias and maximum error, in percentage points."""
    rows = []
    for variant_name in Bundle(bundle).manifest.variants:
        errors = compute_severity_errors(Detector(bundle, variant_name), dataset_path, split)
        statistics = (abs(errors).mean(), errors.mean(), abs(errors).max())
        rows.append([variant_name, *(f"{value:.2f}" for value in statistics)])
    print_table(["Percentage points", "Mean error", "Bias", "Max error"], rows)


if __name__ == "__main__":
    run_command(app)
