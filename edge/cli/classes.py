"""`edge classes`: shows a bundle's classes, or edits them without another export."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.options import print_bundle_written
from edge.utils.errors import TeawatchError


def show_or_edit_classes(
    model: Annotated[
        Path | None, typer.Argument(help="The model bundle (.teawatch) to read.", show_default="the starter model")
    ] = None,
    disease: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Mark a class as a disease, so that it raises alerts.")
    ] = None,
    not_disease: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Mark a class as not a disease, so that it raises none.")
    ] = None,
    threshold: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SCORE", help="Set a class's confidence threshold, from 0 to 1.")
    ] = None,
    rename: Annotated[list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a class.")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--out", help="The edited bundle (.teawatch) to write. Required for any edit.")
    ] = None,
) -> None:
    """Show each class's threshold, precision and recall, or edit the classes. Each edit option may be repeated."""
    from edge.inference.bundle import Bundle
    from edge.inference.class_editing import edit_classes
    from edge.inference.class_report import print_class_report

    if not output_path:
        if disease or not_disease or threshold or rename:
            raise typer.BadParameter("Give --out, the bundle to write the corrections to.")
        print_class_report(Bundle(model).manifest)
        return
    bundle = Bundle(model)
    bundle.validate_copy_path(output_path)
    threshold_texts = _parse_assignments(threshold or [], "--threshold", "leaf_rust=0.6")
    manifest = edit_classes(
        bundle.manifest,
        diseases=disease or [],
        non_diseases=not_disease or [],
        thresholds={name: _parse_threshold(text) for name, text in threshold_texts.items()},
        new_names=_parse_assignments(rename or [], "--rename", "leaf_rust=red_rust"),
    )
    bundle.copy_to(output_path, manifest)
    print_class_report(manifest)
    print_bundle_written(output_path)


def _parse_assignments(texts: Iterable[str], option: str, example: str) -> dict[str, str]:
    assignments = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name or not value:
            raise TeawatchError(f"{option} is {text!r}. Write it like {example}.")
        assignments[name] = value
    return assignments


def _parse_threshold(text: str) -> float:
    with suppress(ValueError):
        if 0 < (threshold := float(text)) < 1:
            return threshold
    raise TeawatchError(f"A threshold is {text!r}. Give a score between 0 and 1, such as 0.6.")
