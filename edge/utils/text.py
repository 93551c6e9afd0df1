"""Text handling: escaping for terminals and spreadsheets, number formatting and glob matching."""

import csv
import io
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

BYTE_ORDER_MARK = "\ufeff"
"""Starts a CSV file. Without it, Excel assumes an encoding other than UTF-8."""


def escape_unprintable(text: str) -> str:
    """Escape control characters and undecodable bytes, which file names and class names can contain."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def format_percent(fraction: float | None) -> str:
    """Format a fraction from 0 to 1 as a percentage with one decimal and no sign, or None as a dash."""
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def is_glob_pattern(text: str) -> bool:
    """Return whether `text` contains a shell wildcard."""
    return any(char in text for char in "*?[")


def match_names(pattern: str, names: Collection[str]) -> list[str]:
    """Return the `names` that match the glob `pattern`. An exact name, such as `row[2]`, matches only itself."""
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]


def format_csv_line(cells: Iterable[object]) -> str:
    """Return one CSV line, with its terminator, in which a spreadsheet evaluates no text cell as a formula."""
    line = io.StringIO()
    # All text is quoted, or a spreadsheet that splits at semicolons would start a new cell inside it.
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_escape_csv_cell, cells))
    return line.getvalue()


def unescape_csv_cell(cell: str) -> str:
    """Remove the apostrophe that `format_csv_line` puts before text that resembles a formula."""
    return cell[1:] if _escape_csv_cell(cell[1:]) == cell else cell


def _escape_csv_cell(cell: object) -> object:
    if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell
