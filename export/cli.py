"""The `edge-export` command."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from calibration.cli.common import exit_if_images_excluded
from edge.benchmarking.timing import load_frames, measure_fps
from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.datasets.image_scan import validate_images
from edge.images import ImageArray
from edge.inference.bundle import Bundle, validate_bundle_path
from edge.inference.class_report import print_class_report
from edge.inference.detector import Detector
from edge.inference.manifest import Accuracy
from edge.inference.runtimes.registry import VARIANTS
from edge.utils.console import configure_logging, create_cli_app, print_table, run_command
from edge.utils.errors import WORKSTATION_MODULES, TeawatchError, require_extra
from edge.utils.system import describe_hardware
from edge.utils.text import escape_unprintable, format_percent

_BENCHMARK_DURATION_S = 1.0

app = create_cli_app()


@app.command("export")
def export_checkpoint(
    checkpoint_path: Annotated[
        Path,
        typer.Argument(metavar="checkpoint", help="A .safetensors file from edge-train, or an Ultralytics .pt file."),
    ],
    dataset_path: Annotated[
        Path,
        typer.Option(
            "--data", help=f"{DATASET_HELP} It is used for calibration and validation, and may be unlabelled."
        ),
    ],
    output_path: Annotated[Path, typer.Option("--out", help="The .teawatch bundle to write.")],
    imgsz: Annotated[
        str | None,
        typer.Option(
            help="Input size in pixels: one side, or HEIGHTxWIDTH to match the camera's aspect ratio.",
            show_default="the training size",
        ),
    ] = None,
    variant_names: Annotated[
        list[str] | None,
        typer.Option(
            "--variant", help=f"Variant to build. Repeat for several of: {', '.join(VARIANTS)}.", show_default="all"
        ),
    ] = None,
    non_disease_names: Annotated[
        list[str] | None,
        typer.Option(
            "--not-disease",
            help="Class that never raises an alert. Repeat for several.",
            show_default="inferred from the class names",
        ),
    ] = None,
    calibration_count: Annotated[
        int,
        typer.Option("--calibration-photos", min=1, max=2000, help="Number of training images for INT8 calibration."),
    ] = 96,
) -> None:
    """Convert, quantize and validate a checkpoint, and write the variants that keep its accuracy as one bundle."""
    require_extra("export", WORKSTATION_MODULES)
    if unknown_names := sorted(set(variant_names or []) - set(VARIANTS)):
        raise TeawatchError(f"Unknown variant {', '.join(unknown_names)}. Use: {', '.join(VARIANTS)}.")
    validate_bundle_path(output_path)

    dataset = Dataset(dataset_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    # If the directory is not writable, fail now rather than after minutes of work.
    tempfile.TemporaryFile(dir=output_path.parent).close()

    # These import PyTorch, which takes seconds and is not needed for --help or the checks above.
    from export.pipeline import export_bundle
    from training.checkpoint import load_checkpoint
    from training.config import parse_imgsz

    configure_logging(logging.INFO)
    checkpoint = load_checkpoint(checkpoint_path)
    dataset.drop_unmatched_directory_labels(checkpoint.metadata.class_names)
    validate_images(dataset, ["train", "val"], include_test=True)
    export_bundle(
        checkpoint,
        dataset,
        output_path,
        input_hw=checkpoint.metadata.input_hw if imgsz is None else parse_imgsz(imgsz),
        variants=[name for name in VARIANTS if name in (variant_names or VARIANTS)],
        calibration_count=calibration_count,
        non_disease_names=non_disease_names,
    )
    print_summary(Bundle(output_path), load_frames([sample.image_path for sample in dataset.get_samples("val")]))
    exit_if_images_excluded(dataset)


def print_summary(bundle: Bundle, frames: Sequence[ImageArray]) -> None:
    """Print the bundle's classes, and each variant's size, accuracy and frame rate on `frames`."""
    manifest = bundle.manifest
    reference = manifest.reference_accuracy
    print()
    print_class_report(manifest)
    rows = [["pytorch", "-", *_format_metrics(reference), "-", "-", "-"]]
    for name, variant in manifest.variants.items():
        fps = measure_fps(Detector(bundle.path, name), frames, _BENCHMARK_DURATION_S)
        drop_points = round(variant.accuracy.compute_drop_points(reference), 2) + 0  # adding 0 turns -0.0 into 0.0
        float_layer_count = str(len(variant.float_layers)) if name.endswith("int8") else "-"
        size_mb = f"{variant.size_bytes / 1e6:.1f}"
        metrics = _format_metrics(variant.accuracy)
        rows.append([name, size_mb, *metrics, f"{drop_points:.2f}", f"{fps:.0f}", float_layer_count])
    print()
    print_table(["Variant", "Size MB", *reference.get_metrics(), "Loss", "FPS", "Float layers"], rows)
    for name, reason in manifest.rejected_variants.items():
        print(escape_unprintable(f"{name} is left out: {reason}."))
    height, width = manifest.spec.input_hw
    split_name = "val" if reference.agreement is None else "unlabelled"
    print(f"\nScored on {reference.photos} {split_name} photos at {width}×{height}. Loss is in percentage points.")
    if reference.agreement is not None:
        print(
            "Agreement is with the float model's predictions. Accuracy was not measured, and thresholds are defaults."
        )
    print(f"FPS is on {describe_hardware()}.")
    print(escape_unprintable(f"Wrote {bundle.path}"))


def _format_metrics(accuracy: Accuracy) -> list[str]:
    return [format_percent(value) for value in accuracy.get_metrics().values()]


def main() -> None:
    """Run `edge-export`."""
    run_command(app)
