"""Adds and removes zones in a config file, and preserves its comments, layout, encoding, owner and mode."""

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Comment, Item, Table, Whitespace

from edge.device.camera_config import ZoneConfig
from edge.utils.errors import ConfigError, summarize_error
from edge.utils.files import write_atomically


def add_zone(config_file: Path, camera_name: str, zone: ZoneConfig) -> None:
    """Append `zone` to a camera's zones. Raise `ConfigError` if its name is in use or the file cannot be saved."""
    fields: dict[str, Any] = {"name": zone.name, "points": [list(point) for point in zone.points]}
    if zone.ignore:
        fields["ignore"] = True
    with _edit_camera_table(config_file, camera_name) as camera:
        zones = camera.get("zone")
        if _find_table_index(zone.name, zones or []) is not None:
            raise ConfigError("This camera has a zone of that name already. Choose another.")
        if isinstance(camera, Table) and (zones is None or isinstance(zones, AoT)):
            _append_zone_table(camera, tomlkit.item(fields))
        else:
            inline_table = tomlkit.inline_table()
            inline_table.update(fields)
            camera.setdefault("zone", tomlkit.array())
            camera["zone"].append(inline_table)


def remove_zone(config_file: Path, camera_name: str, zone_name: str) -> None:
    """Remove the zone `zone_name` from a camera, if it has one. Raise `ConfigError` if the file cannot be saved."""
    with _edit_camera_table(config_file, camera_name) as camera:
        zones = camera.get("zone", [])
        if (index := _find_table_index(zone_name, zones)) is None:
            return
        if isinstance(zones, AoT):
            # tomlkit stores the comments after a table's last key in that table, though they describe what follows.
            previous_zone = zones[index - 1] if index else None
            trailing_lines = _pop_trailing_lines(zones[index])
            if any(isinstance(line, Comment) for line in trailing_lines):
                _reattach_comments(trailing_lines, camera, previous_zone)
        del zones[index]
        if not zones:
            del camera["zone"]


def _append_zone_table(camera: Table, zone_table: Table) -> None:
    zones: Any = camera.get("zone")
    last_table = zones[-1] if zones else camera
    trailing_lines = _pop_trailing_lines(last_table)
    # Comments up to the first blank line belong to the keys above. The rest introduce the next table.
    blank_index = next(
        (index for index, line in enumerate(trailing_lines) if isinstance(line, Whitespace)), len(trailing_lines)
    )
    last_table.value.body.extend((None, line) for line in [*trailing_lines[:blank_index], tomlkit.nl()])
    zone_table.value.body.extend((None, line) for line in trailing_lines[blank_index:])
    if zones is None:
        camera["zone"] = tomlkit.aot()
    camera["zone"].append(zone_table)


def _reattach_comments(comments: list[Item], camera: Table, previous_zone: Table | None) -> None:
    """Move `comments` to the end of `previous_zone` or, without one, to the line before the camera's zones."""
    if previous_zone is not None:
        previous_zone.value.body.extend((None, line) for line in comments)
        return
    lines = [line for _, line in camera.value.body]
    zones_index = next(index for index, line in enumerate(lines) if isinstance(line, AoT))
    text = "".join(line.as_string() for line in comments)
    if isinstance(lines[zones_index - 1], Whitespace):
        camera.value.body[zones_index - 1] = (None, Whitespace(text))
    else:
        lines[zones_index - 1].trivia.trail += text


def _pop_trailing_lines(table: Table) -> list[Item]:
    """Remove the comments and blank lines at the end of `table`, and return them in file order."""
    body = table.value.body
    lines = []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        lines.append(body.pop()[1])
    return lines[::-1]


def _find_table_index(name: str, tables: list[Any]) -> int | None:
    return next((index for index, table in enumerate(tables) if str(table.get("name")) == name), None)


@contextmanager
def _edit_camera_table(config_file: Path, camera_name: str) -> Iterator[Any]:
    """Yield the camera's table from the file's current content, then write the file back atomically."""
    path = config_file.resolve()
    try:
        original = path.read_bytes()
        document: Any = tomlkit.parse(original.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n") + "\n")
        if (index := _find_table_index(camera_name, document.get("camera", []))) is None:
            raise ConfigError(f"{config_file} no longer has the camera {camera_name}. Start the preview again.")
        yield document["camera"][index]
        text = tomlkit.dumps(document)
        tomlkit.parse(text)  # never save a file that the daemon cannot parse
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)  # it may hold passwords
            encoding = "utf-8-sig" if original.startswith(codecs.BOM_UTF8) else "utf-8"
            temporary_path.write_text(text, encoding, newline="\r\n" if b"\r\n" in original else "\n")
            os.chown(temporary_path, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, temporary_path)
    except OSError as error:
        raise ConfigError(f"Cannot save {config_file}: {summarize_error(error)}. Run the preview with sudo.") from None
    except (TOMLKitError, ValueError) as error:
        raise ConfigError(f"{config_file} is not valid TOML now: {summarize_error(error)}. Correct it first.") from None
