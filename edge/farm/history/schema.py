"""The stored format of `history.sqlite`. Table names, column names and stored values never change.

Queries map columns to Python names explicitly. The columns `payload`, `health`, `settings`, `state` and `head` hold
MQTT payloads, which `edge.protocol.messages` defines.
"""

SEVERITY_KEYS = frozenset({"measure", "unit", "trend", "daily"})
"""The keys of the JSON object in `episodes.course`, which holds a `SeverityTrend`."""

# Each script migrates from the previous version. Add entries; never change a released statement.
MIGRATIONS = {
    1: """
    CREATE TABLE subscriber (client_id TEXT NOT NULL);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, device TEXT NOT NULL, id TEXT NOT NULL, kind TEXT NOT NULL, camera TEXT,
        time REAL NOT NULL, payload TEXT NOT NULL, verdict TEXT, UNIQUE (device, id)
    );
    CREATE INDEX events_by_camera ON events (device, camera, number);
    CREATE INDEX events_by_kind ON events (kind, time);
    CREATE TABLE episodes (
        device TEXT, episode TEXT, camera TEXT NOT NULL, zone TEXT, disease TEXT NOT NULL, open INTEGER NOT NULL,
        since REAL NOT NULL, alert INTEGER, course TEXT NOT NULL, PRIMARY KEY (device, episode)
    );
    CREATE INDEX open_episodes ON episodes (device) WHERE open;
    CREATE TABLE devices (device TEXT PRIMARY KEY, status TEXT, health TEXT, heard REAL NOT NULL);
    CREATE TABLE cameras (device TEXT, camera TEXT, state TEXT, PRIMARY KEY (device, camera));
    CREATE TABLE photos (
        number INTEGER PRIMARY KEY, device TEXT NOT NULL, camera TEXT NOT NULL, id TEXT NOT NULL, jpeg BLOB NOT NULL,
        UNIQUE (device, id)
    );
    CREATE INDEX photos_by_camera ON photos (device, camera, number);
    """,
    2: """
    -- `number` is the arrival order, without duplicates. `sequence` is the event's number in its device's journal.
    ALTER TABLE events ADD COLUMN journal TEXT;
    ALTER TABLE events ADD COLUMN sequence INTEGER;
    ALTER TABLE events ADD COLUMN episode TEXT;
    ALTER TABLE events ADD COLUMN verdict_pending INTEGER NOT NULL DEFAULT 0;
    UPDATE events SET episode = json_extract(payload, '$.episode'), verdict_pending = verdict IS NOT NULL
        WHERE kind = 'alert';
    CREATE INDEX events_by_sequence ON events (device, journal, sequence) WHERE sequence IS NOT NULL;
    CREATE INDEX events_by_episode ON events (device, episode) WHERE episode IS NOT NULL;
    CREATE INDEX pending_verdicts ON events (device) WHERE verdict_pending;

    -- closed_by: `alert` (resolved, which is final), `device` (no longer listed) or `retiring` (deregistered).
    ALTER TABLE episodes ADD COLUMN closed_by TEXT;
    ALTER TABLE episodes ADD COLUMN dismissed INTEGER NOT NULL DEFAULT 0;
    UPDATE episodes SET closed_by = 'retiring' WHERE NOT open;
    UPDATE episodes SET closed_by = 'alert' WHERE (device, episode) IN (
        SELECT device, episode FROM events WHERE kind = 'alert' AND json_extract(payload, '$.event') = 'resolved');
    UPDATE episodes SET dismissed = 1 WHERE alert IN (SELECT number FROM events WHERE verdict = 'wrong');

    -- The highest event number when the state arrived; 0 for a retained state.
    ALTER TABLE cameras ADD COLUMN heard_after INTEGER NOT NULL DEFAULT 0;

    -- The device's current journal, from its latest journal head.
    ALTER TABLE devices ADD COLUMN journal TEXT;
    CREATE TABLE journals (
        device TEXT, journal TEXT, newest INTEGER NOT NULL DEFAULT 0, head TEXT, PRIMARY KEY (device, journal)
    );
    CREATE TABLE gaps (
        device TEXT, journal TEXT, first INTEGER, last INTEGER NOT NULL, noticed REAL NOT NULL,
        asked REAL NOT NULL DEFAULT 0, gone INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (device, journal, first)
    );
    CREATE TABLE missing_photos (
        device TEXT, id TEXT, journal TEXT NOT NULL, camera TEXT NOT NULL, evidence TEXT NOT NULL,
        asked REAL NOT NULL DEFAULT 0, gone INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (device, id)
    );
    -- Retained requests to devices. An empty payload is acknowledged, and must still be cleared at the broker.
    CREATE TABLE orders (
        device TEXT, topic TEXT, revision TEXT NOT NULL, payload BLOB NOT NULL, PRIMARY KEY (device, topic)
    );

    -- dated_by: the source of `time`; see timestamps.py. given_name: the custom label from a user.
    ALTER TABLE events ADD COLUMN dated_by TEXT NOT NULL DEFAULT 'clock';
    ALTER TABLE events ADD COLUMN arrived REAL;
    ALTER TABLE events ADD COLUMN disease TEXT;
    ALTER TABLE events ADD COLUMN given_name TEXT;
    UPDATE events SET arrived = time, disease = json_extract(payload, '$.disease'),
        dated_by = iif(json_extract(payload, '$.time_trusted'), 'clock', 'arrival');
    CREATE INDEX events_by_time ON events (time) WHERE kind != 'summary';
    CREATE INDEX events_by_disease ON events (disease, time) WHERE disease IS NOT NULL;
    CREATE INDEX named_events ON events (given_name) WHERE given_name IS NOT NULL;
    ALTER TABLE devices ADD COLUMN settings TEXT;

    -- User actions. `alert` was then the episode's latest. `handled` is the derived triage state: seen, closed or NULL.
    CREATE TABLE actions (
        number INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT NOT NULL, episode TEXT NOT NULL, kind TEXT NOT NULL,
        text TEXT NOT NULL, day TEXT NOT NULL, alert INTEGER
    );
    CREATE INDEX actions_by_episode ON actions (device, episode);
    ALTER TABLE episodes ADD COLUMN handled TEXT;
    -- Each episode's severity by date.
    CREATE TABLE measures (
        device TEXT, episode TEXT, day TEXT, value REAL NOT NULL, unit TEXT NOT NULL, PRIMARY KEY (device, episode, day)
    );

    -- Notifications. `cursor` is the last event processed. `receivers` are channels; a `key` is a hash, never the URL.
    CREATE TABLE notifier (cursor INTEGER NOT NULL, started REAL NOT NULL, digest_day TEXT NOT NULL);
    CREATE TABLE receivers (key TEXT PRIMARY KEY, label TEXT NOT NULL, failing_since REAL);
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, receiver TEXT NOT NULL, queued REAL NOT NULL, kind TEXT NOT NULL,
        title TEXT NOT NULL, body TEXT NOT NULL, time REAL NOT NULL, event INTEGER
    );
    -- Outages of a camera, a device or the broker: when each began (NULL once it is over) and was last notified.
    CREATE TABLE troubles (subject TEXT PRIMARY KEY, since REAL, told REAL);
    """,
}
