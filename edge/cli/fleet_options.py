"""Parses the options of `edge fleet set`."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from edge.protocol.signed_commands import SettingsTask
from edge.utils.errors import TeawatchError, summarize_validation_error


def parse_settings_task(
    *,
    thresholds: Sequence[str] = (),
    zones: Sequence[str] = (),
    ignored_zones: Sequence[str] = (),
    position: str | None = None,
    **fields: Any,
) -> SettingsTask:
    """Return the task that the options describe. `fields` are the fields of `SettingsTask` that need no parsing."""
    fields["thresholds"] = dict(map(_parse_threshold, thresholds))
    fields["zones"] = [_parse_zone(text, ignore=False) for text in zones]
    fields["zones"] += [_parse_zone(text, ignore=True) for text in ignored_zones]
    if position is not None:
        if len(degrees := _parse_numbers(position)) != 2:
            raise TeawatchError("Write --position as LATITUDE,LONGITUDE in degrees, such as 6.9497,80.7891.")
        fields["latitude"], fields["longitude"] = degrees
    try:
        task = SettingsTask(**fields)
    except ValidationError as error:
        raise TeawatchError(f"{summarize_validation_error(error).replace('Value error, ', '')}.") from None
    if task == SettingsTask(cameras=task.cameras):
        raise TeawatchError("Nothing to change. Give an option such as --threshold or --interval.")
    return task


def _parse_threshold(text: str) -> tuple[str, float]:
    class_name, _, value = text.rpartition("=")
    if not class_name.strip() or len(scores := _parse_numbers(value)) != 1:
        raise TeawatchError(f"Write --threshold as CLASS=SCORE, such as leaf_rust=0.6, not as {text}.")
    return class_name.strip(), scores[0]


def _parse_zone(text: str, ignore: bool) -> dict[str, Any]:
    name, _, value = text.rpartition("=")
    coordinates = _parse_numbers(value.replace("[", " ").replace("]", " "))
    if not name.strip() or len(coordinates) < 4 or len(coordinates) % 2:
        raise TeawatchError(
            f"Write a zone as NAME=X,Y,X,Y, in fractions of the frame, such as path=0,0.8,1,1, not as {text}."
        )
    points = list(zip(coordinates[::2], coordinates[1::2], strict=True))
    return {"name": name.strip(), "points": points, "ignore": ignore}


def _parse_numbers(text: str) -> list[float]:
    """Return the numbers between commas or spaces, or an empty list if any item is not a number."""
    try:
        return [float(item) for item in text.replace(",", " ").split()]
    except ValueError:
        return []
