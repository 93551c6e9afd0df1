"""The `edge-data` command. Each subcommand imports its implementation only after the `export` extra is checked."""

from pathlib import Path
from typing import Annotated

import typer

from calibration.cli.common import exit_if_images_excluded
from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.utils.console import create_cli_app, print_table, run_command
from edge.utils.errors import DataError, require_extra
from edge.utils.files import get_cache_directory
from edge.utils.text import escape_unprintable

app = create_cli_app("Check, split, label and extend datasets. The source dataset is never modified.")

DatasetArgument = Annotated[Path, typer.Argument(metavar="DATA", help=DATASET_HELP)]
OutputOption = Annotated[Path, typer.Option("--out", help="The directory to create for the new YOLO dataset.")]


@app.callback()
def require_export_extra() -> None:
    """Stop with an install hint if the `export` extra is missing."""
    require_extra("export", ["faster_coco_eval"])


@app.command("check")
def run_check(
    dataset_path: DatasetArgument,
    imgsz: Annotated[
        int, typer.Option(min=32, max=4096, help="The model's input size in pixels, at which box sizes are measured.")
    ] = 320,
    sheet_path: Annotated[
        Path | None,
        typer.Option(
            "--sheet",
            help="The .jpg file to create for the contact sheet, a grid of photos with their labels drawn.",
            show_default="in ~/.cache",
        ),
    ] = None,
) -> None:
    """Validate a dataset, and report its class counts, box sizes, duplicates and leakage between splits.

    Exits with status 1 if a photo or a label cannot be read.
    """
    from calibration.curation.validation import check_dataset

    if sheet_path and (sheet_path.suffix.lower() not in (".jpg", ".jpeg") or sheet_path.exists()):
        raise DataError(f"--sheet is {sheet_path}. Give a new file name that ends in .jpg.")
    dataset = Dataset(dataset_path)
    sheet_path = sheet_path or get_cache_directory() / f"sheet-{_get_dataset_name(dataset_path)}.jpg"
    if check_dataset(dataset, imgsz, sheet_path):
        raise typer.Exit(1)


@app.command("split")
def run_split(
    dataset_path: DatasetArgument,
    output_directory: Annotated[
        Path | None,
        typer.Option("--out", help="The directory to create for the new dataset.", show_default="./NAME-split"),
    ] = None,
    val_percent: Annotated[
        float, typer.Option("--val", min=1, max=45, metavar="PERCENT", help="The size of the validation split.")
    ] = 15,
    test_percent: Annotated[
        float, typer.Option("--test", min=0, max=45, metavar="PERCENT", help="The size of the test split. 0 omits it.")
    ] = 15,
) -> None:
    """Copy a dataset into new train, val and test splits without leakage.

    Exact duplicates are removed. Near-duplicates and consecutive photos of one scene stay in one split.
    """
    from calibration.curation.splitting import split_dataset

    dataset = Dataset(dataset_path)
    output_directory = output_directory or Path(f"{_get_dataset_name(dataset_path)}-split")
    split_dataset(dataset, output_directory, val_percent / 100, test_percent / 100)
    print("\n" + escape_unprintable(f"Wrote {output_directory}."))
    exit_if_images_excluded(dataset)


@app.command("label")
def run_label(
    dataset_path: DatasetArgument,
    bundle_path: Annotated[
        Path,
        typer.Option(
            "--model", help="The .teawatch bundle that predicts the boxes, such as a LightTeaNet trained on DATA."
        ),
    ],
    output_directory: OutputOption,
) -> None:
    """Generate pseudo-label boxes for a dataset that has only image-level labels.

    Each photo gets the model's boxes for the classes that it is labelled with. The result is marked model-labelled.
    """
    from calibration.curation.pseudo_labels import generate_pseudo_labels

    dataset = Dataset(dataset_path)
    counts_by_split = generate_pseudo_labels(bundle_path, dataset, output_directory)
    print_table(
        ["Split", "Photos", "Boxes", "Left out, no box found"],
        (
            [split, str(counts.image_count), str(counts.box_count), str(counts.skipped_count)]
            for split, counts in counts_by_split.items()
        ),
    )
    hint = "Its boxes are approximate: correct them in a labelling tool."
    print("\n" + escape_unprintable(f"Wrote {output_directory}, marked model-labelled. {hint}"))
    exit_if_images_excluded(dataset)


@app.command("harvest")
def run_harvest(
    sample_directories: Annotated[
        list[Path],
        typer.Argument(
            metavar="FRAMES",
            help="Directories of frames that devices kept: the output of `edge fleet frames`, "
            "or a copy of a device's `frames` directory.",
        ),
    ],
    output_directory: OutputOption,
    dashboard_directory: Annotated[
        Path | None,
        typer.Option(
            "--dashboard",
            help="The dashboard's state directory, from which the verdicts on alerts are read.",
            show_default="the current user's",
        ),
    ] = None,
    base_path: Annotated[
        Path | None,
        typer.Option(
            "--add-to", help="The model's training dataset. It is copied, and the frames are added to its train split."
        ),
    ] = None,
) -> None:
    """Build a training dataset from the frames that devices kept and the dashboard's verdicts on their alerts.

    Alerts marked right keep their boxes, and those marked wrong become background images.

    Tiles with unreviewed damage go to images/review, which training does not read.

    Exits with status 1 if a frame cannot be read.
    """
    from calibration.curation.sample_import import UNREADABLE, import_samples
    from edge.farm.config import DASHBOARD_DIRECTORY_NAME
    from edge.farm.history.database import read_verdicts
    from edge.utils.state import get_default_state_directory

    verdicts = read_verdicts(dashboard_directory or get_default_state_directory(DASHBOARD_DIRECTORY_NAME))
    base_dataset = Dataset(base_path) if base_path else None
    frame_counts = import_samples(sample_directories, verdicts, base_dataset, output_directory)
    print_table(["Frames", "Count"], ([category, str(count)] for category, count in sorted(frame_counts.items())))
    hint = "Training does not read its images/review."
    print("\n" + escape_unprintable(f"Wrote {output_directory}, marked model-labelled. {hint}"))
    if frame_counts[UNREADABLE]:
        raise typer.Exit(1)


def _get_dataset_name(dataset_path: Path) -> str:
    path = dataset_path.resolve()
    if path.is_dir():
        return path.name
    return path.stem if path.suffix.lower() == ".zip" else path.parent.name


def main() -> None:
    """Run `edge-data`."""
    run_command(app)
