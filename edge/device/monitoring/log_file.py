"""The tail of the daemon's log, kept in the state directory so that `edge fleet logs` can show why it last stopped."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from edge.utils.text import escape_unprintable

_FILE_NAME = "recent.log"
_MAX_FILE_BYTES = 30_000
_MAX_LINE_LENGTH = 1000


class _LogFileHandler(RotatingFileHandler):
    def format(self, record: logging.LogRecord) -> str:
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        return f"{timestamp} {escape_unprintable(record.getMessage())[:_MAX_LINE_LENGTH]}"

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """Ignore write errors, because a disk failure has its own notice."""


@contextmanager
def attach_log_file(state_dir: Path) -> Iterator[None]:
    """Copy the `edge` logger's records, and any exception that ends the block, to the log file in `state_dir`."""
    path = state_dir / _FILE_NAME
    handler = _LogFileHandler(path, maxBytes=_MAX_FILE_BYTES, backupCount=1, encoding="utf-8", delay=True)
    logger = logging.getLogger("edge")
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        # Written to the file only: the command reports the exception on standard error.
        handler.handle(logging.makeLogRecord({"msg": f"Stopped by {type(error).__name__}: {error}"}))
        raise
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


def read_log_tail(state_dir: Path, line_count: int) -> list[str]:
    """Return the last `line_count` lines of the log file and its rotated predecessor."""
    paths = [state_dir / f"{_FILE_NAME}.1", state_dir / _FILE_NAME]
    text = "".join(path.read_text("utf-8", "replace") for path in paths if path.exists())
    return text.splitlines()[-line_count:]
