"""Property tests: no message breaks ingestion or any page."""

import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.farm import build_alert, get_client, receive_message

PAGE_PATHS = [
    "/",
    "/map",
    "/devices",
    "/history",
    "/device?device=block-7",
    "/camera?device=block-7&camera=north",
    "/episode?device=block-7&episode=episode-0",
    "/alerts.csv",
    "/metrics",
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(
    number=st.integers(),
    subtopic=st.sampled_from(["alert", "sighting", "notice", "health", "status", "cameras/north/state"]),
    key=st.sampled_from(["time", "count", "daily", "zone", "text", "measure", "reason", "temperature_c", "episodes"]),
    value=st.sampled_from(["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00", "<script>", 1e308, [0, 0], [{}]])
    | st.none()
    | st.integers()
    | st.floats()
    | st.text(),
)
def test_app_renders_escaped_pages_after_any_field_value(history, number, subtopic, key, value):
    receive_message(history, "alert", build_alert(0))
    receive_message(history, subtopic, build_alert(number, usable=False, kind="hot", **{key: value}))
    for response in map(get_client(history).get, PAGE_PATHS):
        assert response.status_code == 200
        assert "<script>" not in response.text or response.mimetype != "text/html"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(numbers=st.lists(st.integers(0, 9) | st.just(2**53), min_size=5, max_size=5), journal=st.sampled_from("ab"))
def test_app_renders_pages_after_any_sequence_numbers(history, numbers, journal):
    receive_message(history, "alert", build_alert(0))
    alert = build_alert(numbers[0], journal=journal, sequence=numbers[1], evidence="anything")
    receive_message(history, "alert", alert)
    head = {"journal": journal, "sequence": numbers[2], "newest_id": "x", "cameras": ["north"]}
    receive_message(history, "journal", json.dumps(head).encode())
    invalid_event = {"sequence": numbers[3], "topic": "alert", "payload": "junk"}
    page = {"id": "1", "journal": journal, "events": [invalid_event], "gone_events": [numbers[3:]]}
    receive_message(history, "journal/page", json.dumps(page).encode())
    for response in map(get_client(history).get, PAGE_PATHS):
        assert response.status_code == 200
