from collections import Counter

from edge.protocol.connection import compute_retry_delay_s


def test_compute_retry_delay_spreads_fleet_over_one_minute():
    device_counts_by_second = Counter(int(compute_retry_delay_s(failure_count=20)) for _ in range(5000))
    assert max(device_counts_by_second) <= 60
    assert max(device_counts_by_second.values()) < 200
