"""The starter's accuracy on held-out images at its own thresholds, and its speed, optionally beside a baseline bundle.

python -m benchmarks.accuracy.starter DATA [--model BUNDLE] [--variant tflite-int8] [--split val] [--baseline OLDER]
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from time import sleep
from typing import Annotated, Literal, NamedTuple, TypeVar

import numpy as np
import typer
from numpy.typing import NDArray

from benchmarks.accuracy.few_shot import PHOTOS_PER_CLASS, build_few_shot_task, teach_bundle
from benchmarks.metrics import (
    HEALTHY_CLASS,
    THREAD_IDLE_DELAY_S,
    compute_disease_map50,
    match_diseased_leaves,
    measure_elapsed_time,
    measure_throughput,
)
from benchmarks.scenes import Mosaic, build_grid_mosaic, generate_canopy_stills, generate_shifted_mosaics
from calibration.evaluation.evaluator import MIN_EVALUATION_SCORE, Evaluator
from edge import Detections, Detector
from edge.benchmarking.timing import load_frames
from edge.datasets.dataset import Dataset
from edge.datasets.labels import Sample
from edge.images import ImageArray, list_photos, read_photo
from edge.inference.manifest import UNIDENTIFIED
from edge.utils.console import create_cli_app, print_table, run_command
from edge.utils.text import format_percent
from edge.vision.boxes import denormalize_boxes
from tests.support.trials import get_labels_at, paste_leaf, predict_top_diseases

# A blight can resemble leaf_rust, but not these.
_WRONG_BLIGHT_LABELS = {"red_spider", "mosquito_bug"}
_PASTED_LEAF_SIDES = (260, 110, 75)
_MOSAIC_CELL_SIDE = 640
# There are few healthy leaves, so each photo is rendered with several seeds.
_BLISTER_RENDERS_PER_PHOTO = 5
# The ellipse's axes as a fraction of the box's sides. A leaf does not fill its box.
_BLISTER_ELLIPSE_SCALE = 0.6
_LESIONED_LEAVES_PER_FRAME = 3

_TIMED_VARIANTS = ("tflite-int8", "openvino-int8")
_TIMING_ROUND_COUNT = 5
_STREAM_DURATION_S = 2

_Target = TypeVar("_Target")

app = create_cli_app()


class Measure(NamedTuple):
    """One row of the accuracy table."""

    title: str
    count_text: str
    fraction: float | None

    @classmethod
    def from_counts(cls, title: str, count: int, total: int) -> "Measure":
        """Create the row for `count` of `total`."""
        return cls(title, f"{count} of {total}", count / total if total else None)

    @classmethod
    def from_outcomes(cls, title: str, outcomes: Iterable[object]) -> "Measure":
        """Create the row for the fraction of `outcomes` that are truthy."""
        flags = list(map(bool, outcomes))
        return cls.from_counts(title, sum(flags), len(flags))


class AccuracyBenchmark:
    """Measures one variant of a bundle. Its inputs are seeded, so every bundle gets the same ones.

    A frame is flagged if it has a detection of any disease, and named if that disease is not `unidentified_damage`.
    """

    def __init__(self, detector: Detector, data_directory: Path, split: str) -> None:
        self._detector = detector
        self._diseases = set(detector.bundle.manifest.diseases)
        self._data_directory = data_directory
        self._split = split
        self._dataset = Dataset(data_directory / "tea-field")

    def measure_all(self) -> list[Measure]:
        """Return every row of the accuracy table."""
        return [
            *self._measure_other_farms(),
            *self._measure_synthetic_blisters(),
            *self._measure_canopy(),
            *self._measure_beans(),
            *self._measure_pasted_leaves(),
            self._measure_in_place_lesions(),
            *self._measure_tiling(),
            self._measure_disease_map50(),
            *self._measure_few_shot(),
        ]

    def _measure_other_farms(self) -> Iterator[Measure]:
        blights = self._detect_in_directory("tea-other-farm/blight")
        yield Measure.from_outcomes("Another farm's blights, flagged", blights)
        misnamed = (labels & _WRONG_BLIGHT_LABELS for labels in blights)
        yield Measure.from_outcomes("Another farm's blights, misnamed red_spider or mosquito_bug", misnamed)
        yield Measure.from_outcomes("Another farm's blights, given any name", map(_has_named_disease, blights))
        mosquito_bugs = self._detect_in_directory("tea-other-farm/mosquito_bug")
        named = ("mosquito_bug" in labels for labels in mosquito_bugs)
        yield Measure.from_outcomes("Another farm's mosquito bug, named mosquito_bug", named)
        third_team = self._detect_in_directory("tea-voc-export")
        yield Measure.from_outcomes("A third team's diseases, flagged", third_team)
        yield Measure.from_outcomes("A third team's diseases, given any name", map(_has_named_disease, third_team))

    def _measure_synthetic_blisters(self) -> Iterator[Measure]:
        healthy_id = self._dataset.class_names.index(HEALTHY_CLASS)
        samples = [sample for sample in self._get_samples() if sample.labels.unique_class_ids == {healthy_id}]
        rendered = self._detect_diseases(_render_blister_photos(samples))
        yield Measure.from_outcomes("Blister blight (synthetic, from the training generator), flagged", rendered)
        originals = self._detect_diseases(read_photo(sample.image_path) for sample in samples)
        yield Measure.from_outcomes("The same healthy leaves without blisters, flagged", originals)

    def _measure_canopy(self) -> Iterator[Measure]:
        canopy = self._detect_in_directory(f"tea-canopy/{self._split}")
        yield Measure.from_outcomes("Canopy frames, flagged", canopy)
        yield Measure.from_outcomes("Canopy frames, given any name", map(_has_named_disease, canopy))

    def _measure_beans(self) -> Iterator[Measure]:
        yield Measure.from_outcomes("Healthy beans, flagged", self._detect_in_directory("bean-field/val/healthy"))
        yield Measure.from_outcomes("Rusted beans, flagged", self._detect_in_directory("bean-field/val/bean_rust"))

    def _measure_pasted_leaves(self) -> Iterator[Measure]:
        backgrounds = [read_photo(photo) for photo in list_photos(self._data_directory / "tea-canopy" / self._split)]
        samples = _list_diseased_samples(self._dataset, self._split)[::2]
        for side in _PASTED_LEAF_SIDES:
            rng = random.Random(side)
            scenes = (paste_leaf(sample, rng.choice(backgrounds), side, rng) for sample in samples)
            outcomes = [
                self._diseases & get_labels_at(detections, centre_xy)
                for detections, centre_xy in _stream_with_targets(self._detector, scenes, tile=True)
            ]
            yield Measure.from_outcomes(f"Diseased leaves in canopy at {side} pixels, flagged", outcomes)

    def _measure_in_place_lesions(self) -> Measure:
        """Unlike a pasted leaf, these have no seam, and have the canopy camera's own colours and sharpness."""
        scenes = _render_canopy_lesions(list_photos(self._data_directory / "tea-canopy" / self._split))
        outcomes = (
            self._diseases & get_labels_at(detections, centre_xy)
            for detections, centre_xy in _stream_with_targets(self._detector, scenes, tile=True)
        )
        return Measure.from_outcomes("Synthetic lesions on the canopy's own leaves, flagged", outcomes)

    def _measure_tiling(self) -> Iterator[Measure]:
        samples = self._get_samples()
        single_photos = (build_grid_mosaic([sample], 1, _MOSAIC_CELL_SIDE) for sample in samples)
        single_counts = self._count_matched_leaves(single_photos, tile=False)
        tiled_counts = self._count_matched_leaves(generate_shifted_mosaics(samples, _MOSAIC_CELL_SIDE), tile=True)
        titles = (
            "Leaves flagged in tiled mosaics, of those flagged in single photos",
            "Leaves named correctly in tiled mosaics, of those in single photos",
        )
        yield from map(Measure.from_counts, titles, tiled_counts, single_counts)

    def _count_matched_leaves(self, mosaics: Iterable[Mosaic], tile: bool) -> tuple[int, int]:
        """Return how many diseased leaves match a detection at IoU 0.5: of any disease, and of their own."""
        class_names = self._dataset.class_names
        flagged_count = 0
        named_count = 0
        pairs = ((mosaic.image, mosaic.labels) for mosaic in mosaics)
        for detections, labels in _stream_with_targets(self._detector, pairs, tile):
            flagged_count += match_diseased_leaves(detections, labels, class_names, match_class=False).matched_count
            named_count += match_diseased_leaves(detections, labels, class_names).matched_count
        return flagged_count, named_count

    def _measure_disease_map50(self) -> Measure:
        detector = Detector(self._detector.bundle.path, self._detector.variant, MIN_EVALUATION_SCORE)
        manifest = detector.bundle.manifest
        samples = self._get_samples()
        evaluator = Evaluator(manifest.spec, manifest.class_names, self._dataset.class_names, samples)
        result = evaluator.evaluate_detections(detector.stream(read_photo(sample.image_path) for sample in samples))
        title = f"Disease mAP50 on tea-field {self._split}"
        return Measure(title, f"{len(samples)} photos", compute_disease_map50(result.accuracy))

    def _measure_few_shot(self) -> Iterator[Measure]:
        title = f"Six diseases taught from {PHOTOS_PER_CLASS} photos each, named correctly"
        mean_title = "The same, as the mean of the six classes"
        if self._detector.crop_classifier is None:
            yield from (Measure(title, "-", None), Measure(mean_title, "-", None))
            return
        task = build_few_shot_task(self._data_directory)
        with TemporaryDirectory() as directory:
            bundle_path = teach_bundle(self._detector.bundle.path, task.training_photos, Path(directory))
            detector = Detector(bundle_path, self._detector.variant)
            outcomes_by_class = [
                [label == name for label in predict_top_diseases(detector, photos)]
                for name, photos in task.held_out_photos.items()
            ]
        yield Measure.from_outcomes(title, chain.from_iterable(outcomes_by_class))
        yield Measure(mean_title, "-", fmean(map(fmean, outcomes_by_class)))

    def _get_samples(self) -> list[Sample]:
        return self._dataset.get_samples(self._split)

    def _detect_in_directory(self, relative_path: str) -> list[set[str]]:
        return self._detect_diseases(map(read_photo, list_photos(self._data_directory / relative_path)))

    def _detect_diseases(self, frames: Iterable[ImageArray]) -> list[set[str]]:
        """Return the disease labels of each frame, with tiling."""
        results = self._detector.stream(frames, tile=True)
        return [self._diseases.intersection(detections.labels) for detections in results]


