"""The accuracy of `edge teach` on held-out photos of six diseases, and its false positives on other photos.

python -m benchmarks.accuracy.few_shot DATA [--model BUNDLE]
"""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.metrics import HEALTHY_CLASS
from edge import Detector
from edge.datasets.dataset import Dataset
from edge.images import list_photos
from edge.utils.console import create_cli_app, print_table, run_command
from tests.support.commands import assert_success, run_cli
from tests.support.trials import predict_top_diseases

PHOTOS_PER_CLASS = 20
# The prefix makes each disease of tea-field a new class, distinct from the starter's own.
_CUSTOM_PREFIX = "custom_"

app = create_cli_app()


@dataclass(frozen=True)
class FewShotTask:
    """The photos of each class: those that `edge teach` receives, and those that evaluate the result."""

    training_photos: dict[str, list[Path]]
    held_out_photos: dict[str, list[Path]]


def build_few_shot_task(data_directory: Path) -> FewShotTask:
    """Return the task of six diseases: another farm's blight, two of beans, and the three of tea-field."""
    blights = list_photos(data_directory / "tea-other-farm/blight")
    # These photos were taken in sequence, so a random split would put near duplicates on both sides.
    candidates = {"blight": blights[: len(blights) // 2]}
    held_out_photos = {"blight": blights[len(blights) // 2 :]}
    for name in ("angular_leaf_spot", "bean_rust"):
        candidates[name] = list_photos(data_directory / "bean-field/train" / name)
        held_out_photos[name] = list_photos(data_directory / "bean-field/val" / name)
    dataset = Dataset(data_directory / "tea-field")
    for class_id, name in enumerate(dataset.class_names):
        if name != HEALTHY_CLASS:
            candidates[_CUSTOM_PREFIX + name] = _list_class_photos(dataset, "train", class_id)
            held_out_photos[_CUSTOM_PREFIX + name] = _list_class_photos(dataset, "val", class_id)
    training_photos = {
        name: photos[:: len(photos) // PHOTOS_PER_CLASS][:PHOTOS_PER_CLASS] for name, photos in candidates.items()
    }
    return FewShotTask(training_photos, held_out_photos)


def teach_bundle(model: Path | None, photos_by_class: Mapping[str, Sequence[Path]], output_directory: Path) -> Path:
    """Run `edge teach` on `model`, or on the starter if it is None, and return the new bundle's path."""
    photo_directory = output_directory / "photos"
    for name, photos in photos_by_class.items():
        (photo_directory / name).mkdir(parents=True)
        for photo in photos:
            shutil.copyfile(photo, photo_directory / name / photo.name)
    bundle_path = output_directory / "taught.teawatch"
    model_options = ["--model", model] if model else []
    assert_success(run_cli("edge", "teach", photo_directory, "--out", bundle_path, *model_options))
    return bundle_path


def _list_class_photos(dataset: Dataset, split: str, class_id: int) -> list[Path]:
    return [sample.image_path for sample in dataset.get_samples(split) if sample.labels.unique_class_ids == {class_id}]


@app.command()
def measure_few_shot_accuracy(
    data_directory: Annotated[Path, typer.Argument(metavar="DATA", help="Holds tea-field and the other datasets.")],
    model: Annotated[Path | None, typer.Option(help="The bundle to teach.", show_default="the starter")] = None,
) -> None:
    """Teach six diseases, and print how the new bundle labels held-out photos of them and of other classes."""
    task = build_few_shot_task(data_directory)
    # Each case has a title, the expected custom class or None, and its photos.
    cases: list[tuple[str, str | None, list[Path]]] = [
        *((name, name, photos) for name, photos in task.held_out_photos.items()),
        (
            "Another farm's mosquito bug",
            _CUSTOM_PREFIX + "mosquito_bug",
            list_photos(data_directory / "tea-other-farm/mosquito_bug"),
        ),
        ("Healthy beans", None, list_photos(data_directory / "bean-field/val/healthy")),
        ("A third team's diseases", None, list_photos(data_directory / "tea-voc-export")),
    ]
    rows = []
    with TemporaryDirectory() as directory:
        start_s = time.perf_counter()
        bundle_path = teach_bundle(model, task.training_photos, Path(directory))
        print(f"edge teach took {time.perf_counter() - start_s:.0f} s.\n", flush=True)
        detector = Detector(bundle_path)
        for title, expected_label, photos in cases:
            labels = predict_top_diseases(detector, photos)
            correct_text = str(labels.count(expected_label)) if expected_label else "-"
            incorrect_count = sum(label in task.training_photos and label != expected_label for label in labels)
            rows.append([title, str(len(photos)), correct_text, str(incorrect_count)])
    print_table(["Held-out photos", "Photos", "Correct class", "Another custom class"], rows)


if __name__ == "__main__":
    run_command(app)
