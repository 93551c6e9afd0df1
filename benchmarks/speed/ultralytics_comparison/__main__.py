"""The `prepare` and `time` commands of the comparison with Ultralytics."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.speed.ultralytics_comparison.accuracy import evaluate_baseline_entry, evaluate_teawatch_entry
from benchmarks.speed.ultralytics_comparison.entries import BASELINE_ENTRIES, CALIBRATION_IMAGE_COUNT, TEAWATCH_ENTRIES
from benchmarks.speed.ultralytics_comparison.exports import CACHE_DIRECTORY
from benchmarks.speed.ultralytics_comparison.results import Comparison, EntryResult
from benchmarks.speed.ultralytics_comparison.timing import run_timing_rounds
from edge.inference.runtimes.registry import get_runtime_versions
from edge.utils.console import configure_logging, create_cli_app, run_command
from edge.utils.system import describe_hardware

DataDirectory = Annotated[Path, typer.Argument(metavar="DATA", help="Holds tea-field and coffee-lesions.")]

app = create_cli_app()


@app.command("prepare")
def prepare_entries(data_directory: DataDirectory) -> None:
    """Export and evaluate every model that is not yet cached. It does not need an idle machine."""
    configure_logging(logging.INFO)
    for library, entries, evaluate_entry in (
        ("teawatch", TEAWATCH_ENTRIES, evaluate_teawatch_entry),
        ("Ultralytics", BASELINE_ENTRIES, evaluate_baseline_entry),
    ):
        for entry in entries:
            accuracy = evaluate_entry(entry, data_directory) or "rejected by the accuracy gate"
            print(f"{library} {entry.model} {entry.format}: {accuracy}", flush=True)


@app.command("time")
def time_entries(
    data_directory: DataDirectory,
    seconds: Annotated[float, typer.Option(help="The time limit. No round starts that would exceed it.")] = 225,
    write: Annotated[bool, typer.Option(help="Write the results into the docs, the README and the chart.")] = True,
) -> None:
    """Time every model in interleaved rounds. It needs an idle machine."""
    from benchmarks.speed.ultralytics_comparison.publish import format_detailed_tables, publish_results

    baseline_results = [
        EntryResult(entry=entry, accuracy=evaluate_baseline_entry(entry, data_directory)) for entry in BASELINE_ENTRIES
    ]
    teawatch_results = [
        EntryResult(entry=entry, accuracy=accuracy)
        for entry in TEAWATCH_ENTRIES
        if (accuracy := evaluate_teawatch_entry(entry, data_directory))
    ]
    comparison = Comparison(
        conditions=_describe_conditions(), baseline_results=baseline_results, teawatch_results=teawatch_results
    )
    run_timing_rounds(comparison, data_directory, seconds)
    (CACHE_DIRECTORY / "results.json").write_text(comparison.model_dump_json(indent=2))
    print(format_detailed_tables(comparison))
    if write:
        publish_results(comparison)


def _describe_conditions() -> str:
    versions = {"ultralytics": version("ultralytics-opencv-headless"), **get_runtime_versions()}
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    calibration = f"Both libraries calibrate on the same {CALIBRATION_IMAGE_COUNT} photos."
    return f"On {describe_hardware()}, with {software}. {calibration}"


if __name__ == "__main__":
    run_command(app)
