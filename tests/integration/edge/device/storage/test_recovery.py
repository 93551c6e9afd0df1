"""Each test simulates a disk failure in a child process only, with a file size limit or with permissions."""

import multiprocessing
import os
import resource
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from edge.device.storage.journal import Priority
from edge.device.storage.store import StateStore
from edge.utils.errors import StateError
from tests.support.farm import build_alert_with_photo
from tests.support.replay import read_outbox

NOBODY_UID = 65534


@pytest.fixture
def state_dir():
    """A directory whose parents any user can traverse, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def run_in_child_process(target):
    """Run `target` in a fork that exits without closing anything, like a killed process."""
    child = multiprocessing.get_context("fork").Process(target=target)
    child.start()
    child.join()
    assert child.exitcode == 0


def limit_file_size(max_bytes):
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def make_read_only(directory):
    for path in directory.iterdir():
        path.chmod(0o444)
    directory.chmod(0o555)
    if os.geteuid() == 0:  # root bypasses permissions
        os.setuid(NOBODY_UID)


def get_unsent_ids(store):
    return [alert["id"] for alert in read_outbox(store)]


def test_spill_file_preserves_alert_and_state_across_kill_on_full_disk(state_dir):
    def write_on_full_disk():
        store = StateStore(state_dir)
        store.enqueue_messages(build_alert_with_photo(1))
        limit_file_size(3000)
        store.save_camera("north", '{"open": true}', [], build_alert_with_photo(2))
        assert store.database.in_memory
        os._exit(0)

    run_in_child_process(write_on_full_disk)
    with closing(StateStore(state_dir)) as store:
        assert get_unsent_ids(store) == ["id-1", "id-2"]
        assert store.get_alert_state("north") == '{"open": true}'
        assert len(read_outbox(store, priority=Priority.PHOTO)) == 2
        assert store.journal.get_head()[1] == 2
        store.mark_sent(store.get_next_unsent(Priority.ESSENTIAL)[0])
    with closing(StateStore(state_dir)) as store:  # the spill file is restored only once
        assert get_unsent_ids(store) == ["id-2"]


def test_store_runs_on_empty_read_only_disk_and_raises_before_losing_alert(state_dir, caplog):
    def write_on_read_only_disk():
        make_read_only(state_dir)
        store = StateStore(state_dir)
        store.ensure_findings_persisted()
        store.enqueue_messages(build_alert_with_photo(1))
        assert get_unsent_ids(store) == ["id-1"]
        assert store.database.pending_notices.get()[0] == "storage_failed"
        with pytest.raises(StateError, match="Neither the broker nor"):
            store.ensure_findings_persisted()
        assert "id-1" in caplog.text

    run_in_child_process(write_on_read_only_disk)


@pytest.mark.parametrize("leftover_suffixes", [(), ("-wal",), ("-wal", "-shm")])
def test_store_reads_unsent_messages_from_read_only_disk(state_dir, leftover_suffixes):
    def write_first_alert():
        store = StateStore(state_dir)
        store.enqueue_messages(build_alert_with_photo(1))
        if not leftover_suffixes:
            store.close()
        os._exit(0)

    def reopen_read_only():
        make_read_only(state_dir)
        store = StateStore(state_dir)
        store.enqueue_messages(build_alert_with_photo(2))
        assert get_unsent_ids(store) == ["id-1", "id-2"]

    run_in_child_process(write_first_alert)
    if "-shm" not in leftover_suffixes:
        (state_dir / "state.sqlite-shm").unlink(missing_ok=True)
    assert (state_dir / "state.sqlite-wal").exists() == bool(leftover_suffixes)
    run_in_child_process(reopen_read_only)
