"""`edge calibrate`: raises a bundle's thresholds to suit a site."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.cli.options import BundleOutputOption, ModelOption, print_bundle_written
from edge.utils.console import print_table
from edge.utils.text import format_percent

if TYPE_CHECKING:
    from edge.batch.site_calibration import CalibrationResult


def calibrate_thresholds(
    frames: Annotated[
        list[Path], typer.Argument(help="Photos, directories of photos, or videos of the site, all free of disease.")
    ],
    output_path: BundleOutputOption,
    model: ModelOption = None,
    false_positive_percent: Annotated[
        float,
        typer.Option(
            "--false-alarms",
            min=0.001,
            max=50,
            metavar="PERCENT",
            help="The target false positive rate: the percentage of disease-free frames that may be flagged.",
        ),
    ] = 1,
    tile: Annotated[
        bool, typer.Option(help="Use tiled inference on large frames. Match `tile` in the camera's config.")
    ] = True,
) -> None:
    """Raise the confidence thresholds to reach a false positive rate at a site, and show the cost in recall."""
    from edge.batch import site_calibration
    from edge.inference.detector import Detector

    detector = Detector(model)
    detector.bundle.validate_copy_path(output_path)
    files, excluded_count = site_calibration.list_calibration_files(frames)
    if excluded_count:
        print(f"Left out {excluded_count} of {excluded_count + len(files)} frames: they raised alerts or nearly did.\n")
    target_rate = false_positive_percent / 100
    result = site_calibration.calibrate_to_site(detector, files, target_rate, tile)
    detector.bundle.copy_to(output_path, result.manifest)

    _print_result(result)
    frame_count, disease_count = result.scores.shape
    required_count = site_calibration.count_required_frames(disease_count, target_rate)
    if required_count > frame_count:
        achievable_rate = site_calibration.compute_achievable_rate(disease_count, frame_count)
        print(
            f"{frame_count} frames can vouch only for about {format_percent(achievable_rate)}%. "
            f"For {100 * target_rate:g}%, give {required_count} or more, from different days."
        )
    print_bundle_written(output_path)


def _print_result(result: "CalibrationResult") -> None:
    old_thresholds = [info.threshold for info in result.diseases]
    flagged_before = result.scores >= old_thresholds
    flagged_after = result.scores >= result.thresholds
    rows = []
    for index, info in enumerate(result.diseases):
        thresholds = (info.threshold, result.thresholds[index])
        recalls = (format_percent(float(info.compute_recall(threshold))) for threshold in thresholds)
        rows.append(
            [
                info.name,
                " → ".join(f"{threshold:.2f}" for threshold in thresholds),
                f"{flagged_before[:, index].sum()} → {flagged_after[:, index].sum()}",
                " → ".join(recalls) if info.scores_by_recall else "not measured",
            ]
        )
    print_table(["Disease", "Threshold", "Frames flagged", "Recall %"], rows)
    print(
        f"\nFlagged {flagged_before.any(1).sum()} of {len(result.scores)} frames before, "
        f"and {flagged_after.any(1).sum()} now. Recall is on the model's own val photos."
    )