def _has_named_disease(labels: set[str]) -> bool:
    return bool(labels - {UNIDENTIFIED})


def _list_diseased_samples(dataset: Dataset, split: str) -> list[Sample]:
    """Return the samples whose first box is a diseased leaf."""
    return [
        sample
        for sample in dataset.get_samples(split)
        if sample.labels.polygons and dataset.class_names[sample.labels.class_ids[0]] != HEALTHY_CLASS
    ]


def _stream_with_targets(
    detector: Detector, pairs: Iterable[tuple[ImageArray, _Target]], tile: bool
) -> Iterator[tuple[Detections, _Target]]:
    """Stream (frame, target) pairs, and yield (detections, target) pairs, without keeping the frames in memory."""
    # `stream` reads the frames on another thread, so `itertools.tee` would not be safe.
    targets: deque[_Target] = deque()

    def generate_frames() -> Iterator[ImageArray]:
        for frame, target in pairs:
            targets.append(target)
            yield frame

    for detections in detector.stream(generate_frames(), tile):
        yield detections, targets.popleft()


def _render_blister_photos(samples: Sequence[Sample]) -> list[ImageArray]:
    """Return copies of the samples' photos with blisters in every box. It reseeds the `random` module."""
    # Imported here, so that the speed benchmark runs without the training package.
    from training.synthesis.procedural_lesions import render_blisters

    random.seed(0)
    images = []
    for sample in samples:
        photo = read_photo(sample.image_path)
        boxes = denormalize_boxes(sample.labels.xyxy, (photo.shape[1], photo.shape[0]))
        for _ in range(_BLISTER_RENDERS_PER_PHOTO):
            image = photo
            for xyxy in boxes:
                image = render_blisters(image, _create_ellipse_polygon(xyxy))
            images.append(image)
    return images


