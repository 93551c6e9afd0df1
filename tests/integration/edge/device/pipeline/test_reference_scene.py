"""Real canopy images through the quality checks and the alert rules. The detections are scripted."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge import Detections
from edge.images import list_photos, read_photo
from edge.vision.scene import compute_scene_descriptor
from tests.support.corruptions import add_raindrops, render_soil, simulate_infrared

ONE_LESION = Detections(np.float32([[300, 300, 420, 420]]), np.float32([0.8]), ["leaf_rust"], (1280, 1280))
NO_DETECTIONS = Detections.empty((1280, 1280))


@pytest.fixture
def read_canopy(real_data):
    return lambda date: read_photo(next(real_data.glob(f"tea-canopy/train/*_{date}-*_0_0_1280_1280.jpg")))


def process_hourly_frames(replay, image, detections, frame_count):
    """Process `image` with a slight sway, and return the outcomes of all alerts so far."""
    for frame_index in range(frame_count):
        replay.process_image(np.roll(image, 5 * (frame_index % 2), 1), lambda _: detections, elapsed_s=3600)
    return replay.list_alert_outcomes()


@pytest.mark.parametrize(
    ("corrupt", "expected_issue", "expected_resolutions", "expected_notices"),
    [
        (lambda image, _: image, None, ["clear"], []),
        (add_raindrops, "obscured", [], ["blind"]),
        (simulate_infrared, "no_colour", [], ["blind"]),
        (render_soil, "no_foliage", ["view_changed"], ["view_changed"]),
        (lambda image, _: np.rot90(image), None, ["view_changed"], ["view_changed"]),
    ],
    ids=["unchanged", "raindrops", "infrared", "soil", "rotated"],
)
def test_episode_resolves_as_clear_only_if_reference_scene_is_visible(
    create_replay, read_canopy, corrupt, expected_issue, expected_resolutions, expected_notices
):
    replay = create_replay(interval=3600)
    replay.alerts_settings = {"resolve_frames": 10, "resolve_hours": 10, "blind_hours": 10}
    assert process_hourly_frames(replay, read_canopy("07_17"), ONE_LESION, 4) == ["opened"]
    replay.restart()
    later_image = corrupt(read_canopy("07_20"), np.random.default_rng(0))
    assert process_hourly_frames(replay, later_image, NO_DETECTIONS, 13) == ["opened", *expected_resolutions]
    assert replay.recorder.build_camera_state().reason == expected_issue
    assert replay.list_notice_kinds() == expected_notices


def test_tracks_move_with_camera_shift(create_replay, read_canopy):
    replay = create_replay(interval=3600)
    image = read_canopy("07_17")
    process_hourly_frames(replay, image, ONE_LESION, 4)
    shifted_lesion = replace(ONE_LESION, xyxy=ONE_LESION.xyxy + np.float32([160, 0, 160, 0]))
    assert process_hourly_frames(replay, np.roll(image, 160, 1), shifted_lesion, 8) == ["opened"]
    assert len(replay.recorder.build_camera_state().episodes[0].spots) == 1


def test_close_ups_over_soil_open_episode(create_replay):
    replay = create_replay(interval=0)
    close_up = replace(ONE_LESION, xyxy=np.float32([[0, 0, 300, 300]]), frame_wh=(640, 640))
    for seed in range(3):
        image = render_soil(np.zeros((640, 640, 3)), np.random.default_rng(seed))
        replay.process_image(image, lambda _: close_up, elapsed_s=1)
    assert replay.list_alert_outcomes() == ["opened"]


def test_scene_descriptor_reports_no_issue_for_canopy_until_leaves_are_tiny(real_data):
    for photo_path in list_photos(real_data / "tea-canopy/val"):
        image = read_photo(photo_path)
        distant_image = np.tile(cv2.resize(image, (160, 160), interpolation=cv2.INTER_AREA), (4, 4, 1))
        assert compute_scene_descriptor(image).issue is None
        assert compute_scene_descriptor(image, 0.5).issue is None
        assert compute_scene_descriptor(distant_image).issue == "leaves_too_small"
