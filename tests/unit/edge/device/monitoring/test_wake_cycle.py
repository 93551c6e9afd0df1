import time

from edge.device.monitoring.wake_cycle import WakeCycle


def test_next_wake_is_longest_recent_gap_without_schedule(tmp_path, monkeypatch):
    next_wake_hours = []
    for hour in (0, 2, 4, 18, 20, *range(22, 70, 2)):
        monkeypatch.setattr(time, "time", lambda hour=hour: 1e9 + 3600 * hour)
        wake_cycle = WakeCycle(tmp_path, wake_interval_s=None, capture_interval_s=60)
        wake_cycle.save_history()
        next_wake_hours.append(wake_cycle.next_wake_s / 3600)
    assert next_wake_hours[:5] == [1, 2, 2, 14, 14]
    assert next_wake_hours[-1] == 2
