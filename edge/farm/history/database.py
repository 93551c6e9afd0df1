"""The history database: connections, transactions and the entry point for incoming messages."""

import logging
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from edge.farm.history import feedback, ingest
from edge.farm.history.schema import MIGRATIONS
from edge.protocol.messages import EVENT_TYPES
from edge.utils.errors import StateError, summarize_error, summarize_validation_error
from edge.utils.state import migrate_database

FILE_NAME = "history.sqlite"
MAX_PAYLOAD_BYTES = 1_000_000
_MAX_TOPIC_LENGTH = 600

log = logging.getLogger(__name__)


class History:
    """The thread-safe store of all received messages. Any MQTT client can publish, so every message is validated.

    Attributes:
        path: The SQLite file.
        crop_directory: Holds the crops that users have labelled, in one subdirectory for each label.
        client_id: The MQTT client identifier of this history's persistent session.
        revision: Changes whenever the content of a page may have changed.
    """

    def __init__(self, state_directory: Path) -> None:
        self.path = state_directory / FILE_NAME
        self.crop_directory = state_directory / feedback.CROP_DIRECTORY_NAME
        self.revision = time.time_ns()
        self._lock = threading.Lock()
        try:
            self._writer = sqlite3.connect(self.path, check_same_thread=False)
            migrate_database(self._writer, MIGRATIONS, self.path)
            self._writer.row_factory = sqlite3.Row
            with self.begin_write() as db:
                query = "INSERT INTO subscriber SELECT ? WHERE NOT EXISTS (SELECT 1 FROM subscriber)"
                db.execute(query, (f"teawatch-farm-{uuid.uuid4().hex[:8]}",))
                self.client_id: str = db.execute("SELECT client_id FROM subscriber").fetchone()[0]
        except sqlite3.Error as error:
            raise StateError(
                f"Cannot use {self.path}: {summarize_error(error)}. Check its owner and the free space."
            ) from None

    def close(self) -> None:
        """Close the write connection, after any transaction in progress."""
        with self._lock:
            self._writer.close()

    @contextmanager
    def open_reader(self) -> Iterator[sqlite3.Connection]:
        """Yield a new connection for queries, so that a slow page never blocks the subscriber."""
        with closing(sqlite3.connect(self.path)) as db, db:
            db.row_factory = sqlite3.Row
            yield db

    @contextmanager
    def begin_write(self, durable: bool = False) -> Iterator[sqlite3.Connection]:
        """Yield the write connection for one transaction. A `durable` transaction survives a power failure."""
        with self._lock, self._writer as db:
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            yield db

    @contextmanager
    def begin_edit(self) -> Iterator[sqlite3.Connection]:
        """Yield the write connection for one durable transaction, then increment `revision` to refresh open pages."""
        with self.begin_write(durable=True) as db:
            yield db
        self.revision += 1

    def set_verdict(self, event_number: int, verdict: str | None) -> None:
        """Store a user's verdict on an alert or a sighting. None withdraws it."""
        with self.begin_edit() as db:
            feedback.store_verdict(db, event_number, verdict)
            feedback.sync_labelled_crop(db, self.crop_directory, event_number)

    def set_custom_label(self, event_number: int, label: str | None) -> None:
        """Store the label that a user gave to an alert or a sighting. None removes it."""
        with self.begin_edit() as db:
            feedback.store_custom_label(db, event_number, label)
            feedback.sync_labelled_crop(db, self.crop_directory, event_number)

    def ingest_message(self, topic: str, payload: bytes, retained: bool = False) -> None:
        """Store one MQTT message, or log and drop it if it is invalid. An event is on disk when this returns."""
        _, device_id, *topic_levels = topic.split("/")
        if len(payload) > MAX_PAYLOAD_BYTES or len(topic) > _MAX_TOPIC_LENGTH or not topic_levels:
            log.warning("Dropped a message on %s: it is too large", topic[:200])
            return
        try:
            with self.begin_write(durable=topic_levels[0] in EVENT_TYPES) as db:
                ingest.store_message(db, device_id, topic_levels, payload, retained)
                if payload.startswith(ingest.JPEG_SIGNATURE):
                    feedback.handle_photo(db, self.crop_directory, device_id, topic_levels[-1])
        except ValidationError as error:
            log.warning("Dropped a message on %s: %s", topic, summarize_validation_error(error))
        self.revision += 1


def read_verdicts(state_directory: Path) -> dict[str, str]:
    """Return the verdict (`right`, `wrong` or `other_name`) for each event id. The dashboard may be running."""
    path = state_directory / FILE_NAME if state_directory.is_dir() else state_directory
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            return dict(db.execute("SELECT id, verdict FROM events WHERE verdict IS NOT NULL"))
    except sqlite3.Error as error:
        raise StateError(
            f"Cannot read {path}: {summarize_error(error)}. Give the dashboard's state directory."
        ) from None
