import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge.utils.concurrency import MAX_PREFETCH_BYTES, _find_blas_libraries, limit_blas_threads, map_ordered
from tests.support.commands import wait_until


@pytest.fixture(scope="module")
def submit():
    """Submits a task that sleeps for the item's number of milliseconds and returns it negated."""

    def sleep_and_negate(delay_ms):
        time.sleep(delay_ms / 1000)
        return -delay_ms

    with ThreadPoolExecutor(3) as pool:
        yield lambda item: pool.submit(sleep_and_negate, item)


@given(delays_ms=st.lists(st.integers(0, 3), max_size=8), prefetch_count=st.integers(1, 5))
def test_map_ordered_keeps_input_order(submit, delays_ms, prefetch_count):
    assert list(map_ordered(submit, delays_ms, prefetch_count)) == [(delay_ms, -delay_ms) for delay_ms in delays_ms]


def test_map_ordered_yields_result_before_next_item_arrives(submit):
    first_result_received = threading.Event()

    def generate_slow_items():
        yield 1
        yield 2 if first_result_received.wait(10) else 0

    results = map_ordered(submit, generate_slow_items(), 4)
    next(results)
    first_result_received.set()
    assert next(results) == (2, -2)


def test_map_ordered_raises_source_error_after_earlier_results(submit):
    results = map_ordered(submit, (1 // divisor for divisor in (1, 0)), 4)
    assert next(results) == (1, -1)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_ordered_bounds_prefetch_and_stops_producer_on_close(submit):
    read_counter = itertools.count()
    initial_threads = set(threading.enumerate())
    results = map_ordered(submit, (0 for _ in read_counter), 3)
    next(results)
    results.close()
    wait_until(lambda: not any(thread.name == "producer" for thread in set(threading.enumerate()) - initial_threads))
    assert next(read_counter) <= 5


def test_map_ordered_prefetches_nothing_after_huge_item(submit):
    read_items = []
    items = (read_items.append(item) or item for item in range(3))
    for item, _ in map_ordered(submit, items, 8, lambda _: MAX_PREFETCH_BYTES):
        time.sleep(0.02)
        assert read_items[-1] == item


def test_limit_blas_threads_restores_count_after_last_holder_exits():
    def get_thread_counts():
        return {library["num_threads"] for library in _find_blas_libraries().select(internal_api="openblas").info()}

    with _find_blas_libraries().limit(limits=2):
        original_counts = get_thread_counts()
        assert 2 in original_counts
        # Two threads' blocks overlap without nesting: the first to enter is the first to exit.
        with ExitStack() as second_holder:
            with limit_blas_threads():
                second_holder.enter_context(limit_blas_threads())
            assert get_thread_counts() == {1}
        assert get_thread_counts() == original_counts
