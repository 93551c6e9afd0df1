"""Verdicts, and changes of config and model, through a real recorder and store."""

import numpy as np
import pytest

from calibration.curation.sample_import import import_samples
from edge import Detections
from edge.cameras.base import Frame
from edge.device.clock import HeaderFactory
from edge.device.pipeline.capture import Capture
from edge.device.pipeline.recorder import build_camera_removed_alerts
from edge.inference.manifest import ClassInfo
from tests.support.replay import GREY_IMAGE, HALF_FRAME_ZONES, LEFT_BOX, MANIFEST, RIGHT_BOX

RUST = "leaf_rust"
LEFT_ZONE, RIGHT_ZONE = HALF_FRAME_ZONES
NORMALIZED_RIGHT_BOX = (0.7, 0.6, 0.9, 0.8)


@pytest.mark.parametrize(("verdict", "expected_reason"), [("wrong", "marked_wrong"), ("other_name", "other_name")])
def test_verdict_suppresses_only_its_track_and_is_reversible(create_replay, verdict, expected_reason):
    replay = create_replay()
    (false_alert,) = replay.process_lesions(LEFT_BOX)
    for _ in range(2):
        replay.recorder.apply_verdict(false_alert.id, false_alert.episode, verdict)
    replay.restart()
    assert replay.process_lesions(LEFT_BOX, frame_count=300) == []
    camera_state = replay.recorder.build_camera_state()
    assert len(camera_state.silenced) == 1
    assert camera_state.findings[RUST] == 0
    (true_alert,) = replay.process_lesions(LEFT_BOX, RIGHT_BOX)
    assert [track.box for track in true_alert.spots] == [NORMALIZED_RIGHT_BOX]
    replay.recorder.apply_verdict(false_alert.id, false_alert.episode, verdict)
    assert len(replay.recorder.build_camera_state().episodes) == 1
    replay.recorder.apply_verdict(false_alert.id, false_alert.episode, None)
    replay.process_lesions(LEFT_BOX, RIGHT_BOX)
    assert replay.list_alert_outcomes() == ["opened", expected_reason, "opened", "worsened"]


def test_episode_persists_after_wrong_verdict_on_one_of_its_alerts(create_replay):
    replay = create_replay()
    (false_alert,) = replay.process_lesions(LEFT_BOX)
    assert len(replay.process_lesions(LEFT_BOX, RIGHT_BOX)) == 1
    assert replay.recorder.apply_verdict(false_alert.id, false_alert.episode, "wrong") == []
    assert [track.box for track in replay.recorder.build_camera_state().episodes[0].spots] == [NORMALIZED_RIGHT_BOX]


@pytest.mark.parametrize(
    ("initial_settings", "new_settings", "expected_outcomes"),
    [
        ({}, {"zone": HALF_FRAME_ZONES}, ["zone_changed", "opened"]),
        ({"zone": HALF_FRAME_ZONES}, {"zone": []}, ["zone_changed", "opened"]),
        ({"zone": HALF_FRAME_ZONES}, {"zone": [LEFT_ZONE | {"name": "west"}]}, ["zone_changed", "opened"]),
        ({"zone": HALF_FRAME_ZONES}, {"zone": [RIGHT_ZONE]}, ["zone_changed"]),
        ({"zone": HALF_FRAME_ZONES}, {"zone": [LEFT_ZONE]}, []),
        ({}, {"zone": [LEFT_ZONE | {"ignore": True}]}, ["zone_changed"]),
        ({}, {"mode": "scouting"}, ["scouting"]),
        ({}, {"interval": 300}, []),
    ],
)
def test_config_change_resolves_episodes_it_no_longer_covers(
    create_replay, initial_settings, new_settings, expected_outcomes
):
    replay = create_replay(**initial_settings)
    replay.process_lesions(LEFT_BOX)
    replay.restart(**new_settings)
    replay.process_lesions(LEFT_BOX)
    assert replay.list_alert_outcomes() == ["opened", *expected_outcomes]


def test_removed_camera_resolves_episodes_as_camera_removed(create_replay):
    replay = create_replay()
    (opened_alert,) = replay.process_lesions(LEFT_BOX)
    (alert,) = build_camera_removed_alerts("north", replay.store.get_alert_state("north"), HeaderFactory("block-7"))
    assert alert.episode == opened_alert.episode
    assert alert.event == "resolved"
    assert alert.reason == "camera_removed"
    assert alert.evidence is None


@pytest.mark.parametrize("new_disease", ["rust", RUST])
def test_episode_resolves_as_model_changed_when_new_model_misses_it(create_replay, new_disease):
    replay = create_replay()
    replay.process_lesions(LEFT_BOX)
    classes = [ClassInfo(name=new_disease, is_disease=True, threshold=0.5)]
    replay.manifest = MANIFEST.model_copy(update={"classes": classes})
    replay.model_id = "other@2"
    replay.process_lesions(frame_count=200)
    assert replay.list_alert_outcomes() == ["opened", "model_changed"]


def test_severity_baseline_resets_when_unit_changes_to_percent(create_replay):
    replay = create_replay()
    replay.process_lesions(LEFT_BOX)
    replay.manifest = MANIFEST.model_copy(update={"spec": MANIFEST.spec.model_copy(update={"task": "segment"})})
    for column_count, expected_outcomes in ((10, ["opened"]), (25, ["opened", "worsened"])):
        mask = np.tile(np.arange(30) < column_count, (30, 1))
        detections = Detections(np.float32([[5, 5, 35, 35]]), np.float32([0.8]), [RUST], (100, 100), [mask])
        for frame_index in range(40):
            replay.process_capture(Capture(0, Frame(GREY_IMAGE + np.uint8(frame_index), "synthetic")), detections, 600)
        (episode,) = replay.recorder.build_camera_state().episodes
        assert replay.list_alert_outcomes() == expected_outcomes
        assert episode.measure == 0.3 * column_count
        assert episode.unit == "percent of the frame"


def test_wrong_verdict_does_not_label_another_track_as_background(create_replay, tmp_path):
    replay = create_replay(max_sample_bytes=1e7)
    (true_alert,) = replay.process_lesions(LEFT_BOX)
    (false_alert,) = replay.process_lesions(LEFT_BOX, RIGHT_BOX)
    verdicts = {true_alert.id: "right", false_alert.id: "wrong"}
    counts = import_samples([tmp_path / "state0"], verdicts, None, tmp_path / "dataset")
    assert "wrong alerts, as background" not in counts
    assert counts["right alerts, with boxes"] == 1
    assert len(list(tmp_path.glob("dataset/images/train/*"))) == 1
