"""Automatic rollback of a remote change, a model update or new settings, with which the daemon keeps crashing."""

from collections.abc import Callable

INITIAL_UNCLEAN_START_COUNT = 1
"""The count to store with a new change. The run that applies it has not stopped cleanly yet."""

# A single unclean stop may be a power cut.
_MAX_UNCLEAN_START_COUNT = 2


class CrashCounter:
    """Counts the consecutive runs that did not stop cleanly while a change awaits confirmation.

    A crash cannot record itself, so each start increments the stored count and a clean stop resets it.

    The owner keeps the count in the same file as the change, so that one atomic write saves both. `get_count` returns
    None unless a change awaits confirmation. `save_count` and `roll_back` must not raise on a disk failure.
    """

    def __init__(
        self, get_count: Callable[[], int | None], save_count: Callable[[int], None], roll_back: Callable[[], None]
    ) -> None:
        self._get_count = get_count
        self._save_count = save_count
        self._roll_back = roll_back

    def record_start(self) -> None:
        """Count this run, or roll the change back if the previous runs reached the limit."""
        count = self._get_count()
        if count is None:
            return
        if count >= _MAX_UNCLEAN_START_COUNT:
            self._roll_back()
        else:
            self._save_count(count + 1)

    def record_clean_stop(self) -> None:
        """Reset the count, if a change still awaits confirmation."""
        if self._get_count() is not None:
            self._save_count(0)
