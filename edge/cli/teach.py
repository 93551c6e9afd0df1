"""The `edge teach` command, and its cross-validation report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge.utils.console import print_table
from edge.utils.text import escape_unprintable, format_percent

if TYPE_CHECKING:
    from edge.inference.teaching import PhotoResult

_RECOMMENDED_PHOTO_COUNT = 10
# The report warns about a class below this accuracy, and about two classes that are confused this often.
_LOW_ACCURACY = 0.6
_CONFUSION_FRACTION = 0.15


def teach_classes(
    photos: Annotated[Path, typer.Argument(help="Holds a directory for each class, with 10 to 20 close-ups.")],
    out: Annotated[Path, typer.Option(help="The .teawatch bundle to write.")],
    model: Annotated[Path | None, typer.Option(help="A .teawatch bundle.", show_default="the starter model")] = None,
) -> None:
    """Teach the model your own diseases. Directory names become labels; `healthy` shows it what to leave alone."""
    # Imported here, so that the other commands start without them.
    from edge.datasets.formats.class_directories import list_class_images
    from edge.inference.bundle import Bundle
    from edge.inference.teaching import TeachingJob

    bundle = Bundle(model)
    bundle.validate_copy_path(out)
    job = TeachingJob(bundle)
    listing = list_class_images(photos)
    _print_rejected_photos(listing.rejected | job.embed_photos(listing.images_by_class))
    results = job.fit_classes()
    job.write_bundle(out)
    _print_cross_validation({name: [photo.held_out_label for photo in photos] for name, photos in results.items()})
    _print_errors(results)
    if job.subtle_diseases and all(name in job.manifest.diseases for name in results):
        names = escape_unprintable(", ".join(job.subtle_diseases))
        print(f"{names} is hard to tell from a healthy leaf. Add a `healthy` directory from the same bushes.")
    print(escape_unprintable(f"Wrote {out}. Try it with edge detect --model, then name it as `bundle` under [model]."))


def _print_rejected_photos(reasons: Mapping[Path, str]) -> None:
    for photo, reason in sorted(reasons.items()):
        # A decoding error already names the photo.
        print(escape_unprintable(f"Not used: {reason}" if str(photo) in reason else f"Not used: {photo}: {reason}."))
    if reasons:
        print()


def _print_errors(results_by_class: Mapping[str, Sequence["PhotoResult"]]) -> None:
    """Name each photo that the new bundle gets wrong, or that a fit without it does."""
    for name, results in results_by_class.items():
        for result in results:
            if result.label != name:
                print(escape_unprintable(f"Still wrong: {result.photo} is classified as {result.label}."))
            elif result.held_out_label != name:
                print(
                    escape_unprintable(f"Wrong when held out: {result.photo} is classified as {result.held_out_label}.")
                )


def _print_cross_validation(held_out_labels: Mapping[str, Sequence[str]]) -> None:
    """Print each class's accuracy and confusions, from the label that each of its photos got when held out."""
    rows = []
    warnings = []
    for name, labels in held_out_labels.items():
        confusions = Counter(label for label in labels if label != name).most_common()
        accuracy = labels.count(name) / len(labels)
        confusion_text = ", ".join(f"{label} {count}" for label, count in confusions)
        rows.append([name, str(len(labels)), format_percent(accuracy), confusion_text or "-"])
        warnings += [
            f"{name} is confused with {label}. Check both directories for mislabelled photos, or merge them."
            for label, count in confusions
            if label in held_out_labels and count >= _CONFUSION_FRACTION * len(labels)
        ]
        if accuracy < _LOW_ACCURACY:
            warnings.append(f"{name} will often be missed or misnamed. Add sharp photos in which it is plain to see.")
        elif len(labels) < _RECOMMENDED_PHOTO_COUNT:
            warnings.append(f"{name} has few photos. Give {_RECOMMENDED_PHOTO_COUNT} to 20, of different leaves.")
    print_table(["Class", "Photos", "Accuracy %", "Taken for"], rows)
    print("\nCross-validated: each photo was classified by a fit without it. On other days and cameras, expect less.")
    for warning in warnings:
        print(escape_unprintable(warning))
