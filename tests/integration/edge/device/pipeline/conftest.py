import pytest

from tests.support.replay import Replay


@pytest.fixture
def create_replay(tmp_path):
    """Return a factory of `Replay` objects, whose state is in `tmp_path / "stateN"`."""
    replays = []

    def create_replay(**settings):
        replays.append(Replay(tmp_path / f"state{len(replays)}", **settings))
        return replays[-1]

    yield create_replay
    for replay in replays:
        replay.store.close()
