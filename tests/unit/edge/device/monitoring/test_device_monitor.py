from contextlib import closing

import pytest

from edge.device.clock import HeaderFactory
from edge.device.monitoring import device_monitor
from edge.device.monitoring.hardware import HardwareStatus
from edge.device.notices import NoticeSender
from edge.device.storage.samples import SampleStore
from edge.device.storage.store import StateStore
from tests.support.replay import read_outbox


@pytest.fixture
def store(tmp_path):
    with closing(StateStore(tmp_path)) as store:
        yield store


def test_run_checks_reports_overheating_and_clock_jump_once_each(store, tmp_path, monkeypatch):
    monkeypatch.setattr(device_monitor, "_HARDWARE_CHECK_INTERVAL_S", 0)
    notice_sender = NoticeSender(store, HeaderFactory("block-7"))
    monitor = device_monitor.DeviceMonitor(80, store.database, SampleStore(tmp_path, 0), notice_sender.send_notice)
    hot_flags = []
    for temperature_c in (79, 81, 78, 82, 70):
        status = HardwareStatus(temperature_c, None, None)
        monkeypatch.setattr(device_monitor, "read_hardware_status", lambda status=status: status)
        monitor.run_checks()
        hot_flags.append(monitor.is_hot)
    monkeypatch.setattr("time.time", lambda: 86400.0)
    monitor.run_checks()
    assert hot_flags == [False, True, True, True, False]
    assert [notice["kind"] for notice in read_outbox(store)] == ["hot", "clock_jumped"]
