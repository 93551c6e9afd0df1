import pytest

from edge.device.management.rollback import CrashCounter


def create_counter(count, calls):
    return CrashCounter(get_count=lambda: count, save_count=calls.append, roll_back=lambda: calls.append("roll back"))


@pytest.mark.parametrize(("count", "expected_calls"), [(None, []), (0, [1]), (1, [2]), (2, ["roll back"])])
def test_record_start_increments_count_until_rollback(count, expected_calls):
    calls = []
    create_counter(count, calls).record_start()
    assert calls == expected_calls


@pytest.mark.parametrize(("count", "expected_calls"), [(None, []), (2, [0])])
def test_record_clean_stop_resets_count_of_pending_change(count, expected_calls):
    calls = []
    create_counter(count, calls).record_clean_stop()
    assert calls == expected_calls
