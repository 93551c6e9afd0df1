"""The device's stored formats. Released code wrote each sample, from synthetic detections; never regenerate one.

Release 0.1.0 wrote `state-2.sqlite` and `slots-1.json`. Release 0.2.0 wrote the others.
"""

import json
import shutil
import sqlite3
import time
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import ValidationError

from edge.alerts.serialization import parse_alert_state
from edge.device.camera_config import CameraConfig
from edge.device.config import ModelConfig
from edge.device.management.active_model import ModelSlots, read_model_slots
from edge.device.management.command_store import CommandState, CommandStore, read_command_state
from edge.device.management.models import ModelManager
from edge.device.management.overrides import OverrideManager
from edge.device.monitoring.wake_cycle import WakeCycle, WakeHistory, read_wake_history
from edge.device.storage.journal import Priority
from edge.device.storage.recovery import SpillFile
from edge.device.storage.store import StateStore
from edge.protocol.loopback import find_free_port, run_embedded_broker
from edge.protocol.signing import derive_public_key
from edge.protocol.updates import UpdateManifest, verify_update_manifest
from edge.utils.errors import StateError
from tests.support.brokers import record_messages, run_publisher
from tests.support.commands import wait_until
from tests.support.replay import read_outbox

SAMPLES = Path(__file__).parent / "samples"
BUNDLE_2_SHA256 = "75259411b8d2a954e1f81490e49a813437e1d3fc514b8e51239902a40c82bf66"
JSON_RECORDS = [(CommandState, "orders-1.json"), (ModelSlots, "slots-1-on-trial.json"), (WakeHistory, "wakes-1.json")]
# The sample, its path in the state directory, and a function that reads it from there.
JSON_FILES = [
    ("orders-1.json", "orders.json", lambda state_dir: read_command_state(state_dir, "block-7")),
    ("slots-1-on-trial.json", "models/slots.json", lambda state_dir: read_model_slots(ModelConfig(), state_dir)),
    ("wakes-1.json", "wakes.json", read_wake_history),
]


def install_sample(name, path, **changes):
    """Copy a sample to `path`. For a JSON sample, `changes` are added to its keys."""
    path.parent.mkdir(exist_ok=True)
    if changes:
        path.write_text(json.dumps(read_json_sample(name) | changes))
    else:
        shutil.copy(SAMPLES / name, path)


def read_json_sample(name):
    return json.loads((SAMPLES / name).read_text())


def query_sample(name, query):
    with closing(sqlite3.connect(f"{(SAMPLES / name).as_uri()}?immutable=1", uri=True)) as connection:
        return connection.execute(query).fetchall()


def read_spill_document(path):
    return json.loads(zlib.decompressobj().decompress(path.read_bytes()))


def test_state_2_keeps_content_and_numbers_its_events(tmp_path):
    install_sample("state-2.sqlite", tmp_path / "state.sqlite")
    outbox = query_sample("state-2.sqlite", "SELECT rank, payload FROM outbox ORDER BY position")
    ((alert_state,),) = query_sample("state-2.sqlite", "SELECT memory FROM cameras")
    expected_events = [json.loads(payload) for priority, payload in outbox if priority == Priority.ESSENTIAL]
    expected_photos = [payload for priority, payload in outbox if priority == Priority.PHOTO]
    with closing(StateStore(tmp_path)) as store:
        store.bind_to_device("block-7")
        assert read_outbox(store) == expected_events
        assert read_outbox(store, priority=Priority.PHOTO) == expected_photos
        assert store.count_unsent() == 12
        assert store.journal.get_head()[1] == 7
        assert store.get_alert_state("north") == alert_state
        assert store.get_processed_files("north") == {b"a.jpg": "10:20"}
        assert store.get_bytes_sent("2026-12-29") == 61200
        assert store.database.pending_notices.empty()


