"""The job queue that runs all remote commands one at a time, off the network thread."""

from collections.abc import Callable
from queue import Queue


class Worker:
    """A first-in, first-out queue of jobs for one thread."""

    def __init__(self) -> None:
        self._jobs: Queue[Callable[[], None]] = Queue()

    @property
    def pending_job_count(self) -> int:
        """The number of queued jobs, including the one in progress."""
        return self._jobs.unfinished_tasks

    def submit_job(self, job: Callable[[], None]) -> None:
        """Queue `job` from any thread."""
        self._jobs.put(job)

    def run(self) -> None:
        """Run jobs until the process exits or a job raises."""
        while True:
            job = self._jobs.get()
            job()
            self._jobs.task_done()
