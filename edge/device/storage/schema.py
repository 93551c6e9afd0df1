"""The schema of `state.sqlite`. Table and column names are the stored format."""

# Each script migrates the previous version to its own. Add entries; never change one that was released.
#
# Columns whose Python names differ: `cameras.memory` is the serialized AlertState, `receipts` holds ProcessedFile
# records, and `journal.rank` is the Priority. `identity.journal` is the journal's name.
MIGRATIONS = {
    2: """
    CREATE TABLE cameras (camera TEXT PRIMARY KEY, memory TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE receipts (camera TEXT, name BLOB, version TEXT NOT NULL, PRIMARY KEY (camera, name)) WITHOUT ROWID;
    CREATE TABLE usage (day TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE outbox (
        position INTEGER PRIMARY KEY AUTOINCREMENT, payload TEXT NOT NULL, topic TEXT NOT NULL, rank INTEGER NOT NULL
    );
    """,
    3: """
    -- The payload is last, so that reading the other columns never reads a photo.
    CREATE TABLE journal (
        position INTEGER PRIMARY KEY AUTOINCREMENT, sequence INTEGER UNIQUE, topic TEXT NOT NULL,
        rank INTEGER NOT NULL, sent INTEGER NOT NULL DEFAULT 0, payload BLOB NOT NULL
    );
    CREATE INDEX unsent ON journal (rank, position) WHERE sent = 0;
    CREATE INDEX photos ON journal (topic) WHERE sequence IS NULL;
    INSERT INTO journal SELECT position, row_number() OVER (ORDER BY position), topic, rank, 0, payload
        FROM outbox WHERE rank < 2;
    INSERT INTO journal SELECT position, NULL, topic, rank, 0, payload FROM outbox WHERE rank = 2;
    DROP TABLE outbox;
    CREATE VIEW outbox AS SELECT position, sequence, topic, rank, payload FROM journal WHERE sent = 0;

    -- Whose state this is, the name of its numbering, and the last number given. Only events told whose it was.
    CREATE TABLE identity (
        only_row INTEGER PRIMARY KEY CHECK (only_row = 1), device TEXT, journal TEXT NOT NULL, sequence INTEGER NOT NULL
    );
    INSERT INTO identity VALUES (
        1,
        (SELECT json_extract(CAST(payload AS TEXT), '$.device') FROM journal
            WHERE rank < 2 AND json_valid(CAST(payload AS TEXT)) ORDER BY position DESC LIMIT 1),
        lower(hex(randomblob(6))),
        (SELECT count(sequence) FROM journal)
    );
    """,
}
