"""The cost of tiled 12 MP frames against separate photos and against SAHI, with recall and false positives.

python -m benchmarks.speed.tiling DATA [--split val] [--model yolo-ssm-edge] [--no-sahi]

SAHI is not a pinned dependency, since it requires another OpenCV build: pip install --no-deps sahi shapely fire click
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated

import cv2
import numpy as np
import typer

from benchmarks.metrics import match_diseased_leaves, measure_elapsed_time
from benchmarks.scenes import STILL_WH, generate_shifted_mosaics
from benchmarks.speed.ultralytics_comparison.entries import CONFIDENCE_THRESHOLD, INPUT_SIDE, Entry
from benchmarks.speed.ultralytics_comparison.exports import prepare_baseline_export, prepare_bundle
from edge import Detections, Detector
from edge.datasets.dataset import Dataset
from edge.images import ImageArray
from edge.utils.console import create_cli_app, print_table, run_command
from edge.utils.processes import suppress_output

# The compared networks were trained at 320 pixels. No side divides a tile, so borders cross leaves at any position.
_CELL_SIDES = (230, 330, 470)
_DEFAULT_VARIANT = "openvino-int8"
_SAHI_NAME = "SAHI"

_Methods = dict[str, Callable[[ImageArray], Detections]]
"""The compared ways to detect in a large frame, by name."""

app = create_cli_app()


def _create_tiling_methods(detector: Detector) -> _Methods:
    """Return the default tiling, and the fixed-size tiling of a network without dynamic input shapes."""
    fixed_size_detector = copy.copy(detector)
    fixed_size_detector.dynamic_session_pool = None
    return {"Default": partial(detector, tile=True), "Fixed-size tiles": partial(fixed_size_detector, tile=True)}


def _load_sahi(export_path: Path) -> Callable[[ImageArray], Detections]:
    """Load SAHI with its defaults, except for the slice size: the automatic one would downscale the leaves."""
    import training  # noqa: F401 (keeps Ultralytics offline)

    # isort: split
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics",
        model_path=str(export_path),
        confidence_threshold=CONFIDENCE_THRESHOLD,
        image_size=INPUT_SIDE,
        task="detect",
    )

    def detect_sliced(frame: ImageArray) -> Detections:
        result = get_sliced_prediction(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), model, INPUT_SIDE, INPUT_SIDE, verbose=0)
        predictions = sorted(result.object_prediction_list, key=lambda prediction: -prediction.score.value)
        xyxy = np.array([prediction.bbox.to_xyxy() for prediction in predictions], np.float32).reshape(-1, 4)
        scores = np.array([prediction.score.value for prediction in predictions], np.float32)
        return Detections(xyxy, scores, [prediction.category.name for prediction in predictions], STILL_WH)

    return detect_sliced


def _split_into_tiles(frame: ImageArray, tile_hw: tuple[int, int]) -> list[ImageArray]:
    """Return the whole tiles that fit in `frame` without overlap."""
    height, width = tile_hw
    return [
        frame[top : top + height, left : left + width].copy()
        for top in range(0, frame.shape[0] - height + 1, height)
        for left in range(0, frame.shape[1] - width + 1, width)
    ]


def _print_speed_table(detector: Detector, sahi_methods: _Methods, frame: ImageArray, round_count: int) -> None:
    """Print each method's time for `frame`. Each ratio is the median of the rounds' ratios."""
    # A crop classifier's time depends on the leaf count, and would hide the cost of the overlaps.
    first_stage = copy.copy(detector)
    first_stage.crop_classifier = None
    methods = _create_tiling_methods(first_stage) | sahi_methods
    tiles = _split_into_tiles(frame, detector.bundle.manifest.spec.tile_hw)
    operations = [lambda: list(first_stage.stream(tiles)), *(partial(detect, frame) for detect in methods.values())]
    with suppress_output():
        rounds = [[measure_elapsed_time(operation) for operation in operations] for _ in range(1 + round_count)]
    # (rounds, operations, wall and CPU seconds), without the warm-up round.
    timings = np.array(rounds[1:])
    # The separate tiles cover only part of the frame, so their time is scaled to all of it.
    timings[:, 0] *= frame.size / sum(tile.size for tile in tiles)
    wall_s, cpu_s = timings.T
    rows = [
        [
            name,
            f"{1000 * median(wall_s[index]):.0f}",
            f"{median(cpu_s[index]):.2f}",
            f"{median(cpu_s[index] / cpu_s[0]):.2f}",
            f"{median(wall_s[-1] / wall_s[index]):.2f}" if sahi_methods else "-",
        ]
        for index, name in enumerate(["Separate photos", *methods])
    ]
    title = f"{detector.bundle.model_id} as {detector.variant}"
    print_table([title, "ms", "CPU s", "Relative CPU time", "Speed-up over SAHI"], rows)


def _print_accuracy_table(methods: _Methods, dataset: Dataset, split: str, cell_sides: Sequence[int]) -> None:
    # (methods, cell sides, the fields of LeafCounts)
    counts = np.zeros((len(methods), len(cell_sides), 3), int)
    with suppress_output():
        for side_index, cell_side in enumerate(cell_sides):
            for mosaic in generate_shifted_mosaics(dataset.get_samples(split), cell_side):
                counts[:, side_index] += [
                    match_diseased_leaves(detect(mosaic.image), mosaic.labels, dataset.class_names)
                    for detect in methods.values()
                ]
    title = f"Of {counts[0, 0, 0]} diseased leaves:\nfound; false positives"
    rows = [
        [name, *(f"{found}; {false_positives}" for _, found, false_positives in method_counts)]
        for name, method_counts in zip(methods, counts, strict=True)
    ]
    print_table([title, *(f"{cell_side}-pixel photos" for cell_side in cell_sides)], rows)


@app.command()
def compare_tiling(
    data_directory: Annotated[Path, typer.Argument(metavar="DATA", help="Holds tea-field.")],
    split: Annotated[str, typer.Option(help="The split whose photos fill the mosaics.")] = "test",
    model: Annotated[str, typer.Option(help="A model of the Ultralytics comparison, or a bundle.")] = "yolov8n",
    variant: Annotated[str, typer.Option(help="The bundle's variant.")] = _DEFAULT_VARIANT,
    side: Annotated[list[int] | None, typer.Option(help="The side of a mosaic's cells, in pixels. Repeatable.")] = None,
    with_sahi: Annotated[bool, typer.Option("--sahi/--no-sahi", help="SAHI needs a stock Ultralytics model.")] = True,
    round_count: Annotated[int, typer.Option("--rounds", help="The number of timing rounds. 0 skips timing.")] = 7,
) -> None:
    """Print the speed and the accuracy of each tiling method on 12 MP mosaics."""
    dataset = Dataset(data_directory / "tea-field")
    cell_sides = side or _CELL_SIDES
    sahi_methods = {}
    if Path(model).is_file():
        detector = Detector(model, variant)
    else:
        entry = Entry(model, _DEFAULT_VARIANT)
        detector = Detector(prepare_bundle(entry, data_directory), variant, CONFIDENCE_THRESHOLD)
        if with_sahi:
            with suppress_output():
                sahi_methods[_SAHI_NAME] = _load_sahi(prepare_baseline_export(entry, data_directory))
    if round_count:
        mosaic = next(generate_shifted_mosaics(dataset.get_samples(split), cell_sides[len(cell_sides) // 2]))
        _print_speed_table(detector, sahi_methods, mosaic.image, round_count)
    _print_accuracy_table(_create_tiling_methods(detector) | sahi_methods, dataset, split, cell_sides)


if __name__ == "__main__":
    run_command(app)
