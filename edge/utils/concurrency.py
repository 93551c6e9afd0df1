"""Threading helpers: an ordered map with bounded prefetch, and a limit on BLAS threads."""

import atexit
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

MAX_PREFETCH_BYTES = 100_000_000
"""Three decoded 12-megapixel photos, which keep a board's cores busy. Nothing is prefetched after a larger item."""
# Long enough to decode a large photo on a Raspberry Pi. It expires only if the source is blocked.
_SHUTDOWN_TIMEOUT_S = 3


class _InFlightLimiter:
    """Blocks the producer while the items in flight reach the count limit or the byte limit."""

    def __init__(self, max_item_count: int) -> None:
        self._max_item_count = max_item_count
        self._item_count = 0
        self._size_bytes = 0
        self._condition = threading.Condition()
        self.is_cancelled = False

    def add(self, item_count: int = 0, size_bytes: int = 0) -> None:
        with self._condition:
            self._item_count += item_count
            self._size_bytes += size_bytes
            self._condition.notify()

    def cancel(self) -> None:
        with self._condition:
            self.is_cancelled = True
            self._condition.notify()

    def wait_for_capacity(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self.is_cancelled or self._has_capacity())

    def _has_capacity(self) -> bool:
        return self._item_count < self._max_item_count and self._size_bytes < MAX_PREFETCH_BYTES


_limiter_by_producer: dict[threading.Thread, _InFlightLimiter] = {}


@atexit.register
def _stop_producers() -> None:
    """Wait for reads in progress. A thread that returns from OpenCV during interpreter shutdown aborts the process."""
    limiter_by_producer = _limiter_by_producer.copy()
    deadline_s = time.monotonic() + _SHUTDOWN_TIMEOUT_S
    for limiter in limiter_by_producer.values():
        limiter.cancel()
    for producer in limiter_by_producer:
        producer.join(max(0, deadline_s - time.monotonic()))


def map_ordered(
    submit: Callable[[ItemT], Future[ResultT]],
    items: Iterable[ItemT],
    prefetch_count: int,
    get_size_bytes: Callable[[ItemT], int] = lambda _: 0,
) -> Generator[tuple[ItemT, ResultT], None, None]:
    """Yield each item with the result of `submit(item)`, in input order, with at most `prefetch_count` in flight.

    No item is read while those that the caller has yet to finish with total `MAX_PREFETCH_BYTES`, by `get_size_bytes`.
    `items` is read on a separate thread, so a finished result never waits for a slow camera's next frame.
    """
    submitted: SimpleQueue[tuple[ItemT, int, Future[ResultT]] | BaseException | None] = SimpleQueue()
    limiter = _InFlightLimiter(prefetch_count)

    def submit_items() -> None:
        _limiter_by_producer[producer] = limiter
        try:
            for item in items:
                size_bytes = get_size_bytes(item)
                limiter.add(item_count=1, size_bytes=size_bytes)
                submitted.put((item, size_bytes, submit(item)))
                del item  # Otherwise it stays in memory while the next item is read.
                limiter.wait_for_capacity()
                if limiter.is_cancelled:
                    break
            submitted.put(None)
        except BaseException as error:
            submitted.put(error)
        finally:
            del _limiter_by_producer[producer]

    producer = threading.Thread(target=submit_items, name="producer", daemon=True)
    producer.start()
    try:
        while (entry := submitted.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            item, size_bytes, future = entry
            result = future.result()
            limiter.add(item_count=-1)
            yield item, result
            del entry, item, future, result
            limiter.add(size_bytes=-size_bytes)
    finally:
        limiter.cancel()


@cache
def _find_blas_libraries() -> Any:
    """Scan the loaded libraries once, since a scan takes milliseconds."""
    import numpy  # noqa: F401 (loads the BLAS library that the scan must find)

    return ThreadpoolController().select(user_api="blas")


class _BlasThreadLimit:
    """A reference-counted limit. BLAS's thread count is process-wide, so only the last holder may restore it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._original_counts: list[tuple[Any, int]] = []

    def acquire(self) -> None:
        with self._lock:
            if not self._holder_count:
                libraries = _find_blas_libraries().lib_controllers
                self._original_counts = [(library, library.num_threads) for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._holder_count += 1

    def release(self) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                for library, thread_count in self._original_counts:
                    library.set_num_threads(thread_count)


_blas_thread_limit = _BlasThreadLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run NumPy's matrix products on the calling thread during the block. Thread-safe and re-entrant.

    Per-frame products are too small to gain from more threads, and after each one OpenBLAS's threads would busy-wait
    on the cores that inference needs.
    """
    _blas_thread_limit.acquire()
    try:
        yield
    finally:
        _blas_thread_limit.release()
