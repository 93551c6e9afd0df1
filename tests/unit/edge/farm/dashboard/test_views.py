import csv
import io
import re
from datetime import date, timedelta

import pytest

from tests.support.farm import (
    build_alert,
    build_report,
    format_timestamp,
    get_client,
    get_home_page,
    get_page,
    receive_message,
)

DEVICE_PATH = "/device?device=block-7"
CAMERA_PATH = "/camera?device=block-7&camera=north"


def receive_rising_alert(history, number, days_ago, severity, **fields):
    fields |= {"time": format_timestamp(days_ago), "measure": severity, "trend": "rising", "unit": "spots"}
    receive_message(history, "alert", build_alert(number, **fields))


def receive_episode_state(history, days_ago, severity, trend):
    episode = {"episode": "e", "disease": "leaf_rust", "measure": severity, "trend": trend, "unit": "spots"}
    receive_message(history, "cameras/north/state", build_report(days_ago, usable=True, episodes=[episode]))


def list_card_trends(history):
    return re.findall(r"<b class=\"\w+\">(\w+)</b>: (\d+)", get_home_page(history))


def test_home_page_sorts_cards_by_trend_that_follows_recent_alert(history):
    receive_rising_alert(history, 1, days_ago=3, severity=2, camera="south")
    receive_rising_alert(history, 2, days_ago=1.3, severity=1, episode="e")
    receive_rising_alert(history, 3, days_ago=1.2, severity=3, episode="e", event="worsened")
    receive_episode_state(history, days_ago=1.1, severity=3, trend="steady")
    assert list_card_trends(history) == [("rising", "3"), ("rising", "2")]
    receive_episode_state(history, days_ago=0, severity=0, trend="falling")
    assert list_card_trends(history) == [("rising", "2"), ("falling", "0")]
    assert "worsened" not in get_home_page(history)


@pytest.mark.parametrize(
    ("subtopic", "payload", "expected_text"),
    [
        pytest.param("alert", build_alert(1, time=format_timestamp(3.5)), "Opened 3 days ago<", id="trusted clock"),
        pytest.param(
            "alert",
            build_alert(1, time=format_timestamp(3.5), time_trusted=False),
            "Opened 3 days ago, by the device&#39;s unset clock",
            id="unset clock",
        ),
        pytest.param(
            "alert",
            build_alert(1, time="1970-01-02T00:00:00Z", time_trusted=False),
            "perhaps earlier",
            id="reset clock",
        ),
        pytest.param("alert", build_alert(1, time=format_timestamp(3.5)), "Last heard 3 days ago", id="queued alert"),
        pytest.param(
            "alert",
            build_alert(1, time=format_timestamp(3.5), event="worsened"),
            "perhaps earlier",
            id="no opened alert",
        ),
        pytest.param(
            "cameras/north/state",
            build_report(3.5, usable=True, episodes=[{"episode": "e", "disease": "x"}]),
            "perhaps earlier",
            id="state only",
        ),
        pytest.param("health", build_report(3.5), "Last heard 3 days ago", id="old health report"),
        pytest.param("status", b"offline", "Not heard by this dashboard yet", id="last will"),
    ],
)
def test_home_page_never_dates_old_message_by_its_arrival(history, subtopic, payload, expected_text):
    receive_message(history, subtopic, payload, retained=subtopic != "alert")
    page = get_home_page(history)
    assert expected_text in page
    assert "just now" not in page


def test_home_page_lists_episodes_then_outages_then_unreachable_devices_and_omits_dark_camera(history):
    def build_state(**fields):
        return build_report(time="2027-01-01T00:00:00Z", usable=False, **fields)

    history.ingest_message("teawatch/gone/status", b"offline")
    history.ingest_message("teawatch/a/cameras/muddy/state", build_state(reason="covered"))
    episode = {"episode": "e", "disease": "blight"}
    history.ingest_message("teawatch/a/cameras/unlit/state", build_state(reason="dark", episodes=[episode]))
    page = get_home_page(history)
    assert page.index("blight") < page.index("muddy") < page.index("gone")
    assert page.count("unlit</bdi>") == 1
    history.ingest_message("teawatch/gone/status", b"")
    assert "gone" not in get_home_page(history)


def test_home_page_reports_no_all_clear_without_usable_camera(history):
    receive_message(history, "cameras/north/state", build_report(usable=False, reason="dark"))
    assert "No camera can see just now" in get_home_page(history)


def test_home_page_omits_sighting_marked_wrong(history):
    receive_message(history, "sighting", build_alert(1))
    assert "Latest sightings" in get_home_page(history)
    history.set_verdict(1, "wrong")
    assert "sighting" not in get_home_page(history)


