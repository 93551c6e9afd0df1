"""User feedback on alerts and sightings.

A verdict on an alert goes to its device in a retained request, until the device acknowledges it. A custom label saves
a crop of the event's photo in that label's directory, as input for `edge teach`.
"""

import logging
import sqlite3
import unicodedata
import uuid
from contextlib import suppress
from pathlib import Path

from edge.farm.history import reconciliation
from edge.images import encode_jpeg
from edge.inference.manifest import UNIDENTIFIED
from edge.protocol.messages.journal import MAX_VERDICTS, AlertVerdict, JournalHead, VerdictList
from edge.protocol.topics import VERDICTS
from edge.utils.errors import ImageError, summarize_error
from edge.utils.files import write_atomically
from edge.vision.snapshots import MIN_CROP_SIDE, crop_first_detection

CROP_DIRECTORY_NAME = "named"
MAX_LABEL_LENGTH = 60
# Allowed besides letters, combining marks and digits. Sinhala and other scripts need the zero-width joiners.
_LABEL_PUNCTUATION = "_-.'()\u200c\u200d"

log = logging.getLogger(__name__)


def store_verdict(db: sqlite3.Connection, event_number: int, verdict: str | None) -> None:
    """Store a changed verdict and queue it for the device. A sighting has no episode, so its verdict is not sent."""
    query = "SELECT device, episode FROM events WHERE number = ? AND verdict IS NOT ?"
    if not (row := db.execute(query, (event_number, verdict)).fetchone()):
        return
    device_id, episode_id = row
    query = "UPDATE events SET verdict = ?, verdict_pending = ? WHERE number = ?"
    db.execute(query, (verdict, episode_id is not None, event_number))
    if episode_id is not None:
        reconciliation.reconcile_episode(db, device_id, episode_id)
        _enqueue_pending_verdicts(db, device_id)


def handle_journal_head(db: sqlite3.Connection, device_id: str, head: JournalHead) -> None:
    """Complete the verdict request that `head` acknowledges, and queue any verdicts that are still pending."""
    query = "SELECT revision, payload FROM orders WHERE device = ? AND topic = ? AND length(payload)"
    if request := db.execute(query, (device_id, VERDICTS)).fetchone():
        if request["revision"] != head.applied.get(VERDICTS):
            return
        for applied in VerdictList.model_validate_json(request["payload"]).verdicts:
            db.execute("UPDATE events SET verdict_pending = 0 WHERE device = ? AND id = ?", (device_id, applied.alert))
            reconciliation.reconcile_episode(db, device_id, applied.episode)
        db.execute("UPDATE orders SET payload = x'' WHERE device = ? AND topic = ?", (device_id, VERDICTS))
    _enqueue_pending_verdicts(db, device_id)


def _enqueue_pending_verdicts(db: sqlite3.Connection, device_id: str) -> None:
    """Replace the device's verdict request. A journal head acknowledges it, so verdicts wait for the first head."""
    query = """SELECT id, episode, camera, verdict FROM events INDEXED BY pending_verdicts
        WHERE device = ? AND verdict_pending ORDER BY number LIMIT ?"""
    verdicts = [
        AlertVerdict(alert=alert_id, episode=episode_id, camera=camera, verdict=verdict)
        for alert_id, episode_id, camera, verdict in db.execute(query, (device_id, MAX_VERDICTS))
    ]
    if verdicts and reconciliation.query_journal_head(db, device_id):
        request = VerdictList(revision=uuid.uuid4().hex[:12], verdicts=verdicts)
        query = "INSERT OR REPLACE INTO orders VALUES (?, ?, ?, ?)"
        db.execute(query, (device_id, VERDICTS, request.revision, request.to_bytes()))


def query_retained_requests(db: sqlite3.Connection) -> list[tuple[str, str, bytes]]:
    """Return `(device_id, subtopic, payload)` for each request to publish. An empty payload clears its topic."""
    rows = db.execute("SELECT device, topic, payload FROM orders JOIN devices USING (device)")
    return [(device_id, subtopic, payload) for device_id, subtopic, payload in rows]


def delete_acknowledged_request(db: sqlite3.Connection, device_id: str, subtopic: str) -> None:
    """Delete a request whose topic has been cleared at the broker, unless a new request has replaced it."""
    db.execute("DELETE FROM orders WHERE device = ? AND topic = ? AND payload = x''", (device_id, subtopic))


def parse_label(text: str) -> str:
    """Normalize user input to a label: "Blister  Blight" becomes "blister_blight".

    Raise ValueError, with a message for the user, if the label is reserved or unsafe as a directory name.
    """
    label = "_".join(unicodedata.normalize("NFC", text).lower().replace("_", " ").split())
    has_valid_characters = all(
        unicodedata.category(character)[0] in "LMN" or character in _LABEL_PUNCTUATION for character in label
    )
    if not (has_valid_characters and label[:1].isalnum() and len(label) <= MAX_LABEL_LENGTH):
        raise ValueError(
            f"A name becomes a directory. Use up to {MAX_LABEL_LENGTH} letters, digits, spaces or hyphens."
        )
    if label == UNIDENTIFIED:
        raise ValueError("That is what the model calls damage that has no name. Leave it empty, or give the name.")
    return label


def store_custom_label(db: sqlite3.Connection, event_number: int, label: str | None) -> None:
    """Store an event's custom label. It takes effect only while the event's verdict is `other_name`."""
    db.execute("UPDATE events SET given_name = ? WHERE number = ?", (label, event_number))


def handle_photo(db: sqlite3.Connection, crop_directory: Path, device_id: str, event_id: str) -> None:
    """Save the crop of a photo that arrived after its event was labelled."""
    query = "SELECT number FROM events WHERE device = ? AND id = ? AND given_name IS NOT NULL"
    for (event_number,) in db.execute(query, (device_id, event_id)).fetchall():
        try:
            sync_labelled_crop(db, crop_directory, event_number)
        except OSError as error:
            log.warning("Cannot save a labelled crop in %s: %s", crop_directory, summarize_error(error))


def sync_labelled_crop(db: sqlite3.Connection, crop_directory: Path, event_number: int) -> None:
    """Save an event's crop in the directory of its current label, and delete it from every other directory."""
    query = """SELECT iif(verdict = 'other_name', given_name, NULL), jpeg
        FROM events LEFT JOIN photos USING (device, id) WHERE events.number = ?"""
    label, jpeg = db.execute(query, (event_number,)).fetchone() or (None, None)
    file_name = f"alert-{event_number}.jpg"
    if label and jpeg:
        _save_crop(jpeg, crop_directory / label / file_name)
    for path in list(crop_directory.glob(f"*/{file_name}")):
        if path.parent.name != label:
            path.unlink()
            with suppress(OSError):  # the directory has other files
                path.parent.rmdir()


def _save_crop(jpeg: bytes, path: Path) -> None:
    try:
        crop = crop_first_detection(jpeg)
    except ImageError as error:
        log.warning("Skipped %s: %s", path, error)
        return
    if min(crop.shape[:2]) < MIN_CROP_SIDE:
        log.warning("Skipped %s: its shorter side is under %d pixels", path, MIN_CROP_SIDE)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encode_jpeg(crop))


def count_labelled_crops(crop_directory: Path) -> dict[str, int]:
    """Return the number of JPEG files for each label, sorted by label."""
    return {path.name: len(list(path.glob("*.jpg"))) for path in sorted(crop_directory.glob("[!.]*/"))}
