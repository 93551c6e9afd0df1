"""Scripted detections through a real recorder and store."""

import random
from datetime import datetime

import numpy as np
import pytest

from edge import Detections
from edge.cameras.base import Frame
from edge.device.pipeline.capture import Capture
from edge.device.storage.journal import Priority
from edge.images import decode_image
from tests.support.photos import write_geotagged_photo
from tests.support.replay import GREY_IMAGE, LEFT_BOX, MIDNIGHT_S, read_outbox

RUST = "leaf_rust"
BUG = "mosquito_bug"
NETWORK_CAMERA = "http://127.0.0.1/still.jpg"


def test_recorder_reports_two_episodes_in_season_with_nights_fog_and_false_positives(create_replay):
    replay = create_replay()
    rng = random.Random(0)
    for day in range(90):
        fog_end_hour = rng.choice((0, 0, 9, 11))
        lesion_count = 1 + (day - 20) // 3 if 20 <= day < 32 else 2 * (60 <= day < 67)
        for hour in np.arange(0, 24, 1 / 6):
            quality_issue = "dark" if not 6 <= hour < 18 else "fogged" if hour < fog_end_hour else None
            hit_count = sum(rng.random() < 0.6 for _ in range(lesion_count))
            false_positives = [label for label in (RUST, BUG) if rng.random() < 0.04]
            replay.process_labels(*[RUST] * hit_count, *false_positives, "healthy", quality_issue=quality_issue)
        if day % 7 == 3:
            replay.restart()
    alerts = read_outbox(replay.store, "alert")
    boundaries = [(alert["event"], alert["disease"]) for alert in alerts if alert["event"] != "worsened"]
    assert boundaries == [("opened", RUST), ("resolved", RUST)] * 2
    assert len({alert["episode"] for alert in alerts}) == 2
    assert len(alerts) <= 6
    assert replay.list_notice_kinds() == []
    summaries = read_outbox(replay.store, "summary")
    assert len(summaries) >= 89
    assert len({summary["date"] for summary in summaries}) == len(summaries)
    assert all(0.25 < summary["usable_share"] < 0.51 for summary in summaries[2:])
    assert {summary["frames"] for summary in summaries[2:]} == {144}


def test_recorder_keeps_episode_open_and_reports_outage_once_for_unusable_frames(create_replay):
    replay = create_replay()
    assert [event.event for _ in range(5) for event in replay.process_labels(RUST)] == ["opened"]
    for _ in range(1000):
        replay.process_labels(quality_issue="covered")
    assert replay.recorder.build_camera_state().blind is True
    assert replay.recorder.build_camera_state().findings == {}
    for _ in range(3):
        replay.process_labels()
    assert replay.list_notice_kinds() == ["blind", "sight_restored"]
    assert len(read_outbox(replay.store, "alert")) == 1
    assert len(replay.recorder.build_camera_state().episodes) == 1


def test_alert_has_severity_hit_count_and_zoomed_snapshot(create_replay):
    replay = create_replay(interval=0)
    large_image = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8).repeat(50, 0).repeat(50, 1)
    for labels in ([RUST, RUST], [], [RUST, RUST], [RUST, RUST]):
        boxes = [(3800, 100, 3950, 250), (100, 100, 250, 250)][: len(labels)]
        replay.process_labels(*labels, frame=Frame(large_image, "large"), boxes=boxes, elapsed_s=1)
    (alert,) = read_outbox(replay.store, "alert")
    (snapshot,) = read_outbox(replay.store, priority=Priority.PHOTO)
    assert alert["text"] == "Inspect north for leaf_rust: 2 found per frame, seen in 3 of 4 frames."
    assert alert["evidence"] == f"teawatch/block-7/cameras/north/evidence/{alert['id']}"
    assert len(snapshot) <= 50_000
    assert decode_image(snapshot, "")[175, 440].tolist() == pytest.approx([40, 40, 220], abs=70)


def test_recorder_opens_episode_in_each_zone_except_ignored_one(create_replay):
    zones = [
        {"name": "left", "points": [[0, 0], [0.5, 1]]},
        {"name": "right", "points": [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]},
        {"name": "path", "points": [[0, 0.8], [1, 1]], "ignore": True},
    ]
    replay = create_replay(zone=zones)
    for box, expected_count in (((10, 85, 30, 95), 0), (LEFT_BOX, 1), ((60, 10, 80, 30), 1)):
        for _ in range(5):
            replay.process_labels(RUST, box=box)
            assert replay.recorder.build_camera_state().findings[RUST] == expected_count
    assert [alert["zone"] for alert in read_outbox(replay.store, "alert")] == ["left", "right"]


def test_wall_clock_steps_do_not_resolve_episode(create_replay):
    replay = create_replay(interval=1)
    for frame_index in range(80):
        replay.wall_s += (-1) ** frame_index * 400 * 86400
        replay.process_labels(*[RUST] * (frame_index < 3), elapsed_s=1)
    assert replay.list_alert_outcomes() == ["opened"]


