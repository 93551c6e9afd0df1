"""`edge-data check`: a dataset's statistics, errors and leakage between splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from calibration.curation.contact_sheet import render_contact_sheet
from edge.datasets.dataset import Dataset
from edge.datasets.duplicates import (
    Fingerprint,
    compute_fingerprint,
    deduplicate_samples,
    find_leaking_groups,
    group_near_duplicates,
)
from edge.datasets.image_scan import measure_images
from edge.datasets.labels import Sample
from edge.images import ImageArray, encode_jpeg, shrink_to_fit
from edge.utils.console import print_table, report_error
from edge.utils.errors import DataError
from edge.utils.files import write_atomically
from edge.utils.text import escape_unprintable, format_percent

_MAX_EXAMPLE_COUNT = 8
_SMALL_BOX_PIXELS = 8  # the finest stride of every supported model
_MAX_SMALL_BOX_FRACTION = 0.2

# The YOLO-SSM paper gives these two limits, but not the image size, the colour bins or the edge detector.
_MAX_DOMINANT_COLOUR_FRACTION = 0.6
_MIN_EDGE_FRACTION = 0.015
_COMPLEXITY_IMAGE_SIDE = 320
_BINS_PER_CHANNEL = 8
_CANNY_THRESHOLDS = (100, 200)


class BackgroundComplexity(NamedTuple):
    """The YOLO-SSM paper's measures of how cluttered an image's background is."""

    colour_entropy_bits: float
    dominant_colour_fraction: float
    edge_fraction: float

    @property
    def is_simple(self) -> bool:
        """Whether the paper would count the background as simple."""
        return self.dominant_colour_fraction > _MAX_DOMINANT_COLOUR_FRACTION or self.edge_fraction < _MIN_EDGE_FRACTION


@dataclass(frozen=True)
class _MeasuredSample:
    split: str
    sample: Sample
    fingerprint: Fingerprint
    complexity: BackgroundComplexity
    relative_wh: tuple[float, float]
    """The image's size, divided by its longer side."""


def check_dataset(dataset: Dataset, imgsz: int, sheet_path: Path) -> int:
    """Print the report, write a contact sheet to `sheet_path`, and return the number of invalid images and labels.

    Box sizes are reported in pixels, with the image's longer side scaled to `imgsz`.
    """
    valid_entries, label_errors = _collect_samples(dataset)
    for error in label_errors:
        report_error(error)
    measurements = measure_images([sample.image_path for _, sample in valid_entries], _measure_image)
    entries = [
        _MeasuredSample(split, sample, *measurement)
        for (split, sample), measurement in zip(valid_entries, measurements, strict=True)
        if measurement
    ]
    if entries:
        split_names = list(dict.fromkeys(entry.split for entry in entries))
        splits = {split: [entry.sample for entry in entries if entry.split == split] for split in split_names}
        print_label_counts(splits, dataset.class_names)
        if not label_errors:
            print_unused_images(dataset)
        _print_box_sizes(entries, dataset.class_names, imgsz)
        _print_complexity(entries, split_names)
        _print_duplicates(entries)
        with write_atomically(sheet_path) as temporary_path:
            sheet = render_contact_sheet([entry.sample for entry in entries], dataset.class_names)
            temporary_path.write_bytes(encode_jpeg(sheet, quality=85))
        print(escape_unprintable(f"Contact sheet: {sheet_path}"))
    unreadable_count = len(valid_entries) - len(entries)
    print(
        f"\n{len(entries)} {_describe_images(dataset)} are valid; {unreadable_count} could not be read; "
        f"{len(label_errors)} label errors."
    )
    return unreadable_count + len(label_errors)


def compute_background_complexity(image: ImageArray) -> BackgroundComplexity:
    """Measure the colour histogram and the Canny edge density of a BGR image."""
    image = shrink_to_fit(image, _COMPLEXITY_IMAGE_SIDE)
    histogram = cv2.calcHist([image], [0, 1, 2], None, [_BINS_PER_CHANNEL] * 3, [0, 256] * 3).ravel()
    fractions = histogram[histogram > 0] / histogram.sum()
    edges = cv2.Canny(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), *_CANNY_THRESHOLDS)
    entropy_bits = float(fractions @ np.log2(1 / fractions))
    return BackgroundComplexity(entropy_bits, float(fractions.max()), cv2.countNonZero(edges) / edges.size)


def print_label_counts(splits: Mapping[str, Sequence[Sample]], class_names: list[str]) -> None:
    """Print the number of images and objects by class and split, and warn of each class that a split lacks."""
    labels_by_split = [[sample.labels for sample in samples] for samples in splits.values()]
    object_counts = [
        Counter(class_id for labels in split_labels for class_id in labels.class_ids.tolist())
        for split_labels in labels_by_split
    ]
    background_counts = [
        sum(not labels.unique_class_ids for labels in split_labels) for split_labels in labels_by_split
    ]
    ignored_counts = [
        sum(len(labels.ignored.polygons) for labels in split_labels if labels.ignored)
        for split_labels in labels_by_split
    ]
    rows = [
        ("(photos)", [len(samples) for samples in splits.values()]),
        ("(photos with no label)", background_counts),
        *((name, [counts[class_id] for counts in object_counts]) for class_id, name in enumerate(class_names)),
    ]
    if any(ignored_counts):
        rows.append(("(ignored: crowd or difficult)", ignored_counts))
    print_table(["Labels", *splits], ([heading, *map(str, counts)] for heading, counts in rows))
    for split, counts in zip(splits, object_counts, strict=True):
        if missing_names := [name for class_id, name in enumerate(class_names) if not counts[class_id]]:
            warning = f"Warning: `{split}` has no {', '.join(missing_names)}. Add photos of them from other scenes."
            print(escape_unprintable(warning))


