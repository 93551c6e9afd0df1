"""The camera state that each release stored ("camera memory")."""

import json
from pathlib import Path

import pytest

from edge.alerts.confirmation import HitHistory
from edge.alerts.episodes import Episode
from edge.alerts.outage import OutageMonitor
from edge.alerts.scene_change import SceneMonitor
from edge.alerts.scouting import SightingThrottle
from edge.alerts.serialization import parse_alert_state, serialize_alert_state
from edge.alerts.state import DailyCounts
from edge.alerts.track import HitCounter, TrackState
from edge.inference.manifest import UNIDENTIFIED
from edge.protocol.messages.events import Sighting
from tests.support.replay import HALF_FRAME_ZONES, LEFT_BOX, Replay

SAMPLES = Path(__file__).with_name("samples")
VERSION_2_JSON = (SAMPLES / "camera-memory-2.json").read_text()
RUST = "leaf_rust"
RUST_ALERT_ID = "4d837aaa-a554-44f3-9a79-c316ec610c8d"
RUST_EPISODE_ID = "2fcdf353-5a70-44a5-ae3f-19fbf1d90fd3"
SUPPRESSED_ALERT_ID = "bc63c366-c4fb-496b-89f4-b1d459ac1fef"


@pytest.fixture
def state():
    return parse_alert_state(VERSION_2_JSON)


@pytest.fixture
def resume_replay(tmp_path):
    """Return a function that starts a recorder from a sample, with these camera settings."""
    replay = Replay(tmp_path)

    def resume_replay(sample_name, **camera):
        replay.store.save_camera("north", (SAMPLES / sample_name).read_text(), [], [])
        replay.restart(**camera)
        return replay

    yield resume_replay
    replay.store.close()


def test_version_2_is_written_back_unchanged(state):
    assert serialize_alert_state(state) == VERSION_2_JSON


def test_version_2_keeps_every_track_state(state):
    assert [track.state for track in state.list_tracks()] == [
        TrackState.PREEXISTING,
        TrackState.ALERTED,
        TrackState.LOST,
        TrackState.ALERTED,
        TrackState.ALERTED,
        TrackState.CONFIRMED,
        TrackState.SUPPRESSED,
        TrackState.TENTATIVE,
    ]


def test_version_2_keeps_track_fields(state):
    lost_track = state.zone_trackers["left"].tracks[2]
    assert lost_track.box == (0.3625, 0.3, 0.4625, 0.4)
    assert lost_track.history == HitHistory({RUST: 2**30 - 1}, first_frame_index=34, last_hit_frame_index=33)
    assert lost_track.is_early
    assert lost_track.disease == RUST
    assert lost_track.confirmed_area == pytest.approx(0.01)
    assert lost_track.active_counter == HitCounter(frame_count=30, hit_count=30, duration_s=0)
    assert lost_track.absence_counter == HitCounter(frame_count=210, hit_count=0, duration_s=126_000)
    assert lost_track.alert_ids == [RUST_ALERT_ID]
    assert not lost_track.is_new_damage
    suppressed_track, tentative_track = state.zone_trackers["right"].tracks
    assert suppressed_track.last_hit_s == 144_002
    assert suppressed_track.absent_since_s == 18_002
    assert suppressed_track.suppressed_by == SUPPRESSED_ALERT_ID
    assert tentative_track.is_new_damage


def test_version_2_keeps_zone_tracker_fields(state):
    tracker = state.zone_trackers["left"]
    assert tracker.zone == "left"
    assert tracker.start_frame_index == 243
    assert tracker.frame_index == 244
    assert tracker.zone_history == HitHistory({RUST: 2**239 - 1}, first_frame_index=1, last_hit_frame_index=242)
    assert tracker.recent_scores == {UNIDENTIFIED: [0.8] * 4, RUST: [0.8] * 5}
    assert tracker.muted_labels == [UNIDENTIFIED]
    assert tracker.shift_frame_index == 224
    assert tracker.pre_shift_box == (0.0625, 0, 1.0625, 1)


def test_version_2_keeps_episode(state):
    expected_episode = Episode(
        id=RUST_EPISODE_ID,
        first_alert_id=RUST_ALERT_ID,
        reported_severity=5,
        recent_severities=[2] + [3] * 5 + [4] * 6,
        daily_severities=[1.18705035971223, 1.34020618556701],
        date="2027-01-02",
        date_frame_count=97,
        absence_counter=HitCounter(frame_count=1, hit_count=0, duration_s=600),
        unlocalized_count=2,
        pending_resolution_reason="model_changed",
        last_alert_s=139_802,
        last_alert_frame_index=236,
        rate_limit_reset_s=193_802,
    )
    assert state.list_episodes() == [("left", RUST, expected_episode)]


