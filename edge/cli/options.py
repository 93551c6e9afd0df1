"""Options and output that several commands share."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edge.utils.text import escape_unprintable

ModelOption = Annotated[
    Path | None, typer.Option("--model", help="The model bundle (.teawatch) to use.", show_default="the starter model")
]
BundleOutputOption = Annotated[Path, typer.Option("--out", help="The model bundle (.teawatch) to write.")]
ListenOption = Annotated[
    str,
    typer.Option(
        "--listen", help="The PORT or ADDRESS:PORT to serve on. An address other than loopback needs --password-file."
    ),
]
PasswordFileOption = Annotated[
    Path | None, typer.Option("--password-file", help="A file that contains the password for the web page.")
]


def read_password_option(password_file: Path | None) -> str | None:
    """Return the password in the file that `--password-file` names, or None without that option."""
    from edge.utils.config import read_secret

    return read_secret(password_file, "--password-file") if password_file else None


def print_bundle_written(path: Path) -> None:
    """Print where a new bundle is, and how to make the daemon use it."""
    print(escape_unprintable(f"Wrote {path}. Name it as `bundle` under [model]."))


def wait_until_interrupted(ready_message: str) -> None:
    """Print `ready_message`, then block until SIGINT or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        print(ready_message, flush=True)
        while True:
            time.sleep(1)