def _render_canopy_lesions(photos: Sequence[Path]) -> Iterator[tuple[ImageArray, NDArray[np.float32]]]:
    """Yield canopy frames with lesions on one of their leaves, and its centre. It reseeds the `random` module."""
    from training.synthesis.leaf_extraction import find_leaf_polygons
    from training.synthesis.procedural_lesions import render_lesions

    random.seed(0)
    for frame in map(read_photo, photos):
        for polygon in find_leaf_polygons(frame)[:_LESIONED_LEAVES_PER_FRAME]:
            yield render_lesions(frame, polygon)[0], polygon.mean(0)


def _create_ellipse_polygon(xyxy: NDArray[np.floating]) -> NDArray[np.float32]:
    """Return an ellipse at the centre of a box, as (points, 2) in the box's units."""
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    radii = _BLISTER_ELLIPSE_SCALE * (xyxy[2:] - xyxy[:2]) / 2
    centre_xy = (xyxy[:2] + xyxy[2:]) / 2
    return np.asarray(centre_xy + radii * np.column_stack([np.cos(angles), np.sin(angles)]), np.float32)


def print_accuracy_table(detectors: Sequence[Detector], data_directory: Path, split: str) -> None:
    """Print each measure for the model and, if `detectors` has a second one, for the baseline."""
    columns = [AccuracyBenchmark(detector, data_directory, split).measure_all() for detector in detectors]
    rows = []
    for measures in zip(*columns, strict=True):
        cells = ((measure.count_text, format_percent(measure.fraction)) for measure in measures)
        rows.append([measures[0].title, *chain.from_iterable(cells)])
    baseline_headers = ["Baseline count", "Baseline %"] if len(detectors) > 1 else []
    print(f"\nAccuracy as {detectors[0].variant}:")
    print_table(["Measure", "Count", "%", *baseline_headers], rows)


