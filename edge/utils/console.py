"""What all commands share: app setup, one-line errors, logging and tables."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import cv2
import typer

from edge.utils.errors import TeawatchError, summarize_error
from edge.utils.text import escape_unprintable

BrokerUrl = Annotated[str | None, typer.Option(help="Such as mqtt://farm:1883.", show_default="this machine's")]
BrokerFile = Annotated[Path | None, typer.Option(help="A TOML file with an mqtt section, for TLS or a login.")]


def create_cli_app(help_text: str | None = None) -> typer.Typer:
    """Return a Typer app. With `help_text`, it prints its help when it is run without arguments."""
    return typer.Typer(
        help=help_text, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=bool(help_text)
    )


def run_command(app: typer.Typer) -> None:
    """Run `app`. An error that the user can act on prints one line and exits with status 1."""
    configure_logging(logging.WARNING)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # OpenCV's decoders would print their own messages before the one-line error.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    silence_opencv()
    try:
        app()
    except TeawatchError as error:
        report_error(error)
        sys.exit(1)
    except MemoryError:
        report_error("There is not enough memory for this input. Give smaller photos, or fewer at a time.")
        sys.exit(1)
    except OSError as error:
        filename = error.filename or "A file"
        report_error(f"{filename}: {summarize_error(error)}. Check the path, its permissions and the free space.")
        sys.exit(1)


def report_error(message: object) -> None:
    """Print `message` to standard error, as one line."""
    print(f"Error: {escape_unprintable(str(message))}", file=sys.stderr)


class _SingleLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_unprintable(record.getMessage())


def configure_logging(level: int) -> None:
    """Send teawatch's log records, and no library's, to standard error. journald adds the timestamps."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter())
    for package in ("edge", "calibration", "training", "export"):
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(level)


def silence_opencv() -> None:
    """Turn OpenCV's logging off."""
    # The OpenCV releases that Raspberry Pi OS Bookworm can use have this function at the top level.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table with the first column left-aligned and the rest right-aligned.

    Cells are plain text, not markup, and are never truncated to fit the terminal.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        header_text = Text("\n".join(map(escape_unprintable, header.split("\n"))))
        table.add_column(header_text, justify="right" if index else "left")
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))
    Console(width=10_000).print(table)