def test_version_2_keeps_monitors_and_throttles(state):
    assert state.sighting_throttles == {RUST: SightingThrottle(1_798_761_600, (-1.5, 36.25), skipped_count=2)}
    assert state.scene_monitor == SceneMonitor(
        stability_score=5, mismatched_frame_count=1, mismatched_since_s=144_602, is_mismatch_after_gap=True
    )
    last_usable_s_by_hour = state.outage_monitor.last_usable_s_by_hour
    assert last_usable_s_by_hour[15] == 143_402
    assert state.outage_monitor == OutageMonitor(
        unusable_s=1800,
        unusable_daylight_s=1800,
        unusable_frame_count=4,
        usable_frame_count=1,
        is_reported=True,
        last_quality_issue="covered",
        last_usable_s_by_hour=last_usable_s_by_hour,
    )


def test_version_2_keeps_applied_config_and_reference_scene(state):
    assert state.applied_config.zone_signature.startswith("[('left', False, [(0.0, 0.0), (0.5, 0.0)")
    assert state.applied_config.model_id == "starter@2"
    assert state.applied_config.thresholds[RUST] == 0.5
    assert state.applied_config.severity_unit == "found per frame"
    assert state.applied_config.is_simulated
    assert state.scene_reference.luminance_map.startswith("/vbp4eDj5u")
    assert state.scene_reference.texture_map.startswith("Cw0NDw0ODw")
    assert state.scene_reference.mismatched_luminance_map.startswith("ExMUFhYYGh")
    assert state.scene_reference.pixel_samples.startswith("cWxwd3hPWl")


def test_version_2_keeps_counters_and_timestamps(state):
    assert state.daily_counts == DailyCounts(
        date="2027-01-02",
        frame_count=101,
        unusable_counts={"view_changed": 1, "covered": 3},
        disease_frame_counts={"mosquito_bug": 1, RUST: 96, "red_spider": 0, UNIDENTIFIED: 0},
    )
    assert state.frame_index == 244
    assert state.now_s == 146_402
    assert state.recent_intervals_s == [600] * 5
    assert state.quality_issue == "covered"
    assert state.last_frame_wall_s == 1_798_908_003
    assert state.newest_photo_s == 1_798_761_602
    assert state.sample_countdowns_s == {"near_miss": -144_002, "ordinary": -144_002}


def test_version_2_resumes_without_zone_change(resume_replay):
    replay = resume_replay("camera-memory-2.json", zone=HALF_FRAME_ZONES)
    camera_state = replay.recorder.build_camera_state()
    assert [episode.episode for episode in camera_state.episodes] == [RUST_EPISODE_ID]
    assert len(camera_state.standing) == 1
    assert len(camera_state.silenced) == 1
    assert camera_state.blind
    replay.recorder.apply_verdict(SUPPRESSED_ALERT_ID, "", None)
    stored = json.loads(replay.store.get_alert_state("north"))
    assert stored["setup"]["zones"] == json.loads(VERSION_2_JSON)["setup"]["zones"]
    assert replay.list_alert_outcomes() == []


def test_version_1_rejects_unknown_key():
    text = (SAMPLES / "camera-memory-1.json").read_text().replace('"clean"', '"absence"')
    with pytest.raises(ValueError, match="unknown key 'absence', missing key 'clean'"):
        parse_alert_state(text)


def test_version_1_episode_continues_without_new_alert(resume_replay):
    replay = resume_replay("camera-memory-1.json", zone=HALF_FRAME_ZONES)
    (episode,) = replay.recorder.build_camera_state().episodes
    assert episode.episode[:8] == "bfcf6a30"
    assert episode.zone == "left"
    assert episode.disease == RUST
    assert episode.measure == 2
    assert episode.daily == [1, 1.6, 1.86]
    assert replay.process_lesions(LEFT_BOX, (10, 60, 30, 80), frame_count=50) == []
    (resolution,) = replay.process_lesions(frame_count=200)
    assert resolution.episode == episode.episode
    assert resolution.reason == "clear"


def test_version_1_episode_accepts_verdict(resume_replay):
    replay = resume_replay("camera-memory-1.json", zone=HALF_FRAME_ZONES)
    replay.process_lesions(LEFT_BOX)
    episode_id = replay.recorder.build_camera_state().episodes[0].episode
    replay.recorder.apply_verdict("an alert of version 1", episode_id, "wrong")
    replay.process_lesions(LEFT_BOX)
    assert replay.list_alert_outcomes() == ["marked_wrong"]


def test_version_1_scouting_camera_keeps_outage_and_skipped_count(resume_replay):
    replay = resume_replay("camera-memory-1-scouting.json", mode="scouting")
    assert [event.skipped for event in replay.process_labels(RUST) if isinstance(event, Sighting)] == [2]
    replay.process_lesions()
    assert replay.list_notice_kinds() == ["sight_restored"]
