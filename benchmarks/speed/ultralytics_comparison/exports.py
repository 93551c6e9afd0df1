"""Exports each model with teawatch and with Ultralytics. An export is cached under its checkpoint's checksum."""

from pathlib import Path

from benchmarks.scenes import prepare_mosaic_dataset
from benchmarks.speed.ultralytics_comparison.entries import CALIBRATION_IMAGE_COUNT, INPUT_SIDE, TEAWATCH_ENTRIES, Entry
from calibration.image_selection import select_calibration_images
from edge.datasets.dataset import Dataset
from edge.utils.files import compute_file_checksum
from edge.utils.processes import suppress_output

CACHE_DIRECTORY = Path("runs/speed")


def prepare_dataset(entry: Entry, data_directory: Path) -> Dataset:
    """Return the dataset on which `entry` is calibrated, evaluated and timed."""
    if entry.has_masks:
        return Dataset(data_directory / "coffee-lesions")
    return prepare_mosaic_dataset(Dataset(data_directory / "tea-field"), CACHE_DIRECTORY / "mosaics")


def prepare_bundle(entry: Entry, data_directory: Path) -> Path:
    """Return the path of the model's bundle, exporting it if needed. It holds every compared format of the model."""
    bundle_path = _create_model_directory(entry) / f"{entry.model}.teawatch"
    if not bundle_path.exists():
        from export.pipeline import export_bundle
        from training.checkpoint import load_checkpoint

        export_bundle(
            load_checkpoint(entry.checkpoint_path),
            prepare_dataset(entry, data_directory),
            bundle_path,
            input_hw=(INPUT_SIDE, INPUT_SIDE),
            variants=[other.format for other in TEAWATCH_ENTRIES if other.model == entry.model],
            calibration_count=CALIBRATION_IMAGE_COUNT,
        )
    return bundle_path


def prepare_baseline_export(entry: Entry, data_directory: Path) -> Path:
    """Return the path of Ultralytics' export of `entry`, exporting it if needed."""
    output_directory = _create_model_directory(entry) / entry.format
    # Holds the export's file name, and exists only once the export is complete.
    marker_path = output_directory / "exported.txt"
    if not marker_path.exists():
        from benchmarks.speed.ultralytics_comparison.baseline import export_baseline

        dataset = prepare_dataset(entry, data_directory)
        # The same calibration images as edge-export selects.
        evaluation_samples = dataset.get_samples("val") + dataset.get_available_test_samples()
        photos = select_calibration_images(dataset.get_samples("train"), evaluation_samples, CALIBRATION_IMAGE_COUNT)
        with suppress_output():
            marker_path.write_text(export_baseline(entry, photos, output_directory).name)
    return output_directory / marker_path.read_text()


def _create_model_directory(entry: Entry) -> Path:
    directory = CACHE_DIRECTORY / f"{entry.model}-{compute_file_checksum(entry.checkpoint_path)[:8]}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory
