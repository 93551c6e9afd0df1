import re
from datetime import date, timedelta

import numpy as np
import pytest

from edge import Detections
from edge.device.pipeline.snapshots import render_snapshot
from edge.images import read_photo
from tests.support.farm import build_alert, build_report, format_timestamp, get_client, get_home_page, receive_message

EPISODE_QUERY = "?device=block-7&episode=episode-1"
GREEN = (40, 140, 40)


@pytest.fixture
def client(history):
    receive_message(history, "alert", build_alert(1, time=format_timestamp(5)))
    return get_client(history)


def post_action(client, kind, **fields):
    return client.post(f"/actions{EPISODE_QUERY}", data={"kind": kind, **fields}).status_code


def receive_severities(history, daily, days_ago=0, usable=True):
    episode = {"episode": "episode-1", "disease": "leaf_rust", "unit": "spots", "daily": daily}
    receive_message(history, "cameras/north/state", build_report(days_ago, usable=usable, episodes=[episode]))


def list_crops(history):
    return [path.relative_to(history.crop_directory).as_posix() for path in history.crop_directory.glob("*/*")]


def test_close_action_hides_episode_until_it_worsens(history, client):
    assert post_action(client, "closed") == 303
    page = get_home_page(history)
    assert "<article" not in page
    assert "1 closed episode still watched" in page
    receive_message(history, "alert", build_alert(2, episode="episode-1", event="worsened"))
    assert "<article" in get_home_page(history)


def test_seen_action_sorts_episode_below_untriaged_ones(history, client):
    receive_message(history, "alert", build_alert(2, disease="older", time=format_timestamp(6)))
    post_action(client, "seen")
    assert re.findall(r"<h3>.*?<bdi>(.*?)<", get_home_page(history)) == ["older", "leaf rust"]


def test_treatment_is_charted_once_with_severity_before_and_after(history, client):
    receive_severities(history, [4, 5, 6, 3, 2, 1])
    for _ in ("tap", "double tap"):
        post_action(client, "treatment", text="<b>Pruned", day=date.today() - timedelta(3))
    assert "5 before, 2 since" in get_home_page(history)
    page = client.get(f"/episode{EPISODE_QUERY}").text
    assert page.count("&lt;b&gt;Pruned") == 1
    assert page.count('class="treatment" d="M41.2,') == 1
    client.post("/actions/1/remove")
    assert "Treated" not in get_home_page(history)


def test_treatment_effect_ignores_day_with_unusable_camera(history, client):
    receive_severities(history, [4], days_ago=3)
    receive_severities(history, [4], usable=False)
    post_action(client, "treatment", text="Pruned", day=date.today() - timedelta(2))
    assert "no measure since" in get_home_page(history)


@pytest.mark.parametrize(
    ("text", "day"),
    [("", "2020-01-01"), ("x", "3/4/2020"), ("x", date.today() + timedelta(2))],
    ids=["empty text", "invalid date", "future date"],
)
def test_treatment_rejects_invalid_field(client, text, day):
    assert post_action(client, "treatment", text=text, day=day) == 400


def test_custom_label_saves_crop_without_boxes_and_moves_it_when_changed(history, client):
    detections = Detections(np.float32([[900, 500, 1100, 540]]), np.float32([0.8]), ["leaf_rust"], (2000, 1500))
    jpeg = render_snapshot(np.full((1500, 2000, 3), GREEN, np.uint8), detections, ["leaf_rust"])
    client.post("/verdicts/1", data={"verdict": "other_name"})
    client.post("/names/1", data={"name": " Blister  Blight"})
    receive_message(history, "cameras/north/evidence/id-1", jpeg)
    assert list_crops(history) == ["blister_blight/alert-1.jpg"]
    crop = read_photo(history.crop_directory / "blister_blight/alert-1.jpg")
    assert crop.shape == (100, 200, 3)
    assert np.abs(crop.astype(int) - GREEN).max() < 30

    client.post("/names/1", data={"name": "茶饼病"})
    for invalid_name in ("../x", ".x", "x" * 61):
        assert client.post("/names/1", data={"name": invalid_name}).status_code == 400
    assert list_crops(history) == ["茶饼病/alert-1.jpg"]

    client.post("/verdicts/1", data={"verdict": "wrong"})
    assert list(history.crop_directory.iterdir()) == []