def test_state_2_unsent_messages_reach_broker(tmp_path):
    install_sample("state-2.sqlite", tmp_path / "state.sqlite")
    outbox = query_sample("state-2.sqlite", "SELECT topic, rank, payload FROM outbox ORDER BY rank, position")
    port = find_free_port()
    with closing(StateStore(tmp_path)) as store, run_embedded_broker(port), record_messages(port) as recorder:
        store.bind_to_device("block-7")
        journal_name, _ = store.journal.get_head()
        with run_publisher(store, port):
            wait_until(lambda: not store.count_unsent())
        wait_until(lambda: recorder.statuses == ["online", "stopped"])
    received = [(topic, payload) for topic, payload in recorder.messages if not topic.endswith(("/status", "/journal"))]
    assert [topic for topic, _ in received] == [f"teawatch/block-7/{topic}" for topic, _, _ in outbox]
    received_events = [json.loads(payload) for topic, payload in received if "/evidence/" not in topic]
    assert sorted(event.pop("sequence") for event in received_events) == list(range(1, 8))
    assert received_events == [
        json.loads(payload) | {"journal": journal_name} for _, priority, payload in outbox if priority != Priority.PHOTO
    ]


def test_state_2_is_reset_when_its_events_name_another_device(tmp_path):
    install_sample("state-2.sqlite", tmp_path / "state.sqlite")
    with closing(StateStore(tmp_path)) as store:
        store.bind_to_device("block-8")
        assert store.count_unsent() == 0
        assert store.list_cameras() == []


@pytest.mark.parametrize(
    ("sample_name", "file_name"), [("state-3.sqlite", "state.sqlite"), ("reserve-1.bin", "state.reserve")]
)
def test_state_3_and_its_spill_file_keep_content(tmp_path, sample_name, file_name):
    """The spill file was saved from the same database, and lacks only its one sent snapshot."""
    install_sample(sample_name, tmp_path / file_name)
    unsent_query = "SELECT topic, payload, rank, sequence FROM outbox ORDER BY rank, position"
    with closing(StateStore(tmp_path)) as store:
        store.bind_to_device("block-7")
        assert store.database.pending_notices.empty()
        assert store.journal.get_head() == ("f5e57e935ca2", 3)
        assert store.count_unsent() == 5
        assert store.database.execute_query(unsent_query) == query_sample("state-3.sqlite", unsent_query)
        assert [alert["disease"] for alert in read_outbox(store, "alert")] == ["mosquito_bug"]
        assert [sighting["camera"] for sighting in read_outbox(store, priority=Priority.SIGHTING)] == ["cart"]
        (sent_alert,) = store.journal.query_sent_events(1, 3, ["alert"], limit=10)
        assert json.loads(sent_alert.payload)["id"] == "ffe3a616-9a02-48c6-981f-f79c8493eed8"
        assert store.list_cameras() == ["cart", "north"]
        episodes = parse_alert_state(store.get_alert_state("north")).list_episodes()
        assert len(episodes) == 2
        expected_files = {f"{index}.jpg".encode(): f"{10 + index}:20" for index in range(6)}
        assert store.get_processed_files("north") == expected_files
        assert store.get_bytes_sent("2027-01-01") == 61200


def test_spill_file_is_written_in_format_1(tmp_path):
    install_sample("state-3.sqlite", tmp_path / "state.sqlite")
    with closing(StateStore(tmp_path)) as store:
        store.database.run_transaction(SpillFile(tmp_path / "spill", 16_000).save_rows)
    assert read_spill_document(tmp_path / "spill") == read_spill_document(SAMPLES / "reserve-1.bin")


@pytest.mark.parametrize(
    ("modify_document", "expected_message"),
    [
        (lambda document: document.pop("tables"), "`tables` is missing"),
        (lambda document: document["tables"].pop("receipts"), "`receipts` is missing"),
        (lambda document: document["tables"].update(extra=[]), "`extra` is unknown"),
        (lambda document: document.update(format_version=2, extra=1), "newer teawatch"),
    ],
)
def test_spill_file_rejects_unknown_or_missing_key(tmp_path, modify_document, expected_message):
    document = read_spill_document(SAMPLES / "reserve-1.bin")
    modify_document(document)
    (tmp_path / "spill").write_bytes(zlib.compress(json.dumps(document).encode()))
    with closing(sqlite3.connect(":memory:")) as connection, pytest.raises(StateError, match=expected_message):
        SpillFile(tmp_path / "spill", 16_000).restore_rows(connection)


def test_orders_1_keeps_content(tmp_path):
    install_sample("orders-1.json", tmp_path / "orders.json")
    state = read_command_state(tmp_path, "block-7")
    assert state.last_serial == 1798000000004
    assert [result.action for result in state.results] == ["set", "rollback", "set", "update"]
    assert [result.ok for result in state.results] == [True, False, True, True]
    assert state.unclean_start_count == 1
    assert state.requested_sample_counts == {"south": 4}
    assert verify_update_manifest(state.pending_update, derive_public_key(b"k" * 32)) == UpdateManifest(
        sha256="ab" * 32, size=76719, serial=1798000000004, device="block-7"
    )


