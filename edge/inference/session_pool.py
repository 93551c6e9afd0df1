"""Shares one network among threads. A session serves one caller at a time, so each worker thread gets its own."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from edge.inference.manifest import ModelSpec
from edge.inference.runtimes.base import ModelFiles, Session, SessionFactory
from edge.inference.runtimes.registry import load_backend
from edge.utils.errors import VariantError, summarize_error
from edge.utils.system import count_usable_cores

# Networks this small gain nothing from more threads, and each worker holds a copy of the model.
_MAX_WORKERS = 8

log = logging.getLogger(__name__)


def get_worker_count() -> int:
    """Return the number of inference threads: one for each usable core, up to eight."""
    return min(count_usable_cores(), _MAX_WORKERS)


class SessionPool:
    """A single-threaded session for each worker, and one multithreaded session. Each is created on first use."""

    def __init__(self, session_factory: SessionFactory) -> None:
        self.session_factory = session_factory
        self._sessions_by_thread: dict[int, Session] = {}
        self._multithreaded_session: Session | None = None
        self._multithreaded_lock = threading.Lock()

    def get_thread_local(self) -> Session:
        """Return the calling thread's own single-threaded session."""
        thread_id = threading.get_ident()
        if thread_id not in self._sessions_by_thread:
            self._sessions_by_thread[thread_id] = self.session_factory(1)
        return self._sessions_by_thread[thread_id]

    @contextmanager
    def acquire_multithreaded(self) -> Iterator[Session]:
        """Lock and yield the session that uses all cores for one call."""
        with self._multithreaded_lock:
            if self._multithreaded_session is None:
                self._multithreaded_session = self.session_factory(get_worker_count())
            yield self._multithreaded_session


class DynamicSessionPool:
    """Single-threaded sessions whose input sides may be any multiples of `spec.size_step`."""

    def __init__(self, runtime: str, files: ModelFiles, spec: ModelSpec) -> None:
        self._runtime = runtime
        self._files = files
        self._spec = spec
        self._is_supported: bool | None = None
        self._probe_lock = threading.Lock()
        self._unassigned_sessions: list[Session] = []
        self._pool = SessionPool(lambda _thread_count: self._take_session())

    def is_supported(self, input_hw: tuple[int, int]) -> bool:
        """Return whether the network supports dynamic input shapes.

        The first call runs it at `input_hw` to find out, so a detector that never tiles pays nothing.
        """
        with self._probe_lock:
            if self._is_supported is None:
                try:
                    self._unassigned_sessions.append(self._create_verified_session(input_hw))
                except Exception as error:  # each runtime has its own exception types
                    log.info("The network cannot run on windows larger than a tile: %s", summarize_error(error))
                self._is_supported = bool(self._unassigned_sessions)
            return self._is_supported

    def get_thread_local(self) -> Session:
        """Return the calling thread's own session."""
        return self._pool.get_thread_local()

    def _create_verified_session(self, input_hw: tuple[int, int]) -> Session:
        if self._spec.task == "classify":
            raise VariantError("the task is 'classify', whose score is a mean over the whole input")
        session = self._create_session()
        height, width = input_hw
        outputs = session.run(np.zeros((1, height, width, 3), np.uint8))
        for stride in self._spec.strides:
            if outputs[f"scores_{stride}"].shape[1:3] != (height // stride, width // stride):
                raise VariantError(f"the shape of scores_{stride} does not follow the input size {input_hw}")
        return session

    def _take_session(self) -> Session:
        """Reuse the session that `is_supported` created, or create another."""
        try:
            return self._unassigned_sessions.pop()
        except IndexError:
            return self._create_session()

    def _create_session(self) -> Session:
        return load_backend(self._runtime).create_dynamic_session(self._files)
