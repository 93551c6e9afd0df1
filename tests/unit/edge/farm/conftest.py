from contextlib import closing

import pytest

from edge.farm.history.database import History


@pytest.fixture
def history(tmp_path):
    with closing(History(tmp_path)) as history:
        yield history