def test_orders_1_overrides_apply_and_roll_back(tmp_path):
    install_sample("orders-1.json", tmp_path / "orders.json")
    file_cameras = [CameraConfig(name=name, source="simulated", interval=600) for name in ("north", "south")]
    manager = OverrideManager(file_cameras, CommandStore(tmp_path, "block-7"), print)
    north, south = manager.cameras
    assert north.interval == 60
    assert north.hours == "06:00-18:00"
    assert north.thresholds == {"leaf_rust": 0.6}
    assert north.block == "Upper 7"
    assert north.latitude == -0.4
    assert north.longitude == 35.3
    assert [zone.model_dump() for zone in north.zone] == [
        {"name": "path", "points": [(0, 0.8), (1, 1)], "ignore": True}
    ]
    assert south == file_cameras[1]
    manager.roll_back()
    assert manager.cameras[0].interval == 60
    assert manager.cameras[0].thresholds == {}


def test_slots_1_without_success_count_runs_its_update(tmp_path):
    install_sample("slots-1.json", tmp_path / "models/slots.json")
    install_sample("bundle-2.teawatch", tmp_path / f"models/{BUNDLE_2_SHA256}.teawatch")
    models = ModelManager(ModelConfig(variant="tflite-int8"), tmp_path, print)
    assert json.loads(models.slots.to_json()).items() >= read_json_sample("slots-1.json").items()
    assert models.detector.bundle.manifest.name == "bundle-2"


def test_slots_1_keeps_unconfirmed_update(tmp_path):
    install_sample("slots-1-on-trial.json", tmp_path / "models/slots.json")
    assert read_model_slots(ModelConfig(), tmp_path) == ModelSlots(
        format_version=1,
        last_serial=1798000000002,
        base_digest="",
        current_sha256=BUNDLE_2_SHA256,
        previous_sha256="c8626048f8b263f02523081b5c93210491f3c0fa727859e45d3e8803aaa4351e",
        update_status="on trial",
        unclean_start_count=1,
        success_count=3,
    )


def test_wakes_1_keeps_interval_and_discovery_digest(tmp_path, monkeypatch):
    install_sample("wakes-1.json", tmp_path / "wakes.json")
    assert read_wake_history(tmp_path).wake_times_s == [1798761600, 1798768800, 1798819200]
    monkeypatch.setattr(time, "time", lambda: 1798819200 + 3600)
    wake_cycle = WakeCycle(tmp_path, wake_interval_s=None, capture_interval_s=60)
    assert wake_cycle.next_wake_s == 14 * 3600
    assert not wake_cycle.should_publish_discovery("2027-01-01", b"discovery")


@pytest.mark.parametrize(("record_type", "sample_name"), JSON_RECORDS)
def test_record_round_trips_byte_for_byte(record_type, sample_name):
    text = (SAMPLES / sample_name).read_text()
    assert record_type.from_json(text).to_json() == text


@pytest.mark.parametrize(("record_type", "sample_name"), JSON_RECORDS)
def test_record_names_each_missing_key(record_type, sample_name):
    document = read_json_sample(sample_name)
    for missing_key in document.keys() - {"good_frames"}:  # which 0.1.0 omitted
        with pytest.raises(ValidationError) as error_info:
            record_type.from_json(json.dumps({key: value for key, value in document.items() if key != missing_key}))
        assert error_info.value.errors()[0]["loc"] == (missing_key,)


@pytest.mark.parametrize(("sample_name", "relative_path", "read_record"), JSON_FILES)
def test_reader_logs_unknown_key(tmp_path, caplog, sample_name, relative_path, read_record):
    install_sample(sample_name, tmp_path / relative_path, unexpected_key=1)
    read_record(tmp_path)
    assert "unexpected_key" in caplog.text


@pytest.mark.parametrize(("sample_name", "relative_path", "read_record"), JSON_FILES[:2])
def test_reader_rejects_newer_version_with_new_keys(tmp_path, sample_name, relative_path, read_record):
    install_sample(sample_name, tmp_path / relative_path, format_version=2, unexpected_key=1)
    with pytest.raises(StateError, match="newer teawatch"):
        read_record(tmp_path)