def test_scouting_throttles_sightings_by_distance_and_time(create_replay, tmp_path):
    replay = create_replay(mode="scouting")
    for index, latitude in enumerate([-1.5, -1.50001, -1.50002, -1.501]):
        photo_path = write_geotagged_photo(tmp_path / f"{index}.jpg", GREY_IMAGE, latitude, 36.25)
        replay.process_labels(RUST, elapsed_s=0.1, frame=Frame(GREY_IMAGE, photo_path.name, path=photo_path))
    for _ in range(130):
        replay.process_labels(RUST, "healthy", elapsed_s=1)
    sightings = read_outbox(replay.store, priority=Priority.SIGHTING)
    assert [sighting["latitude"] for sighting in sightings] == [-1.5, -1.501, None, None]
    assert [sighting["skipped"] for sighting in sightings] == [0, 2, 59, 59]
    assert read_outbox(replay.store, "alert") == []


def test_scouting_uses_capture_time_of_photos(create_replay):
    replay = create_replay(mode="scouting")
    capture_times_s = [MIDNIGHT_S - 86400 + 300 * index for index in range(27)]
    for captured_s in capture_times_s:
        frame = Frame(GREY_IMAGE, "photo", modified_s=MIDNIGHT_S, captured_s=captured_s)
        replay.process_labels(RUST, elapsed_s=0.1, frame=frame)
    sightings = read_outbox(replay.store, priority=Priority.SIGHTING)
    times_s = [datetime.strptime(sighting["time"], "%Y-%m-%dT%H:%M:%S%z").timestamp() for sighting in sightings]
    assert times_s == capture_times_s


def test_sample_store_keeps_each_kind_within_size_limit(create_replay):
    replay = create_replay(max_sample_bytes=12_000)
    for frame_index in range(3000):
        replay.process_labels(*[RUST] * (frame_index % 100 == 99 or frame_index > 2980))
    sizes = replay.sample_store.get_file_sizes()
    assert {name.partition("-")[0] for name in sizes} == {"alert", "near_miss", "ordinary"}
    assert 9_000 < sum(sizes.values()) <= 12_000


def test_recorder_skips_burst_from_live_camera(create_replay):
    replay = create_replay(source=NETWORK_CAMERA, interval=0.2)
    assert not any(replay.process_labels(RUST, elapsed_s=0.2) for _ in range(50))
    assert [event.event for _ in range(100) for event in replay.process_labels(RUST, elapsed_s=0.2)] == ["opened"]


def test_recorder_ignores_on_demand_captures(create_replay):
    replay = create_replay(source=NETWORK_CAMERA, interval=60)
    assert not any(replay.process_labels(RUST, elapsed_s=60, is_on_demand=True) for _ in range(30))


def test_recorder_emits_same_alerts_when_restarted_after_every_frame(create_replay):
    def collect_alerts(should_restart):
        replay = create_replay(source=NETWORK_CAMERA, interval=3600)
        rng = random.Random(0)
        for hour in range(90):
            replay.process_labels(*[RUST] * (10 < hour < 30 and rng.random() < 0.7), elapsed_s=3600)
            if should_restart:
                replay.restart()
        return [(alert["event"], alert["reason"], alert["time"]) for alert in read_outbox(replay.store, "alert")]

    expected_alerts = collect_alerts(should_restart=False)
    assert collect_alerts(should_restart=True) == expected_alerts
    assert [alert[:2] for alert in expected_alerts] == [("opened", None), ("resolved", "clear")]


def test_idle_directory_becomes_silent_and_reports_outage_once(create_replay, tmp_path):
    replay = create_replay(source=str(tmp_path))
    replay.process_labels()
    quality_issues = []
    for _half_hour in range(108):
        replay.process_capture(Capture(0, None, "silent"), None, 1800)
        quality_issues.append(replay.recorder.build_camera_state().reason)
    assert quality_issues == [None] + ["silent"] * 107
    replay.process_labels()
    assert replay.list_notice_kinds() == ["blind", "sight_restored"]


@pytest.mark.parametrize(("refresh_minutes", "expected_notices"), [(2, []), (10, []), (9999, ["blind"])])
def test_still_camera_is_frozen_only_if_image_is_never_refreshed(create_replay, refresh_minutes, expected_notices):
    replay = create_replay(source=NETWORK_CAMERA, interval=60)
    for minute in range(1500):
        image = GREY_IMAGE + np.uint8(minute // refresh_minutes % 2)
        replay.process_capture(Capture(0, Frame(image, "still")), Detections.empty((100, 100)), 60)
    assert replay.list_notice_kinds() == expected_notices
    assert replay.recorder.build_camera_state().usable == (not expected_notices)


def test_recorder_starts_with_empty_state_and_logs_key_when_stored_state_is_invalid(create_replay, caplog):
    replay = create_replay()
    replay.process_lesions(LEFT_BOX)
    replay.restart()
    replay.store.save_camera("north", replay.store.get_alert_state("north").replace('"tracks"', '"zones_"'), [], [])
    replay.restart()
    assert "missing key 'tracks'" in caplog.text
    assert replay.recorder.build_camera_state() is None
