"""The `edge-eval` command."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from calibration.cli.common import exit_if_images_excluded
from edge.datasets.dataset import DATASET_HELP, Dataset
from edge.datasets.image_scan import validate_images
from edge.inference.bundle import Bundle
from edge.inference.manifest import Accuracy
from edge.inference.variant_selection import load_crop_classifier, load_variant
from edge.utils.console import create_cli_app, print_table, report_error, run_command
from edge.utils.errors import MissingExtraError, TeawatchError, VariantError, require_extra
from edge.utils.text import escape_unprintable, format_percent

app = create_cli_app()


@app.command("evaluate")
def evaluate_bundle(
    bundle_path: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The model to evaluate, a .teawatch file.")],
    dataset_path: Annotated[Path, typer.Option("--data", help=DATASET_HELP)],
    split: Annotated[str, typer.Option(help="The split to evaluate on: train, val or test.")] = "val",
    variants: Annotated[
        list[str] | None,
        typer.Option(
            "--variant",
            help="A variant to evaluate, such as tflite-int8. Repeat the option for several.",
            show_default="all",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON instead of a table.")] = False,
    report_path: Annotated[
        Path | None,
        typer.Option(
            "--report",
            help="Also write an .html report with precision-recall curves, a confusion matrix, the worst errors, "
            "and accuracy under simulated corruptions.",
        ),
    ] = None,
) -> None:
    """Measure the mAP50 and per-class AP50 of a bundle's variants on a labelled dataset.

    Exits with status 1 if a variant cannot run or a photo cannot be read.
    """
    require_extra("export", ["faster_coco_eval", "matplotlib"])
    if report_path and report_path.suffix.lower() != ".html":
        raise TeawatchError(f"--report is {report_path}. Give a file name that ends in .html.")
    # Imported after `require_extra`, which explains a missing dependency.
    from calibration.evaluation.evaluator import MIN_EVALUATION_SCORE, Evaluator, warn_if_class_order_differs

    bundle = Bundle(bundle_path)
    dataset = Dataset(dataset_path)
    class_names = bundle.manifest.class_names
    dataset.require_labels()
    validate_images(dataset, [split])
    warn_if_class_order_differs(class_names, dataset)
    samples = dataset.get_samples(split)

    def create_evaluator(variant: str) -> Evaluator:
        classifier = load_crop_classifier(bundle, variant, MIN_EVALUATION_SCORE)
        return Evaluator(bundle.manifest.spec, class_names, dataset.class_names, samples, classifier)

    requested_variants = variants or bundle.list_variants()
    accuracies = {}
    for variant in requested_variants:
        try:
            session_factory = load_variant(bundle, variant)
            accuracies[variant] = create_evaluator(variant).evaluate(session_factory).accuracy
        except (MissingExtraError, VariantError) as error:
            report_error(f"{variant} could not run: {error}")

    split_description = f"model-labelled {split}" if dataset.is_model_labelled else split
    title = escape_unprintable(f"{bundle.model_id} on {len(samples)} {split_description} photos")
    if as_json:
        print(json.dumps({variant: accuracy.model_dump() for variant, accuracy in accuracies.items()}, indent=2))
    elif accuracies:
        print(title, end="\n\n")
        _print_accuracies(accuracies, class_names)
    if report_path and accuracies:
        from calibration.evaluation.report import write_report

        int8_variants = [variant for variant in accuracies if variant.endswith("int8")]  # what devices run
        report_variant = (int8_variants or list(accuracies))[0]
        write_report(report_path, bundle, report_variant, create_evaluator(report_variant), title)
        print("\n" + escape_unprintable(f"Wrote {report_path}"), file=sys.stderr if as_json else sys.stdout)
    exit_if_images_excluded(dataset)
    if set(requested_variants) - set(accuracies):
        raise typer.Exit(1)


def _print_accuracies(accuracies: Mapping[str, Accuracy], class_names: list[str]) -> None:
    metric_names = next(iter(accuracies.values())).get_metrics()
    rows = []
    for variant, accuracy in accuracies.items():
        values = [*accuracy.get_metrics().values(), *map(accuracy.ap50_by_class.get, class_names)]
        rows.append([variant, *map(format_percent, values)])
    print_table(["Variant", *metric_names, *(f"AP\n{name}" for name in class_names)], rows)


def main() -> None:
    """Run `edge-eval`."""
    run_command(app)