def print_speed_table(bundle_paths: Sequence[Path], data_directory: Path, split: str) -> None:
    """Print the speed of the model and, if `bundle_paths` has a second one, of the baseline, in interleaved rounds."""
    samples = _list_diseased_samples(Dataset(data_directory / "tea-field"), split)
    close_ups = load_frames([sample.image_path for sample in samples])
    fps_rows = []
    cpu_rows = []
    for variant in _TIMED_VARIANTS:
        detectors = [Detector(path, variant) for path in bundle_paths]
        fps_rounds = _measure_fps_rounds(detectors, close_ups)
        fps_rows.append([f"Streamed FPS on diseased close-ups, {variant}", *_format_rounds(fps_rounds, 1)])
        cpu_rounds = _measure_still_rounds(detectors, data_directory / "tea-canopy" / split)
        cpu_rows.append([f"CPU seconds for a tiled 12 MP canopy still, {variant}", *_format_rounds(cpu_rounds, 2)])
    baseline_headers = ["Baseline", "Model / baseline"] if len(bundle_paths) > 1 else []
    print(f"\nSpeed, as the median of {_TIMING_ROUND_COUNT} rounds:")
    print_table(["Measure", "Model", *baseline_headers], fps_rows + cpu_rows)


def _measure_fps_rounds(detectors: Sequence[Detector], frames: Sequence[ImageArray]) -> list[list[float]]:
    """Return the streamed FPS, as (rounds, detectors)."""

    def measure_fps(detector: Detector) -> float:
        sleep(THREAD_IDLE_DELAY_S)
        return measure_throughput(detector.stream, frames, _STREAM_DURATION_S)

    for detector in detectors:
        list(detector.stream(frames))  # warm-up: every worker loads its sessions
    return [list(map(measure_fps, detectors)) for _ in range(_TIMING_ROUND_COUNT)]


def _measure_still_rounds(detectors: Sequence[Detector], canopy_directory: Path) -> list[list[float]]:
    """Return the CPU seconds for a tiled still, as (rounds, detectors). Each round has another still."""

    def detect_tiled(detector: Detector, still: ImageArray) -> Detections:
        return detector.submit(still, tile=True).result()

    rounds = [
        [measure_elapsed_time(partial(detect_tiled, detector, still)).cpu_s for detector in detectors]
        for still in generate_canopy_stills(canopy_directory, 1 + _TIMING_ROUND_COUNT)
    ]
    return rounds[1:]  # the first round loads the sessions


def _format_rounds(rounds: list[list[float]], decimal_count: int) -> list[str]:
    """Return each detector's median and, with a baseline, the median of the rounds' ratios."""
    cells = [f"{median(values):.{decimal_count}f}" for values in zip(*rounds, strict=True)]
    if len(cells) > 1:
        cells.append(f"{median(value / baseline_value for value, baseline_value in rounds):.2f}")
    return cells


@app.command()
def measure_starter(
    data_directory: Annotated[
        Path, typer.Argument(metavar="DATA", help="Holds the datasets that docs/models.md lists.")
    ],
    model: Annotated[Path | None, typer.Option(help="The bundle to measure.", show_default="the starter")] = None,
    variant: Annotated[str, typer.Option(help="The variant whose accuracy is measured.")] = "tflite-int8",
    split: Annotated[str, typer.Option(help="The split of tea-field and tea-canopy.")] = "val",
    baseline: Annotated[Path | None, typer.Option(help="Another bundle, to measure beside the model.")] = None,
    baseline_accuracy: Annotated[bool, typer.Option(help="Measure the baseline's accuracy, not only speed.")] = True,
    only: Annotated[Literal["accuracy", "speed"] | None, typer.Option(help="Print one table.")] = None,
) -> None:
    """Print a bundle's accuracy on held-out images, and then its speed. Timing needs an idle machine."""
    detectors = [Detector(path, variant) for path in ([model, baseline] if baseline else [model])]
    for role, detector in zip(("Model", "Baseline"), detectors, strict=False):
        print(f"{role}: {detector.bundle.model_id}", flush=True)
    if only != "speed":
        print_accuracy_table(detectors if baseline_accuracy else detectors[:1], data_directory, split)
    if only != "accuracy":
        print_speed_table([detector.bundle.path for detector in detectors], data_directory, split)


if __name__ == "__main__":
    run_command(app)
