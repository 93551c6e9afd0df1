from types import SimpleNamespace

import pytest

from edge.device import clock

DAY_S = 86_400


@pytest.fixture
def board(tmp_path, monkeypatch):
    """A fake board that is online, with an uptime of 100 s."""
    board = SimpleNamespace(is_online=True, boot_id="first", wall_s=1.8e9, uptime_s=100, rtc_s=0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(clock, "is_kernel_clock_synchronized", lambda: board.is_online)
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: board.wall_s))
    monkeypatch.setattr(clock.psutil, "boot_time", lambda: board.wall_s - board.uptime_s)
    monkeypatch.setattr(
        clock, "read_system_file", lambda path: board.boot_id if "boot_id" in path else f"{board.rtc_s:.0f}"
    )
    monkeypatch.setattr(clock, "_TIMESYNCD_MARKER_FILE", tmp_path / "synchronized")
    return board


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        pytest.param({"wall_s": 1.8e9 + 90 * DAY_S, "uptime_s": 100 + 90 * DAY_S}, True, id="90 days offline"),
        pytest.param({"wall_s": 1.8e9 + DAY_S}, False, id="clock stepped by a day"),
        pytest.param({"boot_id": "second"}, False, id="reboot resumes saved time"),
        pytest.param({"boot_id": "second", "wall_s": 1.9e9, "rtc_s": 1.9e9}, True, id="reboot with RTC"),
        pytest.param({"boot_id": "second", "wall_s": 946e6, "rtc_s": 946e6}, False, id="empty RTC battery"),
    ],
)
def test_is_trusted_holds_offline_while_clock_is_correct(board, changes, expected):
    running_tracker = clock.ClockSyncTracker()
    assert running_tracker.is_trusted()
    vars(board).update(changes, is_online=False)
    restarted_tracker = clock.ClockSyncTracker()
    assert running_tracker.is_trusted() == expected
    assert restarted_tracker.is_trusted() == expected


def test_is_trusted_requires_timesyncd_marker_when_never_online(board, tmp_path):
    board.is_online = False
    board.rtc_s = board.wall_s
    assert not clock.ClockSyncTracker().is_trusted()
    (tmp_path / "synchronized").touch()
    assert clock.ClockSyncTracker().is_trusted()


def test_clock_sync_tracker_keeps_stored_keys(board, tmp_path):
    clock.ClockSyncTracker().is_trusted()
    assert (tmp_path / "teawatch/synchronised.json").read_text() == '{"id":"first","started_s":1799999900.0}'
