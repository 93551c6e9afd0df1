"""Scenarios for one camera, run through the alert rules alone."""

import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.alerts.engine import AlertEngine
from edge.alerts.reconfiguration import apply_zones
from edge.alerts.serialization import parse_alert_state, serialize_alert_state
from edge.alerts.state import AlertState
from edge.alerts.track import TrackState
from edge.alerts.types import AlertRules, Detection, Observation, SceneComparison
from edge.inference.manifest import UNIDENTIFIED

RUST = "leaf_rust"
DAY_FRAMES = 720
"""The number of usable frames in a day, at the default interval."""


def create_lesion(grid_index, label=RUST):
    """Return a detection in one cell of a 5 × 5 grid."""
    x = 0.05 + 0.2 * (grid_index % 5)
    y = 0.05 + 0.2 * (grid_index // 5)
    return Detection(label, 0.8, (x, y, x + 0.1, y + 0.1))


def create_lesions(count):
    return [create_lesion(grid_index) for grid_index in range(count)]


def create_close_up(photo_index, label):
    """Return a large detection in one of three locations."""
    offset = (0.0, 0.5, 0.25)[photo_index % 3]
    return Detection(label, 0.8, (offset, offset, offset + 0.4, offset + 0.4))


class FakeCamera:
    """An alert engine with one zone, which records its events and notices."""

    def __init__(self, interval_s=60, is_live=True, seed=0, **rules):
        self.state = AlertState()
        self.rng = random.Random(seed)
        self.events = []
        self.notices = []
        self._interval_s = interval_s
        generate_id = map(str, itertools.count()).__next__
        self._engine = AlertEngine(self.state, AlertRules(**rules), generate_id, is_live, interval_s)
        apply_zones(self.state, [], generate_id)

    def process_frames(self, detections=(), frame_count=1, hit_rate=1.0, quality_issue=None, **comparison):
        """Return the kind of each resulting event or, for a resolution, its reason."""
        start_index = len(self.events)
        for _ in range(frame_count):
            hits = {"": [detection for detection in detections if self.rng.random() < hit_rate]}
            day, hour = divmod(int(self.state.now_s // 3600), 24)
            observation = Observation(self._interval_s, hour, quality_issue, SceneComparison(**comparison), hits)
            update = self._engine.update(observation, str(day))
            self.events += update.events
            self.notices += update.notices
        return [event.reason or event.kind for event in self.events[start_index:]]

    def list_established_states(self):
        return [track.state for track in self.state.list_tracks() if track.state is not TrackState.TENTATIVE]


@pytest.mark.parametrize(
    ("pattern", "expected_indices"), [("xx", []), ("xxx", [2]), ("x.x.x", [4]), ("x..x..x..x", [])]
)
def test_engine_opens_episode_after_three_hits_in_five_batch_frames(pattern, expected_indices):
    camera = FakeCamera(0, is_live=False)
    outcomes = [camera.process_frames([create_lesion(0)] if symbol == "x" else []) for symbol in pattern]
    assert [index for index, outcome in enumerate(outcomes) if outcome] == expected_indices


@pytest.mark.parametrize("label", [RUST, UNIDENTIFIED])
def test_engine_opens_one_episode_for_unrelated_close_ups(label):
    camera = FakeCamera(0, is_live=False)
    outcomes = [camera.process_frames([create_close_up(index, label)], matches_reference=False) for index in range(60)]
    assert outcomes[2] == ["opened"]
    assert len(camera.events) == 1


def test_engine_reports_unidentified_close_ups_only_when_they_outnumber_classified_ones():
    camera = FakeCamera(0, is_live=False)

    def process_close_ups(labels):
        for index, label in enumerate(labels):
            camera.process_frames([create_close_up(index, label)], matches_reference=False)

    process_close_ups(([RUST] * 6 + [UNIDENTIFIED] * 3) * 5)
    assert len(camera.events) == 1
    process_close_ups([UNIDENTIFIED] * 12)
    assert len(camera.events) == 2


def test_engine_opens_and_resolves_on_every_frame_with_single_frame_rules():
    camera = FakeCamera(0, confirm_frames=1, window_frames=1, resolve_frames=1, resolve_s=0)
    outcomes = [camera.process_frames(detections) for detections in [[create_lesion(0)], []] * 6]
    assert outcomes == [["opened"], ["clear"]] * 6


def test_engine_ignores_scattered_detections_in_fixed_view():
    camera = FakeCamera()
    for frame_index in range(DAY_FRAMES):
        camera.process_frames([create_lesion(frame_index % 25)], hit_rate=0.5)
    assert camera.events == []


@pytest.mark.parametrize("seed", range(5))
def test_engine_emits_worsened_with_only_the_new_track(seed):
    camera = FakeCamera(seed=seed)
    assert camera.process_frames(create_lesions(1), DAY_FRAMES, 0.6) == ["opened"]
    assert camera.process_frames(create_lesions(2), DAY_FRAMES, 0.6) == ["worsened"]
    assert camera.events[-1].boxes == (pytest.approx(create_lesion(1).box),)


@pytest.mark.parametrize("absent_hours", [30, 100])
def test_lost_track_emits_worsened_when_reconfirmed(absent_hours):
    camera = FakeCamera(600, resolve_s=48 * 3600)
    lesions = create_lesions(4)
    assert camera.process_frames(lesions, 144) == ["opened"]
    assert camera.process_frames(lesions[:1], 6 * absent_hours) == []
    assert camera.process_frames(lesions, 72) == ["worsened"]
    assert len(camera.events[-1].boxes) == 3


def test_engine_rate_limits_spreading_outbreak_and_reports_every_track():
    camera = FakeCamera()
    for lesion_count in range(1, 25):
        camera.process_frames(create_lesions(lesion_count), 30)
    assert [event.kind for event in camera.events] == ["opened", "worsened", "worsened"]
    camera.process_frames(create_lesions(24), DAY_FRAMES // 2)
    assert sum(len(event.boxes) for event in camera.events) == 24


def test_track_follows_lesion_that_sways_and_drifts():
    camera = FakeCamera(600)
    for frame_index in range(2000):
        x, y = (0.1 + frame_index / 4000 + camera.rng.uniform(-0.025, 0.025) for _ in range(2))
        camera.process_frames([Detection(RUST, 0.8, (x, y, x + 0.1, y + 0.1))], hit_rate=0.7)
    assert [event.kind for event in camera.events] == ["opened"]


@pytest.mark.parametrize("seed", range(5))
def test_track_keeps_its_episode_when_classified_intermittently(seed):
    camera = FakeCamera(seed=seed)
    for classified_fraction in (0.5, 0.0, 1.0):
        for _ in range(3 * DAY_FRAMES):
            label = RUST if camera.rng.random() < classified_fraction else UNIDENTIFIED
            camera.process_frames([create_lesion(0, label)], hit_rate=0.7)
    assert [(event.kind, event.disease) for event in camera.events] == [("opened", RUST)]


@pytest.mark.parametrize("interval_s", [1, 60, 3600])
def test_engine_reports_new_damage_but_not_preexisting_damage(interval_s):
    camera = FakeCamera(interval_s, is_live=False)
    preexisting = [create_lesion(0, UNIDENTIFIED), create_lesion(1, UNIDENTIFIED)]
    assert camera.process_frames(preexisting, DAY_FRAMES, 0.5) == []
    assert camera.list_established_states() == [TrackState.PREEXISTING] * 2
    assert camera.process_frames([*preexisting, create_lesion(7, UNIDENTIFIED)], DAY_FRAMES // 2, 0.5) == ["opened"]
    assert camera.process_frames([*preexisting, create_lesion(7)], DAY_FRAMES // 2, 0.5) == ["opened", "identified"]


def test_engine_reports_growth_of_preexisting_damage_but_not_an_hour_of_glare():
    camera = FakeCamera()
    preexisting = create_lesion(0, UNIDENTIFIED)
    camera.process_frames([preexisting], DAY_FRAMES)
    camera.process_frames([preexisting, create_lesion(9, UNIDENTIFIED)], 60)
    camera.process_frames([preexisting], DAY_FRAMES)
    assert camera.events == []
    assert camera.process_frames([preexisting._replace(box=(0.02, 0.02, 0.18, 0.18))], 60) == ["opened"]


@pytest.mark.parametrize(("interval_s", "false_positive_rate"), [(600, 0.04), (60, 0.1)])
def test_engine_ignores_recurring_false_positive_on_new_camera(interval_s, false_positive_rate):
    for seed in range(120):
        assert FakeCamera(interval_s, seed=seed).process_frames(create_lesions(1), 400, false_positive_rate) == []


@pytest.mark.parametrize("seed", range(10))
def test_engine_opens_on_slow_rise_and_resolves_despite_false_positives(seed):
    camera = FakeCamera(seed=seed)
    lesions = create_lesions(1)
    for percent in range(1, 25):
        camera.process_frames(lesions, 200, percent / 100)
    camera.process_frames(lesions, DAY_FRAMES, 0.25)
    assert [event.kind for event in camera.events] == ["opened"]
    assert camera.process_frames(lesions, 3 * DAY_FRAMES, 0.25) == []
    assert camera.process_frames(lesions, 5 * DAY_FRAMES, 0.1) == ["clear"]


def test_weak_tracks_are_confirmed_together_and_resolve_when_one_remains():
    camera = FakeCamera()
    lesions = create_lesions(3)
    assert camera.process_frames([], DAY_FRAMES) == []
    assert camera.process_frames(lesions, DAY_FRAMES, 0.1) == ["opened"]
    assert camera.process_frames(lesions, 3 * DAY_FRAMES, 0.1) == []
    assert camera.process_frames(lesions[:1], 7 * DAY_FRAMES, 0.1) == ["clear"]


def test_engine_opens_episode_for_hit_in_every_fourth_frame():
    camera = FakeCamera()
    for frame_index in range(DAY_FRAMES):
        camera.process_frames([create_lesion(0)] if frame_index % 4 == 0 else [])
    assert [event.kind for event in camera.events] == ["opened"]


@pytest.mark.parametrize(("interval_s", "frame_count"), [(600, 144), (86400, 50)])
def test_episode_resolves_only_after_enough_frames_and_time(interval_s, frame_count):
    camera = FakeCamera(interval_s)
    assert camera.process_frames(create_lesions(1), 5) == ["opened"]
    assert camera.process_frames([], frame_count - 1) == []
    assert camera.process_frames([], 2) == ["clear"]


@pytest.mark.parametrize(
    ("condition", "expected_outcomes", "expected_notices"),
    [
        ({"quality_issue": "no_foliage"}, ["view_changed"], ["view_changed"]),
        ({"matches_reference": False, "matches_previous": True}, ["view_changed"], ["view_changed"]),
        ({"matches_reference": False}, ["view_changed"], ["view_changed"]),
        ({"is_obscured": True}, [], ["blind"]),
        ({"quality_issue": "no_colour"}, [], ["blind"]),
        ({"quality_issue": "leaves_too_small"}, [], ["blind"]),
        ({"occluded_boxes": [create_lesion(0).box]}, [], []),
    ],
)
def test_episode_never_resolves_as_clear_while_unobserved(condition, expected_outcomes, expected_notices):
    camera = FakeCamera(600)
    assert camera.process_frames(create_lesions(1), 20) == ["opened"]
    # A new fixed view becomes the reference scene, so later frames match it.
    later_condition = {} if condition.get("matches_previous") else condition
    outcomes = camera.process_frames([], 4, **condition) + camera.process_frames([], 500, **later_condition)
    assert outcomes == expected_outcomes
    assert camera.notices == expected_notices


def test_engine_ignores_brief_obstruction_and_small_shift():
    camera = FakeCamera()
    camera.process_frames([create_lesion(0)], 20)
    assert camera.process_frames([create_lesion(12)], 20, matches_reference=False) == []
    assert camera.process_frames([create_lesion(0)], 20) == []
    assert camera.process_frames([create_lesion(1)], shift_xy=(0.2, 0)) == []
    assert camera.process_frames([create_lesion(1)], 3 * DAY_FRAMES) == []
    assert camera.notices == []


@pytest.mark.parametrize(("quality_issue", "expected_notices"), [("dark", ["blind"]), ("fogged", [])])
def test_outage_is_reported_after_an_hour_of_daytime_darkness_but_not_for_nights(quality_issue, expected_notices):
    camera = FakeCamera(600)
    for _day in range(3):
        camera.process_frames([], 6 * 2, quality_issue="dark")  # The device's clock is four hours slow.
        camera.process_frames([], 6 * 12)
        camera.process_frames([], 6 * 10, quality_issue="dark")
    camera.process_frames([], 6 * 2, quality_issue="dark")
    camera.process_frames([], 6 * 6)
    assert camera.notices == []
    camera.process_frames([], 8, quality_issue=quality_issue)
    assert camera.notices == expected_notices


@settings(max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sets(st.integers(0, 5)), st.integers(1, 12), st.booleans()), max_size=15), st.booleans())
def test_engine_orders_events_and_keeps_state_serializable(phases, is_live):
    camera = FakeCamera(0, is_live, resolve_frames=5, resolve_s=0)
    for lesion_codes, frame_count, matches_reference in phases:
        lesions = [create_lesion(code // 2, (RUST, UNIDENTIFIED)[code % 2]) for code in lesion_codes]
        camera.process_frames(lesions, frame_count, matches_reference=matches_reference)
    open_ids = set()
    for event in camera.events:
        assert (event.episode.id in open_ids) == (event.kind != "opened")
        open_ids = open_ids - {event.episode.id} if event.kind == "resolved" else open_ids | {event.episode.id}
    assert open_ids == {episode.id for _, _, episode in camera.state.list_episodes()}
    serialized = serialize_alert_state(camera.state)
    assert json.loads(serialize_alert_state(parse_alert_state(serialized))) == json.loads(serialized)
