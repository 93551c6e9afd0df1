"""`edge-data split`: new train, val and test splits that share no scene."""

from pathlib import Path

from calibration.curation.validation import print_label_conflicts, print_label_counts, print_unused_images
from edge.datasets.dataset import Dataset
from edge.datasets.duplicates import compute_fingerprint, deduplicate_samples, group_near_duplicates
from edge.datasets.image_scan import measure_images
from edge.datasets.labels import Sample
from edge.datasets.splits import assign_scenes, get_natural_sort_key
from edge.datasets.writers import UNLABELLED_DIRECTORY_NAME, write_dataset
from edge.utils.errors import DataError
from edge.utils.files import create_directory_atomically


def split_dataset(dataset: Dataset, output_directory: Path, val_fraction: float, test_fraction: float) -> None:
    """Copy `dataset` into new splits in `output_directory`, and print their counts and what was omitted."""
    dataset.require_external_output(output_directory)
    with create_directory_atomically(output_directory) as temporary_directory:
        samples, unlabelled_images = _merge_splits(dataset)
        fingerprints = measure_images([sample.image_path for sample in samples], compute_fingerprint)
        entries = list(zip(samples, fingerprints, strict=True))
        dataset.exclude_images([sample.image_path for sample, fingerprint in entries if not fingerprint])
        deduplicated = deduplicate_samples((sample, fingerprint) for sample, fingerprint in entries if fingerprint)
        groups = group_near_duplicates(deduplicated.fingerprints, by_scene=True)
        if len(groups) < 2:
            raise DataError(f"All of {dataset.path} shows one scene, so it cannot be split. Add photos of others.")
        scenes = [[deduplicated.samples[index] for index in group] for group in groups]
        splits = assign_scenes(scenes, val_fraction, test_fraction)
        write_dataset(temporary_directory, splits, dataset.class_names, dataset.is_model_labelled, unlabelled_images)

    requested_splits = ("train", "val", "test") if test_fraction else ("train", "val")
    print_label_counts({split: splits.get(split, []) for split in requested_splits}, dataset.class_names)
    if duplicate_count := len(samples) - len(dataset.excluded_images) - len(deduplicated.samples):
        print(f"Left out {duplicate_count} exact duplicates.")
    print_label_conflicts(deduplicated.conflicts)
    if unlabelled_images:
        print(
            f"{len(unlabelled_images)} photos of a split with no label files are in "
            f"images/{UNLABELLED_DIRECTORY_NAME}, not in use."
        )
    print_unused_images(dataset)


def _merge_splits(dataset: Dataset) -> tuple[list[Sample], list[Path]]:
    """Return the samples of all splits in name order, and the images of splits that have no label file at all.

    Those images are unlabelled, and must not become background.
    """
    samples = []
    unlabelled_images = []
    for split in dataset.split_names:
        split_samples = dataset.get_valid_samples(split)
        if any(sample.has_label_file for sample in split_samples):
            samples += split_samples
        else:
            unlabelled_images += [sample.image_path for sample in split_samples]
    if dataset.class_names and not any(sample.labels.unique_class_ids for sample in samples):
        raise DataError(f"The photos of {dataset.path} have no labels. Label some.")
    return sorted(samples, key=lambda sample: get_natural_sort_key(sample.image_path.name)), unlabelled_images
