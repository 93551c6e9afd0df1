import pytest

from edge.alerts.confirmation import HitHistory
from edge.alerts.track import TRANSITIONS, Track, TrackState


def create_track(state):
    return Track((0.1, 0.1, 0.2, 0.2), HitHistory({}, 1), is_early=False, last_hit_s=0.0, state=state)


def test_transition_table_covers_every_state():
    assert set(TRANSITIONS) == set(TrackState)


@pytest.mark.parametrize("state", TrackState)
def test_track_accepts_its_current_state(state):
    track = create_track(state)
    track.transition_to(state)
    assert track.state is state


def test_track_rejects_alert_before_confirmation():
    with pytest.raises(ValueError, match="from TENTATIVE to ALERTED"):
        create_track(TrackState.TENTATIVE).transition_to(TrackState.ALERTED)