def print_unused_images(dataset: Dataset) -> None:
    """Warn of the images in the dataset's directory that no split uses, with a few examples."""
    if image_paths := dataset.find_unused_images():
        print(f"Warning: {len(image_paths)} images are not used. They have no split or class, or an unreadable format:")
        for path in image_paths[:_MAX_EXAMPLE_COUNT]:
            print(escape_unprintable(f"  {path}"))


def print_label_conflicts(conflicts: Sequence[tuple[Path, Path]]) -> None:
    """Warn of duplicate images whose labels differ, with a few examples. Each pair is the kept and the removed one."""
    if conflicts:
        print(f"Warning: {len(conflicts)} duplicates have different labels. A new split keeps the first of each pair:")
        for kept_path, removed_path in conflicts[:_MAX_EXAMPLE_COUNT]:
            print(escape_unprintable(f"  {kept_path} = {removed_path}"))


def _collect_samples(dataset: Dataset) -> tuple[list[tuple[str, Sample]], list[str]]:
    """Return each sample with valid labels, paired with its split, and the error messages of the rest."""
    valid_entries = []
    errors = []
    for split in dataset.split_names:
        try:
            dataset.require_objects(split)
            samples = dataset.get_raw_samples(split)
            valid_entries += [(split, sample) for sample in samples if not sample.error]
            errors += [sample.error for sample in samples if sample.error]
        except DataError as error:
            errors.append(str(error))
    return valid_entries, errors


def _describe_images(dataset: Dataset) -> str:
    if not dataset.class_names:
        return "unlabelled photos"
    return "model-labelled photos" if dataset.is_model_labelled else "photos"


def _measure_image(
    image_path: Path, image: ImageArray
) -> tuple[Fingerprint, BackgroundComplexity, tuple[float, float]]:
    height, width = image.shape[:2]
    relative_wh = (width / max(width, height), height / max(width, height))
    return compute_fingerprint(image_path, image), compute_background_complexity(image), relative_wh


def _print_box_sizes(entries: list[_MeasuredSample], class_names: list[str], imgsz: int) -> None:
    sides_by_class: dict[int, list[float]] = {}
    for entry in entries:
        labels = entry.sample.labels
        if not labels.is_image_level:
            shorter_sides = ((labels.xyxy[:, 2:] - labels.xyxy[:, :2]) * entry.relative_wh).min(1) * imgsz
            for class_id, side in zip(labels.class_ids.tolist(), shorter_sides.tolist(), strict=True):
                sides_by_class.setdefault(class_id, []).append(side)
    if not sides_by_class:
        return
    small_fractions = {
        class_id: float(np.less(sides, _SMALL_BOX_PIXELS).mean()) for class_id, sides in sides_by_class.items()
    }
    rows = []
    for class_id, sides in sorted(sides_by_class.items()):
        percentiles = [f"{side:.0f}" for side in np.percentile(sides, [5, 50, 95])]
        rows.append([class_names[class_id], *percentiles, format_percent(small_fractions[class_id])])
    print()
    print_table(
        [f"Box size at {imgsz}\n(shorter side, pixels)", "5%", "Median", "95%", f"% under {_SMALL_BOX_PIXELS}"], rows
    )
    if max(small_fractions.values()) > _MAX_SMALL_BOX_FRACTION:
        print("Warning: many boxes are too small to detect. Train with a larger --imgsz, or cut the photos into tiles.")


def _print_complexity(entries: list[_MeasuredSample], split_names: list[str]) -> None:
    rows = []
    for split in split_names:
        complexities = [entry.complexity for entry in entries if entry.split == split]
        entropy_bits, colour_fraction, edge_fraction = np.median(complexities, axis=0)
        simple_fraction = sum(complexity.is_simple for complexity in complexities) / len(complexities)
        fractions = (colour_fraction, edge_fraction, simple_fraction)
        rows.append([split, f"{entropy_bits:.1f}", *map(format_percent, fractions)])
    headers = [
        "Background complexity\n(medians)",
        "Colour\nentropy",
        "Commonest\ncolour %",
        "Edge\npixels %",
        "Simple\nphotos %",
    ]
    print()
    print_table(headers, rows)


def _print_duplicates(entries: list[_MeasuredSample]) -> None:
    groups = group_near_duplicates([entry.fingerprint for entry in entries])
    deduplicated = deduplicate_samples((entry.sample, entry.fingerprint) for entry in entries)
    duplicate_count = len(entries) - len(deduplicated.samples)
    print(f"\nDuplicates: {duplicate_count}. Near-duplicates: {len(entries) - len(groups) - duplicate_count}.")
    print_label_conflicts(deduplicated.conflicts)
    if not (leaking_groups := find_leaking_groups(groups, [entry.split for entry in entries])):
        print("No leak: none of them crosses splits.")
        return
    print(
        f"Warning: the splits leak. {sum(map(len, leaking_groups))} photos, in {len(leaking_groups)} groups, have a "
        "duplicate or near-duplicate in another split. Fix it with `edge-data split`."
    )
    for group in leaking_groups[:_MAX_EXAMPLE_COUNT]:
        name_by_split = {entries[index].split: entries[index].sample.image_path.name for index in group}
        print(escape_unprintable("  " + " = ".join(f"{split}: {name}" for split, name in name_by_split.items())))