def test_pages_show_camera_availability_only_while_device_is_reachable(history):
    receive_message(history, "cameras/north/state", build_report(usable=True))
    receive_message(history, "cameras/south/state", build_report(usable=False, reason="covered"))
    assert "south</bdi>: covered" in get_page(history, "/devices")
    assert "clear view" in get_page(history, DEVICE_PATH)
    receive_message(history, "status", b"offline")
    for path in (DEVICE_PATH, CAMERA_PATH, "/map"):
        page = get_page(history, path)
        assert "clear view" not in page
        assert "its device is silent" in page


@pytest.mark.parametrize(
    ("hours_ago", "sleep_hours", "is_unreachable"), [(11, 12, False), (19, 12, True), (1, 0.25, True)]
)
def test_pages_show_sleeping_device_as_unreachable_only_when_overdue(history, hours_ago, sleep_hours, is_unreachable):
    receive_message(history, "health", build_report(hours_ago / 24, next_wake_s=sleep_hours * 3600), retained=True)
    receive_message(history, "status", b"sleeping", retained=True)
    assert ("Silent devices" in get_home_page(history)) == is_unreachable
    assert ("asleep" in get_page(history, "/devices")) != is_unreachable


@pytest.mark.parametrize("path", [DEVICE_PATH, CAMERA_PATH])
def test_page_persists_after_deregistration(history, path):
    receive_message(history, "alert", build_alert(1, text="An earlier alert"))
    receive_message(history, "status", b"")
    page = get_page(history, path)
    assert "no longer in use" in page
    assert "An earlier alert" in page


def test_device_page_shows_effective_settings(history):
    cameras = {"north": {"hours": "06:00-18:00", "thresholds": {"leaf_rust": 0.42}}}
    receive_message(history, "settings", build_report(cameras=cameras))
    page = get_page(history, DEVICE_PATH)
    assert "06:00-18:00" in page
    assert "0.42" in page


def test_camera_page_shows_preexisting_tracks_and_home_page_shows_scene_change(history):
    track = {"disease": "leaf_rust", "box": [0.1, 0.1, 0.2, 0.2]}
    receive_message(history, "cameras/north/state", build_report(usable=True, standing=[track, track]))
    assert "2 spots" in get_page(history, CAMERA_PATH)
    assert "Nothing needs attention" in get_home_page(history)
    receive_message(history, "notice", build_alert(1, kind="view_changed"))
    assert "Needs attention today" in get_home_page(history)


def test_history_page_shows_cleared_only_for_reason_clear(history):
    receive_message(history, "alert", build_alert(1, event="resolved", reason="view_changed"))
    receive_message(history, "alert", build_alert(2, event="resolved"))
    page = get_page(history, "/history")
    assert "closed: view changed" in page
    assert "clear" not in page
    receive_message(history, "alert", build_alert(3, event="resolved", reason="clear"))
    assert "cleared" in get_page(history, "/history")


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ("", "bca"),
        ("camera=south", "c"),
        ("disease=leaf_rust", "ca"),
        (f"from={date.today() - timedelta(6)}&to={date.today() - timedelta(2)}", "c"),
        (f"from={date.today()}&to={date.today()}&device=", "b"),
    ],
)
def test_history_page_and_csv_export_sort_by_time_and_share_filters(history, query, expected_ids):
    receive_message(history, "alert", build_alert("b", text="Alert b", disease="blight"))
    receive_message(history, "alert", build_alert("a", text="Alert a", time=format_timestamp(9)))
    receive_message(history, "alert", build_alert("c", text="Alert c", time=format_timestamp(4), camera="south"))
    page = get_page(history, f"/history?{query}")
    assert "".join(re.findall(r"Alert (\w)", page)) == expected_ids
    export_path = re.search(r'href="(/alerts.csv.*?)"', page)[1].replace("&amp;", "&")
    rows = csv.DictReader(io.StringIO(get_page(history, export_path)))
    assert "".join(row["id"][-1] for row in rows) == expected_ids[::-1]


def test_csv_export_escapes_formulas(history):
    receive_message(history, "alert", build_alert(1, disease="=1+1", camera="a;@b", zone=" -茶"))
    response = get_client(history).get("/alerts.csv")
    (row,) = csv.DictReader(io.StringIO(response.data.decode("utf-8-sig")))
    assert row["disease"] == "'=1+1"
    assert row["camera"] == "a;@b"
    assert row["zone"] == "' -茶"
    assert row["count"] == "2"
