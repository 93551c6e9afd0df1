from edge.device.monitoring.watchdog import Watchdog


def test_send_keepalive_is_withheld_only_while_task_is_stalled(monkeypatch):
    notifications = []
    monkeypatch.setattr("edge.device.monitoring.watchdog.notify_systemd", notifications.append)
    monkeypatch.setattr("edge.device.monitoring.watchdog.STALL_TIMEOUT_S", -1)
    watchdog = Watchdog()
    watchdog.start_task("camera")
    watchdog.send_keepalive()
    assert notifications == []
    watchdog.record_progress("camera", finished=True)
    watchdog.send_keepalive()
    assert notifications == ["WATCHDOG=1"]
